"""Natural logarithms of non-negative weights."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.staging import fast_unless
from jaxsemiring.semirings.base import Axis, Law, Scalar
from jaxsemiring.semirings.elements import floats
from jaxsemiring.semirings.real import dot, finite_part

_FEWEST_FOR_DOT = 16  # With fewer rows, columns or terms, rescaling costs as much as it saves.


def plus(absorbing: float, a: Float[Array, "*shape"], b: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """a + b, where one infinity absorbs even the other, and an infinite result has derivative 0."""
    total = jnp.where((a == absorbing) | (b == absorbing), absorbing, a + b)
    return jnp.where(jnp.isinf(total), lax.stop_gradient(total), total)


def rescaled(a: Float[Array, "..."], axis: int) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """e^a over its largest entry along an axis, and the logarithm of that entry."""
    top = lax.stop_gradient(finite_part(jnp.max(a, axis, keepdims=True)))
    return jnp.exp(a - top), top


class Log(Scalar):
    """Log-probabilities: add is logaddexp, and mul is +. Zero is -inf, where derivatives are 0.

    >>> round(float(Log().star(jnp.log(0.5))), 4)
    0.6931
    """

    laws = Law.COMMUTATIVE | Law.PROBABILISTIC
    zero, one = -jnp.inf, 0.0

    def add(self, a: ArrayLike, b: ArrayLike) -> Float[Array, "*shape"]:
        return logspace.logaddexp(*floats(a, b))

    def mul(self, a: ArrayLike, b: ArrayLike) -> Float[Array, "*shape"]:
        return plus(self.zero, *floats(a, b))

    def star(self, a: ArrayLike) -> Float[Array, "*shape"]:
        (a,) = floats(a)
        # -log(1 - e^a) loses its digits near 0 without expm1, and far from 0 without log1p.
        far = a < -1
        near_zero = jnp.log(-jnp.expm1(jnp.where(far | (a >= 0), -1, a)))
        return jnp.where(a >= 0, jnp.inf, -jnp.where(far, jnp.log1p(-jnp.exp(jnp.where(far, a, -1))), near_zero))

    def sum(self, a: Array, axis: Axis = None) -> Float[Array, "..."]:
        (a,) = floats(a)
        return logspace.logsumexp(a, self.axes(a, axis))

    def segment_sum(self, a: Array, ids: Int[Array, " terms"], size: int) -> Float[Array, "size ..."]:
        return logspace.segment_logsumexp(a, ids, size)

    def matmul(self, a: Float[Array, "rows inner"], b: Float[Array, "inner columns"]) -> Float[Array, "rows columns"]:
        """One real product of rescaled rows and columns, or term by term if some entry would be lost that way."""
        if min(*a.shape, *b.shape) < _FEWEST_FOR_DOT:
            return super().matmul(a, b)

        def by_dot(a: Array, b: Array) -> Array:
            (left, left_top), (right, right_top) = rescaled(a, 1), rescaled(b, 0)
            return logspace.log(dot(left, right)) + (left_top + right_top)

        left, right = lax.stop_gradient((a, b))
        product = dot(rescaled(left, 1)[0], rescaled(right, 0)[0])
        has_terms = dot((left != self.zero).astype(a.dtype), (right != self.zero).astype(b.dtype)) > 0
        # Far above all that underflow takes away, with room for the inverse powers in its derivatives.
        trusted = float(jnp.finfo(product.dtype).tiny) ** (1 / 3)
        unsafe = ~jnp.isfinite(product) | (has_terms & (product < trusted))
        return fast_unless(unsafe, by_dot, super().matmul, a, b)

    def closure_tangent(self, matrix: Array, closure: Array, tangent: Array) -> Float[Array, "n n"]:
        # In the reals, d(A*) = A* dA A* is the change in A* A A* with both closures held still.
        paths, change = jax.jvp(lambda arcs: self.matmul(self.matmul(closure, arcs), closure), (matrix,), (tangent,))
        useful = jnp.isfinite(closure) & jnp.isfinite(paths)
        return jnp.where(useful, jnp.exp(jnp.where(useful, paths, 0) - jnp.where(useful, closure, 0)) * change, 0)

    def to_log(self, a: Array) -> Float[Array, "*shape"]:
        return floats(a)[0]

    def from_log(self, log: Array) -> Float[Array, "*shape"]:
        return log
