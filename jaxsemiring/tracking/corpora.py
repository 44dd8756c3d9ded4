"""Counting any event in a corpus. No product is needed, since the strings, paths and derivations are given."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sampling.occurrences import drew, other_arcs
from jaxsemiring.automata.sums.totals import event_mask
from jaxsemiring.events.events import Event, Steps, Symbol, checked_event, selection_of
from jaxsemiring.events.marks import Marks, looked_up
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.replay import contexts
from jaxsemiring.grammars.trees import checked_origin
from jaxsemiring.graphs.arrays import only
from jaxsemiring.numerics import device, sizes
from jaxsemiring.numerics.native import get
from jaxsemiring.numerics.programs import derivatives, program
from jaxsemiring.numerics.staging import (
    is_concrete,
    keeping_concrete,
    known_false,
    known_true,
    numpy_for,
    on_host,
    padded,
)
from jaxsemiring.reading.scan import Lanes, lanes_for, scan
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.tokens import Tokens
from jaxsemiring.strings.translation import over
from jaxsemiring.tracking.grammars import surroundings_of
from jaxsemiring.tracking.tracker import Tracker, tracker_of


class _Symbols(NamedTuple):
    alphabet: Alphabet


def symbol_occurrences(event: Event, corpus: Corpus, alphabet: Alphabet) -> Int[Array, " strings"]:
    """`occurrences` of an event that the strings alone decide, whose symbols are in this alphabet."""
    tracker, labels = tracker_of(event.tracked, alphabet), labels_of(corpus, alphabet)
    marks = Marks.every(tracker.patterns, tracker.flags)
    table = event.matches(Steps("terminals", _Symbols(alphabet), np.arange(len(alphabet) + 1), marks=marks))
    return jax.device_put(_per_string(looked_up(table, symbol_marks(tracker, labels, corpus), labels), corpus.lengths))


def arc_occurrences(machine: Automaton, event: Event, corpus: Corpus) -> Int[Array, " strings"]:
    """`occurrences` for a machine."""
    checked_machine(machine, backoff=True)
    corpus.require_single("occurrences")
    tracker = tracker_of(checked_event(event).tracked, machine.alphabet)
    table = event_mask(event, machine, Marks.every(tracker.patterns, tracker.flags))
    if not event.names_states and not _may_be_silent(event, machine, tracker):
        return symbol_occurrences(event, corpus, machine.alphabet)
    if corpus.arcs is None or corpus.path_lengths is None:
        raise ValueError(f"{event} depends on the arcs that a string took, and only a sampled corpus records them")
    if known_true(~(is_own := drew(machine, corpus))):
        raise other_arcs()
    arcs, marks = on_host(corpus.arcs), 0
    if tracker.patterns:  # An arc that reads has the mark of its symbol.
        xp = numpy_for(corpus, machine.label)
        reads = looked_up(on_host(machine.label) >= 0, 0, arcs)
        by_symbol = xp.append(symbol_marks(tracker, labels_of(corpus, machine.alphabet), corpus), 0)
        marks = by_symbol[xp.where(reads, reads.cumsum() - 1, -1)]
    return _unless_foreign(_per_string(looked_up(table, marks, arcs), corpus.path_lengths), is_own)


def rule_occurrences(grammar: Grammar, event: Event, corpus: Corpus) -> Int[Array, " strings"]:
    """`occurrences` for a grammar. Terminals are read off the strings, and rules off the derivations."""
    corpus.require_single("occurrences")
    tracker, bits, every = surroundings_of(grammar, checked_event(event).tracked)
    rules, terminals = selection_of(event, grammar, every)
    labels, counts, is_own = labels_of(corpus, grammar.alphabet), 0, np.True_
    of_rules, of_symbols = 0, symbol_marks(tracker, labels, corpus)
    if rules is not None or bits.any():
        if corpus.arcs is None or corpus.path_lengths is None:
            raise ValueError(f"{event} depends on a string's derivation, and only a sampled corpus records those")
        is_own = checked_origin(grammar.syntax, corpus)
    if bits.any():
        of_rules, above = (len(tracker.flags) * part for part in on_host(contexts(grammar.syntax, bits, corpus)))
        of_symbols = of_symbols + above
    if rules is not None:
        counts += _per_string(looked_up(rules, of_rules, on_host(corpus.arcs)), corpus.path_lengths)
    if terminals is not None:
        known = labels_of(corpus, grammar.alphabet, otherwise=-1)  # A symbol that it lacks is in no event.
        counts += _per_string(looked_up(terminals, of_symbols, known), corpus.lengths)
    return _unless_foreign(counts, is_own)


def _may_be_silent(event: Event, machine: Automaton, tracker: Tracker) -> bool:
    """Whether an event of symbols may hold of an arc that reads none, as a complement does."""
    if isinstance(event, Symbol) or not (machine.has_epsilon or machine.has_backoff):
        return False
    flag = event.matches(Steps("arcs", machine, np.array(EPSILON), marks=tracker.marks(np.array(0))))
    return not known_false(flag)


def _per_string(hits: Bool[Any, " capacity"], lengths: Any) -> Int[Any, " strings"]:
    """How many of each string's items, which lie end to end, are hits. On the host, a new size compiles nothing."""
    xp = numpy_for(hits, lengths)

    def running(terms: Any) -> Any:
        return xp.pad(xp.cumsum(xp.asarray(terms), dtype=np.int32), (1, 0))

    return xp.diff(running(hits)[running(lengths)])


def _unless_foreign(counts: Any, is_own: Bool[Any, ""]) -> Int[Array, " strings"]:
    return jax.device_put(counts) if is_concrete(is_own) else jnp.where(is_own, counts, -1)


def labels_of(corpus: Corpus, alphabet: Alphabet, otherwise: int | None = None) -> Int[Any, " capacity"]:
    """The index of each symbol in an alphabet. One that is not there gets `otherwise`, by default the next index."""
    return over(corpus, alphabet, len(alphabet) if otherwise is None else otherwise).symbols


def symbol_marks(tracker: Tracker, labels: Int[Any, " capacity"], corpus: Corpus) -> Int[Any, " capacity"]:
    """The mark of each symbol of a corpus, given its `labels_of`. Past the last string they mean nothing."""
    xp = numpy_for(labels, corpus.lengths)
    if not tracker.patterns or not len(labels):
        return xp.zeros(len(labels), np.int32)
    classes, is_first = xp.asarray(tracker.classes)[labels], _firsts(corpus.lengths, len(labels) + 1)
    cells = _states_before(tracker, classes, is_first[:-1], corpus) * tracker.target.shape[1] + classes
    marks = xp.asarray(tracker.mark.ravel())[cells]
    return xp.where(is_first[1:], xp.asarray(tracker.last_mark.ravel())[cells], marks) if tracker.looks_ahead else marks


def token_states(tracker: Tracker, tokens: Tokens, corpus: Corpus) -> Int[Any, " tokens"]:
    """The tracker's state before each token of a corpus over its alphabet."""
    xp = numpy_for(tokens)
    is_first = xp.append(True, tokens[:-1] == len(corpus.alphabet))
    return _states_before(tracker, xp.asarray(tracker.classes)[tokens], is_first, corpus)


def _states_before(tracker: Tracker, classes: Int[Any, " items"], is_first: Any, corpus: Corpus) -> Int[Any, " items"]:
    """The tracker's state before each of a corpus's symbols, or each of its tokens."""
    size, arguments = len(classes), (classes, is_first, corpus.lengths)
    room = sizes.TOKENS(size) if is_concrete(arguments) else size
    # One lane is a native loop on a CPU, which no run-up could make up for.
    width = width_of(corpus, None) if is_concrete(corpus.lengths) and not device.is_cpu() else None
    table = padded(tracker.target.ravel(), sizes.CELLS(tracker.target.size), 0)
    items = padded(classes, room, 0), padded(is_first, room, False), np.int32(size)
    with keeping_concrete(arguments), derivatives(False):
        return on_host(_states(table, np.int32(tracker.target.shape[1]), *items, lanes_for(room, width)))[:size]


@program(hot=True)
def _states(table: Array, columns: Array, classes: Array, is_first: Array, used: Array, lanes: Lanes) -> Array:
    def step(state: Array, column: Array) -> tuple[Array, Array]:
        return get(table, state * columns + column), state

    return scan(step, jnp.int32(0), classes, is_first, used, lanes, jnp.arange(len(classes), dtype=jnp.int32))


def _firsts(lengths: Int[Any, " strings"], size: int) -> Any:
    """Where each string begins, and where the last has ended."""
    if not is_concrete(lengths):
        return jnp.zeros(size, bool).at[jnp.cumulative_sum(lengths, include_initial=True)].set(True, mode="drop")
    return only(np.cumulative_sum(np.asarray(lengths), include_initial=True), size)
