"""`closure` and `matmul`, and their derivatives, against float64 NumPy."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf
from scipy.sparse.csgraph import floyd_warshall
from scipy.special import logsumexp

import jaxsemiring as js
from tests.semirings import examples as e
from tests.semirings.examples import assert_close, log

BLOCKED = 45  # Past 40 states the closure goes by blocks, and 45 needs padding.
SIZES = pytest.mark.parametrize("size", [5, BLOCKED])


def convergent(size, seed=0):
    random = np.random.default_rng(seed)
    return random.random((size, size)) * (random.random((size, size)) < 0.6) * 1.5 / size


def star(a):
    return np.linalg.inv(np.eye(a.shape[-1]) - a)


def log_matmul(a, b):
    return logsumexp(a[:, :, None] + b[None], 1)


@SIZES
def test_closure_is_the_inverse(size, precision):
    a, tolerance = convergent(size), 100 * np.finfo(precision).eps
    assert_close(js.closure(js.Real(), a), star(a), tolerance, 1e-15)
    assert_close(np.exp(js.closure(js.Log(), log(a))), star(a), tolerance, 1e-15)


@SIZES
def test_closure_is_floyd_warshall(size):
    costs = -log(convergent(size) * np.tri(size, k=2))
    expected = floyd_warshall(costs)
    assert_close(js.closure(js.Tropical(), costs), expected, 1e-6)
    assert_close(js.closure(js.Viterbi(), np.exp(-costs / 4)), np.exp(-expected / 4), 1e-5)
    one_way = np.triu(costs < inf)
    np.testing.assert_array_equal(js.closure(js.Boolean(), one_way), floyd_warshall(one_way) < inf)


@SIZES
def test_only_paths_through_a_divergent_cycle_are_infinite(size):
    a = np.triu(convergent(size)) + np.eye(size, k=1) / 4
    cycle = a.copy()
    cycle[3, 2] = 8
    through = (np.arange(size)[:, None] <= 3) & (np.arange(size)[None] >= 2)
    expected = np.where(through, inf, np.triu(star(a)))
    assert_close(js.closure(js.Real(), cycle), expected, 1e-5)
    assert_close(js.closure(js.Log(), log(cycle)), log(expected), 1e-5, 1e-5)
    np.testing.assert_array_equal(js.closure(js.Tropical(), -log(cycle)) == -inf, through)


@SIZES
def test_log_closure_far_outside_the_range_of_exp(size, x64):
    a, potentials = convergent(size) + 1e-3, np.random.default_rng(1).uniform(-5000, 5000, size)
    shift = potentials[:, None] - potentials[None]
    assert_close(js.closure(js.Log(), log(a) + shift), log(star(a)) + shift, 0, 1e-10)


@pytest.mark.parametrize("step", [-10.0, -30.0, -45.0, -60.0, -100.0])
def test_log_closure_loses_no_path_to_underflow(step):
    """In plain float32 some of these entries would vanish."""
    ahead = np.subtract.outer(np.arange(3), np.arange(3)).T
    chain = np.where(ahead == 1, step, -np.inf).astype(np.float32)
    np.testing.assert_allclose(js.closure(js.Log(), chain), np.where(ahead >= 0, step * ahead, -np.inf), atol=2e-5)


def test_log_matmul_does_not_shift_by_the_wrong_maximum():
    assert_close(js.matmul(js.Log(), [[0.0, -900.0]], [[-901.0], [0.0]]), np.array([[-899.68674]]), 1e-7)


@pytest.mark.parametrize("spread", [1, 10, 30, 1000])
def test_large_log_matmul(spread):
    a, b = (log(convergent(20, seed)) + np.random.default_rng(seed).normal(-500, spread, (20, 20)) for seed in (0, 1))
    a[3], b[:, 5] = -inf, -inf
    assert_close(js.matmul(js.Log(), a, b), log_matmul(a, b), 1e-6, 1e-6 * spread)


def test_matmul_with_infinities():
    a, b = convergent(20, 0), convergent(20, 1)
    expected = a @ b
    a[2, 4], expected[2, b[4] > 0] = inf, inf
    assert_close(js.matmul(js.Real(), a, b), expected, 1e-5)
    assert_close(js.matmul(js.Log(), log(a), log(b)), log(expected), 1e-5)


def test_batches_broadcast():
    a = np.stack([convergent(3, seed) for seed in range(6)]).reshape(2, 3, 3, 3)
    assert_close(js.closure(js.Real(), a), star(a), 1e-5, 1e-15)
    assert_close(js.matmul(js.Real(), a[:, :1], a[0, :, :, :2]), a[:, :1] @ a[0, :, :, :2], 1e-5)


@pytest.mark.parametrize("s", [js.Real(), js.Log(), js.KBest(2), js.Marginal(js.Real(), 2, "fft")], ids=repr)
def test_empty_matrices(s):
    assert s.shape(js.closure(s, s.zeros((0, 0)))) == (0, 0)
    np.testing.assert_array_equal(js.matmul(s, s.ones((2, 0)), s.ones((0, 3))), s.zeros((2, 3)))


def test_mixed_precisions_give_the_wider(x64):
    a = np.full((1, 1, 2), 0.1)
    assert_close(js.matmul(js.Marginal(js.Real(), 1), np.ones_like(a, np.float32), a), a * [[[1, 2]]], 1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.closure(js.Real(), np.ones((2, 3))), r"square matrix.*\(2, 3\)"),
        (lambda: js.closure(js.Real(), np.ones(2)), "square matrix"),
        (lambda: js.closure(js.Marginal(js.Real(), 4), np.ones((2, 2))), r"end in the shape \(5,\)"),
        (lambda: js.matmul(js.Log(), np.ones((2, 1)), np.ones((3, 2))), r"inner sizes.*\(2, 1\) and \(3, 2\)"),
        (lambda: js.matmul(js.Real(), np.ones((2, 1, 1)), np.ones((3, 1, 1))), "batch axes"),
    ],
)
def test_mismatched_shapes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def loss_of(s):
    """An uneven mixture of the first two states' entries in A* A, which are finite in these tests."""

    def loss(a):
        corner = e.at(js.matmul(s, js.closure(s, a), a), np.s_[:2, :2])
        leaves = [leaf.ravel() for leaf in jax.tree.leaves(corner)]
        return sum(jnp.sum(leaf * jnp.cos(jnp.arange(leaf.size))) for leaf in leaves)

    return loss


def derivatives_of(s):
    """The loss, and its first and second derivatives along a direction, the first by both modes."""

    def derivatives(a, direction):
        def along(step):
            return loss_of(s)(jax.tree.map(lambda leaf, change: leaf + step * change, a, direction))

        (value, reverse), (forward, second) = jax.jvp(jax.value_and_grad(along), (0.0,), (1.0,))
        return jnp.stack([value, reverse, forward, second])

    return jax.jit(derivatives, compiler_options={"xla_backend_optimization_level": 0})  # It compiles much faster.


def assert_finite_differences(s, a):
    random, derivatives, step = np.random.default_rng(2), derivatives_of(s), 1e-6
    direction = jax.tree.map(lambda leaf: random.normal(size=leaf.shape) * (leaf != 0), a)
    before, at, after = (
        derivatives(jax.tree.map(lambda leaf, change, t=t: leaf + t * change, a, direction), direction)
        for t in (-step, 0, step)
    )
    slopes = (after - before) / (2 * step)
    assert_close(at[1:], slopes[np.array([0, 0, 1])], 1e-6)


def with_useless_states(size):
    """Zero weights, a divergent state that cannot be reached, and a divergent cycle that cannot be left."""
    a = convergent(size)
    a[:2, :2] = [[0.25, 0.125], [0.3, 0]]
    a[:, 2], a[3:5] = 0, 0
    a[2, 2], a[0, 3], a[3, 4], a[4, 3] = 1.5, 0.5, 2, 2
    return a


def counted(a):
    return np.stack([a, a * (a < 1) / 4, 0 * a], -1)


FROM_WEIGHTS = {
    js.Real(): np.asarray,
    js.Log(): log,
    js.Tropical(): lambda a: -log(a),
    js.Expectation(): lambda a: (a, a * np.cos(10 * a)),
    js.Product(js.Real(), js.Log()): lambda a: (a, log(a)),
    js.Product(js.Viterbi(), js.Real()): lambda a: (a, a),
    js.Marginal(js.Real(), 2): counted,
    js.Marginal(js.Real(), 2, "fft"): counted,
    js.Marginal(js.Log(), 2): lambda a: log(counted(a)),
}


@pytest.mark.thorough_but("Real()-6", "Log()-6")
@pytest.mark.parametrize(
    ("s", "size"), [*((s, 6) for s in FROM_WEIGHTS), (js.Real(), BLOCKED), (js.Log(), BLOCKED)], ids=repr
)
def test_derivatives_despite_zeros_and_useless_states(s, size, x64):
    assert_finite_differences(s, FROM_WEIGHTS[s](with_useless_states(size)))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("s", "a"),
    [
        (e.Plain(), convergent(BLOCKED)),
        (js.Log(), log(convergent(20))),
        (js.Marginal(js.Real(), 2, "fft"), counted(convergent(2) / 4 + 0.01)),
    ],
    ids=["no rule", "Log by real products", "by transforms"],
)
def test_derivatives_on_other_routes(s, a, x64):
    assert_finite_differences(s, a)


def test_the_real_gradient_is_true_at_zero():
    a = convergent(5)
    assert_close(
        jax.grad(lambda a: -3 * js.closure(js.Real(), a)[0, 1])(a), -3 * np.outer(star(a)[0], star(a)[:, 1]), 1e-5
    )


@pytest.mark.thorough
@pytest.mark.parametrize("s", [js.Real(), js.Log()], ids=repr)
def test_the_gradient_takes_quadratic_memory(s):
    size = 1024
    compiled = jax.jit(jax.grad(loss_of(s))).lower(jax.ShapeDtypeStruct((size, size), "float32")).compile()
    # A scan that kept its steps would hold a thousand matrices.
    assert compiled.memory_analysis().temp_size_in_bytes < 64 * size**2 * 4


@pytest.mark.thorough_but("Real", "Log")
@pytest.mark.parametrize(
    "s", [js.Real(), js.Log(), js.Boolean(), js.Expectation(), js.Marginal(js.Real(), 2, "fft")], ids=repr
)
def test_every_dot_has_the_highest_precision(s):
    function = loss_of(s) if s == js.Boolean() else jax.value_and_grad(loss_of(s))
    text = jax.jit(function).lower(jax.eval_shape(lambda: s.zeros((BLOCKED, BLOCKED)))).as_text()
    dots = re.findall(r"stablehlo\.dot.*", text)
    assert dots
    assert [dot for dot in dots if "precision = [HIGHEST, HIGHEST]" not in dot] == []
