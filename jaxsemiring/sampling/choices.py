"""What a string may do next in each state, and how likely each choice is, given the occurrences that it still owes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsemiring.automata.distribution import Distribution, is_out_of_range
from jaxsemiring.automata.sums import START
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.table import CountTable, no_event
from jaxsemiring.semirings import elements
from jaxsemiring.strings.alphabet import EPSILON

CERTAIN = 1 << 31
"""Probabilities are whole multiples of 1 / CERTAIN. Their sums are then exact, and a zero is never drawn."""


class Choices(NamedTuple):
    """Arcs, starts and stops, sorted by state. A stop leads to the last state, whose choices are the starts."""

    first: Int[Array, " states+1"]
    """Where each state's choices begin."""
    target: Int[Array, " choices"]
    arc: Int[Array, " choices"]
    """The machine's arc, or -1 for a start or a stop."""
    label: Int[Array, " choices"]
    counted: Bool[Array, " choices"]
    thresholds: UInt32[Array, "owed choices"]
    """Cumulative probabilities within each state."""
    expected_arcs: Float[Array, " owed"]
    """The mean length of a path with so many occurrences. NaN if such paths are out of the dtype's range."""


@functools.partial(jax.jit, static_argnames="rows")
def choices(solved: Distribution, table: CountTable | None, most_owed: Int[Array, ""], rows: int) -> Choices:
    """With r owed, an arc weighs w b[r - f](target), f being 1 in the event, and a stop its final weight if r = 0.

    Rows past `most_owed` are left empty. Without a table nothing is counted, and the walk is ancestral.
    """
    states = jnp.arange(len(solved.final.tail), dtype=jnp.int32)
    table = no_event(solved) if table is None else table
    source, target, weights = solved.graph
    weights = elements.concatenate([weights.wide, solved.final.wide])
    source = jnp.where(weights.mantissa == 0, len(states), jnp.append(source, states))
    order = jnp.argsort(source, stable=True)

    def sorted_with_stops(by_arc: Array, at_stops: int) -> Array:
        return jnp.append(by_arc, jnp.full(len(states), at_stops, by_arc.dtype))[order]

    source, weights = source[order], weights.at(order)
    target, counted = sorted_with_stops(target, len(states) - 1), sorted_with_stops(table.counted, False)
    first = jnp.searchsorted(source, jnp.arange(len(states) + 1)).astype(jnp.int32)
    is_stop = target == len(states) - 1

    def fill(owed: Array, filled: tuple[Array, Array, Wide]) -> tuple[Array, Array, Wide]:
        thresholds, expected, earlier_steps = filled
        rest = owed - counted
        ahead = elements.where(is_stop, wide.full(rest.shape, 1, expected.dtype), table.backward.at((rest, target)))
        weight = wide.masked(jnp.where(is_stop, owed == 0, rest >= 0), wide.mul(weights, ahead))
        # Paths weighted by their number of steps obey the table's own recurrence, with b[r] added at each level.
        carried = wide.segment_sum(
            wide.masked(counted, wide.mul(weights, earlier_steps.at(target))), source, len(states)
        )
        steps = table.system.approximate(wide.add(table.backward.at(owed), carried))
        arcs = wide.to_float(wide.divide(steps.at(START), table.backward.at((owed, START)))) - 2
        arcs = jnp.where(is_out_of_range(solved.graph, table.backward.exponent[owed]), jnp.nan, arcs)
        return thresholds.at[owed].set(_thresholds(weight, source, first)), expected.at[owed].set(arcs), steps

    dtype = weights.mantissa.dtype
    empty = jnp.zeros((rows, len(source)), jnp.uint32), jnp.zeros(rows, dtype), wide.full(states.shape, 0, dtype)
    thresholds, expected, _ = lax.fori_loop(0, jnp.minimum(batch_max(most_owed) + 1, rows), fill, empty)
    arc = sorted_with_stops(solved.extend(jnp.arange(len(solved.label), dtype=jnp.int32), -1), -1)
    label = sorted_with_stops(solved.extend(solved.label, EPSILON), EPSILON)
    return Choices(first, target, arc, label, counted, thresholds, expected)


def _thresholds(
    weight: Wide, source: Int[Array, " choices"], first: Int[Array, " states+1"]
) -> UInt32[Array, " choices"]:
    share = wide.to_float(wide.divide(weight, wide.segment_sum(weight, source, len(first)).at(source)))
    units = jnp.round(jnp.minimum(share, 1) * float(CERTAIN)).astype(jnp.uint32)
    running = jnp.cumulative_sum(units, dtype=jnp.uint32, include_initial=True)  # It wraps; its differences are right.
    before, after = (running[first.at[state].get(mode="clip")] for state in (source, source + 1))
    reached, total = running[1:] - before, after - before
    # What rounding leaves over, either way, is shared in proportion. At a wide state it outweighs any one choice.
    left_over = (jnp.uint32(CERTAIN) - total).astype(jnp.int32)
    extra = jnp.round(left_over.astype(share.dtype) * (reached.astype(share.dtype) / total.astype(share.dtype)))
    return jnp.where(reached == total, jnp.uint32(CERTAIN), reached + extra.astype(jnp.int32).astype(jnp.uint32))
