"""Floats with an exponent of their own. They keep their relative precision at any size, and zero means zero."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics.staging import only_if


class Wide(NamedTuple):
    """The number mantissa * 2 ** exponent.

    The exponent is a whole number held in a float: -inf for zero, +inf for infinity, and past the float's
    whole numbers it rounds as a logarithm would, where an integer would wrap. Derivatives live in the mantissa.
    """

    mantissa: Float[Array, "*shape"]
    exponent: Float[Array, "*shape"]

    def at(self, index: Any) -> "Wide":
        return Wide(self.mantissa[index], self.exponent[index])

    @property
    def T(self) -> "Wide":
        return Wide(self.mantissa.T, self.exponent.T)

    @property
    def is_infinite(self) -> Bool[Array, "*shape"]:
        return self.exponent == jnp.inf


def bits(x: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The float's bits, as a signed integer."""
    return lax.bitcast_convert_type(x, jnp.dtype(f"int{8 * x.dtype.itemsize}"))


def pow2(exponent: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Exactly 2 ** exponent for whole numbers: 0 below the float's range, and its largest power of two above."""
    info = jnp.finfo(exponent.dtype)
    biased = jnp.clip(lax.stop_gradient(exponent) + (info.maxexp - 1), 0, 2 * info.maxexp - 2)
    return lax.bitcast_convert_type(biased.astype(f"int{info.bits}") << info.nmant, exponent.dtype)


def rescaling(exponent: Array, unit: Array) -> Array:
    """The factor that takes a mantissa from its own exponent to `unit`."""
    return pow2(jnp.where(exponent == unit, 0, exponent - unit))


def in_units(a: Wide, unit: Array) -> Array:
    """The plain float a / 2 ** unit."""
    return a.mantissa * rescaling(a.exponent, unit)


def magnitude(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The power of two that brings |x| into [0.75, 1.5), so that numbers near 1 have exponent 0."""
    info = jnp.finfo(x.dtype)
    biased = (bits(jnp.abs(lax.stop_gradient(x))) + (1 << (info.nmant - 1))) >> info.nmant
    return jnp.clip(biased - (info.maxexp - 1), 2 - info.maxexp, info.maxexp - 2).astype(x.dtype)


def normalised(mantissa: Array, exponent: Array) -> Wide:
    """The same number with a mantissa near 1. Zero times infinity is zero."""
    shift = magnitude(mantissa)
    return Wide(mantissa * pow2(-shift), jnp.where(mantissa == 0, -jnp.inf, exponent + shift))


def from_float(x: Float[Array, "*shape"]) -> Wide:
    return normalised(jnp.where(jnp.isinf(x), 1, x), jnp.where(jnp.isinf(x), jnp.inf, jnp.zeros_like(x)))


def to_float(a: Wide) -> Float[Array, "*shape"]:
    finite = jnp.where(a.is_infinite, 0, a.exponent)
    half = jnp.floor(jnp.maximum(finite, -4096) / 2)
    return jnp.where(a.is_infinite & ~jnp.isnan(a.mantissa), jnp.inf, a.mantissa * pow2(half) * pow2(finite - half))


def to_log(a: Wide) -> Float[Array, "*shape"]:
    edge = jnp.isinf(a.exponent) & ~jnp.isnan(a.mantissa)
    return jnp.log(jnp.where(edge, 1, a.mantissa)) + lax.stop_gradient(a.exponent) * math.log(2)


def full(shape: tuple[int, ...], value: float, dtype: Any) -> Wide:
    """An array of zeros, ones or infinities."""
    exponent = {0: -jnp.inf, 1: 0, math.inf: jnp.inf}[value]
    return Wide(jnp.full(shape, min(value, 1), dtype), jnp.full(shape, exponent, dtype))


def masked(keep: Bool[Array, "*shape"] | bool, a: Wide) -> Wide:
    """`a` where it is kept, and zero elsewhere."""
    return Wide(jnp.where(keep, a.mantissa, 0), jnp.where(keep, a.exponent, -jnp.inf))


def add(a: Wide, b: Wide) -> Wide:
    unit = jnp.maximum(a.exponent, b.exponent)
    return normalised(in_units(a, unit) + in_units(b, unit), unit)


def mul(a: Wide, b: Wide) -> Wide:
    return normalised(a.mantissa * b.mantissa, a.exponent + b.exponent)


def divide(a: Wide, b: Wide) -> Wide:
    """a / b, and zero where b is zero or infinite: such states are of no use to a distribution."""
    useless = jnp.isinf(b.exponent)
    quotient = normalised(a.mantissa / jnp.where(useless, 1, b.mantissa), a.exponent - b.exponent)
    return masked(~useless, quotient)


def total(a: Wide, axis: int | tuple[int, ...]) -> Wide:
    unit = jnp.max(a.exponent, axis, keepdims=True, initial=-jnp.inf)
    return normalised(jnp.sum(in_units(a, unit), axis), jnp.squeeze(unit, axis))


def segment_sum(a: Wide, ids: Int[Array, " terms"], size: int) -> Wide:
    unit = jax.ops.segment_max(lax.stop_gradient(a.exponent), ids, size)
    return normalised(jax.ops.segment_sum(in_units(a, unit[ids]), ids, size), unit)


class Factor(NamedTuple):
    """The left factor of a matrix product, with the rescaled copy that `apply` multiplies."""

    matrix: Wide
    scaled: Float[Array, "rows inner"]
    unit: Float[Array, "rows 1"]


def factor(matrix: Wide) -> Factor:
    return Factor(matrix, *_squeezed_into_floats(matrix, axis=1))


def apply(left: Factor, right: Wide) -> Wide:
    """The matrix product, accurate in every entry. Not differentiable.

    Rows and columns are rescaled and multiplied as plain floats, with entries too small for that raised to a floor.
    So zeros stay exact, and a result is either far above all that the floor added, or visibly suspect. Only then
    is the product taken term by term.
    """
    scaled, unit = _squeezed_into_floats(right, axis=0)
    product = jnp.matmul(left.scaled, scaled, precision=lax.Precision.HIGHEST)
    top, floor = _window(product.dtype)
    trusted = 2.0 ** (top + floor + jnp.finfo(product.dtype).nmant + 4) * max(len(scaled), 1)
    suspect = jnp.any((product != 0) & (jnp.abs(product) < trusted))

    def term_by_term() -> Wide:
        return lax.map(lambda row: total(mul(row.at((..., None)), right), 0), left.matrix)

    return only_if(suspect, term_by_term, normalised(product, left.unit + unit))


def _window(dtype: Any) -> tuple[int, int]:
    """Exponents between which products of two entries, and sums of a million such, are normal floats."""
    half = jnp.finfo(dtype).maxexp // 2
    return half - 12, 2 - half


def _squeezed_into_floats(a: Wide, axis: int) -> tuple[Array, Array]:
    top, floor = _window(a.mantissa.dtype)
    peak = jnp.max(a.exponent, axis, keepdims=True, initial=-jnp.inf)
    below = jnp.where(a.exponent == peak, 0, a.exponent - peak)
    return a.mantissa * pow2(jnp.maximum(below + top, floor)), peak - top
