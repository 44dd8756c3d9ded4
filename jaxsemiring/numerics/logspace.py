"""Sums and products of logarithms. Where a result is infinite its derivatives are 0, never NaN.

A derivative also passes through the branch of a `where` that is not chosen, where 0 * inf would make it NaN. So each
formula here is given a harmless operand wherever its result is not used.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

_FLOOR = -345.0  # About 1e-150, so that the product of two such numbers is still a normal float64.
_TRUSTED = 1e-125  # Far above all that raising a billion terms to the floor can add.


def log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The natural logarithm, with derivative 0 at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(_or_one(x)))


def times(a: Float[Array, "*#shape"], b: Float[Array, "*#shape"]) -> Float[Array, "*shape"]:
    """log(e^a e^b), where zero times infinity is zero."""
    return jnp.where((a == -jnp.inf) | (b == -jnp.inf), -jnp.inf, a + b)


def over(a: Float[Array, "*#shape"], b: Float[Array, "*#shape"]) -> Float[Array, "*shape"]:
    """log(e^a / e^b), or -inf where e^b is zero or infinite: such a state is of no use to a distribution."""
    return jnp.where(jnp.isinf(b), -jnp.inf, a - b)


def logaddexp(a: Float[Array, "*shape"], b: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(e^a + e^b). The formula holds for either order, so derivatives of every order are right at a tie."""
    # At a tie, `maximum` and `minimum` would each split the derivative between both operands.
    high = jnp.where(a > b, a, b)
    low = jnp.where(a > b, b, a)
    is_infinite = jnp.isinf(high) & ~jnp.isnan(low)
    safe_high = jnp.where(is_infinite, 0, high)
    safe_low = jnp.where(is_infinite, 0, low)
    finite = safe_high + jnp.log1p(jnp.exp(safe_low - safe_high))
    return jnp.where(is_infinite, jax.lax.stop_gradient(high), finite)


def logsumexp(x: Float[Array, "..."], axis: int | tuple[int, ...]) -> Float[Array, "..."]:
    """The logarithm of the sum of e^x along `axis`."""
    # Relative to the largest term, none overflows. That term cancels in the result, so it needs no derivative.
    top = jax.lax.stop_gradient(jnp.max(x, axis, keepdims=True, initial=-jnp.inf))
    total = jnp.sum(_relative(x, top), axis, keepdims=True)
    return jnp.squeeze(top + jnp.log(_or_one(total)), axis)


@jax.custom_jvp
def sum_of_products(terms: list[tuple[Float[Array, " size"], ...]]) -> Float[Array, " size"]:
    """`logsumexp` over a few terms, each the `times` of its factors.

    Its derivative keeps one array for each term, where theirs would keep a mask for each guard as well.
    """
    total, _ = _total_and_shares(terms)
    return total


@sum_of_products.defjvp
def _(arguments: tuple[Any], tangents: tuple[Any]) -> tuple[Array, Array]:
    total, shares = _total_and_shares(*arguments)
    changes = (share * functools.reduce(jnp.add, factors) for share, factors in zip(shares, *tangents, strict=True))
    return total, functools.reduce(jnp.add, changes)


def _total_and_shares(terms: list[tuple[Array, ...]]) -> tuple[Array, list[Array]]:
    products = [functools.reduce(times, factors) for factors in terms]
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, products))
    relative = [_relative(product, top) for product in products]
    total = _or_one(functools.reduce(jnp.add, relative))
    return top + jnp.log(total), [part / total for part in relative]


def segment_logsumexp(x: Float[Array, "terms ..."], ids: Int[Array, " terms"], size: int) -> Float[Array, "size ..."]:
    """`logsumexp` over the terms of each id."""
    top = jax.ops.segment_max(jax.lax.stop_gradient(x), ids, size)
    total = jax.ops.segment_sum(_relative(x, top[ids]), ids, size)
    return top + jnp.log(_or_one(total))


def floored(x: Float[Array, "*shape"], top: Float[Array, "*#shape"]) -> Float[Array, "*shape"]:
    """e^(x - top) in float64, with what would underflow raised to a floor. So zero still means zero."""
    return jnp.where(x == -jnp.inf, 0, jnp.exp(jnp.maximum(x - top, _FLOOR)))


def is_suspect(product: Float[Array, "..."]) -> Bool[Array, ""]:
    """Whether a product of `floored` matrices has an entry that the floors may have changed, or met an infinity."""
    return ~jnp.all((product == 0) | (product > _TRUSTED))


def _relative(x: Array, top: Array) -> Array:
    """e^(x - top). It is 0 under an infinite top, which is then the whole answer. A NaN stays one."""
    is_infinite = jnp.isinf(top)
    difference = x - jnp.where(is_infinite, 0, top)
    return jnp.exp(jnp.where(is_infinite & ~jnp.isnan(x), -jnp.inf, difference))


def _or_one(x: Array) -> Array:
    """1 in place of 0, where a logarithm has an infinite derivative."""
    return jnp.where(x == 0, 1, x)


def is_resolved(logs: Float[Array, "*shape"], rounding: Any) -> Bool[Array, "*shape"]:
    """Whether logarithms are small enough to be compared: up to 2.9e6 for float32 weights, and 3e9 for float64."""
    is_single = rounding > 1e-10
    return jnp.abs(logs) < jnp.where(is_single, 2.0**22, 2.0**32) * np.log(2)
