"""The normal form of charts and of the sampler, in which every rule has two children. Users never see it."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsemiring.grammars.syntax import Syntax


class NormalForm(NamedTuple):
    """Each *piece* rewrites a `parent` as a `left` and a `right` symbol. Derivations match the user's one to one.

    The symbols are the nonterminals and terminals as `Syntax` numbers them, then `empty`, then the helpers. A helper
    stands for the last two or more symbols of a longer rule, and rules that end alike share it.

    Piece number r begins the user's rule r, and has its weight. The rest weigh 1, and are one for each helper, in
    order. A short rule is filled up with `empty` from the right. A helper is only ever a right child, and the helper
    that is its own right child comes before it.
    """

    parent: Int[np.ndarray, " pieces"]
    left: Int[np.ndarray, " pieces"]
    right: Int[np.ndarray, " pieces"]
    empty: int
    """The symbol that yields the empty string, with weight 1."""
    num_symbols: int


@functools.lru_cache(maxsize=64)
def normal_form(syntax: Syntax) -> NormalForm:
    """Costs the total length of the rules."""
    empty = len(syntax.nonterminals) + len(syntax.alphabet)
    helpers: dict[tuple[int, int], int] = {}

    def two_children(right: tuple[int, ...]) -> tuple[int, int]:
        *before, left, rest = right + (empty,) * (2 - len(right))
        for child in reversed(before):
            left, rest = child, helpers.setdefault((left, rest), empty + 1 + len(helpers))
        return left, rest

    firsts = list(map(two_children, syntax.rights))
    left, right = np.array([*firsts, *helpers], np.int32).reshape(-1, 2).T
    parent = np.array([*syntax.lefts, *helpers.values()], np.int32)
    return NormalForm(parent, left, right, empty, empty + 1 + len(helpers))
