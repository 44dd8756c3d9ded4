"""Sums of logarithms. Where a result is infinite its derivatives are 0, never NaN."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The natural logarithm, with derivative 0 at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def logaddexp(a: Float[Array, "*shape"], b: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log(e^a + e^b). The formula holds for either order, so derivatives of every order are right at a tie."""
    high, low = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    edge = jnp.isinf(high) & ~jnp.isnan(low)
    safe = jnp.where(edge, 0, high)
    return jnp.where(edge, jax.lax.stop_gradient(high), safe + jnp.log1p(jnp.exp(jnp.where(edge, 0, low) - safe)))


def logsumexp(x: Float[Array, "..."], axis: int | tuple[int, ...]) -> Float[Array, "..."]:
    """The logarithm of the sum of e^x along `axis`."""
    top = jax.lax.stop_gradient(jnp.max(x, axis, keepdims=True, initial=-jnp.inf))
    return jnp.squeeze(top + jnp.log(_or_one(jnp.sum(_relative(x, top), axis, keepdims=True))), axis)


def segment_logsumexp(x: Float[Array, "terms ..."], ids: Int[Array, " terms"], size: int) -> Float[Array, "size ..."]:
    """`logsumexp` over the terms of each id."""
    top = jax.ops.segment_max(jax.lax.stop_gradient(x), ids, size)
    return top + jnp.log(_or_one(jax.ops.segment_sum(_relative(x, top[ids]), ids, size)))


def _relative(x: Array, top: Array) -> Array:
    return jnp.exp(jnp.where(jnp.isinf(top) & ~jnp.isnan(x), -jnp.inf, x - jnp.where(jnp.isinf(top), 0, top)))


def _or_one(total: Array) -> Array:
    return jnp.where(total == 0, 1, total)
