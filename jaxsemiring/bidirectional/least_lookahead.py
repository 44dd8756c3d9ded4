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
from jaxsemiring.automata.constructions.determinize import MAX_STATES, check_max_states
from jaxsemiring.automata.sequentiality import drifted
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.unambiguous import Unambiguous, unambiguous
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import whole_number

States = int
"""A set of the machine's states, as bits."""


class Lookahead(NamedTuple):
    num_states: int
    is_minimal: bool
    """False if the search was cut short: then `num_states` is only an upper bound."""
    encoder: Automaton


def lookahead(machine: Automaton, max_states: int = MAX_STATES, max_steps: int = 100_000) -> Lookahead:
    """The encoder with the fewest states that `decompose` accepts for an unambiguous machine: 1 if it is sequential.

    If every string has a positive weight, the first encoder found is the smallest, at a cost polynomial in its size.
    Otherwise this is as hard as colouring a graph, and the search for a smaller one stops after `max_steps`.
    The result has the `encoder`, its `num_states`, and whether it `is_minimal`.

    >>> from jaxsemiring import named
    >>> lookahead(named("p-tilde"))
    Lookahead(num_states=3, is_minimal=True, encoder=Automaton(3 states, 6 arcs, 2 symbols, Boolean()))
    """
    check_max_states(max_states)
    max_steps, prepared = whole_number(max_steps, "max_steps"), unambiguous(machine, "lookahead")
    search, shape = _Search(prepared), (1, len(machine.alphabet))
    if not search.conflicts:
        return Lookahead(1, True, encoders.from_table(np.zeros(shape, int), machine.alphabet))
    best, is_minimal = search.smallest(max_states, max_steps)
    table = np.zeros((len(best.sets), len(machine.alphabet)), int)  # No accepted string uses the arcs left open.
    for place, target in best.arcs.items():
        table[place] = target
    return Lookahead(len(table), is_minimal, encoders.from_table(table, machine.alphabet))


class _Partial(NamedTuple):
    """An encoder with some of its arcs."""

    sets: list[States]
    barred: list[States]
    """The states that conflict with each set."""
    arcs: dict[tuple[int, int], int]
    """The target for each state and label."""
    waiting: dict[tuple[int, int], States]
    """For the arcs that are needed and not chosen yet, what their targets must hold."""


class _Search:
    """Branch and bound over the arcs' targets. A new state is always safe, so the first descent never turns back."""

    def __init__(self, prepared: Unambiguous) -> None:
        original, machine, square = prepared
        apart = drifted(machine, square, logs.Rounding.of(original).noise)
        self.conflicts: dict[int, States] = collections.defaultdict(int)
        for p, q in zip(square.left[apart].tolist(), square.right[apart].tolist(), strict=True):
            self.conflicts[p] |= 1 << q
            self.conflicts[q] |= 1 << p
        self.arcs_into: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        for source, target, label in np.column_stack([machine.source, machine.target, machine.label]).tolist():
            self.arcs_into[target].append((label, source))
        self.final = sum(1 << state for state in np.flatnonzero(host.nonzero(machine).final).tolist())

    def smallest(self, max_states: int, max_steps: int) -> tuple[_Partial, bool]:
        """The best encoder found, and whether none is smaller."""
        self.most, best, fewest = max_states, None, 1
        stack = [iter([self._joined(_Partial([], [], {}, {}), 0, self.final)])]
        while stack and self.most >= fewest:
            if best is not None and (max_steps := max_steps - 1) < 0:
                return best, False
            if (partial := next(stack[-1], None)) is None or len(partial.sets) > self.most:
                stack.pop()
                if best is None:
                    break
            elif partial.waiting:
                stack.append(self._choices(partial))
            else:
                best, self.most, fewest = partial, len(partial.sets) - 1, max(fewest, self._lower_bound(partial))
        if best is None:
            raise TooLargeError(f"the first encoder found has more than max_states={max_states:,} states; raise that")
        return best, True

    def _choices(self, partial: _Partial) -> Iterator[_Partial | None]:
        """The ways to choose the next arc: to a state that holds its set already, to another, and last to a new one."""
        place, states = next(iter(partial.waiting.items()))
        waiting = {other: held for other, held in partial.waiting.items() if other != place}
        allowed = [target for target, barred in enumerate(partial.barred) if not barred & states]
        for target in [*sorted(allowed, key=lambda target: bool(states & ~partial.sets[target])), len(partial.sets)]:
            chosen = partial._replace(arcs=partial.arcs | {place: target}, waiting=waiting)
            if (joined := self._joined(chosen, target, states)) is not None:
                yield joined

    def _joined(self, partial: _Partial, target: int, states: States) -> _Partial | None:
        """`states` added to a set, and what precedes them along the arcs chosen. None if that makes a conflict."""
        room = [0] * (target == len(partial.sets))
        sets, barred, waiting = partial.sets + room, partial.barred + room, dict(partial.waiting)
        additions = [(target, states)]
        for target, states in additions:
            if states & barred[target]:
                return None
            fresh, sets[target] = states & ~sets[target], sets[target] | states
            barred[target] |= self._barred_by(fresh)
            for label, before in self._before(fresh).items():
                if (target, label) in partial.arcs:
                    additions.append((partial.arcs[target, label], before))
                else:
                    waiting[target, label] = waiting.get((target, label), 0) | before
        return _Partial(sets, barred, partial.arcs, waiting)

    def _lower_bound(self, encoder: _Partial) -> int:
        """A number of endings that conflict with each other, among the first that lead to each encoder state."""
        readers = {0: self.final}
        for (state, label), target in encoder.arcs.items():
            if target not in readers:
                readers[target] = self._before(readers[state]).get(label, 0)
        clique: list[States] = []
        for states in readers.values():
            if (barred := self._barred_by(states)) and all(barred & other for other in clique):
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
        barred = 0
        for state in _members(states):
            barred |= self.conflicts[state]
        return barred


def _members(states: States) -> Iterator[int]:
    while states:
        yield (state := states.bit_length() - 1)
        states ^= 1 << state
