"""`Marginal` against NumPy's polynomials."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import polynomial
from scipy import signal

import jaxsemiring as js
from tests.machines import tangle
from tests.semirings.examples import assert_close, log

ORDER = 64
COUNTS = np.arange(ORDER + 1)


def times(a, b):
    return np.convolve(a, b)[: ORDER + 1]


def star(a):
    return signal.lfilter([1], np.eye(ORDER + 1)[0] - a, COUNTS == 0)


def series(*coefficients):
    return np.pad(np.array(coefficients, float), (0, ORDER + 1 - len(coefficients)))


@jax.jit
def mul_and_star(s, a, b):
    return s.mul(a, b), s.star(a)


def run(base, method, a, b):
    into, back = (log, np.exp) if base == js.Log() else (np.asarray, np.asarray)
    found = mul_and_star(js.Marginal(base, ORDER, method), into(a), into(b))
    return [back(np.asarray(result, float)) for result in found]


BASES = pytest.mark.parametrize("base", [js.Real(), js.Log()], ids=repr)


@BASES
def test_direct_is_accurate_in_every_coefficient(base):
    a, b = 0.1 * 0.35**COUNTS, 0.3**COUNTS
    # A float32 logarithm near -70 is itself rounded by 4e-6.
    assert_close(run(base, "direct", a, b), [times(a, b), star(a)], 1e-4 if base == js.Log() else 1e-5)


FFT_CASES = {
    "a star that an inverted transform would alias": (series(0.25, 0.25, 0.49), 0.9**COUNTS),
    "a star that neither rises nor falls": (series(0, 0.5, 0.5), np.ones(ORDER + 1)),
    "a rising star": (series(0, 1, 1), 0.5**COUNTS),
    "rising factors": (0.1 * 1.5**COUNTS, 1.5**COUNTS),
}


@BASES
@pytest.mark.parametrize("case", FFT_CASES)
def test_fft_is_accurate_relative_to_the_largest_coefficient(base, case):
    a, b = FFT_CASES[case]
    for found, expected in zip(run(base, "fft", a, b), [times(a, b), star(a)], strict=True):
        assert_close(found, expected, 0, 3e-5 * expected.max())


@BASES
def test_fft_keeps_zeros_and_infinities(base):
    a = series(0.5, 0, 0.25)
    for result in run(base, "fft", a, a):
        np.testing.assert_array_equal(result[1::2], 0)
    product, loops = run(base, "fft", series(1.0), series(0, np.inf, 2))
    assert_close([product, loops], [series(0, np.inf, 2), series(np.inf)], 1e-6)


def test_fft_takes_the_fast_route_under_vmap_too():
    s = js.Marginal(js.Real(), ORDER, "fft")
    a = np.stack([0.5**COUNTS] * 2)
    traced = jax.jit(jax.vmap(s.mul)).trace(a, a)
    assert " cond[" in str(traced.jaxpr)
    # Only the transform leaves noise in the far tail.
    assert 1e-12 < np.abs(traced.lower().compile()(a, a)[0] - times(a[0], a[0]))[50:].max() < 1e-6


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_power_and_matmul(method):
    s, a = js.Marginal(js.Real(), ORDER, method), np.random.default_rng(0).random((2, 2, 1)) * series(0.25, 0.5, 0.25)
    power, product = jax.jit(lambda a: (s.power(a, 5), js.matmul(s, a, a)))(a)
    assert_close(power[0, 0], series(*polynomial.polypow(a[0, 0], 5)), 1e-5, 1e-7)
    assert_close(product[0, 1], times(a[0, 0], a[0, 1]) + times(a[0, 1], a[1, 1]), 1e-5, 1e-7)


@pytest.mark.thorough_but("direct")
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_nested_counts_are_joint(method):
    machine = js.Automaton.from_arcs([(0, 0, "a", 0.5), (0, 0, "b", 0.25)], {0: 1.0}, {0: 0.25})
    both = js.lift(js.lift(machine, js.Symbol("a"), 3, method), js.Symbol("b"), 2, method)
    orders = np.array([[1, 1, 1], [1, 2, 3], [1, 3, 6], [1, 4, 10]])
    assert_close(js.pathsum(both), 0.25 * orders * np.outer(0.5 ** np.arange(4), 0.25 ** np.arange(3)), 1e-5)


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_order_zero_is_the_base(method):
    assert_close(
        mul_and_star(js.Marginal(js.Real(), 0, method), np.array([0.5]), np.array([3.0])),
        (np.array([1.5]), np.array([2.0])),
        0,
    )


@pytest.mark.thorough
def test_a_machine_of_any_series_has_the_sums_and_gradient_of_its_closure():
    s, m = js.Marginal(js.Real(), 4), tangle(0)
    weights = np.float32(np.random.default_rng(0).dirichlet(np.ones(5), 16)) * np.asarray(m.weights)[:, None]
    m = js.lift(m, js.Symbol("a"), 4)

    def by_closure(weights):
        arcs = jnp.zeros((5, 5, 5)).at[m.source, m.target].add(weights)
        return js.matmul(s, js.matmul(s, m.initial[None], js.closure(s, arcs)), m.final[:, None])[0, 0]

    def by_counts(weights):
        return js.pathsum(m.replace(weights=weights))

    np.testing.assert_allclose(by_counts(weights), by_closure(weights), rtol=1e-5)
    ours, theirs = (jax.grad(lambda weights, f=f: f(weights)[3])(weights) for f in (by_counts, by_closure))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
