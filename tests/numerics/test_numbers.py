from decimal import Decimal, getcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsemiring.numerics import fine, logspace, wide

pytestmark = pytest.mark.optimised

getcontext().prec = 60


def exactly(a):
    rows = zip(*(np.asarray(part, float).tolist() for part in a), strict=True)
    return [(Decimal(high) + Decimal(low)) * Decimal(2) ** int(exponent) for high, low, exponent in rows]


def worst(found, right):
    return float(max(abs(a / b - 1) for a, b in zip(found, right, strict=True)))


def test_compiled_two_float_arithmetic_beats_one_float_a_hundredfold(precision):
    rng = np.random.default_rng(0)
    x = jnp.asarray(np.concatenate([rng.normal(size=200) * scale for scale in (1e-6, 1, 100, 5000)]), precision)
    ids = jnp.arange(len(x)) // 40

    @jax.jit
    def compute(x):
        a, b = fine.exp(x), fine.exp(x[::-1] / 4)
        return a, b, fine.mul(a, b), fine.divide(a, b), fine.segment_dot(a, b, ids, 20), fine.exp2(x, jnp.zeros_like(x))

    a, b, product, quotient, sums, power = map(exactly, compute(x))
    products, bound = [u * v for u, v in zip(a, b, strict=True)], np.finfo(precision).eps / 100
    assert worst(a, [Decimal(value).exp() for value in x.tolist()]) < bound
    assert worst(power, [2 ** Decimal(value) for value in x.tolist()]) < bound
    assert worst(product, products) < bound
    assert worst(quotient, [u / v for u, v in zip(a, b, strict=True)]) < bound
    assert worst(sums, [sum(products[start : start + 40]) for start in range(0, 800, 40)]) < bound


def test_the_gap_below_one_keeps_its_digits():
    logs = jnp.array([-1e-13, -1e-9, -1e-4, -0.7, -30.0])
    gap = jax.jit(lambda x: wide.to_float(fine.one_minus(fine.exp(x)).wide))(logs)
    np.testing.assert_allclose(gap, -np.expm1(np.asarray(logs, float)), rtol=3e-7)


def test_logarithms_of_any_size_survive_the_round_trip():
    logs = jnp.array([-jnp.inf, -1e30, -1e9, -12345.678, 0, 3e-8, 1e9, jnp.inf])
    np.testing.assert_allclose(jax.jit(lambda x: fine.to_log(fine.exp(x)))(logs), logs, rtol=3e-7)


@pytest.mark.parametrize("spread", [1, 30, 1000])
def test_a_wide_matrix_product_is_accurate_in_every_entry(spread):
    rng = np.random.default_rng(spread)
    a, b = (np.where(rng.random((9, 9)) < 0.6, -np.inf, rng.normal(size=(9, 9)) * spread).astype("f4") for _ in "ab")
    product = jax.jit(lambda a, b: wide.to_log(wide.apply(wide.factor(fine.exp(a).wide), fine.exp(b).wide)))(a, b)
    right = np.logaddexp.reduce(a.astype(float)[:, :, None] + b, axis=1)
    np.testing.assert_allclose(product, right, rtol=3e-7, atol=1e-6)


def test_a_sum_of_zeros_has_derivative_zero():
    nothing = jnp.full(3, -jnp.inf)
    sums = (
        lambda x: logspace.logsumexp(x, 0),
        lambda x: logspace.logaddexp(x[0], x[1]),
        lambda x: logspace.segment_logsumexp(x, jnp.zeros(3, int), 1)[0],
    )
    for total in sums:
        value, slope = jax.jit(jax.value_and_grad(total))(nothing)
        assert (value, slope.tolist()) == (-np.inf, [0, 0, 0])
