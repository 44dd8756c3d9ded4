"""The smallest encoder that a machine can be decomposed with.

Two states conflict if a prefix can lead to them with weights that are apart by any factor. Each encoder state stands
for the machine's states that can read one of its endings, and the encoder suffices exactly if none of these sets holds
a conflict. So the search is for the fewest such sets, and the subset automaton is never built.
"""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host, logs
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.sequentiality import drifted
from jaxsemiring.bidirectional.constructions.unambiguous import Unambiguous, unambiguous
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import static_count, whole_number

States = int
"""A set of the machine's states, as bits. The encoder's own states are called tags here."""
Arc = tuple[int, int]
"""An arc of the encoder, by its tag and its label."""


class Lookahead(NamedTuple):
    num_states: int
    is_minimal: bool
    """False if the search was cut short: then `num_states` is only an upper bound."""
    encoder: Automaton


def lookahead(machine: Automaton, max_states: int = MAX_STATES, max_steps: int = 100_000) -> Lookahead:
    """The encoder with the fewest states that `decompose` accepts. It has one state if the machine is sequential.

    If every string has a positive weight, the first encoder found is the smallest, at a cost polynomial in its size
    (compare Reutenauer and Schützenberger, 1991). Otherwise this is as hard as colouring a graph.

    Args:
        machine: An unambiguous machine over `Real` or `Log`, without back-off arcs.
        max_states: The most states that the first encoder found may have.
        max_steps: How long to search for a smaller one after that.

    Returns:
        The `encoder`, its `num_states`, and whether it `is_minimal`. That is false if the search was cut short.

    Raises:
        AmbiguousError: Some string has two paths.
        TooLargeError: The first encoder is past `max_states`.
        InfeasibleError: The machine accepts nothing.

    >>> from jaxsemiring import named
    >>> lookahead(named("p-tilde"))
    Lookahead(num_states=3, is_minimal=True, encoder=Automaton(3 states, 6 arcs, 2 symbols, Boolean()))
    """
    static_count(max_states, "max_states", 1)
    max_steps = whole_number(max_steps, "max_steps")
    search = _Search(unambiguous(machine, "lookahead"))
    num_symbols = len(machine.alphabet)
    if not search.conflicts:
        blind = encoders.from_table(np.zeros((1, num_symbols), int), machine.alphabet)
        return Lookahead(1, True, blind)

    best, is_minimal = search.smallest(max_states, max_steps)
    table = np.zeros((best.size, num_symbols), int)  # No accepted string uses the arcs left open.
    for arc, target in best.targets.items():
        table[arc] = target
    return Lookahead(best.size, is_minimal, encoders.from_table(table, machine.alphabet))


class _Partial(NamedTuple):
    """An encoder with some of its arcs."""

    sets: list[States]
    """The states that each tag stands for."""
    barred: list[States]
    """The states that conflict with each set."""
    targets: dict[Arc, int]
    """The arcs that have been chosen."""
    waiting: dict[Arc, States]
    """For the arcs that are needed and not chosen yet, what their targets must hold."""

    @property
    def size(self) -> int:
        return len(self.sets)


class _Search:
    """Branch and bound over the arcs' targets. A new tag is always safe, so the first descent never turns back."""

    def __init__(self, prepared: Unambiguous) -> None:
        original, machine, state_pairs = prepared
        is_apart = drifted(machine, state_pairs, logs.Tolerance.of(original).noise)
        firsts, seconds = state_pairs.left[is_apart].tolist(), state_pairs.right[is_apart].tolist()
        self.conflicts: dict[int, States] = collections.defaultdict(int)
        for first, second in zip(firsts, seconds, strict=True):
            self.conflicts[first] |= 1 << second
            self.conflicts[second] |= 1 << first

        self.arcs_into: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        arcs = np.column_stack([machine.source, machine.target, machine.label])
        for source, target, label in arcs.tolist():
            self.arcs_into[target].append((label, source))

        final_states = np.flatnonzero(host.nonzero(machine).final)
        self.final: States = sum(1 << state for state in final_states.tolist())

    def smallest(self, max_states: int, max_steps: int) -> tuple[_Partial, bool]:
        """The best encoder found, and whether none is smaller."""
        best = None
        fewest, most = 1, max_states  # The sizes that an encoder better than `best` may still have.
        steps_left = max_steps
        # The encoder's start has read the empty ending, so it stands for the final states.
        root = self._joined(_Partial([], [], {}, {}), 0, self.final)
        stack = [iter([root])]
        while stack and fewest <= most:
            if best is not None:  # The first descent is free, so that there is always an answer.
                steps_left -= 1
                if steps_left < 0:
                    return best, False
            partial = next(stack[-1], None)
            if partial is None or partial.size > most:
                # Choices come in order of size, so the rest of this level is too large as well.
                stack.pop()
                if best is None:
                    break
            elif partial.waiting:
                stack.append(self._choices(partial))
            else:
                best = partial
                fewest = max(fewest, self._lower_bound(best))
                most = best.size - 1
        if best is None:
            raise TooLargeError(f"the first encoder found has more than max_states={max_states:,} states; raise that")
        return best, True

    def _choices(self, partial: _Partial) -> Iterator[_Partial | None]:
        """The ways to choose the next arc: to a tag that has its states already, to another, and last to a new one."""
        waiting = dict(partial.waiting)
        arc = next(iter(waiting))
        states = waiting.pop(arc)

        def would_grow(tag: int) -> bool:
            return bool(states & ~partial.sets[tag])

        allowed = [tag for tag, barred in enumerate(partial.barred) if not barred & states]
        for target in [*sorted(allowed, key=would_grow), partial.size]:
            chosen = partial._replace(targets=partial.targets | {arc: target}, waiting=waiting)
            joined = self._joined(chosen, target, states)
            if joined is not None:
                yield joined

    def _joined(self, partial: _Partial, tag: int, states: States) -> _Partial | None:
        """`states` added to a tag's set, and what precedes them along the arcs chosen. None if that is a conflict."""
        new_set = [0] if tag == partial.size else []
        sets = partial.sets + new_set
        barred = partial.barred + new_set
        waiting = dict(partial.waiting)
        additions = [(tag, states)]
        for tag, states in additions:  # The list is a queue, which grows while it is read.
            if states & barred[tag]:
                return None
            fresh = states & ~sets[tag]
            sets[tag] |= fresh
            barred[tag] |= self._barred_by(fresh)
            for label, before in self._before(fresh).items():
                arc = tag, label
                if arc in partial.targets:
                    additions.append((partial.targets[arc], before))
                else:
                    waiting[arc] = waiting.get(arc, 0) | before
        return _Partial(sets, barred, partial.targets, waiting)

    def _lower_bound(self, encoder: _Partial) -> int:
        """The size of a group of endings that all conflict with each other, and so need a tag each in any encoder."""
        # For each tag, the states that read the first ending that leads to it.
        readers = {0: self.final}
        for (tag, label), target in encoder.targets.items():
            if target not in readers:
                readers[target] = self._before(readers[tag]).get(label, 0)

        clique: list[States] = []
        for states in readers.values():
            barred = self._barred_by(states)
            if barred and all(barred & member for member in clique):
                clique.append(states)
        return len(clique)

    def _before(self, states: States) -> dict[int, States]:
        """For each label, the states with such an arc into these."""
        before: dict[int, States] = collections.defaultdict(int)
        for state in _members(states):
            for label, source in self.arcs_into[state]:
                before[label] |= 1 << source
        return before

    def _barred_by(self, states: States) -> States:
        """The states that conflict with any of these."""
        barred = 0
        for state in _members(states):
            barred |= self.conflicts[state]
        return barred


def _members(states: States) -> Iterator[int]:
    while states:
        highest = states.bit_length() - 1
        yield highest
        states ^= 1 << highest
