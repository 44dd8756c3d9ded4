"""Built-in machines."""

from collections.abc import Callable
from typing import Any

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.normalise import uniform


def _parity() -> Automaton:
    arcs = [(odd, odd ^ bit, str(bit), 1.0) for odd in (0, 1) for bit in (0, 1)]
    return uniform(Automaton.from_arcs(arcs, {0: 1.0}, {1: 1.0}))


_MACHINES: dict[str, Callable[..., Automaton]] = {"parity": _parity}


def names() -> list[str]:
    """The names that `named` takes."""
    return list(_MACHINES)


def named(name: str, **parameters: Any) -> Automaton:
    """A built-in machine. A regular language has `uniform` weights.

    >>> named("parity")
    Automaton(2 states, 4 arcs, 2 symbols, Real())
    """
    if name not in _MACHINES:
        raise ValueError(f"there is no built-in machine {name!r}; there are: {', '.join(names())}")
    return _MACHINES[name](**parameters)
