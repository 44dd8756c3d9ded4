"""Counting an event in a corpus."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sums import event_mask
from jaxsemiring.events.events import Event, Symbol
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import translation
from jaxsemiring.strings.corpus import Corpus


def occurrences(machine: Automaton, event: Event, corpus: Corpus) -> Int[Array, " strings"]:
    """How often the event occurs in each string, from the arcs that it took.

    Args:
        machine: The machine that the corpus was sampled from.
        event: The arcs to count.
        corpus: One corpus. If it was not sampled it has no arcs, and serves for a `Symbol` but no other event.

    Returns:
        A count for each string.

    Raises:
        ValueError: The corpus has no arcs and the event needs them, or its arcs are another machine's.

    >>> from jaxsemiring import Symbol, named
    >>> occurrences(named("parity"), Symbol("1"), Corpus.from_strings([["1", "0"], ["1", "1", "1"]])).tolist()
    [1, 3]
    """
    checked_machine(machine, backoff=True)
    corpus.require_single("occurrences")
    mask = event_mask(event, machine)
    if corpus.arcs is None or corpus.path_lengths is None:
        if not isinstance(event, Symbol):
            raise ValueError(f"{event} depends on the arcs that a string took, and only a sampled corpus records them")
        labels = translation(corpus.alphabet, machine.alphabet)[:-1]
        return _per_string(labels == event.label(machine), corpus.symbols, corpus.lengths)
    if is_concrete(corpus, machine.label):
        _check_origin(machine, corpus)
    return _per_string(mask, corpus.arcs, corpus.path_lengths)


def _per_string(counted: Bool[Any, " kinds"], items: Int[Any, " capacity"], lengths: Int[Any, " strings"]) -> Array:
    """A concrete corpus is counted on the host, since a program would be compiled for each new size."""
    xp: Any = np if is_concrete(counted, items, lengths) else jnp

    def running(terms: Any) -> Any:
        return xp.pad(xp.cumsum(xp.asarray(terms), dtype=np.int32), (1, 0))

    hits = xp.append(xp.asarray(counted), False)[xp.asarray(items)]
    return jax.device_put(xp.diff(running(hits)[running(lengths)]))


def _check_origin(machine: Automaton, corpus: Corpus) -> None:
    arcs, symbols = np.asarray(corpus.arcs), np.asarray(corpus.symbols)
    if arcs.max(initial=-1) < len(machine.label):
        labels = np.asarray(machine.label)[arcs[arcs >= 0]]
        if np.array_equal(labels[labels >= 0], translation(corpus.alphabet, machine.alphabet)[symbols[symbols >= 0]]):
            return
    raise ValueError("the corpus was sampled from a machine with other arcs, so its arc numbers mean nothing here")
