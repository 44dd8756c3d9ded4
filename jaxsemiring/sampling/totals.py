"""The law of a corpus's total, from no more of the count table than can matter to it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxsemiring.automata.distribution import Distribution
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import bucket, is_concrete
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.constraints import Target
from jaxsemiring.sampling.powers import Powers, levels_for, powers
from jaxsemiring.sampling.table import CountTable, count_tables
from jaxsemiring.sampling.tilt import Tilted, tilt

_SHARED_SIZE = 4096  # Shorter tables are laid out for the whole total, so that they share one program.


class Totals(NamedTuple):
    table: CountTable
    tilted: Tilted
    laws: Powers


def totals(solved: Distribution, target: Target, num_strings: int) -> Totals:
    """Only the table is differentiable.

    One string seldom holds much of the total. So a concrete call tries short tables first, and stops at one for which
    the chance that any string has a larger count, given the total, is proven to be far below rounding.
    """
    log_negligible = math.log(1e-10 if solved.poison.dtype == jnp.float32 else 1e-16)
    table_up_to = count_tables(solved, target.mask)

    def attempt(bound: int) -> tuple[CountTable, Tilted]:
        table = table_up_to(bound, min(target.size, bucket(bound + 1, _SHARED_SIZE)))
        law = table.law if is_concrete(table.law) else lax.stop_gradient(table.law)
        return table, tilt(law, num_strings, target.total, target.size)

    def completed(table: CountTable, tilted: Tilted) -> Totals:
        return Totals(table, tilted, powers(tilted.law, num_strings, target.total, levels_for(num_strings)))

    # The status is concrete under `grad` too, where the weights are not.
    bound = 20 + 32 * target.bound // max(num_strings, 1) if is_concrete(solved.status, target) else target.bound
    while 2 * bound < target.bound:
        table, tilted = attempt(bound)
        log_beyond = float(_log_mass_beyond(table.backward, tilted, bound)) + math.log(num_strings or 1)
        if log_beyond < log_negligible:
            result = completed(table, tilted)
            if log_beyond - float(_log_probability(result.laws, target.total)) < log_negligible:
                return result
        bound *= 4
    return completed(*attempt(target.bound))


@jax.jit
def _log_mass_beyond(backward: Wide, tilted: Tilted, bound: int) -> Float[Array, ""]:
    """A bound on the tilted law's mass above a count m. If b[m] <= r b[m - 1] in every state, so it goes on."""
    last, before = (wide.to_log(lax.stop_gradient(backward).at(count)) for count in (bound, bound - 1))
    rounding = 1e-4 + 4 * jnp.finfo(last.dtype).eps * jnp.abs(last)
    log_rate = jnp.max(last - before + rounding, where=last > -jnp.inf, initial=-jnp.inf) + tilted.slope * math.log(2)
    return jnp.where(log_rate < 0, wide.to_log(tilted.law.at(bound)) - jnp.log(jnp.expm1(-log_rate)), jnp.inf)


@jax.jit
def _log_probability(laws: Powers, total: int) -> Float[Array, ""]:
    return wide.to_log(laws.corpus.at(total))
