"""Counting an event in a corpus, by the arcs that its strings took."""

import numpy as np
from jaxtyping import Array, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sums import event_mask
from jaxsemiring.counts.occurrences import per_string
from jaxsemiring.events.events import Event, Symbol
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import translation
from jaxsemiring.strings.corpus import Corpus


def arc_occurrences(machine: Automaton, event: Event, corpus: Corpus) -> Int[Array, " strings"]:
    """`occurrences` for a machine."""
    checked_machine(machine, backoff=True)
    corpus.require_single("occurrences")
    mask = event_mask(event, machine)
    if corpus.arcs is None or corpus.path_lengths is None:
        if not isinstance(event, Symbol):
            raise ValueError(f"{event} depends on the arcs that a string took, and only a sampled corpus records them")
        labels = translation(corpus.alphabet, machine.alphabet)[:-1]
        return per_string(labels == event.label(machine), corpus.symbols, corpus.lengths)
    if is_concrete(corpus, machine.label):
        _check_origin(machine, corpus)
    return per_string(mask, corpus.arcs, corpus.path_lengths)


def _check_origin(machine: Automaton, corpus: Corpus) -> None:
    arcs, symbols = np.asarray(corpus.arcs), np.asarray(corpus.symbols)
    if arcs.max(initial=-1) < len(machine.label):
        labels = np.asarray(machine.label)[arcs[arcs >= 0]]
        if np.array_equal(labels[labels >= 0], translation(corpus.alphabet, machine.alphabet)[symbols[symbols >= 0]]):
            return
    raise ValueError("the corpus was sampled from a machine with other arcs, so its arc numbers mean nothing here")
