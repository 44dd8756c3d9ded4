"""Exponential tilting, which makes a far-off total a typical one and leaves the law given that total as it was."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.wide import Wide

_MOST_TURNS = 80


class Tilted(NamedTuple):
    law: Wide
    """Proportional to the law of one string's count times 2 ** (slope * count), up to the total."""
    log_ratio: Float[Array, ""]
    """The log-probability of the total under the true law, minus that under this one."""
    slope: Float[Array, ""]


class _Search(NamedTuple):
    low: Float[Array, ""]
    high: Float[Array, ""]
    slope: Float[Array, ""]
    done: Array
    turns: Int[Array, ""]


@functools.partial(jax.jit, static_argnames="size")
def tilt(law: Fine, num_strings: Int[Array, ""], total: Int[Array, ""], size: int = 0) -> Tilted:
    """Reweight the law so that its mean is near total / num_strings. Any slope is exact; a good one is well scaled.

    A law that is shorter than `size` is lengthened with zeros.
    """
    dtype, size = law.tail.dtype, max(size, len(law.tail))
    law = fine.masked(jnp.arange(size) <= jnp.minimum(total, len(law.tail) - 1), law.at(jnp.arange(size)))
    counts, strings, total = jnp.arange(size, dtype=dtype), jnp.asarray(num_strings, dtype), jnp.asarray(total, dtype)
    slope = _slope(wide.to_log(law.wide) / math.log(2), counts, strings, total)
    weights = fine.mul(law, fine.exp2(*fine.two_product(counts, jnp.broadcast_to(slope, counts.shape))))
    mass = fine.total(weights)
    # K log(mass) and N slope can each be far larger than their difference.
    exponent = jnp.where(mass.mantissa == 0, 0, mass.exponent)
    (gain, gain_tail), (loss, loss_tail) = fine.two_product(strings, exponent), fine.two_product(total, slope)
    rest = fine.to_log(Fine(jnp.where(mass.mantissa == 0, 1, mass.mantissa), mass.tail, jnp.zeros_like(exponent)))
    log_ratio = ((gain - loss) + (gain_tail - loss_tail)) * math.log(2) + strings * rest
    return Tilted(fine.divide(weights, mass.at(None)).wide, log_ratio, slope)


def _slope(log2_law: Array, counts: Array, strings: Array, total: Array) -> Float[Array, ""]:
    """Doubling, then bisection, until the expected total is well within a standard deviation of the wanted one."""
    possible = log2_law > -jnp.inf
    fewest, most = jnp.min(counts, where=possible, initial=jnp.inf), jnp.max(counts, where=possible, initial=-jnp.inf)
    mean = total / jnp.maximum(strings, 1)
    excess = counts - mean

    def turn(state: _Search) -> _Search:
        exponents = log2_law + state.slope * excess
        shares = jnp.exp2(exponents - exponents.max())
        shares /= shares.sum()
        miss = jnp.sum(shares * excess)
        variance = jnp.sum(shares * (excess - miss) ** 2)
        done = ~(strings * jnp.abs(miss) > 0.1 + 0.1 * jnp.sqrt(strings * variance))
        low, high = jnp.where(miss < 0, state.slope, state.low), jnp.where(miss < 0, state.high, state.slope)
        wider = 2 * state.slope - jnp.sign(miss)
        slope = jnp.where(done, state.slope, jnp.where(jnp.isinf(high - low), wider, (low + high) / 2))
        return _Search(low, high, slope, done, state.turns + 1)

    zero, out_of_reach = jnp.zeros_like(total), (mean < fewest) | (mean > most)
    start = _Search(zero - jnp.inf, zero + jnp.inf, zero, out_of_reach, jnp.int32(0))
    return lax.while_loop(lambda state: ~state.done & (state.turns < _MOST_TURNS), turn, start).slope
