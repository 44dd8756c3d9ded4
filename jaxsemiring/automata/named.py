"""Built-in machines: the regular languages of FLaRe, of Delétang et al., and of Tomita."""

import inspect
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.normalise import uniform

State = TypeVar("State", bound=Hashable)

_MODULUS = 5
_DIGITS = "01234"
_ACCEPT = "accept"


def _explored(
    alphabet: str, start: State, step: Callable[[State, str], State | None], accepts: Callable[[State], bool]
) -> Automaton:
    """The uniform machine of the states that `step` reaches, numbered as they are found. None is a dead end."""
    states, arcs = [start], []
    for source, state in enumerate(states):
        for symbol in alphabet:
            if (target := step(state, symbol)) is not None:
                if target not in states:
                    states.append(target)
                arcs.append((source, states.index(target), symbol, 1.0))
    final = {number: 1.0 for number, state in enumerate(states) if accepts(state)}
    return uniform(Automaton.from_arcs(arcs, {0: 1.0}, final, alphabet=alphabet))


def _binary(*targets: tuple[int | None, int | None], final: set[int]) -> Callable[[], Automaton]:
    """A language over 0 and 1, from each state's targets on the two."""
    return lambda: _explored("01", 0, lambda state, bit: targets[state][int(bit)], final.__contains__)


def _cycle_navigation() -> Automaton:
    moves = {"<": -1, "=": 0, ">": 1}

    def step(position: Any, symbol: str) -> Any:
        if position == _ACCEPT:
            return None
        if symbol in moves:
            return (position + moves[symbol]) % _MODULUS
        return _ACCEPT if int(symbol) == position else None

    return _explored(_DIGITS + "<=>", 0, step, lambda state: state == _ACCEPT)


def _modular_arithmetic() -> Automaton:
    operations = {"+": operator.add, "-": operator.sub, "*": operator.mul}

    def step(state: Any, symbol: str) -> Any:
        """A state is the value so far, with the sign that awaits a digit, if there is one."""
        if state == _ACCEPT:
            return None
        value, sign = state
        if sign is None:
            return None if symbol in _DIGITS else (value, symbol)
        if symbol not in _DIGITS:
            return None
        if sign == "=":
            return _ACCEPT if int(symbol) == value else None
        return operations[sign](value, int(symbol)) % _MODULUS, None

    return _explored("*+-" + _DIGITS + "=", (0, "+"), step, lambda state: state == _ACCEPT)


def _dyck_2_3() -> Automaton:
    closing = {"(": ")", "[": "]"}

    def step(owed: str, symbol: str) -> str | None:
        if symbol in closing:
            return owed + closing[symbol] if len(owed) < 3 else None
        return owed[:-1] if owed.endswith(symbol) else None

    return _explored("()[]", "", step, lambda owed: not owed)


_MACHINES: dict[str, Callable[..., Automaton]] = {
    "parity": _binary((0, 1), (1, 0), final={1}),
    "even-pairs": _binary((1, 2), (1, 3), (4, 2), (1, 3), (4, 2), final={0, 1, 2}),
    "repeat-01": _binary((1, None), (None, 0), final={0}),
    "cycle-navigation": _cycle_navigation,
    "modular-arithmetic": _modular_arithmetic,
    "dyck-2-3": _dyck_2_3,
    "first": _binary((None, 1), (1, 1), final={1}),
    "tomita-1": _binary((None, 0), final={0}),
    "tomita-2": _binary((None, 1), (0, None), final={0}),
    "tomita-3": _binary((0, 1), (2, 0), (3, None), (2, 3), final={0, 1, 3}),
    "tomita-4": _binary((1, 0), (2, 0), (None, 0), final={0, 1, 2}),
    "tomita-5": _binary((1, 2), (0, 3), (3, 0), (2, 1), final={0}),
    "tomita-6": _binary((1, 2), (2, 0), (0, 1), final={0}),
    "tomita-7": _binary((0, 1), (2, 1), (2, 3), (None, 3), final={0, 1, 2, 3}),
}


def names() -> list[str]:
    """The names that `named` takes."""
    return list(_MACHINES)


def named(name: str, **parameters: Any) -> Automaton:
    """A built-in machine. A regular language is deterministic, with `uniform` weights.

    >>> named("parity")
    Automaton(2 states, 4 arcs, 2 symbols, Real())
    """
    if name not in _MACHINES:
        raise ValueError(f"there is no built-in machine {name!r}; there are: {', '.join(names())}")
    known = inspect.signature(_MACHINES[name]).parameters
    for parameter in parameters:
        if parameter not in known:
            raise ValueError(f"{name} has no parameter {parameter!r}; it takes {', '.join(known) or 'none'}")
    return _MACHINES[name](**parameters)
