"""Probabilities and other non-negative weights, under + and *."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.staging import only_if
from jaxsemiring.semirings.base import Axis, Law, Scalar
from jaxsemiring.semirings.elements import floats


def times(a: Float[Array, "*shape"], b: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """a * b, where zero times infinity is zero and an infinite product has derivative 0."""
    infinite = jnp.isinf(a) | jnp.isinf(b)
    limit = lax.stop_gradient(jnp.where((a == 0) | (b == 0), 0, a * b))
    return jnp.where(infinite, limit, jnp.where(infinite, 0, a) * jnp.where(infinite, 0, b))


def finite_part(a: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(jnp.isinf(a), 0, a)


def dot(a: Array, b: Array) -> Array:
    # GPUs otherwise multiply float32 matrices with ten bits.
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


class Real(Scalar):
    """The reals with infinity, under + and *.

    >>> Real().star(jnp.array([0.5, 1.0])).tolist()
    [2.0, inf]
    """

    laws = Law.COMMUTATIVE | Law.PROBABILISTIC
    linear = True
    zero, one = 0.0, 1.0

    def add(self, a: ArrayLike, b: ArrayLike) -> Float[Array, "*shape"]:
        return jnp.add(*floats(a, b))

    def mul(self, a: ArrayLike, b: ArrayLike) -> Float[Array, "*shape"]:
        return times(*floats(a, b))

    def star(self, a: ArrayLike) -> Float[Array, "*shape"]:
        (a,) = floats(a)
        return jnp.where(a >= 1, jnp.inf, 1 / jnp.where(a >= 1, 1, 1 - a))

    def sum(self, a: Array, axis: Axis = None) -> Float[Array, "..."]:
        return jnp.sum(floats(a)[0], axis)

    def segment_sum(self, a: Array, ids: Int[Array, " terms"], size: int) -> Float[Array, "size ..."]:
        return jax.ops.segment_sum(a, ids, size)

    def matmul(self, a: Float[Array, "rows inner"], b: Float[Array, "inner columns"]) -> Float[Array, "rows columns"]:
        product = dot(finite_part(a), finite_part(b))
        a, b = lax.stop_gradient((a, b))

        def infinite_part() -> Array:
            # Infinite terms are counted with their signs and without, to tell +inf and -inf from inf - inf.
            left = jnp.concatenate([jnp.sign(a) * jnp.isinf(a), jnp.sign(a)], 1)
            right = jnp.concatenate([jnp.sign(b), jnp.sign(b) * jnp.isinf(b)])
            signed, count = dot(left, right), dot(jnp.abs(left), jnp.abs(right))
            return jnp.where(count == 0, 0, jnp.where(jnp.abs(signed) == count, signed * jnp.inf, jnp.nan))

        infinite = only_if(jnp.isinf(a).any() | jnp.isinf(b).any(), infinite_part, jnp.zeros_like(product))
        return jnp.where(jnp.isinf(infinite), infinite, product + infinite)

    def closure_tangent(self, matrix: Array, closure: Array, tangent: Array) -> Float[Array, "n n"]:
        finite = finite_part(closure)
        return jnp.where(jnp.isinf(closure), 0, dot(dot(finite, tangent), finite))

    def is_valid(self, a: Array) -> Bool[Array, "*shape"]:
        return a >= 0

    def to_log(self, a: Array) -> Float[Array, "*shape"]:
        return logspace.log(*floats(a))

    def from_log(self, log: Array) -> Float[Array, "*shape"]:
        return jnp.where(log == jnp.inf, jnp.inf, jnp.exp(jnp.where(log == jnp.inf, 0, log)))
