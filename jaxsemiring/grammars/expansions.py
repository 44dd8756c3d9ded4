"""Drawing leftmost derivations with given counts, top down and one piece at a time.

A symbol A that owes n takes a piece with probability w C[n - f] / Z_A[n]. Of the m = n - f that are left, its left
child then owes i with probability Z_L[i] Z_R[m - i] / C[m]. The walk goes on with the left child, and the right one
waits on the lane's stack.

Usually one child takes nearly everything, so the shares are tried from both ends at once: 0, m, 1, m - 1 and so on.
In this boustrophedonic order (Flajolet, Zimmermann and Van Cutsem 1994) a string costs n log n, and not n^2.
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
from jaxsemiring.counts.source import LOST, NOTHING, STOP, TOO_DEEP, Spelled, Step, compacted
from jaxsemiring.counts.thresholds import Scan, get
from jaxsemiring.grammars.pieces import Pieces
from jaxsemiring.grammars.syntax import START
from jaxsemiring.grammars.table import CountSums
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import batch_max

_WAYS_AT_ONCE = 8


class _Dividing(NamedTuple):
    """Lanes that have chosen a piece, and are still looking for the shares of its children."""

    choice: Int[Array, " lanes"]
    """It is -1 in the other lanes."""
    tried: Int[Array, " lanes"]
    running: Float[Array, " lanes"]
    """The probability of the ways that were tried."""


class _Position(NamedTuple):
    symbol: Int[Array, " lanes"]
    """The one to expand next. The empty symbol ends the string."""
    cell: Int[Array, " lanes"]
    """What it owes, or while the lane is dividing, what its children owe together."""
    dividing: _Dividing | None
    """None if nothing is counted."""
    height: Int[Array, " lanes"]
    stacks: Int[Array, " depth*lanes"]
    """The symbols that wait, each with its cell in the upper half of its bits. The lanes' entries are interleaved."""


class _Moves(NamedTuple):
    """What each choice does. The choices are the pieces, and then one for the empty symbol and each terminal."""

    now: Int[Array, " choices"]
    """The symbol to go on with. If it is the empty one, the next comes from the stack."""
    later: Int[Array, " choices"]
    """The symbol to put on the stack, unless it is the empty one."""
    mark: Int[Array, " choices"]
    events: Int[Array, "3 choices"]
    """Those of the piece's rule and of its two children, if they are leaves."""
    branches: Bool[Array, " choices"]
    """Whether neither child is a leaf."""
    piece: Int[Array, " choices"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Expansions:
    """The `Walker` of a grammar. A part is a piece that begins a rule, or writes the terminal on its left, or both."""

    first: Int[Array, " columns+1"]
    """Where each symbol's choices begin."""
    thresholds: UInt32[Array, "cells pieces"]
    moves: _Moves
    rule: Int[Array, " choices"]
    label: Int[Array, " choices"]
    """The terminal that a choice writes. Like `rule`, it is -1 if there is none."""
    sums: CountSums | None
    needs: Int[Array, " 1"]
    """The most choices of a symbol."""
    grid: Grid
    halvings: int = dataclasses.field(default=0, metadata={"static": True})

    def tuned(self, needs: Int[np.ndarray, " 1"]) -> "Expansions":
        return dataclasses.replace(self, halvings=thresholds.halvings_for(int(needs[0])))

    def in_any_form(self, walk: Callable[["Expansions"], Any]) -> Any:
        return walk(self.tuned(np.array([self.thresholds.shape[1]])))

    def idle(self, lanes: int, depth: int) -> _Position:
        zeros = jnp.zeros(lanes, jnp.int32)
        dividing = None if self.sums is None else _Dividing(zeros - 1, zeros, jnp.zeros(lanes))
        stacks = jnp.zeros(depth * lanes, jnp.int32 if self.sums is None else jnp.int64)
        return _Position(zeros + START, zeros, dividing, zeros, stacks)

    def restarted(self, at: _Position, starts: Bool[Array, " lanes"], cells: Int[Array, " lanes"]) -> _Position:
        dividing = at.dividing and at.dividing._replace(choice=jnp.where(starts, -1, at.dividing.choice))
        symbol = jnp.where(starts, START, at.symbol)
        cell = at.cell if self.sums is None else jnp.where(starts, cells, at.cell)
        return _Position(symbol, cell, dividing, jnp.where(starts, 0, at.height), at.stacks)

    def step(self, at: _Position, bits: UInt32[Array, " lanes"]) -> Step:
        """A lane either chooses a piece, or tries a few more ways to divide its cell. Each uses a draw of its own."""
        choice, mark = self._chosen(at, bits >> 1)
        if at.dividing is None:
            moved, is_full = self._moved(at, choice, at.cell, at.cell, jnp.ones(len(bits), bool))
            return Step(moved, jnp.where(is_full, TOO_DEEP, mark), True)

        rest = at.cell
        for events in self.moves.events:
            rest, _ = self.grid.after(rest, get(events, choice))
        # A leaf's share is known, and a settled cell is handed to both children as it is.
        must_divide = get(self.moves.branches, choice) & ~self.grid.settled(rest)

        was_dividing = at.dividing.choice >= 0
        scan, left, right = self._divided(at, bits >> 1)
        choice = jnp.where(was_dividing, at.dividing.choice, choice)
        goes_on = jnp.where(was_dividing, scan.found, ~must_divide)
        left = jnp.where(was_dividing, jnp.where(scan.found, left, at.cell), rest)
        moved, is_full = self._moved(at, choice, left, jnp.where(was_dividing, right, rest), goes_on)

        is_undecided = was_dividing & ~scan.decided
        dividing = _Dividing(
            choice=jnp.where(goes_on, -1, choice),
            tried=jnp.where(is_undecided, at.dividing.tried + _WAYS_AT_ONCE, 0),
            running=jnp.where(is_undecided, scan.running, 0),
        )
        mark = jnp.where(was_dividing, jnp.where(scan.lost, LOST, NOTHING), mark)
        return Step(moved._replace(dividing=dividing), jnp.where(is_full, TOO_DEEP, mark), ~is_undecided)

    def spell(self, parts: Int[Array, " capacity"], sizes: Int[Array, " slots"]) -> Spelled:
        return _spelled(self.rule, self.label, parts, sizes)

    @property
    def _empty(self) -> int:
        return len(self.first) - 1

    def _chosen(self, at: _Position, draw: Array) -> tuple[Int[Array, " lanes"], Int[Array, " lanes"]]:
        """A choice for each lane's symbol, and its mark."""
        column, is_leaf = jnp.minimum(at.symbol, self._empty - 1), at.symbol >= self._empty
        first, end = get(self.first, column), get(self.first, column + 1)
        found = thresholds.search(self.thresholds, at.cell, first, end, draw, self.halvings)
        choice = jnp.where(is_leaf, self.thresholds.shape[1] + at.symbol - self._empty, found)
        return choice, jnp.where(~is_leaf & (found == end), LOST, get(self.moves.mark, choice))

    def _divided(self, at: _Position, draw: Array) -> tuple[Scan, Array, Array]:
        """How each lane's draw fares against its next ways, and the children's cells in the way that it found."""
        assert at.dividing is not None and self.sums is not None  # noqa: PT018
        choice, ways = jnp.maximum(at.dividing.choice, 0), self.grid.ways(at.cell)

        def cells_of(turn: Array, cell: Array, ways: Array) -> tuple[Array, Array]:
            turn = jnp.minimum(turn, ways - 1)
            return self.grid.divided(cell, jnp.where(turn & 1 == 0, turn >> 1, ways - 1 - (turn >> 1)))

        turns = at.dividing.tried[:, None] + jnp.arange(_WAYS_AT_ONCE, dtype=jnp.int32)[None]
        # Only a piece that branches is divided. In other lanes these are no columns, and nothing comes of them.
        symbols = (jnp.minimum(get(child, choice), self._empty - 1) for child in (self.moves.now, self.moves.later))
        cells = cells_of(turns, at.cell[:, None], ways[:, None])
        left, right = (get(self.sums.symbols, (c, s[:, None])) for c, s in zip(cells, symbols, strict=True))
        whole = get(self.sums.children, (at.cell, get(self.moves.piece, choice)))
        shares = jnp.where(turns < ways[:, None], jnp.exp(logspace.times(left, right) - whole[:, None]), 0)

        scan = thresholds.scanned(shares, at.dividing.running, draw, at.dividing.tried + _WAYS_AT_ONCE >= ways)
        return scan, *cells_of(at.dividing.tried + scan.place, at.cell, ways)

    def _moved(
        self, at: _Position, choice: Array, left: Array, right: Array, goes_on: Array
    ) -> tuple[_Position, Array]:
        """The position once the lanes that go on have expanded their symbols, and whose stacks are then full."""
        now, later, lanes = get(self.moves.now, choice), get(self.moves.later, choice), len(choice)
        pushes, pops = goes_on & (later != self._empty), goes_on & (now == self._empty) & (at.height > 0)
        height = at.height + pushes - pops
        is_full = height >= len(at.stacks) // lanes

        # Every lane writes to its first free place, which counts only if it pushes. A lane that pops reads below that.
        lane = jnp.arange(lanes, dtype=jnp.int32)
        entry = later if self.sums is None else right.astype(jnp.int64) << 32 | later
        unchecked: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False, "unique_indices": True}
        stacks = at.stacks.at[at.height * lanes + lane].set(entry, **unchecked)
        height = jnp.where(is_full, 0, height)
        top = get(stacks, height * lanes + lane)

        symbol = jnp.where(pops, top.astype(jnp.int32), jnp.where(goes_on, now, at.symbol))
        cell = left if self.sums is None else jnp.where(pops, (top >> 32).astype(jnp.int32), left)
        return _Position(symbol, cell, None, height, stacks), is_full


@program
def expansions(pieces: Pieces, rounding: Any, grid: Grid, sums: CountSums, cells: Int[Array, " slots"]) -> Expansions:
    """The walker for strings that owe these cells."""
    shape = pieces.shape
    groups = thresholds.grouped(shape.parent, pieces.weights, shape.columns)
    piece = jnp.minimum(groups.order, len(shape.parent) - 1)
    weights, events = groups.sorted(pieces.weights, -jnp.inf), groups.sorted(pieces.events, 0)

    def tabulate(cell: Array, rows: Array) -> Array:
        after, is_possible = grid.after(cell, events)
        here = sums.symbols[cell, groups.group]
        logs = logspace.times(weights, sums.children[after, piece] - here)
        row = groups.thresholds(jnp.where(is_possible & logspace.is_resolved(here, rounding), logs, -jnp.inf))
        return lax.dynamic_update_index_in_dim(rows, row, cell, 0)

    # No child owes a later cell than its parent does.
    blank = jnp.zeros((len(sums.symbols), len(piece)), jnp.uint32)
    rows = lax.fori_loop(jnp.int32(0), batch_max(cells.max()) + 1, tabulate, blank)
    needs = jnp.diff(groups.first).max(keepdims=True)
    return Expansions(groups.first, rows, *_moves(pieces, groups), sums if grid.sizes else None, needs, grid)


def _moves(pieces: Pieces, groups: thresholds.Groups) -> tuple[_Moves, Array, Array]:
    """The moves, and the rule and the terminal that each writes."""
    shape, empty = pieces.shape, pieces.shape.empty
    # A terminal that has had to wait is written by a choice of its own, as the left child of a piece.
    leaves = empty + jnp.arange(shape.terminals + 1, dtype=jnp.int32)

    def by_choice(by_piece: Array, elsewhere: int) -> Array:
        return jnp.pad(groups.sorted(by_piece, elsewhere), (0, len(leaves)), constant_values=elsewhere)

    left = jnp.concatenate([groups.sorted(shape.left, empty), leaves])
    right, rule = by_choice(shape.right, empty), by_choice(shape.rule, -1)
    label, choices = jnp.maximum(left - empty - 1, -1), jnp.arange(len(left), dtype=jnp.int32)
    of_leaves = [jnp.maximum(column - shape.first_leaf, 0) for column in (pieces.left, pieces.right)]
    moves = _Moves(
        now=jnp.where(left >= empty, right, left),
        later=jnp.where(left >= empty, empty, right),
        mark=jnp.where((rule >= 0) | (label >= 0), choices, NOTHING).at[len(groups.order)].set(STOP),
        events=jnp.stack([by_choice(events, 0) for events in (pieces.events, *of_leaves)]),
        branches=(left < empty) & (right < empty),
        piece=by_choice(jnp.arange(len(shape.left), dtype=jnp.int32), 0),
    )
    return moves, rule, label


@program(donate_argnames="parts")
def _spelled(rule: Array, label: Array, parts: Array, sizes: Array) -> Spelled:
    def only(by_choice: Array) -> tuple[Array, Array]:
        return compacted(jnp.where(parts < 0, -1, get(by_choice, jnp.maximum(parts, 0))), sizes)

    (rules, path_lengths), (symbols, lengths) = only(rule), only(label)
    return Spelled(path_lengths, rules, symbols, lengths)
