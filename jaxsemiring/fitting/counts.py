"""Baselines that learn by counting."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.prepared import own_weights
from jaxsemiring.automata.reading.one_path import OnePath
from jaxsemiring.automata.reading.routes import one_path, without_zeros
from jaxsemiring.automata.sampling.occurrences import drew, other_arcs
from jaxsemiring.automata.sums.normalise import uniform
from jaxsemiring.automata.weights import choosers, split_choices
from jaxsemiring.fitting.rule_counts import fit_rules
from jaxsemiring.fitting.smoothing import smoothed_frequencies
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, known_true, on_host, padded
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.weights import from_real, probabilistic
from jaxsemiring.status import Status, answer, first_failure, or_nan
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import cannot_produce, checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import Tokens, tokens_of

Model = TypeVar("Model", Automaton, Grammar)


def fit_counts(machine: Model, corpus: Corpus, smoothing: ArrayLike = 0.5) -> Model:
    """The machine's arcs, weighted by how often the corpus takes each out of its state. Costs O(1) per symbol.

    Every choice that `uniform` allows, stopping included, counts `smoothing` more times, and a state with no counts at
    all is uniform. A grammar's rules are weighted likewise, by how often each expands its nonterminal.

    Args:
        machine: An `Automaton` or a `Grammar`. Only which weights are zero matters, so it may be divergent.
        corpus: The strings to count. A nondeterministic machine or a grammar needs a corpus that was sampled from it,
            and so records its arcs or derivations.
        smoothing: What is added to each count.

    Returns:
        A machine with the same arcs, or a grammar with the same rules, in which the choices of each state or
        nonterminal sum to 1. Under a trace, NaN weights stand for the errors below.

    Raises:
        InfeasibleError: The machine cannot produce a string of the corpus.
        ValueError: The smoothing is negative, the machine has back-off arcs, or the corpus should have been sampled
            from it and was not.

    >>> loop = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> fit_counts(loop, Corpus.from_strings([["a"] * 5]), smoothing=1.0).weights.tolist()
    [0.75]
    """
    checked_corpus(corpus, "fit_counts")
    if np.ndim(smoothing) or (is_concrete(smoothing) and not 0 <= np.asarray(smoothing) < np.inf):
        raise ValueError(f"smoothing must be one finite number that is not negative, but is {smoothing!r:.60}")
    if isinstance(machine, Grammar):
        return fit_rules(machine, corpus, smoothing)
    if checked_machine(machine, backoff=True).has_backoff:
        raise ValueError(
            "fit_counts does not take a machine with back-off arcs, since relative frequencies do not give the weights "
            "of arcs that several states share; fit_ngram fits a back-off model to a corpus"
        )
    reader, is_deterministic = one_path(without_zeros(uniform(machine, Log())))
    if known_true(is_deterministic):
        counts, status = _by_symbols(reader, corpus, machine.alphabet)
    elif is_concrete(is_deterministic):
        counts, status = _by_arcs(reader.machine, machine, corpus)
    else:
        counts, status = _by_symbols(reader, corpus, machine.alphabet)
        if corpus.arcs is None:
            status = first_failure(status, (~is_deterministic, Status.INVALID))
        else:
            by_arcs = _by_arcs(reader.machine, machine, corpus)
            counts, status = jax.tree.map(functools.partial(jnp.where, is_deterministic), (counts, status), by_arcs)
    status = first_failure(corpus.status, (status != Status.OK.value, Status.INVALID))
    s = probabilistic(machine.semiring)
    params = own_weights(machine, _smoothed(reader.machine, counts, smoothing, s, status))
    return dataclasses.replace(machine, semiring=s, **params._asdict())


def fit_unigram(corpus: Corpus, smoothing: ArrayLike = 0.5, alphabet: Iterable[str] | None = None) -> Automaton:
    """A model that ignores context: `fit_counts` for a machine of one state, with a loop for each symbol.

    Args:
        corpus: The strings to count.
        smoothing: What is added to the count of each symbol, and to that of end-of-string.
        alphabet: The model's symbols, by default the corpus's. Any other symbol gets probability zero.

    Returns:
        A normalised machine of one state, over `Real()`.

    Raises:
        InfeasibleError: The corpus has a symbol outside `alphabet`.
        ValueError: The smoothing is negative.

    >>> fit_unigram(Corpus.from_strings([["a", "b", "a"]]), smoothing=0.0).weights.tolist()
    [0.5, 0.25]
    """
    alphabet = checked_corpus(corpus, "fit_unigram").alphabet if alphabet is None else Alphabet(alphabet)
    with jax.ensure_compile_time_eval():
        loops = Automaton.from_arcs([(0, 0, symbol, 1.0) for symbol in alphabet], {0: 1.0}, {0: 1.0}, alphabet=alphabet)
    return fit_counts(loops, corpus, smoothing)


def _by_symbols(reader: OnePath, corpus: Corpus, alphabet: Alphabet) -> tuple[Params, Int[Any, ""]]:
    """The counts of a deterministic machine, and a failure if it cannot produce the corpus."""
    reader, tokens = dataclasses.replace(reader, num_symbols=len(alphabet)), tokens_of(corpus, alphabet)
    states = reader.states(tokens, on_host(corpus.lengths).max(initial=0))
    room = sizes.TOKENS(len(tokens)) if is_concrete(tokens) else len(tokens)
    counts, is_impossible = on_host(_count_moves(reader, padded(states, room, 0), padded(tokens, room, -1)))
    status = first_failure(Status.OK.value, (is_impossible.any(), Status.INFEASIBLE))
    return answer(status, counts, error=lambda _: cannot_produce(corpus, is_impossible.argmax())), status


@program(hot=True)
def _count_moves(reader: OnePath, states: Array, tokens: Tokens) -> tuple[Params, Bool[Array, " tokens"]]:
    machine, arcs = reader.machine, reader.index.find(states, tokens)
    # Stops are numbered after the arcs. Then come that of the dead state, and whatever has no arc.
    moves = jnp.where(tokens == reader.end, len(machine.source) + states, arcs)
    is_possible = jnp.concatenate([machine.present, machine.final > -jnp.inf, jnp.zeros(2, bool)])
    counts = jnp.zeros(len(is_possible), jnp.int32).at[moves].add(1)
    stops = counts[len(machine.source) : -2]
    return Params(counts[: len(machine.source)], 0 * stops, stops), (tokens >= 0) & ~is_possible[moves]


def _by_arcs(shared: Automaton, machine: Automaton, corpus: Corpus) -> tuple[Params, Int[Any, ""]]:
    """The counts of the arcs that a corpus records, and a failure unless they are the machine's and spell it."""
    advice = "the machine is nondeterministic, so fit_counts needs the arcs of a corpus that was sampled from it"
    if corpus.arcs is None or corpus.path_lengths is None:
        raise ValueError(f"{advice}; determinize it to count other strings")
    is_own = drew(machine, corpus)
    if is_concrete(shared) and known_true(~is_own):  # A traced machine may prove deterministic, and need no arcs.
        raise other_arcs()
    arcs = padded(corpus.arcs, sizes.TOKENS(len(corpus.arcs) + 1), -1)
    lengths = padded(corpus.path_lengths, sizes.STRINGS(len(corpus)), -1)
    counts, valid = _count_paths(shared, arcs, lengths, is_own)
    if is_concrete(shared, valid) and not valid:
        raise ValueError(f"{advice}, but this one starts, moves or stops where the machine has weight zero")
    return counts, first_failure(Status.OK.value, (~on_host(valid), Status.INFEASIBLE))


@program
def _count_paths(
    machine: Automaton, arcs: Int[Array, " size"], lengths: Int[Array, " strings"], is_own: Bool[Array, ""]
) -> tuple[Params, Bool[Array, ""]]:
    def count(size: int, ids: Array, counted: Array) -> Array:
        return jnp.zeros(size, jnp.int32).at[ids].add(counted.astype(jnp.int32))

    zero = Params(*map(machine.semiring.is_zero, (machine.graph.weights, machine.initial, machine.final)))
    source, target = machine.source[arcs], machine.target[arcs]
    ends, moved, real = jnp.cumsum(jnp.maximum(lengths, 0)), lengths > 0, arcs >= 0
    starts, stops = (
        count(machine.num_states, source[ends - lengths], moved),
        count(machine.num_states, target[ends - 1], moved),
    )
    counts = Params(count(len(machine.source), arcs, real), starts, stops)
    # A path without arcs does not record its state, so it is shared equally by those that could have been.
    both, empty = ~zero.initial & ~zero.final, jnp.sum(lengths == 0)
    share = jnp.where(both, empty / jnp.maximum(both.sum(), 1), 0)
    forbidden = jnp.stack([jnp.any((each > 0) & flags) for each, flags in zip(counts, zero, strict=True)])
    valid = is_own & ~forbidden.any() & (both.any() | (empty == 0))
    return Params(counts.weights, starts + share, stops + share), valid


@program
def _smoothed(even: Automaton, counts: Params, smoothing: Array, s: Semiring, status: Array) -> Params:
    """Elements of `s`, given the uniform machine over `Log`."""
    allowed, counted = jnp.concatenate(even.params) > -jnp.inf, jnp.concatenate(counts, dtype=even.final.dtype)
    found = smoothed_frequencies(counted, allowed, choosers(even), smoothing, size=even.num_states + 1)
    params = Params(*(from_real(s, part) for part in split_choices(found, even)))
    return or_nan(first_failure(status, (~(smoothing >= 0) | jnp.isnan(even.final).any(), Status.INVALID)), params)
