"""Wide floats of twice the precision, for the sums whose rounding a corpus of K strings would multiply by K.

Compilers fuse a product with the next sum, and fold (x + 1) - 1 into x. The usual error-free transformations do not
survive that, so here every product that meets a sum is exact, and no constant is added and taken away again.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics import wide
from jaxsemiring.numerics.wide import Wide

Pair = tuple[Array, Array]  # An unevaluated sum of a float and a much smaller one.
_HALVINGS = 8


class Fine(NamedTuple):
    """The number (mantissa + tail) * 2 ** exponent. Derivatives live in the mantissa."""

    mantissa: Float[Array, "*shape"]
    tail: Float[Array, "*shape"]
    exponent: Float[Array, "*shape"]

    def at(self, index: Any) -> "Fine":
        return Fine(self.mantissa[index], self.tail[index], self.exponent[index])

    @property
    def wide(self) -> Wide:
        return Wide(self.mantissa, self.exponent)


def two_sum(a: Array, b: Array) -> Pair:
    """a + b, and what rounding took from it."""
    total = a + b
    from_b = total - a
    return total, lax.stop_gradient((a - (total - from_b)) + (b - from_b))


def two_product(a: Array, b: Array) -> Pair:
    """a * b, and what rounding took from it. Not differentiable."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product, first = two_sum(a_high * b_high, a_high * b_low)
    product, second = two_sum(product, a_low * b_high)
    return two_sum(product, first + second + a_low * b_low)


def _halves(x: Array) -> Pair:
    x = lax.stop_gradient(x)
    high = lax.bitcast_convert_type(wide.bits(x) & -(1 << (jnp.finfo(x.dtype).nmant + 2) // 2), x.dtype)
    return high, x - high


def _on_grid(x: Array) -> Pair:
    """Split x so that the first parts of terms that total under 8 add without rounding."""
    steps = 2.0 ** (jnp.finfo(x.dtype).nmant - 2)
    high = jnp.round(x * steps) / steps
    return high, x - high


def _with_derivative_of(value: Array, formula: Array) -> Array:
    return lax.stop_gradient(value) + (formula - lax.stop_gradient(formula))


def normalised(high: Array, low: Array, exponent: Array) -> Fine:
    mantissa, tail = two_sum(high, low)
    rounded = wide.normalised(mantissa, exponent)
    return Fine(rounded.mantissa, tail * wide.pow2(-wide.magnitude(mantissa)), rounded.exponent)


def from_wide(a: Wide) -> Fine:
    return Fine(a.mantissa, jnp.zeros_like(a.mantissa), a.exponent)


def to_log(a: Fine) -> Float[Array, "*shape"]:
    return wide.to_log(a.wide) + lax.stop_gradient(a.tail / jnp.where(a.mantissa == 0, 1, a.mantissa))


def masked(keep: Bool[Array, "*shape"], a: Fine) -> Fine:
    """`a` where it is kept, and zero elsewhere."""
    return Fine(jnp.where(keep, a.mantissa, 0), jnp.where(keep, a.tail, 0), jnp.where(keep, a.exponent, -jnp.inf))


def infinite_where(infinite: Bool[Array, "*shape"], a: Fine) -> Fine:
    return Fine(
        jnp.where(infinite, 1, a.mantissa), jnp.where(infinite, 0, a.tail), jnp.where(infinite, jnp.inf, a.exponent)
    )


def mul(a: Fine, b: Fine) -> Fine:
    high, low = two_product(a.mantissa, b.mantissa)
    low = lax.stop_gradient(low + (a.mantissa * b.tail + a.tail * b.mantissa))
    return normalised(_with_derivative_of(high, a.mantissa * b.mantissa), low, a.exponent + b.exponent)


def reciprocal(a: Fine) -> Fine:
    """1 / a, and zero where a is zero or infinite."""
    useless = jnp.isinf(a.exponent)
    mantissa = jnp.where(useless, 1, a.mantissa)
    guess = 1 / mantissa
    high, low = two_product(guess, mantissa)
    correction = lax.stop_gradient(guess * (((1 - high) - low) - guess * a.tail))
    return masked(~useless, normalised(guess, correction, -a.exponent))


def divide(a: Fine, b: Fine) -> Fine:
    """a / b, and zero where b is zero or infinite: such states are of no use to a distribution."""
    return mul(a, reciprocal(b))


def one_minus(a: Fine) -> Fine:
    """1 - a, or zero if a is 1 or more. Not differentiable."""
    scale = wide.pow2(jnp.minimum(a.exponent, 1))
    high, low = _on_grid(a.mantissa * scale)
    gap, lost = two_sum(1 - high, -low)
    result = normalised(gap, lost - a.tail * scale, jnp.zeros_like(gap))
    return masked(~(result.mantissa < 0), result)


def on_grid(a: Fine, unit: Array) -> Pair:
    """a / 2 ** unit, split so that the first parts of terms that total under 8 add without rounding."""
    scale = wide.rescaling(a.exponent, unit)
    high, low = _on_grid(a.mantissa * scale)
    return high, low + a.tail * scale


def products_in_units(a: Fine, b: Fine, ids: Int[Array, " terms"], unit: Float[Array, " size"]) -> Pair:
    """For each id, the sum of a * b over 2 ** unit, which must bring it under 8. Not differentiable."""
    a, b = lax.stop_gradient((a, b))
    scale = jnp.where((a.mantissa == 0) | (b.mantissa == 0), 0, wide.rescaling(a.exponent + b.exponent, unit[ids]))
    (a_high, a_low), (b_high, b_low) = _halves(a.mantissa), _halves(b.mantissa)
    rest = a_low * b_low + a.mantissa * b.tail + a.tail * b.mantissa
    parts = a_high * b_high, a_high * b_low, a_low * b_high, rest
    return _sum_of_parts([part * scale for part in parts], ids, len(unit))


def _sum_of_parts(parts: Sequence[Array], ids: Int[Array, " terms"], size: int) -> Pair:
    """For each id, the sum of up to four parts of each of its terms.

    A segment sum adds one term after another, and over thousands its rounding is a bias. So it is given whole
    multiples of ever finer steps, which add exactly, until what is left of each term is too small to matter.
    """
    highs, parts = zip(*map(_on_grid, parts), strict=True)
    high = jax.ops.segment_sum(sum(highs), ids, size)
    low, step = jnp.zeros_like(high), 2.0 ** (2 - jnp.finfo(high.dtype).nmant)
    width = max(29 - len(ids).bit_length(), 3)  # The bits a term can have, if their sum is to fit an int32.
    for _ in range(-(-18 // width) if len(ids) > 64 and high.dtype == jnp.float32 else 0):
        step /= 2**width
        multiples = [jnp.round(part / step) for part in parts]
        parts = [part - multiple * step for part, multiple in zip(parts, multiples, strict=True)]
        count = jax.ops.segment_sum(jnp.asarray(sum(multiples), jnp.int32), ids, size)
        high, lost = two_sum(high, (count >> width).astype(high.dtype) * (step * 2**width))
        low += lost + (count & (2**width - 1)).astype(high.dtype) * step
    return high, low + jax.ops.segment_sum(sum(parts), ids, size)


def segment_sum(a: Fine, ids: Int[Array, " terms"], size: int) -> Fine:
    """For each id, the sum of its terms, which are not negative."""
    rough = wide.segment_sum(a.wide, ids, size)
    high, low = _sum_of_parts(lax.stop_gradient(on_grid(a, rough.exponent[ids])), ids, size)
    return normalised(_with_derivative_of(high, rough.mantissa), low, rough.exponent)


def segment_dot(a: Fine, b: Fine, ids: Int[Array, " terms"], size: int) -> Fine:
    """For each id, the sum of a * b. The terms are not negative."""
    rough = wide.segment_sum(wide.mul(a.wide, b.wide), ids, size)
    high, low = products_in_units(a, b, ids, rough.exponent)
    return normalised(_with_derivative_of(high, rough.mantissa), low, rough.exponent)


def total(a: Fine) -> Fine:
    """The sum along the last axis."""
    unit = wide.total(lax.stop_gradient(a.wide), -1).exponent
    high, low = on_grid(a, unit[..., None])
    return normalised(jnp.sum(high, -1), jnp.sum(low, -1), unit)


def exp(x: Float[Array, "*shape"]) -> Fine:
    """e ** x, with about ten more good bits than one float has."""
    edge = jnp.abs(x) > jnp.finfo(x.dtype).max / 2  # Its exponent would overflow.
    x_safe = jnp.where(edge, 0, x)
    fixed = lax.stop_gradient(x_safe)
    whole = jnp.round(fixed / np.log(2).astype(x.dtype))
    ln2, ln2_tail = _ln2(x.dtype)
    high, low = two_product(whole, jnp.full_like(whole, ln2))
    rest, rest_tail = two_sum(fixed - high, -low - whole * ln2_tail)
    # So far from 0 that the float's own steps exceed 1, the rest is noise.
    resolved = jnp.abs(rest) < 1
    result = _exp_near_zero(jnp.where(resolved, rest, 0), jnp.where(resolved, rest_tail, 0), whole)
    mantissa = jnp.where(edge & (x < 0), 0, result.mantissa * jnp.exp(x_safe - fixed))
    return Fine(mantissa, result.tail, jnp.where(edge, lax.stop_gradient(x) * jnp.inf, result.exponent))


def exp2(high: Array, low: Array) -> Fine:
    """2 ** (high + low). Not differentiable."""
    whole = jnp.round(high) + jnp.round(low)
    fraction, tail = two_sum(high - jnp.round(high), low - jnp.round(low))
    ln2, ln2_tail = _ln2(high.dtype)
    rest, lost = two_product(fraction, jnp.full_like(fraction, ln2))
    return _exp_near_zero(rest, lost + (tail * ln2 + fraction * ln2_tail), whole)


def _ln2(dtype: Any) -> tuple[float, float]:
    exact = Decimal("0.693147180559945309417232121458176568")
    high = float(np.asarray(float(exact), dtype))
    return high, float(exact - Decimal(high))


def _exp_near_zero(high: Array, low: Array, exponent: Array) -> Fine:
    """e ** (high + low) * 2 ** exponent: a short series for a small fraction of the argument, then squaring."""

    def square(_: int, excess: Pair) -> Pair:  # (1 + u) ** 2 - 1
        u, tail = excess
        product, lost = two_product(u, u)
        total, more = two_sum(2 * u, product)
        return two_sum(total, more + lost + 2 * tail * (1 + u))

    u, tail = high / 2**_HALVINGS, low / 2**_HALVINGS
    series = u * u / 2 * (1 + u / 3 * (1 + u / 4 * (1 + u / 5 * (1 + u / 6))))
    u, tail = lax.fori_loop(0, _HALVINGS, square, two_sum(u, series + tail * (1 + u)))
    coarse, rest = _on_grid(u)
    return normalised(1 + coarse, rest + tail, exponent)
