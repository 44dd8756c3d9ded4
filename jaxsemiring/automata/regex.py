"""Machines from regular expressions. greenery parses them, and Thompson's construction does the rest."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.graphs import only, require_room
from jaxsemiring.automata.constructions.host import HostMachine, require_untraced, to_device
from jaxsemiring.automata.constructions.minimize import minimized
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.strings.alphabet import EPSILON, Alphabet

if TYPE_CHECKING:
    from greenery import Charclass, Pattern  # type: ignore[import-untyped]
    from greenery.rxelems import Mult  # type: ignore[import-untyped]

_MOST_ARCS = 1_000_000


def regex(pattern: str, alphabet: Iterable[str], max_states: int = MAX_STATES) -> Automaton:
    """The minimal deterministic Boolean machine of the strings that match the whole pattern.

    A character stands for the symbol that it spells. `.` and negated classes range over the alphabet, and are all that
    matches a symbol of several characters. Costs a `determinize`, which can be exponential in the pattern's length.

    >>> regex("a(b|c)*", "abc")
    Automaton(2 states, 3 arcs, 3 symbols, Boolean())
    """
    require_untraced(np.zeros(()), "regex")
    builder = _Thompson(Alphabet(sorted(alphabet) if isinstance(alphabet, set | frozenset) else alphabet))
    end = builder.choice(_parsed(pattern), builder.new_state())
    return to_device(minimized(builder.machine(end), max_states))


def _parsed(pattern: str) -> "Pattern":
    from greenery.parse import NoMatch, parse  # type: ignore[import-untyped]

    if not isinstance(pattern, str):
        raise ValueError(f"the pattern must be a string, not {pattern!r:.60}")
    try:
        return parse(pattern)
    except (NoMatch, ValueError, RecursionError) as error:
        raise ValueError(
            f"cannot read the pattern {pattern!r:.80}: {error!s:.200}. It may have groups, classes, "
            ". | * + ? and {m,n}, but no lookaround, flags or backreferences"
        ) from None


class _Thompson:
    """Each method adds what reads a part of the pattern from a state, never returning to it, and gives its end."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet, self.num_states = alphabet, 0
        self.arcs: list[tuple[int, int, int]] = []

    def choice(self, pattern: "Pattern", start: int) -> int:
        end = self.new_state()
        for sequence in sorted(pattern.concs, key=str):  # They are a set, whose order varies from run to run.
            state = start
            for repeat in sequence.mults:
                state = self.repeat(repeat, state)
            self.link(state, end)
        return end

    def repeat(self, repeat: "Mult", start: int) -> int:
        least, most = repeat.multiplier.min.v or 0, repeat.multiplier.max.v
        state, end = start, self.new_state()
        for count in range(least if most is None else most):
            if count >= least:
                self.link(state, end)
            state = self.once(repeat.multiplicand, state)
        if most is None:
            self.link(state, state := self.new_state())
            self.link(self.once(repeat.multiplicand, state), state)
        self.link(state, end)
        return end

    def once(self, part: "Pattern | Charclass", start: int) -> int:
        from greenery import Pattern

        if isinstance(part, Pattern):
            return self.choice(part, start)
        labels = [
            label
            for label, symbol in enumerate(self.alphabet)
            if (part.accepts(symbol) if len(symbol) == 1 else part.negated)
        ]
        if not labels and not part.negated:
            hint = "it is matched whole, without anchors" if str(part) in "^$" else "each character is a symbol"
            raise ValueError(f"{part} in the pattern matches no symbol of the alphabet; {hint}")
        end = self.new_state()
        for label in labels:
            self.link(start, end, label)
        return end

    def new_state(self) -> int:
        self.num_states += 1
        require_room(self.num_states, _MOST_ARCS)
        return self.num_states - 1

    def link(self, source: int, target: int, label: int = EPSILON) -> None:
        self.arcs.append((source, target, label))
        require_room(len(self.arcs), _MOST_ARCS)

    def machine(self, end: int) -> HostMachine:
        (source, target, label), size = np.array(self.arcs).T, self.num_states
        every = np.ones(len(self.arcs), bool)
        arcs = {"source": source, "target": target, "label": label, "present": every, "weights": every}
        states = {"initial": only(0, size), "final": only(end, size)}
        return HostMachine(**arcs, **states, alphabet=self.alphabet, semiring=Boolean())
