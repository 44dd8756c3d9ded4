"""A grammar's rules without their weights. They are static, so whatever follows from them is found on the host."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxsemiring.events.labels import Terminal
from jaxsemiring.numerics.staging import summed
from jaxsemiring.strings.alphabet import Alphabet, listed
from jaxsemiring.strings.fingerprint import Hashes, mixed, name_hashes, running

START = 0
"""The number of the start symbol."""

Right = Sequence[str | Terminal]


@dataclasses.dataclass(frozen=True, repr=False)
class Syntax:
    """Rules over numbered symbols: first the nonterminals, of which the start is 0, and then the terminals."""

    nonterminals: Alphabet
    alphabet: Alphabet
    lefts: tuple[int, ...]
    rights: tuple[tuple[int, ...], ...]

    @functools.cached_property
    def parent(self) -> Int[np.ndarray, " rules"]:
        """The left side of each rule."""
        return np.array(self.lefts, np.int32)

    @functools.cached_property
    def children(self) -> Int[np.ndarray, " children"]:
        """The right sides, end to end."""
        return np.fromiter(itertools.chain.from_iterable(self.rights), np.int32)

    @functools.cached_property
    def owner(self) -> Int[np.ndarray, " children"]:
        """The rule in which each of `children` stands."""
        return np.repeat(np.arange(len(self.rights), dtype=np.int32), list(map(len, self.rights)))

    @functools.cached_property
    def hashes(self) -> Hashes:
        """Of each rule's names, and the start symbol's."""
        # A terminal's bits are flipped, since a nonterminal may have the same name.
        names = np.concatenate([name_hashes(self.nonterminals), ~name_hashes(self.alphabet)])
        rights = np.zeros(len(self.rights), np.uint32)
        np.add.at(rights, self.owner, mixed(names[self.children]))
        return running(mixed(names[self.parent], rights, names[START]))

    def counts(self, rules: Bool[Any, " rules"] | None, terminals: Bool[Any, " alphabet"] | None) -> Int[Any, " rules"]:
        """For each rule, 1 if it is among these, and 1 more for each of these terminals that it writes."""
        counts: Any = np.zeros(len(self.lefts), np.int32)
        if terminals is not None:
            is_terminal = self.children >= len(self.nonterminals)
            named = terminals[self.children[is_terminal] - len(self.nonterminals)]
            counts = summed(self.owner[is_terminal], named.astype(np.int32), len(self.lefts)).astype(np.int32)
        return counts if rules is None else counts + rules

    def number_of(self, symbol: str | Terminal) -> int:
        """The number of a symbol as a right side spells it."""
        if isinstance(symbol, str) and symbol in self.nonterminals.ids:
            return self.nonterminals.ids[symbol]
        return len(self.nonterminals) + self.alphabet.id_of(_name_of(symbol))

    def spelt(self) -> list[tuple[str, list[str | Terminal]]]:
        """The two sides of each rule, by name. A terminal is marked only if it is spelt like a nonterminal."""
        terminals = (Terminal(name) if name in self.nonterminals.ids else name for name in self.alphabet)
        names: list[Any] = [*self.nonterminals, *terminals]
        sides = zip(self.lefts, self.rights, strict=True)
        return [(names[left], [names[child] for child in right]) for left, right in sides]

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.nonterminals, self.alphabet, self.lefts, self.rights))

    def __hash__(self) -> int:  # `jit` asks at every call.
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:  # The hash of a `str` differs from one process to the next.
        return Syntax, (self.nonterminals, self.alphabet, self.lefts, self.rights)

    def __repr__(self) -> str:
        return f"{len(self.lefts)} rules, {len(self.nonterminals)} nonterminals, {len(self.alphabet)} symbols"


def syntax_of(
    sides: Sequence[tuple[str, Right]], start: str | None, alphabet: Iterable[str] | None, others: Iterable[str] = ()
) -> Syntax:
    """Number the symbols of rules as people type them. `others` are nonterminals that need have no rule."""
    sides = [_checked(index, left, right) for index, (left, right) in enumerate(sides)]
    names = list(dict.fromkeys([*(left for left, _ in sides), *others]))
    if not names:
        raise ValueError("a grammar needs at least one rule")
    start = names[0] if start is None else start
    if start not in names:
        raise ValueError(f"start={start!r:.40} is on the left of no rule; the nonterminals are {listed(names)}")
    nonterminals = Alphabet(dict.fromkeys([start, *names]))

    terminals = (_name_of(child) for _, right in sides for child in right if child not in nonterminals.ids)
    alphabet = Alphabet.of(terminals) if alphabet is None else Alphabet(alphabet)

    number_of = Syntax(nonterminals, alphabet, (), ()).number_of
    lefts = tuple(number_of(left) for left, _ in sides)
    rights = tuple(tuple(map(number_of, right)) for _, right in sides)
    return _shared(Syntax(nonterminals, alphabet, lefts, rights))


def _name_of(symbol: str | Terminal) -> str:
    return symbol.name if isinstance(symbol, Terminal) else symbol


def _checked(index: int, left: Any, right: Any) -> tuple[str, Right]:
    if not isinstance(left, str):
        raise ValueError(f"the left side of rule {index} should be a nonterminal's name, but is {left!r:.40}")
    if isinstance(right, str) or not isinstance(right, Iterable):
        raise ValueError(
            f"the right side of rule {index} should be a list of symbols, or [] for none, but is {right!r:.40}"
        )
    right = list(right)
    for child in right:
        if not isinstance(child, str | Terminal) or child in ("", Terminal("")):
            raise ValueError(
                f"rule {index} has {child!r:.40} on its right side, where each symbol is a name or a Terminal; "
                "an empty rule has the right side []"
            )
    return left, right


@functools.lru_cache(maxsize=64)
def _shared(syntax: Syntax) -> Syntax:
    """The first of equal values, so that they compare in O(1) and share what has been worked out about them."""
    return syntax
