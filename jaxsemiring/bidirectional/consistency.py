"""Whether a masked model's conditionals belong to any one distribution."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxsemiring.automata.constructions.graphs import Floats, grouped
from jaxsemiring.bidirectional.arguments import count_of, generator_of
from jaxsemiring.bidirectional.confix import MAX_TABLE, Conditionals, checked_alphabet, conditionals_at, confix_table
from jaxsemiring.errors import TooLargeError
from jaxsemiring.strings.alphabet import Alphabet

MAX_SQUARES = 20_000_000


class Consistency(NamedTuple):
    holds: bool
    """Whether every square that was tried closes, within the tolerance."""
    log_ratio: float
    """The most by which a square fails to close, in nats."""
    square: tuple[list[str], ...] | None
    """That square's four words, in order around it. None if there are no squares."""
    mean_log_ratio: float
    is_proof: bool
    """A failure always is. A success is if all squares were tried and no conditional is zero."""


class _Squares(NamedTuple):
    """The sides from corner 0 to 1 and from 2 to 3 change one position, and the other two sides change another."""

    corners: Int[np.ndarray, "4 squares ..."]
    along_first: Float[np.ndarray, "4 squares"]
    """The log-probability of each corner's own letter at the first position."""
    along_second: Float[np.ndarray, "4 squares"]

    def log_ratios(self) -> Floats:
        """Besag's ratios around each square. If both ways round pass through a zero, nothing is contradicted."""
        one_way = self.along_first[[1, 3]].sum(0) + self.along_second[[2, 0]].sum(0)
        other_way = self.along_first[[0, 2]].sum(0) + self.along_second[[1, 3]].sum(0)
        return np.abs(np.subtract(one_way, other_way, out=np.zeros_like(one_way), where=one_way != other_way))


def check_consistency(
    log_conditionals: Conditionals,
    alphabet: Iterable[str],
    length: int,
    *,
    num_squares: int | None = None,
    key: PRNGKeyArray | None = None,
    tolerance: float = 1e-4,
) -> Consistency:
    """Whether some distribution over the words of one length has these conditionals, a function of (word, i).

    A square changes two positions of a word and changes them back in the same order, and the four ratios of
    conditionals must multiply to 1. All squares are tried, from length x symbols^(length - 1) conditionals, unless
    `num_squares` asks for random ones, which can only refute. A `confix_factorisation` is asked in batches.

    The result has `holds`, `is_proof`, the worst `square` with its `log_ratio`, and the `mean_log_ratio`.

    >>> likes_last = lambda word, i: np.log([0.75, 0.25] if i == 0 and word[1] == "a" else [0.5, 0.5])
    >>> check_consistency(likes_last, "ab", 2)[:3]
    (False, 1.098..., (['a', 'a'], ['b', 'a'], ['b', 'b'], ['a', 'b']))
    """
    alphabet, length = checked_alphabet(alphabet), count_of(length, "length", 0)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more nats, not {tolerance}")
    if length < 2 or len(alphabet) < 2:
        return Consistency(True, 0.0, None, 0.0, True)
    if num_squares is None:
        batches = _all_squares(log_conditionals, alphabet, length)
    else:
        rng = generator_of(jax.random.key(0) if key is None else key)
        batches = _random_squares(log_conditionals, alphabet, length, count_of(num_squares, "num_squares", 1), rng)
    worst, total, count, is_positive = -1.0, 0.0, 0, True
    for batch in batches:
        ratios = batch.log_ratios()
        if ratios.max() > worst:
            worst, corners = float(ratios.max()), batch.corners[:, ratios.argmax()]
        total, count = total + float(ratios.sum()), count + len(ratios)
        is_positive &= bool(np.isfinite(batch.along_first + batch.along_second).all())
    if num_squares is None:
        corners = np.column_stack(np.unravel_index(corners, (len(alphabet),) * length))
    square, holds = tuple([alphabet[label] for label in word] for word in corners), worst <= tolerance
    return Consistency(holds, worst, square, total / count, not holds or (num_squares is None and is_positive))


def _all_squares(function: Conditionals, alphabet: Alphabet, length: int) -> Iterator[_Squares]:
    """A batch for each two positions. A corner is a word's number."""
    size, few = len(alphabet), min(length, MAX_TABLE.bit_length())
    count = math.comb(few, 2) * math.comb(size, 2) ** 2 * size ** (few - 2)
    if count > MAX_SQUARES or few * size**few > MAX_TABLE:
        raise TooLargeError(f"the {size}^{length} words have too many squares; pass num_squares= to try some")
    table, (low, high) = confix_table(function, alphabet, length), np.triu_indices(size, 1)
    numbers = np.arange(size**length).reshape((size,) * length)
    for first, second in itertools.combinations(range(length), 2):
        words = np.moveaxis(numbers, (first, second), (0, 1))
        corners = np.stack([words[a][:, b].ravel() for a, b in ((low, low), (high, low), (high, high), (low, high))])
        yield _Squares(corners, table[first][corners], table[second][corners])


def _random_squares(
    function: Conditionals, alphabet: Alphabet, length: int, count: int, rng: np.random.Generator
) -> Iterator[_Squares]:
    """A corner is a word's labels."""
    size, most = len(alphabet), max(MAX_TABLE // (8 * max(length, len(alphabet))), 1)
    for start in range(0, count, most):
        squares = np.arange(min(most, count - start))
        corners = np.tile(rng.integers(size, size=(len(squares), length)), (4, 1, 1))
        first = rng.integers(length, size=len(squares))
        second = (first + rng.integers(1, length, len(squares))) % length
        corners[1:3, squares, first] += rng.integers(1, size, len(squares))[None]
        corners[2:, squares, second] += rng.integers(1, size, len(squares))[None]
        corners %= size
        words = np.tile(corners.reshape(-1, length), (2, 1))
        positions = np.append(np.tile(first, 4), np.tile(second, 4))
        is_asked = np.arange(length) == positions[:, None]
        context, distinct = grouped(positions, *np.where(is_asked, 0, words).T)
        rows = conditionals_at(function, alphabet, words[distinct], positions[distinct])
        yield _Squares(corners, *rows[context, words[is_asked]].reshape(2, 4, -1))
