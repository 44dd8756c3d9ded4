"""The most probable derivation of a string: a chart of best weights, and the way back through it on the host."""

import collections
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.grammars.charts.bands import bands_of
from jaxsemiring.grammars.charts.inside import Inside, Parser, parser_of
from jaxsemiring.grammars.charts.lanes import Lane, Lanes, packing_of
from jaxsemiring.grammars.charts.reading import read_lanes, require_room
from jaxsemiring.grammars.charts.rules import chart_rules, nullable_rules
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.normal import UNWEIGHTED, normal_form
from jaxsemiring.grammars.sums.best import Best, best_solution
from jaxsemiring.grammars.sums.distribution import checked_grammar, error_of
from jaxsemiring.grammars.sums.equations import equations_of, rule_weights
from jaxsemiring.grammars.sums.newton import least_solution
from jaxsemiring.grammars.syntax import START, Syntax
from jaxsemiring.grammars.trees import in_brackets
from jaxsemiring.numerics.double import eager_float64
from jaxsemiring.numerics.staging import is_eager, on_host, padded
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.elements import rounding_of
from jaxsemiring.semirings.tropical import Tropical
from jaxsemiring.status import Status
from jaxsemiring.strings.sentences import as_corpus

_TIE = 1e-11  # Equal weights that were multiplied in another order may differ by this share of their logarithm.


class Parse(NamedTuple):
    """A derivation of a string."""

    tree: str
    """In brackets, as `Grammar.trees` writes it."""
    log_prob: float
    """Of this derivation alone: its weight over the pathsum."""


def best_parse(grammar: Grammar, string: Iterable[str], *, unknown: str | None = None) -> Parse:
    """The derivation of a string that has the greatest weight. Costs one chart, O(rules * length^3), and a pathsum.

    Args:
        grammar: One grammar, over a semiring that converts to `Log`, such as `Real` or `Tropical`. It need not define
            a distribution.
        string: A list of symbols.
        unknown: The symbol to read for each one that the alphabet lacks, as in `string_weight`.

    Returns:
        The tuple `(tree, log_prob)`. `tree` is in brackets, and shows the grammar's own rules. `log_prob` is the
            logarithm of the derivation's weight over the sum of all derivations of all strings, and so -inf if that
            sum diverges.

    Raises:
        InfeasibleError: The grammar does not derive the string.
        DivergenceError: A cycle of unary or empty rules weighs more than 1, so every derivation has a better one.
        TooLargeError: The chart would not fit in memory.
        ValueError: The grammar is traced, or has an invalid weight.

    >>> sums = Grammar.from_rules([("S", ["S", "+", "x"], 0.3), ("S", ["x", "+", "S"], 0.2), ("S", ["x"], 0.5)])
    >>> best_parse(sums, ["x", "+", "x"])
    Parse(tree='(S (S x) + x)', log_prob=-1.897...)
    """
    if not is_eager(checked_grammar(grammar, "best_parse", Law.NONE)):
        raise ValueError("best_parse gives text, so it cannot run under jit, vmap or grad; see string_weight")
    syntax, rounding = grammar.syntax, rounding_of(grammar)
    corpus = as_corpus([string], grammar.alphabet, unknown)
    groups, length = packing_of(grammar, corpus, None).groups, int(np.asarray(corpus.lengths)[0])

    with eager_float64():
        require_room(syntax, groups)
        equations, logs = equations_of(syntax), on_host(rule_weights(grammar)[0])
        total = on_host(least_solution(equations, logs, rounding).logs)[START]
        if np.isnan(total):
            raise error_of(Status.UNCERTIFIED)
        chart = read_lanes(syntax, parser_of(syntax, Tropical(), logs, rounding), Partial(_by_end), groups)
        of_empty = np.where(padded(nullable_rules(syntax), len(logs), False), logs, -np.inf)
        search = _Search(syntax, logs, chart, groups, on_host(best_solution(equations, of_empty, rounding)))

    best = float(search.weight(np.array(START), np.array(0), np.array(length)))
    if best == -math.inf:
        raise InfeasibleError(f"the grammar has no derivation of {corpus[0]!r:.200}")
    if best == math.inf:
        raise DivergenceError(
            "every derivation of this string has a better one, since a cycle of unary or empty rules weighs more than "
            "1, or a weight is infinite; lower those weights"
        )
    return Parse(in_brackets(syntax, [search.rules(length)])[0], best - float(total))


def _by_end(parser: Parser, lane: Lane, inside: Inside) -> Float[Array, "positions rows"]:
    return inside.entries.T


class _Step(NamedTuple):
    piece: int
    middle: int
    """Where its left child ends."""


class _Search:
    """Reads a best derivation off a chart, over the symbols of the normal form."""

    def __init__(
        self, syntax: Syntax, logs: np.ndarray, chart: Float[np.ndarray, "positions rows"], groups: Lanes, empty: Best
    ) -> None:
        form, nonterminals, ((widths, lane),) = normal_form(syntax), len(syntax.nonterminals), groups.items()
        self.form, self.logs, self.chart = form, np.append(logs, 0)[form.rule], chart
        self.bands, self.category = bands_of(syntax, widths), chart_rules(syntax).category
        self.written = np.where(lane.label[0] >= 0, form.empty + 1 + lane.label[0], -1)
        # How each symbol best yields the empty string. A helper has only one piece.
        self.empty = np.array(form.values(empty.logs[:nonterminals], 0, -np.inf, _product))
        self.empty_piece = np.append(empty.rule[:nonterminals], np.flatnonzero(form.rule == UNWEIGHTED))

    def weight(self, symbol: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The best log-weight with which symbols yield spans. The arguments broadcast."""
        as_terminal = np.where((end == start + 1) & (self.written[start] == symbol), 0, -np.inf)
        row = self.bands.row(end - start, self.category[symbol])
        found = np.where(symbol < self.form.empty, self.chart[end, row], as_terminal)
        return np.where(start == end, self.empty[symbol], found)

    def rules(self, length: int) -> Iterator[int]:
        """Those of the derivation, in preorder. It keeps a stack of its own, since it may be deeper than Python's."""
        waiting, planned = [(START, 0, length)], dict[tuple[int, int, int], _Step]()
        while waiting:
            symbol, start, end = goal = waiting.pop()
            if symbol >= self.form.empty:
                continue
            if start < end and goal not in planned:
                planned |= {(above, start, end): step for above, step in self._way_down(*goal)}
            piece, middle = planned[goal] if start < end else _Step(self.empty_piece[symbol], start)
            if self.form.rule[piece] != UNWEIGHTED:
                yield piece
            waiting += [(self.form.right[piece], middle, end), (self.form.left[piece], start, middle)]

    def _way_down(self, symbol: int, start: int, end: int) -> list[tuple[int, _Step]]:
        """The fewest best steps that split a span or write it. Any best step might go round a cycle of weight 1."""
        ways, seen = collections.deque([(symbol, list[tuple[int, _Step]]())]), {symbol}
        while True:
            symbol, way = ways.popleft()
            for step in self._best_steps(symbol, start, end):
                heir = (self.form.left if step.middle == end else self.form.right)[step.piece]
                if start < step.middle < end or heir >= self.form.empty:
                    return [*way, (symbol, step)]
                if heir not in seen:
                    seen.add(heir)
                    ways.append((heir, [*way, (symbol, step)]))

    def _best_steps(self, symbol: int, start: int, end: int) -> list[_Step]:
        pieces, middles = np.flatnonzero(self.form.parent == symbol)[:, None], np.arange(start, end + 1)[None]
        left = self.weight(self.form.left[pieces], np.array(start), middles)
        right = self.weight(self.form.right[pieces], middles, np.array(end))
        scores = _product(self.logs[pieces], _product(left, right))
        is_best = scores >= scores.max() - _TIE * (1 + abs(scores.max()))
        return [_Step(pieces[row, 0], start + column) for row, column in np.argwhere(is_best)]


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of logarithms, where zero times infinity is zero."""
    return np.where(b == -np.inf, b, a) + np.where(a == -np.inf, a, b)
