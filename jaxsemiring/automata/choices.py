"""What a string may do next in each state, and how likely each choice is, given what it still owes.

With r occurrences owed, an arc weighs w b[r - f](target), where f is 1 in the event. A stop weighs its final weight,
and only if nothing is owed. A string takes the first choice at which the running sum passes a uniform number.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxsemiring.automata.distribution import is_resolved
from jaxsemiring.counts import draws
from jaxsemiring.counts.grid import Grid
from jaxsemiring.counts.limits import MAX_TABLE_ENTRIES
from jaxsemiring.counts.source import LOST, NOTHING, STOP, Step
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import batch_max, running_sums
from jaxsemiring.strings.alphabet import EPSILON

_CERTAIN = 2.0**31  # A draw has 31 bits, so that the last threshold of a state still fits 32.
_WINDOW = 16  # The choices that a lane looks at in one go. Most states have no more.


class _Position(NamedTuple):
    state: Int[Array, " lanes"]
    cell: Int[Array, " lanes"]
    passed: Int[Array, " lanes"] | None
    """While scanning, how many of the state's choices the draw has passed."""
    running: Float[Array, " lanes"] | None
    """Their probability."""


def _static(default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Choices:
    """Arcs, starts and stops, sorted by state. A stop leads to the last state, whose choices are the starts.

    This is the `Walker` of an automaton. It has two forms, which draw the same strings. One searches running sums that
    were tabulated. If some string owes more than those cover, the other scans the weights as it goes.
    """

    first: Int[Array, " states+1"]
    """Where each state's choices begin."""
    target: Int[Array, " choices"]
    arc: Int[Array, " choices"]
    """The machine's arc, or -1 for a start, a stop, or a step between the arcs that the user knows."""
    label: Int[Array, " choices"]
    events: Int[Array, " choices"]
    weights: Float[Array, " choices"]
    rounding: Float[Array, ""]
    needs: Int[Array, " 2"]
    """The most choices in a state, and whether some string's cell has no thresholds."""
    grid: Grid
    thresholds: UInt32[Array, "cells choices"] | None
    """The running sums within each state, for the first cells, out of 2^31."""
    table: Float[Array, "cells states"] | None
    """The count table, unless every cell has thresholds."""
    has_epsilon: bool = _static(False)
    has_unnamed_arcs: bool = _static(False)
    halvings: int = _static(0)
    """The steps of bisection that bring the widest state down to one window."""

    def tuned(self, needs: Int[np.ndarray, " 2"]) -> "Choices":
        widest, must_scan = map(int, needs)
        if must_scan:
            return dataclasses.replace(self, thresholds=None)
        halvings = (max(widest - 1, 0) // _WINDOW).bit_length()
        return dataclasses.replace(self, table=None, halvings=halvings + halvings % 2)  # Even, to share programs.

    def in_any_form(self, walk: Callable[["Choices"], Any]) -> Any:
        bisecting, scanning = (self.tuned(np.array([len(self.target), must_scan])) for must_scan in (False, True))
        if self.table is None:
            return walk(bisecting)
        return lax.cond(batch_max(self.needs[1]) > 0, lambda: walk(scanning), lambda: walk(bisecting))

    def start(self, cells: Int[Array, " lanes"]) -> _Position:
        state = jnp.full_like(cells, self._root)
        if self.thresholds is not None:
            return _Position(state, cells, None, None)
        return _Position(state, cells, jnp.zeros_like(cells), jnp.zeros(cells.shape))

    def step(self, at: _Position, bits: UInt32[Array, " lanes"]) -> Step:
        return self._scanned(at, bits >> 1) if self.thresholds is None else self._bisected(at, bits >> 1)

    def spell(self, parts: Int[Array, " capacity"], path_lengths: Int[Array, " slots"]) -> tuple[Array, Array, Array]:
        return _spelled(self.arc, self.label, parts, path_lengths, self.has_epsilon)

    @property
    def _root(self) -> int:
        return len(self.first) - 2

    def log_probs(self, table: Array, cell: Array, state: Array, choice: Array) -> Float[Array, "*n"]:
        """The log-probability of each choice out of its state, for a string that owes this cell."""
        target, here = _get(self.target, choice), _get(table, (cell, state))
        after, possible = self.grid.after(cell, _get(self.events, choice))
        ahead = jnp.where(possible, _get(table, (after, target)), -jnp.inf)
        ahead = jnp.where(target == self._root, jnp.where(self.grid.settled(cell), 0, -jnp.inf), ahead)
        logs = logspace.times(_get(self.weights, choice), ahead - here)
        return jnp.where(is_resolved(here, self.rounding), logs, -jnp.inf)

    def _bisected(self, at: _Position, draw: Array) -> Step:
        assert self.thresholds is not None
        first, end = _get(self.first, at.state), _get(self.first, at.state + 1)
        thresholds, row = self.thresholds.ravel(), jnp.minimum(at.cell, len(self.thresholds) - 1) * len(self.target)

        def halve(turn: Array, low: Array) -> Array:
            probe = jnp.minimum(low + (_WINDOW << (self.halvings - 1 - turn)), end)
            return jnp.where(_get(thresholds, row + probe - 1) <= draw, probe, low)

        # Bisection narrows a wide state down to one window, whose thresholds are all compared at once.
        low = lax.fori_loop(jnp.int32(0), self.halvings, halve, first) if self.halvings else first
        cut = functools.partial(lax.dynamic_slice, thresholds, slice_sizes=(_WINDOW,), allow_negative_indices=False)
        window = jax.vmap(cut)((row + low,))
        passed = (window <= draw[:, None]) & (jnp.arange(_WINDOW, dtype=jnp.int32)[None] < (end - low)[:, None])
        choice = low + jnp.sum(passed, 1, dtype=jnp.int32)
        # A state that cannot be weighed has thresholds of 0, which every draw passes.
        return self._taking(at, choice, lost=choice == end)

    def _scanned(self, at: _Position, draw: Array) -> Step:
        """Weigh the next few choices. A lane whose draw passes them all stays where it is."""
        assert self.table is not None and at.passed is not None and at.running is not None  # noqa: PT018
        first, end = _get(self.first, at.state) + at.passed, _get(self.first, at.state + 1)
        some = first[:, None] + jnp.arange(_WINDOW, dtype=jnp.int32)[None]
        logs = self.log_probs(self.table, at.cell[:, None], at.state[:, None], jnp.minimum(some, len(self.target) - 1))
        shares = jnp.where(some < end[:, None], jnp.exp(logs), 0)
        running = at.running[:, None] + jnp.matmul(shares, np.triu(np.ones((_WINDOW, _WINDOW))), precision="highest")
        hits = (running * _CERTAIN >= draw[:, None] + 0.5) & (shares > 0)
        found, choice = hits.any(1), jnp.where(hits, some, len(self.target) - 1).min(1)

        # If rounding has left the sum short of the draw, a new draw begins again. That renormalises the choices.
        exhausted = ~found & (first + _WINDOW >= end)
        again = found | exhausted
        taken = self._taking(at, choice, lost=False)
        position = _Position(
            state=jnp.where(found, taken.position.state, at.state),
            cell=jnp.where(found, taken.position.cell, at.cell),
            passed=jnp.where(again, 0, at.passed + _WINDOW),
            running=jnp.where(again, 0, running[:, -1]),
        )
        lost = exhausted & ~(running[:, -1] > 0.5)
        return Step(position, jnp.where(found, taken.mark, jnp.where(lost, LOST, NOTHING)), again)

    def _taking(self, at: _Position, choice: Array, lost: Any) -> Step:
        state = _get(self.target, choice)
        cell, _ = self.grid.after(at.cell, _get(self.events, choice))
        is_unnamed = _get(self.arc, choice) < 0 if self.has_unnamed_arcs else at.state == self._root
        mark = jnp.where(state == self._root, STOP, jnp.where(is_unnamed, NOTHING, choice))
        return Step(_Position(state, cell, None, None), jnp.where(lost, LOST, mark), True)


def _get(array: Array, index: Any) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@program(static_argnames="has_epsilon")
def choices(
    graph: Graph,
    final: Float[Array, " states"],
    label: Int[Array, " machine_arcs"],
    origin: Int[Array, " machine_arcs"] | None,
    events: Int[Array, " arcs"],
    rounding: Float[Array, ""],
    grid: Grid,
    table: Float[Array, "*cells states"],
    cells: Int[Array, " slots"],
    has_epsilon: bool,
) -> Choices:
    """The walker of a `rooted` machine, for strings that owe these cells. It writes each arc's `origin`, if given."""
    states, table = jnp.arange(len(final), dtype=jnp.int32), table.reshape(-1, len(final))
    # Choices of weight zero go last. Some are added, so that no window runs past the end.
    weights = jnp.concatenate([graph.weights, final, jnp.full(_WINDOW, -jnp.inf)])
    source = jnp.concatenate([graph.source, states, jnp.zeros(_WINDOW, jnp.int32)])
    source = jnp.where(weights == -jnp.inf, len(states), source)
    source, order = lax.sort_key_val(source, jnp.arange(len(source), dtype=jnp.int32))
    widths = jnp.zeros(len(states), jnp.int32).at[source].add(1, mode="drop")

    def in_order(by_arc: Array, elsewhere: int) -> Array:
        return by_arc.at[order].get(mode="fill", fill_value=elsewhere)

    # Strings seldom owe much, so thresholds are kept for the first cells only: the more, the larger the corpus.
    entries = min(max(1 << 18, 256 * len(cells), 64 * len(order)), MAX_TABLE_ENTRIES // 4)
    rows, last_cell = min(len(table), max(entries // len(order), 1)), cells.max()
    must_scan = last_cell >= rows
    result = Choices(
        first=jnp.pad(running_sums(widths), (1, 0)),
        target=in_order(graph.target, len(states) - 1),
        arc=jnp.where(order < len(label), order, -1) if origin is None else in_order(origin, -1),
        label=in_order(label, EPSILON),
        events=in_order(events, 0),
        weights=weights[order],
        rounding=rounding,
        needs=jnp.stack([widths.max(), must_scan.astype(jnp.int32)]),
        grid=grid,
        thresholds=None,
        table=None if rows == len(table) else table,
        has_epsilon=has_epsilon,
        has_unnamed_arcs=origin is not None,
    )
    state = jnp.minimum(source, len(states) - 1)
    begin, end = result.first[state], result.first[state + 1]

    def tabulate(cell: Array, thresholds: Array) -> Array:
        logs = result.log_probs(table, cell, state, jnp.arange(len(order), dtype=jnp.int32))
        # Whole numbers add exactly, so a choice of weight zero is never drawn. If their sum wraps, differences hold.
        running = jnp.pad(running_sums(draws.units(logs, jnp.zeros(()))), (1, 0))
        before = _get(running, begin)
        shares = (running[1:] - before).astype(float) / jnp.maximum(_get(running, end) - before, 1).astype(float)
        row = jnp.round(jnp.minimum(shares, 1) * _CERTAIN).astype(jnp.uint32)
        return lax.dynamic_update_index_in_dim(thresholds, row, cell, 0)

    needed = batch_max(jnp.where(must_scan, 0, last_cell + 1))
    blank = jnp.zeros((rows, len(order)), jnp.uint32)
    return dataclasses.replace(result, thresholds=lax.fori_loop(jnp.int32(0), needed, tabulate, blank))


@program(static_argnames="has_epsilon", donate_argnames="parts")
def _spelled(
    arc: Array, label: Array, parts: Array, path_lengths: Array, has_epsilon: bool
) -> tuple[Array, Array, Array]:
    arcs, labels = (jnp.where(parts < 0, -1, _get(table, jnp.maximum(parts, 0))) for table in (arc, label))
    if not has_epsilon:
        return arcs, labels, path_lengths
    reads = labels != EPSILON
    before = jnp.pad(running_sums(reads.astype(jnp.int32)), (1, 0))
    symbols = jnp.full_like(labels, -1).at[jnp.where(reads, before[:-1], len(labels))].set(labels, mode="drop")
    return arcs, symbols, jnp.diff(before[jnp.pad(running_sums(path_lengths), (1, 0))])
