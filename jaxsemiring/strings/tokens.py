"""A corpus as one sequence of tokens, which is how a language model meets it: each string, and then its end.

Over an alphabet of n symbols the end is token n. A symbol that the alphabet lacks is n + 1, and unused room is -1.
"""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxsemiring.numerics.staging import is_concrete, numpy_for
from jaxsemiring.status import Status
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet, translation
from jaxsemiring.strings.corpus import Corpus

Tokens = Int[Any, " tokens"]

_BLOCK = 1 << 17  # Tokens. The arrays that are made of so many stay in the processor's cache.


def tokens_of(corpus: Corpus, alphabet: Alphabet) -> Tokens:
    """The tokens of a corpus. If it is traced, there is room for its whole capacity.

    >>> tokens_of(Corpus.from_strings([["b", "a"], [], ["c"]]), Alphabet("ab")).tolist()
    [1, 0, 2, 2, 3, 2]
    """
    end, labels = len(alphabet), translation(corpus.alphabet, alphabet)[:-1]
    # The last entry serves a -1 within a string, by which its maker has marked a symbol as unknown.
    labels = np.append(np.where(labels == UNKNOWN, end + 1, labels), [end + 1]).astype(np.int32)
    if is_concrete(corpus):
        lengths = np.asarray(corpus.lengths)
        return np.insert(labels.take(np.asarray(corpus.symbols)[: lengths.sum()]), lengths.cumsum(), end)
    string, position = places_of(corpus)
    symbols = jnp.append(corpus.symbols, -1)[jnp.arange(len(string)) - string]
    tokens = jnp.where(position < jnp.append(corpus.lengths, 0)[string], jnp.asarray(labels)[symbols], end)
    return jnp.where(string < len(corpus), tokens, -1)


def corpus_of(tokens: Int[np.ndarray, " tokens"], alphabet: Alphabet) -> Corpus:
    """The strings of some concrete tokens."""
    is_end = tokens == len(alphabet)
    lengths = np.diff(np.flatnonzero(is_end), prepend=-1).astype(np.int32) - 1
    return Corpus(tokens[~is_end].astype(np.int32, copy=False), lengths, alphabet, np.int32(Status.OK))  # type: ignore[arg-type]


def token_blocks(corpus: Corpus, dtype: np.dtype) -> Iterator[Int[np.ndarray, " block"]]:
    """The tokens of a concrete corpus over its own alphabet, a part at a time, so that no copy of it is made.

    >>> [block.tolist() for block in token_blocks(Corpus.from_strings([["b", "a"], []]), np.dtype("u2"))]
    [[1, 0, 2, 2]]
    """
    symbols, ends = np.asarray(corpus.symbols), starts_of(corpus)[1:] - 1
    total = int(ends[-1]) + 1 if len(ends) else 0
    for first in range(0, total, _BLOCK):
        last = min(first + _BLOCK, total)
        ends_before, ends_so_far = ends.searchsorted([first, last])
        is_symbol = np.ones(last - first, bool)
        is_symbol[ends[ends_before:ends_so_far] - first] = False
        block = np.full(last - first, len(corpus.alphabet), dtype)
        block[is_symbol] = symbols[first - ends_before : last - ends_so_far].astype(dtype)
        yield block


def starts_of(corpus: Corpus) -> Int[Any, " strings+1"]:
    """Where each string's tokens begin, and last their number."""
    xp = numpy_for(corpus)
    return xp.cumulative_sum(xp.asarray(corpus.lengths) + 1, include_initial=True)


def places_of(corpus: Corpus) -> tuple[Int[Any, " tokens"], Int[Any, " tokens"]]:
    """The string of each token, and its position there. Unused room is like one more string."""
    starts = starts_of(corpus)
    string: Any
    if is_concrete(starts):
        string = np.arange(len(corpus)).repeat(np.diff(starts))
        return string, np.arange(len(string)) - starts[string]
    size = len(corpus.symbols) + len(corpus)
    string = jnp.zeros(size, jnp.int32).at[starts[1:]].set(1, mode="drop").cumsum()
    return string, jnp.arange(size) - starts[string]


def place_of(corpus: Corpus, token: int) -> tuple[int, int]:
    """The string of one token of a concrete corpus, and its position there."""
    starts = starts_of(corpus)
    string = int(starts.searchsorted(token, "right")) - 1
    return string, int(token - starts[string])


def stretches(corpus: Corpus, size: int) -> Iterator[slice]:
    """The tokens of a concrete corpus in runs of whole strings, each of at most `size`, which must hold the longest."""
    starts, first = starts_of(corpus), 0
    while first < starts[-1]:
        last = int(starts[starts.searchsorted(first + size, "right") - 1])
        yield slice(first, last)
        first = last
