"""Exponential tilting, which makes far-off tallies typical ones and leaves the law given those tallies as it was."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.demand import Tally
from jaxsemiring.sampling.slopes import find_slopes
from jaxsemiring.semirings import elements


class Tilted(NamedTuple):
    laws: Wide
    """[string, *tallies]: each law times 2 ** (slopes . tallies), divided by its `mass`."""
    slopes: Float[Array, " tallies"]
    mass: Wide
    log_ratio: Float[Array, ""]
    """The log-probability of the `anchors` under the true laws, minus that under these."""

    def anchors(self, tallies: Sequence[Tally]) -> list[Array]:
        """The allowed tallies that the tilt favours least."""
        return [jnp.where(self.slopes[axis] > 0, tally.low, tally.high) for axis, tally in enumerate(tallies)]


@jax.jit
def tilt(laws: Fine, tallies: Sequence[Tally], num_strings: Int[Array, ""]) -> Tilted:
    """Reweight the laws so that the corpus's mean is allowed. Any slopes are exact; good ones are well scaled."""
    (rows, *shape), dtype = laws.tail.shape, laws.tail.dtype
    laws = elements.reshape(laws, 1 + len(shape), (rows, -1))
    copies = jnp.asarray(num_strings if rows == 1 else 1, dtype)
    counts = jnp.indices(shape, dtype).reshape(len(shape), math.prod(shape))
    slopes = find_slopes(wide.to_log(laws.wide) / math.log(2), counts, copies, tallies) if tallies else counts[:, 0]
    weights = fine.mul(laws, scale(slopes, counts).at(None)) if tallies else laws
    mass = fine.total(weights)
    tilted = elements.reshape(fine.divide(weights, mass.at((..., None))).wide, 2, (rows, *shape))
    result = Tilted(tilted, slopes, mass.wide, copies)
    # K log(mass) and N slope can each be far larger than their difference.
    exponent = jnp.where(mass.mantissa == 0, 0, mass.exponent)
    gain = fine.two_product(copies, exponent.sum())
    loss = _dot(slopes, jnp.array(result.anchors(tallies), dtype))
    rest = fine.to_log(Fine(jnp.where(mass.mantissa == 0, 1, mass.mantissa), mass.tail, jnp.zeros_like(exponent)))
    return result._replace(log_ratio=((gain[0] - loss[0]) + (gain[1] - loss[1])) * math.log(2) + copies * rest.sum())


def scale(slopes: Float[Array, " axes"], counts: Float[Array, " axes *n"]) -> Fine:
    """2 ** (slopes . counts)."""
    return fine.exp2(*_dot(slopes, counts))


def _dot(slopes: Float[Array, " axes"], counts: Float[Array, " axes *n"]) -> fine.Pair:
    high = low = jnp.zeros(counts.shape[1:], slopes.dtype)
    for axis in range(len(slopes)):
        product, tail = fine.two_product(counts[axis], jnp.broadcast_to(slopes[axis], high.shape))
        high, lost = fine.two_sum(high, product) if axis else (product, 0)
        low += lost + tail
    return high, low
