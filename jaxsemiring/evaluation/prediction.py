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
from jaxsemiring.evaluation.arguments import checked_corpus, width_of
from jaxsemiring.evaluation.parts import in_stretches
from jaxsemiring.evaluation.table import Table, read, tabulate
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import rounding_of, solver
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.staging import bucket, fast_unless, is_concrete
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status, require_distribution
from jaxsemiring.strings.text import lanes_for
from jaxsemiring.strings.tokens import Tokens, places_of, tokens_of

_STEP_BUDGET = 1 << 18  # Arcs in one step over all lanes, so that it stays in cache.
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
    width, columns = width_of(corpus, width), len(machine.alphabet) + 1
    if (entries := len(corpus) * (width + 1) * columns) > _MOST_ENTRIES:
        raise TooLargeError(f"the result would hold {entries:,} numbers; pass fewer strings at a time, as kl does")
    tokens, (string, position) = tokens_of(corpus, machine.alphabet), places_of(corpus)
    shape = len(corpus), width + 1, columns
    if not is_concrete(corpus, model):
        found = predict(model, tokens, width)
        logs = jnp.zeros(shape, found.dtype).at[string, position].set(found, mode="drop") + model.poison
        failed = (corpus.lengths > width) | (corpus.status != Status.OK.value)
        return jnp.where(failed[:, None, None], jnp.nan, logs)
    rows = np.zeros(shape, model.poison.dtype)
    for part in in_stretches(functools.partial(predict, model), corpus, tokens, columns):
        rows[string[part.tokens], position[part.tokens]] = part.log_probs
    return jax.device_put(rows)


def predict(model: Predictor, tokens: Tokens, width: int) -> Float[Array, "tokens columns"]:
    """The law of each token given those before it in its string, of which there are at most `width`."""
    if model.deterministic:
        return _looked_up(model, tokens)
    width = bucket(width, 16)
    if model.deterministic is None:
        return fast_unless(
            ~model.table.deterministic, _looked_up, functools.partial(_filter, width=width), model, tokens
        )
    return _filter(model, tokens, width=width)


@jax.jit
def _looked_up(model: Predictor, tokens: Tokens) -> Float[Array, "tokens columns"]:
    return model.table.laws(read(model.table, tokens)).log_probs + model.poison


@functools.partial(jax.jit, static_argnames="width")
def _filter(model: Predictor, tokens: Tokens, width: int) -> Float[Array, "tokens columns"]:
    return _filtered(model, tokens, width=width)


@double
def _filtered(model: Predictor, tokens: Tokens, *, width: int, differentiable: bool) -> Float[Array, "tokens columns"]:
    """Carry the weight of each state given the prefix. In logarithms, a branch that is far behind can still win."""
    dtype, rounding, model = model.final.dtype, rounding_of(model.final), widened(model)
    (source, target, weights), size, end = model.graph, len(model.final), model.table.end
    label = model.table.moves.label[: len(source)]
    after_epsilons = _epsilon_closure(model, label, rounding, differentiable)

    def step(belief: Array, token: Array) -> tuple[Array, Array]:
        belief = after_epsilons(belief)
        flow = jnp.where(label == EPSILON, -jnp.inf, belief[source] + weights)
        by_symbol = logspace.segment_logsumexp(flow, jnp.maximum(label, 0), end + 1)
        row = by_symbol.at[end].set(logspace.logsumexp(belief + model.final, 0))
        total = logspace.logsumexp(row, 0)
        belief = logspace.segment_logsumexp(jnp.where(label == token, flow, -jnp.inf), target, size)
        belief = jnp.where(token == end, model.initial, logspace.over(belief, total))
        return belief, (logspace.over(row, total) + model.poison).astype(dtype)

    # The text is cut into lanes that are read side by side. Each begins early enough to meet the end of a string.
    lanes = lanes_for(len(tokens), width + 1, max(_STEP_BUDGET // (len(source) + size), 1))
    span, run_up = -(-len(tokens) // lanes), width + 1 if lanes > 1 else 0
    places = span * jnp.arange(lanes)[:, None] + jnp.arange(-run_up, span)[None]
    texts = jnp.asarray(tokens).at[places].get(mode="fill", fill_value=end, wrap_negative_indices=False)
    rows = jax.vmap(lambda text: lax.scan(step, model.initial, text)[1])(texts)
    return lax.collapse(rows[:, run_up:], 0, 2)[: len(tokens)]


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
