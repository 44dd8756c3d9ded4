"""Counting an event in a corpus."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.events import Event, Symbol, mask_of
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import EPSILON, translation
from jaxsemiring.strings.corpus import Corpus


def occurrences(machine: Automaton, event: Event, corpus: Corpus) -> Int[Array, " strings"]:
    """How often the event occurs in each string, from the arcs that it took.

    A corpus that was not sampled has no arcs. It serves for a `Symbol`, and no other event.

    >>> from jaxsemiring import Symbol, named
    >>> occurrences(named("parity"), Symbol("1"), Corpus.from_strings([["1", "0"], ["1", "1", "1"]])).tolist()
    [1, 3]
    """
    machine.require_single()
    corpus.require_single("occurrences")
    mask = mask_of(event, machine)
    if corpus.arcs is None:
        if not isinstance(event, Symbol):
            raise ValueError(f"{event} depends on the arcs that a string took, and only a sampled corpus records them")
        labels = translation(corpus.alphabet, machine.alphabet)[:-1]
        return _per_string(labels == event.label(machine), corpus.symbols, corpus.lengths)
    if is_concrete(corpus, machine.label):
        _check_origin(machine, corpus)
    return _per_string(mask, corpus.arcs, corpus.path_lengths)


@jax.jit
def _per_string(
    counted: Bool[Array, " kinds"], items: Int[Array, " capacity"], lengths: Int[Array, " strings"]
) -> Array:
    running = jnp.cumulative_sum(jnp.append(counted, False)[items], dtype=jnp.int32, include_initial=True)
    return jnp.diff(running[jnp.cumulative_sum(lengths, include_initial=True)])


def _check_origin(machine: Automaton, corpus: Corpus) -> None:
    arcs, symbols = np.asarray(corpus.arcs), np.asarray(corpus.symbols)
    if arcs.max(initial=-1) < len(machine.label):
        labels = np.asarray(machine.label)[arcs[arcs >= 0]]
        if np.array_equal(
            labels[labels != EPSILON], translation(corpus.alphabet, machine.alphabet)[symbols[symbols >= 0]]
        ):
            return
    raise ValueError("the corpus was sampled from a machine with other arcs, so its arc numbers mean nothing here")
