"""Machines from regular expressions, by Thompson's construction."""

import enum
import itertools
from collections.abc import Iterable

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.build.thompson import END, END_OF_LINE, START, Thompson
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.host import HostMachine, acceptor, require_untraced, to_device
from jaxsemiring.automata.constructions.minimize import minimized
from jaxsemiring.cautions import warn
from jaxsemiring.events import words as notation
from jaxsemiring.graphs.arrays import Ids, Index, only
from jaxsemiring.strings.alphabet import EPSILON, Alphabet


def regex(pattern: str, alphabet: Iterable[str], max_states: int = MAX_STATES, *, words: bool = False) -> Automaton:
    """The minimal deterministic Boolean machine of the strings that `re.fullmatch` accepts.

    It is Thompson's construction (1968) and then a `minimize`, which can be exponential in the pattern's length.

    Args:
        pattern: In the syntax of Python's `re`. A character stands for the symbol that it spells. Only `.` and
            negated classes match a symbol of several characters.
        alphabet: The machine's symbols. A character or class that matches none of them gets a warning.
        max_states: The most states that determinizing may make.
        words: Read the pattern in the notation of `Pattern`, over whole symbols, all of which must be in the alphabet.

    Returns:
        A machine over `Boolean`, with that alphabet.

    Raises:
        ValueError: The pattern is malformed; has lookaround, flags, word boundaries, backreferences, atomic groups or
            possessive repeats; or matches nothing because it needs a character outside the alphabet.
        TooLargeError: It takes more than `max_states`.

    >>> regex("a(b|c)*", "abc")
    Automaton(2 states, 3 arcs, 3 symbols, Boolean())
    >>> regex("the (cat | dog)", ["the", "cat", "dog"], words=True)
    Automaton(3 states, 3 arcs, 3 symbols, Boolean())
    """
    require_untraced(np.zeros(()), "regex")
    alphabet = Alphabet(sorted(alphabet) if isinstance(alphabet, set | frozenset) else alphabet)
    if words:
        return to_device(minimized(_of_words(pattern, alphabet), max_states))
    builder = Thompson(pattern, alphabet)
    source, target, label = np.array(builder.arcs).T
    machine = minimized(_machine(builder, source, target, label, alphabet), max_states)

    if unmatched := [text for text, labels in builder.labels.items() if not labels]:
        problem = f"{unmatched[0]:.40} in the pattern matches no symbol of the alphabet; each character is a symbol"
        if not np.any(machine.final):
            raise ValueError(problem)
        warn(problem)
    return to_device(machine)


def _of_words(pattern: str, alphabet: Alphabet) -> HostMachine:
    expression = notation.parsed(pattern)
    built = Thompson(expression.text, expression.characters)
    (source, target, label), members = np.array(built.arcs).T, expression.members(alphabet)[:, :-1]
    # An arc that reads an atom becomes one for each of its symbols.
    atoms, symbols = np.nonzero(members)
    (reads, entries), silent = Index(atoms).find(label), np.flatnonzero(label < 0)
    arcs = np.append(silent, reads)
    return _machine(built, source[arcs], target[arcs], np.append(label[silent], symbols[entries]), alphabet)


def _machine(built: Thompson, source: Ids, target: Ids, label: Ids, alphabet: Alphabet) -> HostMachine:
    ends = only(0, built.num_states), only(built.end, built.num_states)
    return _anchored(acceptor(source, target, label, *ends, alphabet))


class _Rest(enum.IntEnum):
    """What the anchors that were passed allow of the rest of the string."""

    ANYTHING = 0
    A_NEWLINE = 1  # `$` also holds before a newline that ends the string.
    NOTHING = 2


def _anchored(machine: HostMachine) -> HostMachine:
    """The machine without anchors. A state has a copy for each phase: whether a symbol was read, and the `_Rest`."""
    label, size = machine.label, machine.num_states
    if label.min() >= EPSILON:
        return machine
    phases = list(itertools.product((False, True), _Rest))
    is_newline = label == machine.alphabet.ids.get("\n", len(machine.alphabet))
    columns: list[tuple[Ids, Ids, Ids]] = []
    for phase, (has_read, rest) in enumerate(phases):
        moves = [
            (label == EPSILON, (has_read, rest)),
            ((label == START) & (not has_read), (has_read, rest)),
            (label == END_OF_LINE, (has_read, max(rest, _Rest.A_NEWLINE))),
            (label == END, (has_read, _Rest.NOTHING)),
            ((label > EPSILON) & (rest == _Rest.ANYTHING), (True, rest)),
            (is_newline & (rest == _Rest.A_NEWLINE), (True, _Rest.NOTHING)),
        ]
        for taken, after in moves:
            source = machine.source[taken] + phase * size
            target = machine.target[taken] + phases.index(after) * size
            columns.append((source, target, np.maximum(label[taken], EPSILON)))
    source, target, label = map(np.concatenate, zip(*columns, strict=True))
    copies = machine.with_states(only(0, len(phases) * size), np.tile(machine.final, len(phases)))
    return copies.with_arcs(source, target, label, np.ones(len(label), bool))
