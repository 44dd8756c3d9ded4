"""What a string may do next in each state, and how likely each choice is, given what it still owes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxsemiring.linalg.system import is_resolved
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling import draws
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.paths import Paths
from jaxsemiring.sampling.table import CountTable
from jaxsemiring.semirings import elements
from jaxsemiring.strings.alphabet import EPSILON

_PROBES = 4
"""Steps of a bisection in one turn of its loop. A turn has a fixed cost, and most states need only one."""


class Choices(NamedTuple):
    """Arcs, starts and stops, sorted by state. A stop leads to the last state, whose choices are the starts."""

    first: Int[Array, " states+1"]
    """Where each state's choices begin."""
    target: Int[Array, " choices"]
    arc: Int[Array, " choices"]
    """The machine's arc, or -1 for a start or a stop."""
    label: Int[Array, " choices"]
    events: Int[Array, " choices"]
    weights: Wide
    grid: Grid
    thresholds: UInt32[Array, "cells choices"]
    """Those of the choices within each state, for the first cells."""
    backward: Wide | None
    """The count table, if some cells have no thresholds. The same sums are then formed as they are needed."""

    def units(self, backward: Wide, cell: Array, state: Array, choice: Array) -> UInt32[Array, " n"]:
        """An arc weighs w b[the cell after it](target), and a stop its final weight if nothing is owed."""
        target, here = get(self.target, choice), backward.at((cell, state))
        after, possible = self.grid.after(cell, get(self.events, choice))
        stops, weight = target == len(self.first) - 2, self.weights.at(choice)
        weight = elements.where(stops, weight, wide.mul(weight, backward.at((after, target))))
        possible = jnp.where(stops, self.grid.settled(cell), possible) & is_resolved(here.exponent)
        return draws.units(wide.masked(possible, weight), here)

    def choose(self, cell: Array, state: Array, draw: Array, busy: Array) -> tuple[Array, Bool[Array, " lanes"]]:
        """Each lane's choice, and whether it had none, because its paths are out of the dtype's range."""
        first, last = get(self.first, state), get(self.first, state + 1) - 1
        choice = self._by_bisection(jnp.minimum(cell, len(self.thresholds) - 1), first, last, draw)
        if (backward := self.backward) is not None:
            beyond = busy & (cell >= len(self.thresholds))
            others = functools.partial(self._one_by_one, backward, cell, state, first, last, draw, beyond)
            choice = lax.cond(batch_max(beyond.any()), others, lambda choice: choice, choice)
        return jnp.clip(choice, 0, last), choice > last

    def _by_bisection(self, cell: Array, first: Array, last: Array, draw: Array) -> Array:
        thresholds, row = self.thresholds.ravel(), cell * len(self.target)
        turns = -((lax.clz(batch_max(jnp.max(jnp.diff(self.first)))) - 32) // _PROBES)

        def narrow(turn: Array, low: Array) -> Array:
            for bit in range(_PROBES):
                probe = jnp.minimum(low + (1 << (_PROBES * (turns - turn) - 1 - bit)) - 1, last)
                low = jnp.where(get(thresholds, row + probe) <= draw, probe + 1, low)
            return low

        return lax.fori_loop(jnp.int32(0), turns, narrow, first)

    def _one_by_one(
        self,
        backward: Wide,
        cell: Array,
        state: Array,
        first: Array,
        last: Array,
        draw: Array,
        lanes: Array,
        rest: Array,
    ) -> Array:
        def run_through(_: int, earlier: tuple[Array, Array]) -> tuple[Array, Array]:
            def add(offset: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
                choice, running = sums
                more = self.units(backward, cell, state, jnp.minimum(first + offset, len(self.target) - 1))
                running += jnp.where(first + offset <= last, more, 0)
                return choice + (draws.thresholds(running, earlier[1]) <= draw), running

            widest = batch_max(jnp.max(last + 1 - first, where=lanes, initial=0))
            return lax.fori_loop(jnp.int32(0), widest, add, (first, jnp.zeros_like(draw)))

        # The first pass finds the total, and the second the choice.
        return jnp.where(lanes, lax.fori_loop(0, 2, run_through, (first, draw))[0], rest)


def get(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnames=("rows", "complete"))
def choices(paths: Paths, table: CountTable, last_cell: Int[Array, ""], rows: int, complete: bool) -> Choices:
    """With thresholds for the first `rows` cells, up to the last that is needed. They are `complete` if that is all."""
    states = jnp.arange(paths.num_states, dtype=jnp.int32)
    source, target, weights = paths.graph
    weights = elements.concatenate([weights.wide, paths.final.wide])
    source = jnp.where(weights.mantissa == 0, len(states), jnp.append(source, states))
    order = jnp.argsort(source, stable=True)

    def sorted_with_stops(by_arc: Array, at_stops: int) -> Array:
        return jnp.append(by_arc, jnp.full(len(states), at_stops, by_arc.dtype))[order]

    source, every = source[order], jnp.arange(len(order), dtype=jnp.int32)
    result = Choices(
        first=jnp.searchsorted(source, jnp.arange(len(states) + 1)).astype(jnp.int32),
        target=sorted_with_stops(target, len(states) - 1),
        arc=sorted_with_stops(paths.extend(jnp.arange(len(paths.label), dtype=jnp.int32), -1), -1),
        label=sorted_with_stops(paths.extend(paths.label, EPSILON), EPSILON),
        events=sorted_with_stops(table.events, 0),
        weights=weights.at(order),
        grid=table.grid,
        thresholds=jnp.zeros((rows, len(order)), jnp.uint32),
        backward=None if complete else table.backward,
    )

    def fill(cell: Array, thresholds: Array) -> Array:
        units = result.units(table.backward, cell, source, every)
        running = jnp.cumulative_sum(
            units, dtype=jnp.uint32, include_initial=True
        )  # It wraps; its differences are right.
        before, after = (running[result.first.at[state].get(mode="clip")] for state in (source, source + 1))
        return thresholds.at[cell].set(draws.thresholds(running[1:] - before, after - before))

    end = jnp.minimum(batch_max(jnp.int32(last_cell)) + 1, rows)
    return result._replace(thresholds=lax.fori_loop(jnp.int32(0), end, fill, result.thresholds))
