"""The inside chart: for each span of a lane and each slot, the weight of all the ways in which the slot yields it.

This is the algorithm of Cocke, Kasami and Younger, one width at a time. It costs O(pairs * length^3 + rules *
length^2), and runs inside `double`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.grammars.chains import Chains, chains_of, lightest
from jaxsemiring.grammars.equations import equations_of
from jaxsemiring.grammars.lanes import Lane
from jaxsemiring.grammars.layout import Joins, Layout, Words, layout_of, nullable_rules
from jaxsemiring.grammars.sums import total_logs
from jaxsemiring.grammars.syntax import START, Syntax
from jaxsemiring.numerics import logspace, memory
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import batch_max, fast_unless, only_if, padded
from jaxsemiring.semirings import real
from jaxsemiring.semirings.base import Axis, Law, Scalar, Semiring
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.tropical import Tropical

_LEAST_LOG = -700.0  # The exponential of this is still a normal float64.
_SPLITS_AT_ONCE = 4
_MOST_KEPT_STEPS = 64


class _Plain(Scalar):
    """`Real` without its care for infinities, which would be most of the work. A chart that meets one is redone."""

    zero, one = 0.0, 1.0

    def add(self, a: Array, b: Array) -> Array:
        return a + b

    def mul(self, a: Array, b: Array) -> Array:
        return a * b

    def star(self, a: Array) -> Array:
        return real.Real().star(a)

    def sum(self, a: Array, axis: Axis = None) -> Array:
        return jnp.sum(a, axis)

    def segment_sum(self, a: Array, ids: Array, size: int) -> Array:
        return jax.ops.segment_sum(a, ids, size)

    def matmul(self, a: Array, b: Array) -> Array:
        return real.dot(a, b)

    def to_log(self, a: Array) -> Array:
        return logspace.log(a)

    def from_log(self, log: Array) -> Array:
        return jnp.exp(log)


class Parser(NamedTuple):
    """A layout with its log-weights."""

    semiring: Semiring
    """`Log` to add derivations, or `Tropical` to keep the best."""
    joins: Joins
    words: Words
    units: Chains | None
    weights: Float[Array, " rules_and_one"]
    empty: Float[Array, " size"]
    """The log-weight with which each nonterminal yields the empty string."""


class Chart(NamedTuple):
    """The logarithm of an entry is that of its value, plus the scale of its width."""

    values: Float[Array, "widths slots positions"]
    """By where the span ends. Width 0 holds zeros."""
    scales: Float[Array, " widths"]
    least_value: Float[Array, ""]
    """The logarithm of the smallest value that is not zero."""
    least_factor: Float[Array, ""]
    """And of the smallest factor that brought two widths to the scale of their sum."""


def parser_of(syntax: Syntax, logs: Array, rounding: float, selective: bool, differentiable: bool) -> Parser:
    """Costs the weights of the empty string, if there are empty rules, and one closure over the unary rules."""
    equations, layout, nullable = equations_of(syntax), layout_of(syntax), nullable_rules(syntax)
    weights, of_empty, empty = _weights(logs, padded(nullable, len(logs), False), equations.size)
    if nullable.any():
        empty = total_logs(equations, of_empty, rounding, selective, differentiable)
    s = Tropical() if selective else Log()
    units = None if layout.units is None else chains_of(s, layout.units, weights, empty)
    return Parser(s, layout.joins, layout.words, units, weights, empty)


@program(light=True, static_argnums=2)
def _weights(logs: Array, nullable: Bool[Array, " rules"], size: int) -> tuple[Array, Array, Array]:
    """With a last one for the steps that are `UNWEIGHTED`; those of the rules that may be empty; and zeros."""
    return jnp.append(logs, 0), jnp.where(nullable, logs, -jnp.inf), jnp.full(size, -jnp.inf)


def require_room(layout: Layout, lanes: Lane, differentiable: bool) -> None:
    """Raise a `TooLargeError` if the work on one of these lanes would not fit in memory."""
    widths, positions = lanes.widths.shape[-1], lanes.label.shape[-1]
    pairs, steps = len(layout.joins.left), len(layout.joins.rule) + len(layout.words.rule)
    chart = widths * layout.num_slots * positions
    numbers = 3 * chart + 4 * (pairs + steps) * positions
    if differentiable:
        kept = widths if widths <= _MOST_KEPT_STEPS else 2 * math.isqrt(widths) + 2
        numbers += 2 * kept * chart + 6 * widths * pairs * positions
    what = f"the chart of {layout.num_slots:,} symbols over {positions:,} positions"
    memory.require(8 * numbers, what, "use shorter strings, a smaller width=, or fewer long rules")


def read_chart(read: Partial, parser: Parser, lane: Lane, num_slots: int, differentiable: bool) -> Array:
    """`read(parser, lane, logs)` of the chart's logarithms. They come from plain floats wherever those lose nothing."""
    run = functools.partial(_read, num_slots=num_slots)
    if Law.SELECTIVE in parser.semiring.laws:
        return run(parser.semiring, read, parser, lane, differentiable=differentiable)[0]

    def over(s: Semiring) -> Callable[[Partial, Parser], Array]:
        return lambda read, parser: run(s, read, parser, lane, differentiable=differentiable)[0]

    if differentiable:
        _, is_suspect = run(_Plain(), *lax.stop_gradient((read, parser)), lane, differentiable=False)
        return fast_unless(is_suspect, over(_Plain()), over(Log()), read, parser)
    result, is_suspect = run(_Plain(), read, parser, lane, differentiable=False)
    return only_if(is_suspect, lambda: over(Log())(read, parser), result)


def whole_prefixes(parser: Parser, lane: Lane, logs: Array) -> Float[Array, " positions"]:
    """The log-weight of each prefix as a complete string."""
    positions = jnp.arange(len(lane.length))
    return jnp.where(lane.length == 0, parser.empty[START], logs[lane.length, START, positions])


@functools.partial(jax.jit, static_argnames=("num_slots", "differentiable"))
def _read(
    s: Semiring, read: Partial, parser: Parser, lane: Lane, *, num_slots: int, differentiable: bool
) -> tuple[Array, Bool[Array, ""]]:
    """The result, and whether plain floats could have underflowed or overflowed on the way to it."""
    chart = _chart(s, parser, lane, num_slots, differentiable)
    logs = logspace.times(s.to_log(chart.values), chart.scales[:, None, None])
    least_weight = lightest(parser.weights) + (parser.units.lightest() if parser.units else 0)
    least_term = 2 * chart.least_value + chart.least_factor + least_weight
    return read(parser, lane, logs), ~(least_term > _LEAST_LOG)


def _chart(s: Semiring, parser: Parser, lane: Lane, num_slots: int, differentiable: bool) -> Chart:
    joins, words, weights = parser.joins, parser.words, s.from_log(parser.weights)[:, None]
    is_written = words.label[:, None] == jnp.roll(lane.label, 1)[None]
    written = s.segment_sum(jnp.where(is_written, weights[words.rule], s.zeros()), words.parent, num_slots)

    def add_width(width: Int[Array, ""], chart: Chart) -> Chart:
        # Each way to split the width has a scale of its own. They are brought to the largest.
        is_split = (lane.widths > 0) & (lane.widths < width)
        splits = jnp.where(is_split, chart.scales + chart.scales[width - lane.widths], -jnp.inf)
        common = real.finite_part(splits.max())
        pairs = _pair_sums(s, joins, chart.values, width, s.from_log(splits - common), differentiable)
        joined = s.segment_sum(s.mul(weights[joins.rule], pairs[joins.pair]), joins.parent, num_slots)

        row = jnp.where(width == 1, written, joined)
        row = parser.units.times(s, row) if parser.units else row

        still = lax.stop_gradient(row)
        total = s.to_log(s.sum(still))
        scale = real.finite_part(total)
        least = jnp.where(total < jnp.inf, _least_log(s, still) - scale, -jnp.inf)
        return Chart(
            values=lax.dynamic_update_index_in_dim(chart.values, s.mul(row, s.from_log(-scale)), width, 0),
            scales=chart.scales.at[width].set(jnp.where(total == -jnp.inf, total, common + scale)),
            least_value=jnp.minimum(chart.least_value, least),
            least_factor=jnp.minimum(chart.least_factor, lightest(splits - common)),
        )

    widths, zero = len(lane.widths), jnp.zeros(())
    blank = Chart(s.zeros((widths, num_slots, len(lane.label))), jnp.full(widths, -jnp.inf), zero, zero)
    return _for_each_width(add_width, blank, batch_max(lane.length.max()), widths, differentiable)


def _least_log(s: Semiring, row: Array) -> Float[Array, ""]:
    """Of the entries that are not zero. It matters only for plain floats, which are ordered as their logarithms are."""
    return s.to_log(jnp.min(row, where=row != s.zeros(), initial=jnp.inf))


def _pair_sums(
    s: Semiring, joins: Joins, values: Array, width: Array, factors: Float[Array, " widths"], differentiable: bool
) -> Float[Array, "pairs positions"]:
    """For each pair of children and each span of this width, the sum over the ways to split the span between them."""
    widths, slots, positions = values.shape

    def split(right_width: Array) -> Float[Array, "pairs positions"]:
        # The left child ends earlier, so its row is read from earlier. What that takes from a neighbouring row meets
        # a right child that would begin before the lane does, and so is zero.
        start = jnp.maximum((width - right_width) * (slots * positions) - right_width, 0)
        left = lax.dynamic_slice_in_dim(values.ravel(), start, slots * positions).reshape(slots, positions)
        right = s.mul(values[right_width], jnp.where(right_width < width, factors[right_width], s.zeros()))
        return s.mul(left[joins.left], right[joins.right])

    if differentiable:  # The transpose of a loop would copy the whole chart at each turn.
        return s.sum(jax.vmap(split)(jnp.arange(widths, dtype=jnp.int32)), 0)

    def add_splits(turn: Array, sums: Array) -> Array:
        right_widths = (1 + turn * _SPLITS_AT_ONCE + offset for offset in range(_SPLITS_AT_ONCE))
        return functools.reduce(s.add, map(split, right_widths), sums)

    turns = (width + _SPLITS_AT_ONCE - 2) // _SPLITS_AT_ONCE
    return lax.fori_loop(jnp.int32(0), turns, add_splits, s.zeros((len(joins.left), positions)))


def _for_each_width(step: Callable, state: Any, longest: Int[Array, ""], widths: int, differentiable: bool) -> Any:
    """`step(width, state)` from 1 to `longest`, which is less than `widths`."""
    if not differentiable:
        return lax.fori_loop(jnp.int32(1), longest + 1, step, state)

    @jax.checkpoint
    def if_needed(state: Any, width: Array) -> tuple[Any, None]:
        return lax.cond(width <= longest, step, lambda _, state: state, width, state), None

    if widths <= _MOST_KEPT_STEPS:
        return lax.scan(if_needed, state, jnp.arange(1, widths, dtype=jnp.int32))[0]
    # Reverse mode keeps the state of every step. In blocks, it keeps only about twice their square root.
    side = math.isqrt(widths - 1) + 1
    block = jax.checkpoint(lambda state, some: lax.scan(if_needed, state, some))
    return lax.scan(block, state, jnp.arange(1, side**2 + 1, dtype=jnp.int32).reshape(side, side))[0]
