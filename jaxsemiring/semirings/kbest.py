"""The costs of the k cheapest paths."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxsemiring.numerics.staging import whole_number
from jaxsemiring.semirings.base import Axis, Law, Semiring, Shape
from jaxsemiring.semirings.elements import floats
from jaxsemiring.semirings.tropical import Tropical


class KBest(Semiring):
    """The k lowest costs, sorted along the last axis, and inf where there are fewer. They add as in `Tropical`.

    Two paths of one cost take two places. So a loop of cost 0 has the star [0, 0, ...], and a negative one -inf.

    >>> KBest(4).star(jnp.array([2.0, 3.0, jnp.inf, jnp.inf])).tolist()
    [0.0, 2.0, 3.0, 4.0]
    """

    def __init__(self, k: int) -> None:
        self.k = whole_number(k, "k")
        if self.k < 1:
            raise ValueError(f"k is the number of costs kept, and cannot be {k}")

    @property
    def laws(self) -> Law:
        return Tropical.laws if self.k == 1 else Law.COMMUTATIVE

    def add(self, a: Float[Array, "*#shape k"], b: Float[Array, "*#shape k"]) -> Float[Array, "*shape k"]:
        return self._lowest(jnp.concatenate(floats(self.as_element(a), self.as_element(b)), -1))

    def mul(self, a: Float[Array, "*#shape k"], b: Float[Array, "*#shape k"]) -> Float[Array, "*shape k"]:
        # (i + 1) (j + 1) sums are as low as that of places i and j, which leaves O(k log k) candidates.
        left, right = np.array([(i, j) for i in range(self.k) for j in range(self.k // (i + 1))]).T
        return self._lowest(Tropical().mul(self.as_element(a)[..., left], self.as_element(b)[..., right]))

    def star(self, a: Float[Array, "*shape k"]) -> Float[Array, "*shape k"]:
        # Unless a turn of the loop gains, the k best paths take fewer than k turns: (1 + a)(1 + a^2)... has them.
        def double(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            total, power = state
            return (self.add(total, self.mul(power, total)), self.mul(power, power)), None

        a = self.as_element(a)
        (total, _), _ = lax.scan(double, (self.ones_like(a), a), length=self.k.bit_length())
        return jnp.where(a[..., :1] < 0, -jnp.inf, total)

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Float[Array, "*shape k"]:
        return Tropical().zeros((*shape, self.k), dtype)

    def ones(self, shape: Shape = (), dtype: Any = None) -> Float[Array, "*shape k"]:
        return self.zeros(shape, dtype).at[..., 0].set(0)

    def sum(self, a: Float[Array, "... k"], axis: Axis = None) -> Float[Array, "... k"]:
        a = self.as_element(a)
        axes = self.axes(a, axis)
        kept = a.ndim - 1 - len(axes)
        a = jnp.moveaxis(a, axes, range(kept, a.ndim - 1))
        costs = a.reshape(*a.shape[:kept], math.prod(a.shape[kept:]))
        return self._lowest(costs) if costs.size else self.zeros_like(a, a.shape[:kept])

    def from_log(self, log: Float[Array, "*shape"]) -> Float[Array, "*shape k"]:
        return self.zeros_like(log, jnp.shape(log)).at[..., 0].set(-log)

    def is_valid(self, a: Float[Array, "*shape k"]) -> Bool[Array, "*shape"]:
        return jnp.all(a[..., :-1] <= a[..., 1:], -1) & ~jnp.isnan(a[..., 0])

    def _lowest(self, costs: Float[Array, "*shape candidates"]) -> Float[Array, "*shape k"]:
        # Sorting would quietly drop a NaN.
        return jnp.where(jnp.isnan(costs).any(-1, keepdims=True), jnp.nan, -lax.top_k(-costs, self.k)[0])
