"""What a string may do next in each state, and how likely each choice is, given what it still owes.

With r occurrences owed, an arc weighs w b[r - f](target), where f is 1 in the event. A stop weighs its final weight,
and only if nothing is owed. A string takes the first choice at which the running sum passes a uniform number.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsemiring.counts import thresholds
from jaxsemiring.counts.grid import Grid
from jaxsemiring.counts.limits import MAX_TABLE_ENTRIES
from jaxsemiring.counts.source import LOST, NOTHING, STOP, Spelled, Step, compacted
from jaxsemiring.counts.thresholds import AT_ONCE, get
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.semirings import elements
from jaxsemiring.strings.alphabet import EPSILON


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
    """The steps of bisection that bring the widest state down to the choices that are compared at once."""

    def tuned(self, needs: Int[np.ndarray, " 2"]) -> "Choices":
        widest, must_scan = map(int, needs)
        if must_scan:
            return dataclasses.replace(self, thresholds=None)
        return dataclasses.replace(self, table=None, halvings=thresholds.halvings_for(widest))

    def in_any_form(self, walk: Callable[["Choices"], Any]) -> Any:
        bisecting, scanning = (self.tuned(np.array([len(self.target), must_scan])) for must_scan in (False, True))
        if self.table is None:
            return walk(bisecting)
        return lax.cond(batch_max(self.needs[1]) > 0, lambda: walk(scanning), lambda: walk(bisecting))

    def idle(self, lanes: int, depth: int) -> _Position:
        return self._starting(jnp.zeros(lanes, jnp.int32))

    def restarted(self, at: _Position, starts: Bool[Array, " lanes"], cells: Int[Array, " lanes"]) -> _Position:
        return elements.where(starts, self._starting(cells), at)

    def _starting(self, cells: Int[Array, " lanes"]) -> _Position:
        state = jnp.full_like(cells, self._root)
        if self.thresholds is not None:
            return _Position(state, cells, None, None)
        return _Position(state, cells, jnp.zeros_like(cells), jnp.zeros(cells.shape))

    def step(self, at: _Position, bits: UInt32[Array, " lanes"]) -> Step:
        return self._scanned(at, bits >> 1) if self.thresholds is None else self._bisected(at, bits >> 1)

    def spell(self, parts: Int[Array, " capacity"], sizes: Int[Array, " slots"]) -> Spelled:
        return _spelled(self.arc, self.label, parts, sizes, self.has_epsilon)

    @property
    def _root(self) -> int:
        return len(self.first) - 2

    def log_probs(self, table: Array, cell: Array, state: Array, choice: Array) -> Float[Array, "*n"]:
        """The log-probability of each choice out of its state, for a string that owes this cell."""
        target, here = get(self.target, choice), get(table, (cell, state))
        after, possible = self.grid.after(cell, get(self.events, choice))
        ahead = jnp.where(possible, get(table, (after, target)), -jnp.inf)
        ahead = jnp.where(target == self._root, jnp.where(self.grid.settled(cell), 0, -jnp.inf), ahead)
        logs = logspace.times(get(self.weights, choice), ahead - here)
        return jnp.where(logspace.is_resolved(here, self.rounding), logs, -jnp.inf)

    def _bisected(self, at: _Position, draw: Array) -> Step:
        assert self.thresholds is not None
        first, end = get(self.first, at.state), get(self.first, at.state + 1)
        choice = thresholds.search(self.thresholds, at.cell, first, end, draw, self.halvings)
        return self._taking(at, choice, lost=choice == end)

    def _scanned(self, at: _Position, draw: Array) -> Step:
        """Weigh the next few choices. A lane whose draw passes them all stays where it is."""
        assert self.table is not None and at.passed is not None and at.running is not None  # noqa: PT018
        first, end = get(self.first, at.state) + at.passed, get(self.first, at.state + 1)
        some = first[:, None] + jnp.arange(AT_ONCE, dtype=jnp.int32)[None]
        logs = self.log_probs(self.table, at.cell[:, None], at.state[:, None], jnp.minimum(some, len(self.target) - 1))
        shares = jnp.where(some < end[:, None], jnp.exp(logs), 0)
        scan = thresholds.scanned(shares, at.running, draw, is_last=first + AT_ONCE >= end)
        found = scan.found
        taken = self._taking(at, jnp.minimum(first + scan.place, len(self.target) - 1), lost=False)
        position = _Position(
            state=jnp.where(found, taken.position.state, at.state),
            cell=jnp.where(found, taken.position.cell, at.cell),
            passed=jnp.where(scan.decided, 0, at.passed + AT_ONCE),
            running=scan.running,
        )
        return Step(position, jnp.where(found, taken.mark, jnp.where(scan.lost, LOST, NOTHING)), scan.decided)

    def _taking(self, at: _Position, choice: Array, lost: Any) -> Step:
        state = get(self.target, choice)
        cell, _ = self.grid.after(at.cell, get(self.events, choice))
        is_unnamed = get(self.arc, choice) < 0 if self.has_unnamed_arcs else at.state == self._root
        mark = jnp.where(state == self._root, STOP, jnp.where(is_unnamed, NOTHING, choice))
        return Step(_Position(state, cell, None, None), jnp.where(lost, LOST, mark), True)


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
    weights = jnp.concatenate([graph.weights, final])
    groups = thresholds.grouped(jnp.concatenate([graph.source, states]), weights, len(states))
    order = groups.order

    # Strings seldom owe much, so thresholds are kept for the first cells only: the more, the larger the corpus.
    entries = min(max(1 << 18, 256 * len(cells), 64 * len(order)), MAX_TABLE_ENTRIES // 4)
    rows, last_cell = min(len(table), max(entries // len(order), 1)), cells.max()
    must_scan = last_cell >= rows
    result = Choices(
        first=groups.first,
        target=groups.sorted(graph.target, len(states) - 1),
        arc=jnp.where(order < len(label), order, -1) if origin is None else groups.sorted(origin, -1),
        label=groups.sorted(label, EPSILON),
        events=groups.sorted(events, 0),
        weights=groups.sorted(weights, -jnp.inf),
        rounding=rounding,
        needs=jnp.stack([jnp.diff(groups.first).max(), must_scan.astype(jnp.int32)]),
        grid=grid,
        thresholds=None,
        table=None if rows == len(table) else table,
        has_epsilon=has_epsilon,
        has_unnamed_arcs=origin is not None,
    )

    def tabulate(cell: Array, rows: Array) -> Array:
        logs = result.log_probs(table, cell, groups.group, jnp.arange(len(order), dtype=jnp.int32))
        return lax.dynamic_update_index_in_dim(rows, groups.thresholds(logs), cell, 0)

    needed = batch_max(jnp.where(must_scan, 0, last_cell + 1))
    blank = jnp.zeros((rows, len(order)), jnp.uint32)
    return dataclasses.replace(result, thresholds=lax.fori_loop(jnp.int32(0), needed, tabulate, blank))


@program(static_argnames="has_epsilon", donate_argnames="parts")
def _spelled(arc: Array, label: Array, parts: Array, sizes: Array, has_epsilon: bool) -> Spelled:
    arcs, labels = (jnp.where(parts < 0, -1, get(table, jnp.maximum(parts, 0))) for table in (arc, label))
    symbols, lengths = compacted(labels, sizes) if has_epsilon else (labels, sizes)
    return Spelled(sizes, arcs, symbols, lengths)
