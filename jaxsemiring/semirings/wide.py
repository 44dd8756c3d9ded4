"""The non-negative reals as wide floats: the semiring in which probabilistic algorithms work."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings.base import Axis, Law, Semiring, Shape
from jaxsemiring.semirings.real import Real


class WideReal(Semiring):
    """Has the range of `Log` and the precision of `Real`. Its `matmul` is not differentiable."""

    laws = Law.COMMUTATIVE | Law.PROBABILISTIC

    def add(self, a: Wide, b: Wide) -> Wide:
        return wide.add(a, b)

    def mul(self, a: Wide, b: Wide) -> Wide:
        return wide.mul(a, b)

    def star(self, a: Wide) -> Wide:
        return wide.from_float(Real().star(a.mantissa * wide.pow2(jnp.minimum(a.exponent, 1))))

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Wide:
        return wide.full(shape, 0, dtype or jnp.result_type(float))

    def ones(self, shape: Shape = (), dtype: Any = None) -> Wide:
        return wide.full(shape, 1, dtype or jnp.result_type(float))

    def sum(self, a: Wide, axis: Axis = None) -> Wide:
        return wide.total(a, self.axes(a, axis))

    def segment_sum(self, a: Wide, ids: Int[Array, " terms"], size: int) -> Wide:
        return wide.segment_sum(a, ids, size)

    def matmul(self, a: Wide, b: Wide) -> Wide:
        return wide.apply(wide.factor(a), b)

    def to_fine(self, a: Wide) -> fine.Fine:
        return fine.from_wide(a)

    def from_fine(self, a: fine.Fine) -> Wide:
        return a.wide
