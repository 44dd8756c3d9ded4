"""`check_laws` accepts awkward elements of sound semirings, and names what is wrong with unsound ones."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf

import jaxsemiring as js
from tests.semirings.examples import Matrices, Plain, log

STEEP = np.array([0.5, 0.1, 1e-3])[:, None] ** np.arange(1, 34)
AWKWARD = [
    (js.Real(), [1e-9, 1 - 1e-7, 1.0, 3.0, 1e9, inf]),
    (js.Log(), [-1000.1, -20.0, -0.6931472, -1e-9, 999.7, inf]),
    (js.Tropical(), [-inf, -1e6, -0.1, 1e-7, 0.3, 1e6]),
    (js.Viterbi(), [1e-9, 0.3, 7.0, inf]),
    (js.Expectation(), ([0.3, 0.7, 0.3000001, 1.0, 2.0, inf], [100.0, -233.3333, -100.0, 0.0, -1.0, inf])),
    (js.KBest(3), [[0, 0, 1], [-1, 2, inf], [-inf, -inf, 3], [0.1, 0.1, 1e6], [-1e6, inf, inf]]),
    (js.Marginal(js.Real(), 32, "fft"), STEEP),
    (js.Marginal(js.Real(), 32, "fft"), [STEEP[0], STEEP[0, ::-1], np.eye(33)[1], np.full(33, 2), np.full(33, inf)]),
    (js.Marginal(js.Log(), 32, "fft"), log(STEEP) - [[0], [500], [0]]),
    (js.Real(), np.random.default_rng(0).random((10, 20))),
]


@pytest.mark.thorough_but("Real", "Log", "Tropical")
@pytest.mark.parametrize(("s", "elements"), AWKWARD, ids=[repr(s) for s, _ in AWKWARD])
def test_accepts_rounding_zeros_and_infinities(s, elements):
    assert js.check_laws(s, elements) is None


def broken(parent=Plain, **changes):
    return type("Broken", (parent,), changes)()


BROKEN = {
    "identity of add": broken(zeros=lambda self, shape=(), dtype=None: jnp.full(shape, 1e-3, dtype)),
    "commutativity of add": broken(add=lambda self, a, b: a + 1.001 * b),
    "associativity of add": broken(add=lambda self, a, b: a + b + (a * b) ** 2),
    "identity of mul": broken(mul=lambda self, a, b: 1.001 * a * b),
    "annihilation": broken(add=lambda self, a, b: jnp.maximum(a, b), mul=lambda self, a, b: a + b - 1),
    "associativity of mul": broken(mul=lambda self, a, b: a * b * (1 + (1 - a) * (1 - b))),
    "distributivity": broken(add=lambda self, a, b: a + b + a * b),
    "unfolding of star": broken(star=lambda self, a: 1 + a + a * a),
    "IDEMPOTENT": broken(laws=js.Law.IDEMPOTENT),
    "SELECTIVE": broken(laws=js.Law.SELECTIVE),
    "PROBABILISTIC, which needs": broken(laws=js.Law.PROBABILISTIC),
    "PROBABILISTIC, add": broken(js.Viterbi, laws=js.Law.PROBABILISTIC),
    "linear": broken(js.Viterbi, linear=True),
    "agreement of sum": broken(sum=lambda self, a, axis=None: jnp.max(a, axis, initial=0)),
    "agreement of segment_sum": broken(segment_sum=lambda self, a, ids, size: jnp.zeros_like(a).at[ids].set(a)),
    "agreement of matmul": broken(matmul=lambda self, a, b: (a @ b).astype(jnp.float16).astype(a.dtype)),
    "agreement of power": broken(power=lambda self, a, k: a * k),
    "structure or shape": broken(sum=lambda self, a, axis=None: jnp.sum(a, axis, keepdims=True)),
}


@pytest.mark.parametrize("law", BROKEN)
def test_names_the_broken_law(law):
    with pytest.raises(AssertionError, match=law):
        js.check_laws(BROKEN[law], [0.125, 0.3, 0.7])


def test_names_the_elements_and_rejects_nan():
    with pytest.raises(AssertionError, match=r"annihilation.*a = inf it gives nan against 0"):
        js.check_laws(Plain(), [0.125, 0.3, inf])


def test_rejects_products_in_the_wrong_order():
    elements = np.random.default_rng(0).random((3, 2, 2)) / 3
    with pytest.raises(AssertionError, match="COMMUTATIVE"):
        js.check_laws(broken(Matrices, laws=js.Law.COMMUTATIVE), elements)
    with pytest.raises(AssertionError, match="agreement of matmul"):
        js.check_laws(broken(Matrices, matmul=lambda self, a, b: jnp.einsum("ikbc,kjab->ijac", a, b)), elements)


def test_rejects_an_error_in_a_tiny_coefficient_of_a_direct_product():
    class Flushes(js.Marginal):
        def mul(self, a, b):
            product = super().mul(a, b)
            return jnp.where(product < 1e-12, 0, product)

    with pytest.raises(AssertionError, match="identity of mul"):
        js.check_laws(Flushes(js.Real(), 1), [[0.5, 1e-13]])


@pytest.mark.parametrize(("elements", "message"), [([], "at least one"), ([0.5, -1.0], "-1.0 is not a valid")])
def test_refuses_elements_that_show_nothing(elements, message):
    with pytest.raises(ValueError, match=message):
        js.check_laws(js.Real(), elements)
