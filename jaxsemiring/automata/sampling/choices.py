"""What a string may do next in each state, and how likely each choice is, given what it still owes.

With r occurrences owed, an arc weighs w b[r - f](target), where f is 1 in the event. A stop weighs its final weight,
and only if nothing is owed. A string takes the first choice at which the running sum passes a uniform number.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics import device, host, logspace
from jaxsemiring.numerics.native import get
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import THRESHOLD_ENTRIES, THRESHOLD_ROWS
from jaxsemiring.numerics.staging import batch_max, is_concrete, numpy_for, on_device, on_host, padded
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.source import GOING, STOPPED, Bits, Step, Table
from jaxsemiring.sampling.walk import thresholds
from jaxsemiring.sampling.walk.thresholds import Found
from jaxsemiring.semirings import elements

_MOST_ENTRIES = 1 << 26  # The room for thresholds, which is at most 256 MiB.
_MANY = 1 << 18  # So many entries are too many for a CPU's cache.


class _Position(NamedTuple):
    state: Int[Array, ""]
    cell: Int[Array, ""]


class Choices(NamedTuple):
    """The `Walker` of an automaton: its arcs, starts and stops, sorted by state.

    A stop leads to the last state, whose choices are the starts.
    """

    first: Int[Array, " states+1"]
    """Where each state's choices begin."""
    moves: Int[Array, "choices 4"]
    """The target, the events, the user's arc and the label. They are side by side, so that a step reads memory once."""
    weights: Float[Array, " choices"]
    table: Float[Array, "cells states"]
    rounding: Float[Array, ""]
    grid: Grid
    thresholds: UInt32[Array, "rows choices"]
    filled: Int[Array, ""]
    """The cells that have thresholds. A string that owes a later one scans the weights."""

    def empty_stack(self, depth: int) -> None:
        return None

    def start(self, cell: Int[Array, ""]) -> _Position:
        return _Position(jnp.int32(self._root), cell)

    def step(self, at: _Position, stack: None, bits: Bits) -> Step:
        first, end = get(self.first, at.state), get(self.first, at.state + 1)
        found = self._search(at, first, end, bits[0])
        move = get(self.moves, found.choice)
        if len(self.moves) > _MANY:  # This starts to fetch them while the search still waits for memory.
            move = jnp.where(found.choice == first, get(self.moves, first), move)
        target, events, arc, label = move
        moved = _Position(target, self.grid.after(at.cell, events)[0])
        taken = Step(moved, None, arc, label, jnp.where(target == self._root, STOPPED, GOING))
        return taken.unless(found.choice == end, at, found.is_lost())

    @property
    def _root(self) -> int:
        return len(self.first) - 2

    def _search(self, at: _Position, first: Array, end: Array, draw: Array) -> Found:
        if not self.grid.sizes:
            return thresholds.bisect(self.thresholds, at.cell, first, end, draw)

        def log_prob(choice: Array) -> Array:
            return self.log_probs(at.cell, at.state, get(self.moves, choice), get(self.weights, choice))

        def bisected(end: Array) -> Found:
            return thresholds.bisect(self.thresholds, at.cell, first, end, draw)

        def scanned(end: Array) -> Found:
            return thresholds.scan(log_prob, first, end, draw)

        has_thresholds = at.cell < self.filled
        if device.is_cpu():
            return lax.cond(has_thresholds, bisected, scanned, end)
        # Under `vmap` a branch would copy the tables for each string. So both run, and one is given no choices.
        ends = jnp.where(has_thresholds, end, first), jnp.where(has_thresholds, first, end)
        return elements.where(has_thresholds, bisected(ends[0]), scanned(ends[1]))

    def log_probs(self, cell: Array, state: Array, moves: Int[Array, "*n 4"], weights: Array) -> Float[Array, "*n"]:
        """The log-probability of each choice out of its state, for a string that owes this cell."""
        target, here = moves[..., 0], get(self.table, cell, state)
        after, possible = self.grid.after(cell, moves[..., 1])
        ahead = jnp.where(possible, get(self.table, after, target), -jnp.inf)
        ahead = jnp.where(target == self._root, jnp.where(self.grid.settled(cell), 0, -jnp.inf), ahead)
        return jnp.where(logspace.is_resolved(here, self.rounding), logspace.times(weights, ahead - here), -jnp.inf)


class Arcs(NamedTuple):
    """A `rooted` machine, and what a string counts and writes on each arc."""

    graph: Graph
    final: Float[Array, " states"]
    events: Int[Array, " arcs"]
    origin: Int[Array, " written"]
    """The user's arc, or -1 for a step between those. The starts, which come last, have none."""
    label: Int[Array, " written"]


def choices(arcs: Arcs, rounding: float, table: Table, usual: Int[Any, ""], strings: int) -> Choices:
    """The walker for about so many strings, few of which owe a later cell than `usual`."""
    xp = numpy_for(arcs)
    (source, target, weights), final, events, origin, label = on_host(arcs)
    states, size = len(final), len(source) + len(final)

    weights = xp.concatenate([weights, final])
    groups = thresholds.grouped(xp.concatenate([source, xp.arange(states, dtype=np.int32)]), weights, states)
    columns = (target, states - 1), (events, 0), (origin, -1), (label, -1)
    moves = _in_order(columns, size, groups.order)
    weights = host.movable(xp.take(weights, groups.order))

    sums = table.sums.reshape(-1, states)
    wanted, rows = _rows(len(weights), len(sums), usual, strings)

    blank = Choices(groups.first, moves, weights, sums, np.float64(rounding), table.grid, None, None)  # type: ignore[arg-type]
    blank = on_device(blank)
    found, filled = _tabulated(blank, groups.group, wanted, rows=rows)
    if found.size > _MANY and is_concrete(found) and device.is_cpu():
        found = jax.device_put(host.movable(on_host(found)))  # NumPy asks for huge pages, which speed random reads.
    return blank._replace(thresholds=found, filled=filled)


def _in_order(columns: Sequence[tuple[Any, int]], size: int, order: Any) -> Int[Any, "choices columns"]:
    """Each column is first filled up to this size. On the host they are shared among the cores, if they are long."""
    if not is_concrete(columns, order):
        return jnp.stack([jnp.asarray(padded(column, size, fill))[order] for column, fill in columns], 1)
    matrix = host.empty((len(order), len(columns)), np.int32)

    def write(place: int) -> None:
        column, fill = columns[place]
        matrix[:, place] = padded(column, size, fill).take(order)

    list(host.on_every_core(write, range(len(columns)), most=1 if size < _MANY else None))
    return matrix


def _rows(choices: int, cells: int, usual: Int[Any, ""], strings: int) -> tuple[Int[Any, ""], int]:
    """How many cells should get thresholds, and the room for them. A larger corpus repays more of both."""
    cheap = min(16 * strings, _MOST_ENTRIES // 16) // choices
    wanted = numpy_for(usual).maximum(usual + 1, cheap).astype(np.int32)
    entries = max(256 * strings, 64 * choices)
    if is_concrete(wanted):
        entries = min(entries, THRESHOLD_ROWS(int(wanted)) * choices)
    return wanted, min(max(min(THRESHOLD_ENTRIES(entries), _MOST_ENTRIES) // choices, 1), cells)


@program(light=lambda _, state, wanted, rows: len(state) * int(wanted) <= 1 << 15, static_argnames="rows")
def _tabulated(walker: Choices, state: Int[Array, " choices"], wanted: Array, *, rows: int) -> tuple[Array, Array]:
    def log_probs(cell: Array) -> Array:
        return walker.log_probs(cell, state, walker.moves, walker.weights)

    filled = batch_max(jnp.minimum(wanted, rows))
    return thresholds.tabulated(log_probs, state, walker.first, rows, filled), filled
