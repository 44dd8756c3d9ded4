"""The weights and log-probabilities of strings."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.distribution import distribution
from jaxsemiring.automata.sums import canonical
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import solver
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.staging import bucket, head, is_concrete, padded
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.wide import WideReal
from jaxsemiring.strings.alphabet import EPSILON, UNKNOWN, translation
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

Strings = Corpus | Iterable[Iterable[str]]

_STEP_BUDGET = 1 << 18  # Arcs times lanes in one step, so that it stays in cache.
_DEEPEST_EPSILON_CHAIN = 16


def string_weight(machine: Automaton, strings: Strings, *, width: int | None = None) -> Element:
    """For each string, the sum of the paths that read it, in the machine's semiring. An unknown symbol gives zero.

    Costs O(arcs) a symbol, and an epsilon closure. A traced corpus is read as one long row, unless `width` bounds
    its lengths: then many rows are read at once, and a longer string gives NaN.

    >>> string_weight(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"], [], ["b"]]).tolist()
    [1.0, 2.0, 0.0]
    """
    s = machine.semiring
    if s.linear or Law.PROBABILISTIC not in s.laws:
        weights, count = _score(machine, strings, width, s)
    else:  # A running sum of logarithms drifts over a long string, and a wide product does not.
        weights, count = _score(machine, strings, width, WideReal())
        weights = _from_wide(s, weights)
    return jax.tree.map(lambda leaf: head(leaf, count), weights)


def log_prob(machine: Automaton, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
    """The natural logarithm of each string's weight over the pathsum. See `string_weight`.

    >>> log_prob(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"], ["b"]]).round(3).tolist()
    [-1.386..., -inf]
    """
    solved = distribution(machine, "log_prob")
    weights, count = _score(machine, strings, width, WideReal())
    return head(_log_ratio(weights, solved.backward, solved.status), count)


@jax.jit
def _from_wide(s: Semiring, weights: Wide) -> Element:
    return s.from_fine(fine.from_wide(weights))


@jax.jit
def _log_ratio(weights: Wide, backward: fine.Fine, status: Array) -> Array:
    return Semiring.spoil(
        status != Status.OK.value, wide.to_log(wide.divide(weights, backward.wide.at(slice(-1, None))))
    )


class _Text(NamedTuple):
    labels: Int[Array, " capacity"]
    lengths: Int[Array, " strings"]
    failed: Bool[Array, ""]


def _score(machine: Automaton, strings: Strings, width: int | None, over: Semiring) -> tuple[Element, int]:
    """The weights over a working semiring, padded, and how many of them are strings."""
    shared, invalid = canonical(machine)
    corpus = strings if isinstance(strings, Corpus) else Corpus.from_strings(strings)
    corpus.require_single("scoring")
    labels = translation(corpus.alphabet, machine.alphabet)
    if is_concrete(corpus):
        lengths = np.asarray(corpus.check().lengths)
        if width is not None and width < lengths.max(initial=0):
            raise ValueError(f"width={width} would cut a string of {lengths.max()} symbols")
        width, total = bucket(int(lengths.max(initial=0)), 16), int(lengths.sum())
        labels = padded(labels[np.asarray(corpus.symbols)[:total]], bucket(total, 64), UNKNOWN)
        text = _Text(labels, padded(lengths, bucket(len(lengths), 16), 0), invalid)
    else:
        labels = jnp.append(jnp.asarray(labels)[corpus.symbols], UNKNOWN)
        text = _Text(labels, corpus.lengths, invalid | (corpus.status != Status.OK.value))
    epsilons, depth = _epsilon_arcs(machine, len(shared.source))
    return _read(shared, over, text, epsilons, depth, width), len(corpus)


def _epsilon_arcs(machine: Automaton, num_arcs: int) -> tuple[Int[np.ndarray, " _"], int | None]:
    """Arcs among which the epsilons are, and their longest chain if it is known to be short."""
    if not machine.has_epsilon:
        return np.arange(0), 0
    if not is_concrete(machine.source, machine.target, machine.label, machine.present):
        return np.arange(num_arcs), None
    source, target = np.asarray(machine.source), np.asarray(machine.target)
    chains = epsilons = np.flatnonzero(np.asarray(machine.present) & (np.asarray(machine.label) == EPSILON))
    for depth in range(_DEEPEST_EPSILON_CHAIN):
        if not len(chains):
            return epsilons, depth
        chains = chains[np.isin(target[chains], source[chains])]
    return np.arange(num_arcs), None


@functools.partial(jax.jit, static_argnames=("depth", "width"))
def _read(
    machine: Automaton, s: Semiring, text: _Text, epsilons: Array, depth: int | None, width: int | None
) -> Element:
    """Backward vectors, from the end of the flat text to its start, beginning anew at the end of each string.

    So nothing is padded. The text is cut into lanes that are read side by side, each with a run-up of `width`.
    """
    own = machine.semiring
    machine = dataclasses.replace(machine, weights=machine.graph.weights)
    arcs, initial, final = machine.params if s == own else Params(*(own.to_fine(part).wide for part in machine.params))
    through_epsilons = _epsilon_closure(machine, s, arcs, epsilons, depth)
    column = (slice(None), None)
    arcs, initial, at_end = (
        elements.take(arcs, column),
        elements.take(initial, column),
        through_epsilons(elements.take(final, column)),
    )

    size = len(text.labels)
    numbers = sum(leaf.size for leaf in jax.tree.leaves((arcs, initial)))
    lanes = 1 if width is None else max(1, min(size // (4 * max(width, 1)), _STEP_BUDGET // numbers))
    span = -(-size // lanes)
    places = jnp.arange(span + (width or 0) * (lanes > 1))[:, None] + span * jnp.arange(lanes)[None]
    ends = jnp.cumsum(text.lengths)
    is_last = jnp.zeros(size, bool).at[jnp.where(text.lengths > 0, ends - 1, size)].set(True, mode="drop")
    at_end = s.broadcast(at_end, (machine.num_states, lanes))

    @jax.checkpoint
    def step(suffix: Element, inputs: tuple[Array, Array]) -> tuple[Element, Element]:
        label, last = inputs
        suffix = elements.where(last[None], at_end, suffix)
        reading = s.masked(machine.label[:, None] == label[None], s.broadcast(arcs, (len(machine.label), lanes)))
        suffix = through_epsilons(Graph(machine.source, machine.target, reading).times(s, suffix))
        return suffix, s.sum(s.mul(initial, suffix), 0)

    labels = jnp.where(text.labels < 0, UNKNOWN, text.labels).at[places].get(mode="fill", fill_value=UNKNOWN)
    _, from_here = lax.scan(step, s.zeros_like(at_end), (labels, is_last[places]), reverse=True)
    lane, place = jnp.divmod(jnp.minimum(ends - text.lengths, size - 1), span)
    empty = elements.take(s.sum(s.mul(initial, at_end), 0), jnp.zeros_like(lane))
    weights = elements.where(text.lengths == 0, empty, elements.take(from_here, (place, lane)))
    return jax.vmap(s.spoil)(text.failed | (text.lengths > (size if width is None else width)), weights)


def _epsilon_closure(machine: Automaton, s: Semiring, arcs: Element, among: Array, depth: int | None) -> Callable:
    """The function that puts any number of epsilon arcs before each column of backward vectors."""
    if depth is None:
        own = machine.semiring
        graph = Graph(machine.source, machine.target, own.masked(machine.label == EPSILON, machine.weights))
        return jax.vmap(solver(own, graph, machine.num_states, over=s), in_axes=1, out_axes=1)
    chains = Graph(machine.source[among], machine.target[among], elements.take(arcs, (among, None)))
    return lambda v: lax.fori_loop(0, depth, lambda _, x: s.add(v, chains.times(s, x)), v) if depth else v
