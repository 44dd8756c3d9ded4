"""A machine as a language model: the law of the next symbol after each prefix."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.distribution import probabilistic
from jaxsemiring.automata.normalise import push_to
from jaxsemiring.automata.reading import epsilon_chains
from jaxsemiring.errors import TooLargeError
from jaxsemiring.evaluation.table import Table, checked_corpus, labels_of, tabulate
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import rounding_of, solver
from jaxsemiring.numerics import device, logspace
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.staging import bucket, fast_unless, is_concrete, whole_number
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status, require_distribution

_STEP_BUDGET = 1 << 18  # Arcs in one step over all strings, so that it stays in cache.
_MOST_ENTRIES = 1 << 30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Predictor:
    """A machine whose states each sum to 1, in the two forms that predict: a table, and a graph for when that fails."""

    table: Table
    graph: Graph
    """Its weights are log-probabilities, as are the next two."""
    initial: Float[Array, " states"]
    final: Float[Array, " states"]
    poison: Float[Array, ""]
    epsilons: Int[Array, " epsilons"] | None = None
    depth: int | None = dataclasses.field(default=0, metadata={"static": True})
    """The length of the longest chain of epsilons, or None if they need a closure."""
    deterministic: bool | None = dataclasses.field(default=None, metadata={"static": True})
    """The table's flag, if it is known."""


def predictor(machine: Automaton, purpose: str, *arguments: Any) -> Predictor:
    """Costs one closure. A machine that defines no distribution raises, unless it or the `arguments` are traced."""
    shared = probabilistic(machine, purpose)
    logs, status = push_to(shared, Log())
    require_distribution(status, *arguments)
    result = _predictor(shared, logs, len(machine.alphabet))
    deterministic = bool(result.table.deterministic) if is_concrete(result.table.deterministic) else None
    epsilons, depth = None, None if machine.has_epsilon and not deterministic else 0
    if depth is None and is_concrete(machine.source, machine.target, machine.label, machine.present):
        epsilons, depth = epsilon_chains(machine)
    return dataclasses.replace(result, epsilons=epsilons, depth=depth, deterministic=deterministic)


@functools.partial(jax.jit, static_argnames="end")
def _predictor(machine: Automaton, logs: Params, end: int) -> Predictor:
    # Pushing has failed if its weights are NaN. That moves into the poison, with their derivatives.
    failed = jnp.isnan(logs.initial[0])
    poison = jnp.sum(logs.initial, where=failed)
    logs = jax.tree.map(lambda part: jnp.where(failed, -jnp.inf, part), logs)
    table = tabulate(machine.source, machine.target, machine.label, logs, end)
    return Predictor(table, Graph(machine.source, machine.target, logs.weights), logs.initial, logs.final, poison)


def next_log_probs(
    machine: Automaton, corpus: Corpus, *, width: int | None = None
) -> Float[Array, "strings positions symbols"]:
    """For each string and each of `width + 1` positions, the log-probability of every symbol given those before.

    The columns are the machine's alphabet, then end-of-string. Rows past a string's end are 0, and rows after a prefix
    that the machine cannot produce are -inf. A traced call must give `width`, and a longer string is then NaN.
    After one closure, a position costs O(symbols) in a deterministic machine, and otherwise O(arcs) and the epsilons.

    >>> halves = Automaton.from_arcs([(0, 1, "a", 1.0), (1, 1, "a", 0.5)], {0: 1.0}, {1: 0.5})
    >>> jnp.exp(next_log_probs(halves, Corpus.from_strings([["a"]]))).tolist()
    [[[1.0, 0.0], [0.5, 0.5]]]
    """
    model = predictor(machine, "next_log_probs", checked_corpus(corpus, "next_log_probs"))
    width = width_of(corpus, width)
    if (entries := len(corpus) * (width + 1) * (len(machine.alphabet) + 1)) > _MOST_ENTRIES:
        raise TooLargeError(f"the result would hold {entries:,} numbers; pass fewer strings at a time, as kl does")
    if not is_concrete(corpus, model):
        logs = predict(model, rows_of(corpus, machine.alphabet, width))
        failed = (corpus.lengths > width) | (corpus.status != Status.OK.value)
        return jnp.where(failed[:, None, None], jnp.nan, logs)
    rows = rows_of(corpus, machine.alphabet, bucket(width, 16))
    blank, logs = np.full((1, rows.shape[1]), -1, np.int32), []
    height = min(bucket(len(rows), 16), bucket((1 << 22) // (rows.shape[1] * (len(machine.alphabet) + 1)), 1))
    for first in range(0, max(len(rows), 1), height):
        part = rows[first : first + height]
        whole = np.concatenate([part, blank.repeat(height - len(part), 0)])
        logs.append(np.asarray(predict(model, whole))[: len(part), : width + 1].copy())
    return jax.device_put(np.concatenate(logs))


def width_of(corpus: Corpus, width: int | None) -> int:
    """The stated width, checked if it can be, or else the longest string's length."""
    if width is not None and (not is_concrete(width) or (width := whole_number(width, "width")) < 0):
        raise ValueError(f"width sets the shape of arrays, so it must be static and not negative, but is {width}")
    if not is_concrete(corpus.lengths):
        if width is None:
            raise ValueError("under jit or vmap the longest string is not known, so pass width=")
        return width
    longest = int(np.asarray(corpus.lengths).max(initial=0))
    if width is not None and width < longest:
        raise ValueError(f"width={width} would cut a string of {longest} symbols")
    return longest if width is None else width


def rows_of(corpus: Corpus, alphabet: Alphabet, width: int) -> Int[Any, "strings positions"]:
    """A row of a table's labels for each string: its symbols, `end`, and then -1."""
    xp: Any = np if is_concrete(corpus) else jnp
    lengths, places = xp.asarray(corpus.lengths)[:, None], xp.arange(width + 1)[None]
    at = xp.where(places < lengths, lengths.cumsum(0) - lengths + places, -1)
    labels = xp.asarray(labels_of(corpus, alphabet))[xp.append(corpus.symbols, -1)[at]]
    return xp.where(places > lengths, -1, labels)


@jax.jit
def predict(model: Predictor, rows: Int[Array, "strings positions"]) -> Float[Array, "strings positions symbols"]:
    """`next_log_probs`, as one program."""
    if model.deterministic is None:
        logs = fast_unless(~model.table.deterministic, _looked_up, _filtered, model, rows)
    else:
        logs = (_looked_up if model.deterministic else _filtered)(model, rows)
    return jnp.where(rows[..., None] < 0, 0, logs) + model.poison


def states_of(table: Table, rows: Int[Array, "strings positions"]) -> Int[Array, "strings positions"]:
    """The state before each position."""

    def step(states: Array, labels: Array) -> tuple[Array, Array]:
        return table.target[table.find(states, jnp.where(labels < 0, table.end, labels))], states

    return lax.scan(step, jnp.full(len(rows), table.start), rows.T)[1].T


def _looked_up(model: Predictor, rows: Array) -> Array:
    table = model.table
    states = states_of(table, rows)
    if table.index.ndim == 2 and table.num_states < rows.size:  # Whole rows are copied faster than single numbers.
        return table.log_prob[table.index[:, :-1]][states]
    return table.log_prob[table.find(states[..., None], jnp.arange(table.end + 1, dtype=jnp.int32)[None, None])]


@double
def _filtered(model: Predictor, rows: Array, *, differentiable: bool) -> Array:
    """Carry the weight of each state given the prefix. In logarithms, a branch that is far behind can still win."""
    dtype, rounding, model = model.final.dtype, rounding_of(model.final), widened(model)
    (source, target, weights), size, end = model.graph, len(model.final), model.table.end
    label = model.table.moves.label[: len(source)]
    after_epsilons = _epsilon_closure(model, label, rounding, differentiable)

    def step(belief: Array, read: Array) -> tuple[Array, Array]:
        belief = after_epsilons(belief)
        flow = jnp.where(label == EPSILON, -jnp.inf, belief[source] + weights)
        by_symbol = logspace.segment_logsumexp(flow, jnp.maximum(label, 0), end + 1)
        row = by_symbol.at[end].set(logspace.logsumexp(belief + model.final, 0))
        total = logspace.logsumexp(row, 0)
        belief = logspace.segment_logsumexp(jnp.where(label == read, flow, -jnp.inf), target, size)
        return logspace.over(belief, total), logspace.over(row, total).astype(dtype)

    together = max(1, min(bucket(device.room(_STEP_BUDGET) // (len(source) + size), 1), len(rows)))
    return lax.map(lambda row: lax.scan(step, model.initial, row)[1], rows, batch_size=together)


def _epsilon_closure(model: Predictor, label: Array, rounding: float, differentiable: bool) -> Callable[[Array], Array]:
    s, graph = Log(), model.graph.reversed()
    if model.depth is None:
        silent = graph._replace(weights=s.masked(label == EPSILON, graph.weights))
        return solver(s, silent, len(model.final), rounding, differentiable)
    if model.epsilons is None:
        return lambda belief: belief
    silent = elements.take(graph, model.epsilons)
    silent = silent._replace(weights=s.masked(model.epsilons >= 0, silent.weights))
    return lambda belief: lax.fori_loop(0, model.depth, lambda _, x: s.add(belief, silent.times(s, x)), belief)
