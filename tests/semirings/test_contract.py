"""What every semiring must do. A new one joins by adding its model to `MODELS`."""

import copy
import functools
import pickle

import chex
import hypothesis
import jax
import numpy as np
import pytest
from absl.testing import parameterized
from hypothesis import strategies

import jaxsemiring as js
from tests.semirings import examples as e
from tests.semirings.examples import assert_close, at, cast

MODELS = [
    e.REAL,
    e.LOG,
    e.TROPICAL,
    e.VITERBI,
    e.BOOLEAN,
    e.EXPECTATION,
    e.MATRICES,
    e.k_best(3),
    e.product(e.BOOLEAN, e.LOG),
    e.marginal(e.REAL, 3),
    e.marginal(e.REAL, 3, "fft"),
    e.marginal(e.LOG, 2, "fft"),
    e.marginal(e.MATRICES, 2),
    e.marginal(e.product(e.k_best(2), e.EXPECTATION), 1, "fft"),
    e.marginal(e.marginal(e.REAL, 2, "fft"), 1),
    e.marginal(e.marginal(e.TROPICAL, 1), 2, "fft"),
]
TOLERANCE = {"float32": 1e-5, "float64": 1e-13}

randoms = strategies.integers(0, 2**32).map(np.random.default_rng)
# The model and the precision are meant to last for all of a test's examples.
settings = hypothesis.settings(max_examples=5, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])


@pytest.fixture(params=MODELS, ids=lambda model: repr(model.semiring))
def model(request):
    return request.param


@jax.jit
def operations(s, a, b, k):
    return {
        "add": s.add(a, b),
        "mul": jax.vmap(s.mul, (None, 0))(at(b, 0), a),
        "sum": s.sum(a, -2),
        "total": s.sum(a),
        "power": s.power(b, k),
        "zeros": s.zeros_like(b),
        "ones": s.ones_like(b),
    }


def expected_operations(model, a, b, k):
    def filled(constant):
        return jax.tree.map(lambda leaf, like: np.broadcast_to(leaf, like.shape), constant, b)

    return {
        "add": model.add(a, b),
        "mul": model.mul(b, a),
        "sum": model.sum(a),
        "total": model.sum(model.sum(a)),
        "power": functools.reduce(model.mul, [b] * k, filled(model.one)),
        "zeros": filled(model.zero),
        "ones": filled(model.one),
    }


@pytest.mark.thorough_but(
    "Real", "Log", "Tropical", "Viterbi", "Boolean", "Expectation", "KBest", "Product", "Marginal(base=Real"
)
@settings
@hypothesis.given(random=randoms)
def test_keeps_the_laws(model, precision, random):
    js.check_laws(model.semiring, cast(model.draw(random, (3,)), precision))


@settings
@hypothesis.given(random=randoms, k=strategies.integers(0, 5))
def test_agrees_with_numpy_under_jit_and_vmap(model, precision, random, k):
    # The five methods of a user are only ever given operands of one rank. Axes of size 1 broadcast.
    a, b = cast((model.draw(random, (3, 1)), model.draw(random, (1, 2))), precision)
    found = operations(model.semiring, a, b, k)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(found)} <= {precision, "bool"}
    expected = expected_operations(model, *cast((a, b), float), k)
    assert_close(found, expected, TOLERANCE[precision], TOLERANCE[precision])


def test_dtype_follows_the_input(model, x64):
    s, a = model.semiring, cast(model.draw(np.random.default_rng(0), (2, 2)), "float32")
    results = jax.eval_shape(lambda a: (js.closure(s, a), js.matmul(s, a, a), s.sum(a), s.power(a, 2)), a)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} <= {"float32", "bool"}
    assert [s.shape(result) for result in results] == [(2, 2), (2, 2), (), (2, 2)]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(jax.eval_shape(s.ones))} <= {"float64", "bool"}


def test_is_a_static_pytree(model):
    s = model.semiring
    leaves, structure = jax.tree.flatten(s)
    assert leaves == []
    for twin in (structure.unflatten([]), copy.deepcopy(s), pickle.loads(pickle.dumps(s))):
        assert twin == s
        assert hash(twin) == hash(s)
        assert jax.tree.structure(twin) == structure
    assert sum(other.semiring == s for other in MODELS) == 1


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    @parameterized.named_parameters((repr(model.semiring), model) for model in MODELS)
    def test_multiplies_across_ranks(self, model):
        random = np.random.default_rng(0)
        a, b = cast((model.draw(random, (3,)), model.draw(random, (1,) if model is e.MATRICES else ())), "float32")
        assert_close(self.variant(product)(model.semiring, a, b), model.mul(a, b), 1e-5, 1e-5)


def product(s, a, b):
    return s.mul(a, b)
