"""Built-in machines: the languages of FLaRe, Delétang et al. and Tomita, word problems, and some published models."""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from jaxsemiring.automata.automaton import Arc, Automaton
from jaxsemiring.automata.sums.normalise import uniform
from jaxsemiring.numerics.staging import checked_probabilities, static_count

State = TypeVar("State", bound=Hashable)

_MODULUS = 5
_DIGITS = "01234"
_ACCEPT = "accept"
_LARGEST_N = 100_000
_DYCK_SPELLINGS = {"brackets": ("(", ")", "[", "]"), "flare": ("(0", ")0", "(1", ")1")}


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


def _dyck_2_3(spelling: str = "brackets") -> Automaton:
    if spelling not in _DYCK_SPELLINGS:
        raise ValueError(f"spelling must be {' or '.join(map(repr, _DYCK_SPELLINGS))}, not {spelling!r:.60}")
    closing = {"(": ")", "[": "]"}

    def step(owed: str, symbol: str) -> str | None:
        if symbol in closing:
            return owed + closing[symbol] if len(owed) < 3 else None
        return owed[:-1] if owed.endswith(symbol) else None

    return _explored("()[]", "", step, lambda owed: not owed).replace(alphabet=_DYCK_SPELLINGS[spelling])


def _word_problem(**generators: tuple[int, ...]) -> Callable[[], Automaton]:
    """The strings of some permutations whose product is the identity. A state is the product so far."""
    identity = tuple(sorted(generators["a"]))

    def step(product: tuple[int, ...], symbol: str) -> tuple[int, ...]:
        return tuple(generators[symbol][point] for point in product)

    return lambda: _explored("".join(generators), identity, step, identity.__eq__)


def _mess3(x: float = 0.05, a: float = 0.85, stop: float = 0.05) -> Automaton:
    """It moves to each other state with x, and then emits the new state's own symbol with a (Shai et al. 2024)."""
    (x,), (a,) = checked_probabilities(x, "x", below=0.5), checked_probabilities(a, "a")
    (stop,) = checked_probabilities(stop, "stop")
    arcs: list[Arc] = []
    for old, new, symbol in itertools.product(range(3), repeat=3):
        moves, emits = 1 - 2 * x if new == old else x, a if symbol == new else (1 - a) / 2
        arcs.append((old, new, "abc"[symbol], (1 - stop) * moves * emits))
    return Automaton.from_arcs(arcs, dict.fromkeys(range(3), 1 / 3), dict.fromkeys(range(3), stop))


def _loops(state: int, p: float) -> list[Arc]:
    return [(state, state, bit, p) for bit in "01"]


def _p(p: float = 1 / 4) -> Automaton:
    (p,) = checked_probabilities(p, "p", below=0.5)
    return Automaton.from_arcs(_loops(0, p), {0: 1.0}, {0: 1 - 2 * p})


def _p_bar(w: float = 1 / 3, p: Sequence[float] = (1 / 4, 1 / 3)) -> Automaton:
    """The last letter sets the rate, so the machine guesses it."""
    (w,), arcs = checked_probabilities(w, "w"), []
    for last, rate in enumerate(checked_probabilities(p, "p", 2, below=0.5)):
        arcs += [*_loops(last, rate), (last, 2, str(last), 1 - 2 * rate)]
    return Automaton.from_arcs(arcs, {0: w, 1: 1 - w}, {2: 1.0})


def _p_tilde(w: float | Sequence[float] = 1 / 4, p: Sequence[float] = (1 / 3, 1 / 4, 1 / 5, 1 / 6)) -> Automaton:
    """The first and the last letter set the rate, in the order 00, 01, 10, 11."""
    shares, rates, arcs = checked_probabilities(w, "w", 4), checked_probabilities(p, "p", 4, below=0.5), []
    if abs(sum(shares) - 1) > 1e-6:
        raise ValueError(f"the four weights w must sum to 1, unlike {shares}")
    for state, ends, share, rate in zip((1, 2, 3, 4), ("00", "01", "10", "11"), shares, rates, strict=True):
        arcs += [(0, state, ends[0], share), *_loops(state, rate), (state, 5, ends[1], 1 - 2 * rate)]
    return Automaton.from_arcs(arcs, {0: 1.0}, {5: 1.0})


def matching_block(n: int, start: int, weight: float) -> list[Arc]:
    """A letter, any n letters, and the first again, over 0 and 1, from the state `start` to `start + 2 * n + 3`."""
    n = static_count(n, "n", limit=_LARGEST_N)
    arcs: list[Arc] = []
    for letter, first in (("0", start + 1), ("1", start + n + 2)):
        arcs.append((start, first, letter, weight / 2))
        arcs += [(state, state + 1, bit, 1 / 2) for state in range(first, first + n) for bit in "01"]
        arcs.append((first + n, start + 2 * n + 3, letter, 1.0))
    return arcs


def _p_family(n: int = 2, p: float = 1 / 4) -> Automaton:
    """Two matching blocks, with any letters between them."""
    (p,), opening = checked_probabilities(p, "p", below=0.5), matching_block(n, 0, 1.0)
    middle = 2 * n + 3
    arcs = [*opening, *_loops(middle, p), *matching_block(n, middle, 1 - 2 * p)]
    return Automaton.from_arcs(arcs, {0: 1.0}, {2 * middle: 1.0})


MACHINES: dict[str, Callable[..., Automaton]] = {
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
    "s3": _word_problem(a=(1, 0, 2), b=(1, 2, 0)),
    "a5": _word_problem(a=(1, 0, 3, 2, 4), b=(2, 1, 4, 3, 0)),
    "mess3": _mess3,
    "p": _p,
    "p-bar": _p_bar,
    "p-tilde": _p_tilde,
    "p-family": _p_family,
}
