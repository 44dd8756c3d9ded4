"""A grammar's normal form as the sampler sees it: padded, weighted, and marked with the events that it counts.

The count table has a column for each nonterminal and helper. Terminals need none of their own, since all that are in
the same events count alike. So the last columns are the *leaves*, one for each set of events, and the empty symbol is
the leaf that is in none. Weights are float64 logarithms, so all this runs inside `double`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.grammars.normal import UNWEIGHTED, normal_form
from jaxsemiring.grammars.sums.equations import Equations, equations_of
from jaxsemiring.grammars.sums.newton import least_solution
from jaxsemiring.grammars.syntax import START, Syntax
from jaxsemiring.linalg.graph import Graph, reaching
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import RULE_LENGTH, TABLE_COLUMNS, TABLE_PIECES, TERMINALS
from jaxsemiring.numerics.staging import on_host, padded


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shape:
    """The pieces without weights. A symbol is a column, or `empty`, or terminal y as `empty` + 1 + y."""

    equations: Equations
    parent: Int[Any, " pieces"]
    left: Int[Any, " pieces"]
    right: Int[Any, " pieces"]
    rule: Int[Any, " pieces"]
    """As in the `NormalForm`."""
    columns: int = _static()
    leaves: int = _static()
    terminals: int = _static()
    rounds: int = _static()
    """A bound on the helpers in one rule."""

    @property
    def empty(self) -> int:
        return self.columns

    @property
    def first_leaf(self) -> int:
        return self.columns - self.leaves


@functools.lru_cache(maxsize=64)
def shape_of(syntax: Syntax, events: int) -> Shape:
    """The padded pieces, with room for the leaves of so many events."""
    form, leaves = normal_form(syntax), 1 << events
    columns, symbols = TABLE_COLUMNS(form.empty + leaves), np.arange(form.num_symbols)
    numbers = np.where(symbols < form.empty, symbols, symbols - form.empty + columns)
    parent, left, right, rule = form.chosen(np.arange(len(form.rule)), TABLE_PIECES(len(form.rule)), numbers)
    terminals, rounds = TERMINALS(len(syntax.alphabet)), RULE_LENGTH(max(map(len, syntax.rights), default=0))
    return Shape(equations_of(syntax), parent, left, right, rule, columns, leaves, terminals, rounds)


class Pieces(NamedTuple):
    """The pieces with weights, and with their children as columns of the table."""

    shape: Shape
    weights: Float[Array, " pieces"]
    """A piece that the start symbol cannot reach weighs zero."""
    events: Int[Array, " pieces"]
    """A bit for each event that names the piece's rule. Those of its terminals are in their leaves."""
    left: Int[Array, " pieces"]
    right: Int[Array, " pieces"]

    def children(self, left: Float[Array, " columns"], right: Float[Array, " columns"]) -> Float[Array, " pieces"]:
        """For each piece, the product of a value of its left child and one of its right child."""
        return logspace.times(left[self.left], right[self.right])


def pieces_of(syntax: Syntax, logs: Float[Array, " rules"], masks: Sequence[Bool[Any, " parts"]]) -> Pieces:
    """From the log-weights of the rules of the `Equations`. A mask names some rules, and then some terminals."""
    shape, rules = shape_of(syntax, len(masks)), len(syntax.lefts)
    masks = on_host(list(masks))
    of_rules = [padded(mask[:rules], len(shape.rule), False) for mask in masks]
    of_terminals = [padded(mask[rules:], shape.terminals, False) for mask in masks]
    return Pieces(shape, *_marked(shape, logs, of_rules, of_terminals))


@program(light=True)
def _marked(shape: Shape, logs: Array, of_rules: list[Array], of_terminals: list[Array]) -> tuple[Array, ...]:
    def bits(masks: list[Array], size: int) -> Array:
        return sum((mask.astype(jnp.int32) << axis for axis, mask in enumerate(masks)), jnp.zeros(size, jnp.int32))

    # The empty symbol comes just before the terminals, and is in no event.
    leaf_of = shape.first_leaf + jnp.pad(bits(of_terminals, shape.terminals), (1, 0))
    column_of = jnp.concatenate([jnp.arange(shape.columns, dtype=jnp.int32), leaf_of])
    left, right = column_of[shape.left], column_of[shape.right]

    weights = jnp.append(logs, 0)[shape.rule]
    upwards = Graph(jnp.append(left, right), jnp.tile(shape.parent, 2), jnp.tile(weights > -jnp.inf, 2))
    is_reached = reaching(upwards, jnp.arange(shape.columns) == START)
    return jnp.where(is_reached[shape.parent], weights, -jnp.inf), bits(of_rules, len(left)), left, right


def total_weights(pieces: Pieces, factors: Float[Any, " leaves"], rounding: float) -> Float[Array, " columns"]:
    """The sum of each symbol's derivations, if every rule and terminal gains the factor of its set of events.

    A factor of zero leaves out what is in those events, and others tilt the grammar. Costs one run of Newton's method.
    """
    logs, whole = _rule_logs(pieces, factors), _rule_logs(pieces, np.zeros(len(factors)))
    solution = least_solution(pieces.shape.equations, logs, rounding, whole)
    return _completed(pieces, solution.logs, factors)


@program(light=True)
def _rule_logs(pieces: Pieces, factors: Array) -> Float[Array, " rules"]:
    """Each rule's weight, times its own factor and those of its terminals."""
    shape = pieces.shape
    of_terminals = _completed(pieces, jnp.zeros(shape.columns), factors)
    gain = logspace.times(factors[pieces.events], pieces.children(of_terminals, of_terminals))
    logs = jnp.where(shape.rule >= 0, logspace.times(pieces.weights, gain), -jnp.inf)
    rules = len(shape.equations.parent)
    return padded(logs[:rules], rules, -jnp.inf)


@program(light=True)
def _completed(pieces: Pieces, of_nonterminals: Array, of_leaves: Array) -> Float[Array, " columns"]:
    """A value for every column. That of a helper is the product of its children's."""
    shape = pieces.shape
    helper = jnp.where(shape.rule == UNWEIGHTED, shape.parent, shape.columns)

    def lengthen(_: Array, values: Array) -> Array:
        return values.at[helper].set(pieces.children(values, values), mode="drop")

    known = jnp.concatenate([padded(of_nonterminals[: shape.first_leaf], shape.first_leaf, -jnp.inf), of_leaves])
    return lax.fori_loop(0, shape.rounds, lengthen, known)
