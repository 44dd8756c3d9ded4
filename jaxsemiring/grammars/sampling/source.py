"""A grammar as a source of strings for the sampler. Its parts are its rules, and after them its terminals."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.errors import DivergenceError
from jaxsemiring.events.events import Event, selection_of
from jaxsemiring.events.marks import UNMARKED, Marks
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.refinement import Refinement
from jaxsemiring.grammars.sampling import work
from jaxsemiring.grammars.sampling.count_table import CountSums, Recurrence, count_table, recurrence
from jaxsemiring.grammars.sampling.expansions import Expansions, expansions
from jaxsemiring.grammars.sampling.extremes import most_occurrences
from jaxsemiring.grammars.sampling.pieces import Pieces, Shape, pieces_of, shape_of, total_weights
from jaxsemiring.grammars.sums.branching import EXACT
from jaxsemiring.grammars.sums.distribution import distribution, error_of
from jaxsemiring.grammars.sums.equations import rule_weights
from jaxsemiring.grammars.syntax import START, Syntax
from jaxsemiring.linalg.solve import MAX_DENSE_STATES, solved
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete, numpy_for, on_host, only_if, padded
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.source import Table, Wording
from jaxsemiring.semirings.elements import dtype_of, rounding_of
from jaxsemiring.semirings.real import Real
from jaxsemiring.status import Status

_MARGIN = 64.0  # The bound on what lies past a cut is about e^-64, which is below any tolerance for any corpus.
# Rounding a critical grammar's weights to float32 can leave it a mean size of a few times this.
_CRITICAL_SIZE = 2.0**21


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GrammarCounter:
    """The `Counter` of a grammar. Unless its strings are bounded, its weights are probabilities."""

    steps: Recurrence
    status: Int[Array, ""]
    recorded: tuple[Int[Any, " pieces"], Int[Any, " terminals"]]
    """What a string records for each piece, or -1, and for each terminal."""
    rounding: float = dataclasses.field(metadata={"static": True})
    """The relative precision of the weights in `steps`."""
    given_rounding: float = dataclasses.field(metadata={"static": True})
    """That of the weights as the user gave them."""

    @property
    def is_critical(self) -> Bool[Any, ""]:
        """J* Z is each symbol's sum times the mean number of symbols in its derivations that owe nothing."""
        settled, system = self.steps.settled[-1], self.steps.systems[-1]
        return _is_critical(self.steps.pieces, settled, solved(system, settled))

    def table(self, grid: Grid, reach: Sequence[Any]) -> Table:
        if not grid.sizes:  # With nothing to count, the one cell holds every derivation.
            columns, pieces = self.steps.pieces.shape.columns, len(self.steps.pieces.left)
            return Table(grid, np.zeros(1), CountSums(np.zeros((1, columns)), np.zeros((1, pieces))))
        sums = count_table(self.steps, grid, reach)
        return Table(grid, _law(sums.symbols), sums)

    def log_beyond(self, table: Table, reach: Sequence[Any], is_cut: Sequence[Any], slopes: Array) -> Float[Array, ""]:
        """Chernoff's bound: under a steeper tilt each such string gains at least the margin.

        So the sum of the grammar under that tilt, less the margin, is a bound. It is infinite if the tilt is too steep.
        """
        factors, may_pass = _steeper(table.grid, table.sums.symbols, list(reach), list(is_cut), slopes)

        def bound() -> Any:
            total = on_host(total_weights(self.steps.pieces, factors, self.rounding))[START]
            return total - _MARGIN

        return only_if(may_pass, bound, np.float64(-np.inf))

    def walker(self, table: Table, usual: Int[Any, ""], strings: int) -> Expansions:
        return expansions(self.steps.pieces, self.recorded, self.given_rounding, table.grid, table.sums)


@program(light=True)
def _law(symbols: Float[Array, "cells columns"]) -> Float[Array, " cells"]:
    return symbols[:, START]


@program(light=True)
def _is_critical(pieces: Pieces, sums: Array, weighted_sizes: Array) -> Bool[Array, ""]:
    is_large = logspace.over(weighted_sizes, sums) > np.log(_CRITICAL_SIZE)
    return jnp.any(is_large[pieces.shape.parent] & (pieces.weights > -jnp.inf))


@program(light=True)
def _steeper(
    grid: Grid, symbols: Array, reach: list[Array], is_cut: list[Array], slopes: Array
) -> tuple[Float[Array, " leaves"], Bool[Array, ""]]:
    """The steeper tilt for each set of events, and whether any derivation can pass a cut at all."""
    owed, _ = grid.coordinates(jnp.arange(len(symbols), dtype=jnp.int32))
    is_possible, sets = jnp.any(symbols > -jnp.inf, 1), np.arange(1 << len(reach))
    factors, may_pass = jnp.zeros(len(sets)), jnp.bool(False)
    for axis, (count, most, cut) in enumerate(zip(owed, reach, is_cut, strict=True)):
        factors += (sets >> axis & 1) * (slopes[axis] + jnp.where(cut, _MARGIN / jnp.maximum(most, 1), 0))
        # The smallest subtree that passes the cut has a child with at least half as much.
        may_pass |= cut & jnp.any(is_possible & (2 * count >= most))
    return factors, may_pass


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GrammarSource:
    """The `Source` of a grammar, or of a batch of them."""

    grammar: Grammar
    refinement: Refinement | None = dataclasses.field(default=None, metadata={"static": True})
    """If there is one, the parts are its rules and terminals. Strings still record the grammar's."""

    wording = Wording("grammar", "rule or terminal", "rules and terminals")
    parts_are_symbols = False

    @property
    def batch(self) -> tuple[int, ...]:
        return self.grammar.batch

    @property
    def _syntax(self) -> Syntax:
        return (self.refinement or self.grammar).syntax

    @property
    def cell_size(self) -> int:
        """A quarter of it. A cell costs far more to fill than to clear, so spare room matters little."""
        shape = shape_of(self._syntax, 1)
        return (shape.columns + len(shape.rule)) // 4

    def bytes_for(self, grid: Grid) -> int:
        """Roughly the memory that counting over this grid takes."""
        shape = shape_of(self._syntax, len(grid.sizes))
        tables = 3 * grid.cells * (shape.columns + len(shape.rule)) + 512 * len(shape.rule)
        return 8 * (tables + 4 * 3 ** sum(grid.open) * min(shape.columns, MAX_DENSE_STATES) ** 2)

    def most_occurrences(self, mask: Bool[Any, "*batch parts"], longest: int | None) -> int | None:
        """Rules of weight zero count too, so that the table is the same when the weights are traced."""
        return self._most(mask, longest, np.ones(len(self.grammar.syntax.lefts), bool))

    def check_counts(self, masks: Sequence[Array], grid: Grid, reach: Sequence[int]) -> None:
        shape = shape_of(self._syntax, len(masks))
        if work.is_within_limits(shape, grid, reach) or not is_concrete(masks):
            return
        is_used = np.ones(len(self.grammar.syntax.lefts), bool)
        if is_concrete(self.grammar):  # A table ends by itself where the rules that have weight allow no more.
            with keeping_concrete(self.grammar):
                is_used = _in_any_member(~self.grammar.semiring.is_zero(self.grammar.weights))
        mosts = [self._most(mask, None, is_used) for mask in masks]
        work.require_table(shape, grid, [n if m is None else min(n, m) for n, m in zip(reach, mosts, strict=True)])

    def _most(self, mask: Bool[Any, "*batch parts"], longest: int | None, is_used: np.ndarray) -> int | None:
        if not is_concrete(mask):
            return None
        if self.refinement is not None:
            is_used = np.append(is_used, True)[self.refinement.rule]
        return most_occurrences(self._syntax, _in_any_member(mask), longest, is_used)

    def counter(
        self, masks: Sequence[Array], grid: Grid, bounded: bool, discount: float | None = None
    ) -> GrammarCounter:
        """Only rules are discounted. Probabilities are preferred for that, since rounding to float32 would hide it."""
        grammar, refinement = self.grammar, self.refinement
        solved = None if bounded and discount is None else distribution(grammar)
        if solved is None or (bounded and on_host(solved.status) != Status.OK):
            (logs, status), rounding = rule_weights(grammar), rounding_of(grammar)
            logs = logs if refinement is None else refinement.logs(logs)
        else:  # These probabilities were normalised in float64, so even a rule of 1e-12 is missed when it is left out.
            solved = solved if refinement is None else refinement.distribution(solved)
            logs, status, rounding = solved.logs, solved.status, EXACT
        pieces = pieces_of(self._syntax, on_host(logs) - discount if discount else logs, masks)
        steps = recurrence(pieces, grid, rounding, not bounded)
        return GrammarCounter(steps, status, _recorded(refinement, pieces.shape), rounding, rounding_of(grammar))

    def with_finite_sum(self) -> "GrammarSource":
        """Each nonterminal's rules share a weight of at most a half."""
        syntax = self.grammar.syntax
        is_used = ~np.asarray(self.grammar.semiring.is_zero(self.grammar.weights))
        weights = is_used / (2 * np.bincount(syntax.parent)[syntax.parent])
        return GrammarSource(Grammar(weights.astype(dtype_of(self.grammar)), syntax, Real()), self.refinement)

    def error(self, status: Status, bounded: bool = False) -> ValueError:
        self.grammar.check_weights()
        if status == Status.DIVERGENT and bounded:
            return DivergenceError(
                "the grammar's empty or unary rules diverge, so even strings of one length have no finite sum; "
                "lower their weights"
            )
        return error_of(status)


def part_mask(event: Event, grammar: Grammar, marks: Marks = UNMARKED) -> Bool[Any, "*marks parts"]:
    """The rules and terminals that an event names."""
    selection, sizes = selection_of(event, grammar, marks), (len(grammar.syntax.lefts), len(grammar.alphabet))
    xp = numpy_for(selection)
    kinds, rows = zip(selection, sizes, strict=True), np.shape(marks.numbers)[:-1]
    return xp.concatenate([xp.broadcast_to(False if kind is None else kind, (*rows, size)) for kind, size in kinds], -1)


def _recorded(refinement: Refinement | None, shape: Shape) -> tuple[Int[Any, " pieces"], Int[Any, " terminals"]]:
    if refinement is None:
        return np.maximum(shape.rule, -1), np.arange(shape.terminals, dtype=np.int32)
    return padded(refinement.rule, len(shape.rule), -1), padded(refinement.terminal, shape.terminals, -1)


def _in_any_member(flags: Bool[Any, "*batch n"]) -> Bool[np.ndarray, " n"]:
    return np.logical_or.reduce(np.atleast_2d(np.asarray(flags)))
