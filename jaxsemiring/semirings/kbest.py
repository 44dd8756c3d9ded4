"""The costs of the k cheapest paths."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxsemiring.numerics.staging import static_count
from jaxsemiring.semirings.base import Law, Semiring, Shape
from jaxsemiring.semirings.elements import floats
from jaxsemiring.semirings.shapes import Axis
from jaxsemiring.semirings.tropical import Tropical


class KBest(Semiring):
    """The k lowest costs, sorted along the last axis, and inf where there are fewer. They add as in `Tropical`.

    This is the k-tropical semiring of Mohri (2002). Two paths of one cost take two places. So a loop of cost 0 has the
    star [0, 0, ...], and a negative one -inf. A product compares O(k log k) sums.

    Args:
        k: How many costs to keep.

    Raises:
        ValueError: `k` is not a whole number of at least 1.

    >>> KBest(4).star(jnp.array([2.0, 3.0, jnp.inf, jnp.inf])).tolist()
    [0.0, 2.0, 3.0, 4.0]
    """

    def __init__(self, k: int) -> None:
        self.k = static_count(k, "k, the number of costs kept,", 1)

    @property
    def laws(self) -> Law:
        return Tropical.laws if self.k == 1 else Law.COMMUTATIVE

    def add(self, a: Float[Array, "*#shape k"], b: Float[Array, "*#shape k"]) -> Float[Array, "*shape k"]:
        both = floats(self.as_element(a), self.as_element(b))
        return self._lowest(jnp.concatenate(both, -1))

    def mul(self, a: Float[Array, "*#shape k"], b: Float[Array, "*#shape k"]) -> Float[Array, "*shape k"]:
        # (i + 1) (j + 1) sums are as low as that of places i and j, which leaves O(k log k) candidates.
        candidates = [(i, j) for i in range(self.k) for j in range(self.k // (i + 1))]
        left, right = np.array(candidates).T
        a, b = self.as_element(a), self.as_element(b)
        return self._lowest(Tropical().mul(a[..., left], b[..., right]))

    def star(self, a: Float[Array, "*shape k"]) -> Float[Array, "*shape k"]:
        # Unless a turn of the loop gains, the k best paths take fewer than k turns: (1 + a)(1 + a^2)... has them.
        def take_factor(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            total, power = state
            total = self.add(total, self.mul(power, total))
            return (total, self.mul(power, power)), None

        a = self.as_element(a)
        (total, _), _ = lax.scan(take_factor, (self.ones_like(a), a), length=self.k.bit_length())
        gains = a[..., :1] < 0
        return jnp.where(gains, -jnp.inf, total)

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Float[Array, "*shape k"]:
        return Tropical().zeros((*shape, self.k), dtype)

    def ones(self, shape: Shape = (), dtype: Any = None) -> Float[Array, "*shape k"]:
        return self.zeros(shape, dtype).at[..., 0].set(0)

    def sum(self, a: Float[Array, "... k"], axis: Axis = None) -> Float[Array, "... k"]:
        a = self.as_element(a)
        axes = self.axes(a, axis)
        # The axes that are summed join the last one, as more candidates.
        num_kept = a.ndim - 1 - len(axes)
        a = jnp.moveaxis(a, axes, range(num_kept, a.ndim - 1))
        kept, joined = a.shape[:num_kept], a.shape[num_kept:]
        costs = a.reshape(*kept, math.prod(joined))
        return self._lowest(costs) if costs.size else self.zeros_like(a, kept)

    def from_log(self, log: Float[Array, "*shape"]) -> Float[Array, "*shape k"]:
        return self.zeros_like(log, jnp.shape(log)).at[..., 0].set(-log)

    def is_valid(self, a: Float[Array, "*shape k"]) -> Bool[Array, "*shape"]:
        is_sorted = jnp.all(a[..., :-1] <= a[..., 1:], -1)
        return is_sorted & ~jnp.isnan(a[..., 0])  # With one cost there is no comparison for a NaN to fail.

    def _lowest(self, costs: Float[Array, "*shape candidates"]) -> Float[Array, "*shape k"]:
        highest_gains, _ = lax.top_k(-costs, self.k)
        has_nan = jnp.isnan(costs).any(-1, keepdims=True)  # Sorting would quietly drop it.
        return jnp.where(has_nan, jnp.nan, -highest_gains)
