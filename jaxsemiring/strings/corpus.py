"""A batch of strings of different lengths, held flat."""

import array
import collections
import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.graphs.arrays import spans
from jaxsemiring.numerics.staging import is_concrete, numpy_for, require_concrete, static_count
from jaxsemiring.status import Status
from jaxsemiring.strings.alphabet import Alphabet

_BLOCK = 1 << 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Strings laid end to end. It is a pytree, and under `vmap` it becomes a batch of corpora.

    >>> corpus = Corpus.from_strings([["a", "b"], [], ["b"]])
    >>> len(corpus), corpus.padded().tolist()
    (3, [[0, 1], [-1, -1], [1, -1]])
    """

    symbols: Int[Array, " capacity"]
    """Indices into `alphabet`, and -1 after the last string."""
    lengths: Int[Array, " strings"]
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    status: Int[Array, ""]
    """A `Status`. Unless it is OK, every string is empty."""
    arcs: Int[Array, " capacity"] | None = None
    """If the corpus was sampled, the arcs that its strings took, epsilons included, and -1 after the last."""
    path_lengths: Int[Array, " strings"] | None = None
    """How many of `arcs` each string took."""
    fingerprint: Int[Array, " 2"] | None = None
    """If it was sampled, a hash of the arcs or rules that `arcs` numbers, so that no other model misreads them."""
    conditioned: Bool[Array, ""] | None = None
    """If it was sampled, whether that was with `given`, `max_length` or `lengths`."""

    @classmethod
    def from_strings(cls, strings: Iterable[Iterable[str]], alphabet: Iterable[str] | None = None) -> "Corpus":
        """A corpus of the given strings. Costs O(1) per symbol.

        Args:
            strings: Lists of symbols, or another corpus. A plain `str` is refused, since it could be split in two ways.
            alphabet: The symbols in the order that numbers them. By default it has those that occur, sorted.

        Returns:
            The corpus.

        Raises:
            ValueError: A string is a `str`, a symbol is not one, or a symbol is not in `alphabet`.

        >>> Corpus.from_strings(["the cat".split(), list("ab")]).alphabet
        ('a', 'b', 'cat', 'the')
        """
        met = collections.defaultdict[str, int](itertools.count().__next__)
        flat, ends = array.array("i"), array.array("q", [0])
        for string in strings:
            flat.extend(map(met.__getitem__, _checked(string)))
            ends.append(len(flat))
        alphabet = Alphabet.of(met) if alphabet is None else Alphabet(alphabet)
        symbols = np.fromiter(map(alphabet.id_of, met), np.int32, len(met))[np.asarray(flat)]
        lengths = np.diff(ends).astype(np.int32)
        return cls(jax.device_put(symbols), jax.device_put(lengths), alphabet, jax.device_put(np.int32(Status.OK)))

    def strings(self) -> list[list[str]]:
        """The strings as lists of symbols.

        Returns:
            A list for each string. Iterating over the corpus gives the same, without holding them all at once.

        Raises:
            ValueError: This is a batch of corpora.
        """
        self.require_single("strings")
        return list(spelled(self, self.alphabet))

    def padded(self, width: int | None = None) -> Int[Array, "*batch strings width"]:
        """The strings as one rectangular array. No string is ever cut.

        Args:
            width: The length of a row, by default that of the longest string. A traced call must give it.

        Returns:
            For each string, the indices of its symbols in `alphabet`, and then -1 to fill the row.

        Raises:
            ValueError: A string is longer than `width`. Under a trace, its row is filled with -2 instead.
        """
        width = width_of(self, width)
        if self.lengths.ndim > 1:
            return jax.vmap(lambda corpus: corpus.padded(width))(self)
        return jax.device_put(rows_of(self, width))

    def check(self) -> "Corpus":
        """Make sure that the corpus was drawn, as is needed after sampling under `jit` or `vmap`.

        Returns:
            The corpus itself.

        Raises:
            ValueError: Its status, or that of a member of a batch, is a failure. The error is of the kind that a
                concrete call would have raised.
        """
        status = np.asarray(self.status)
        for index in map(tuple, np.argwhere(status != Status.OK)):
            raise Status(status[index]).error(f"corpus {', '.join(map(str, index))}: " if index else "")
        return self

    def require_single(self, purpose: str) -> None:
        if self.lengths.ndim > 1:
            raise ValueError(f"{purpose} takes one corpus, but this is a batch of {len(self)}; index it, or use vmap")

    def __len__(self) -> int:
        """The number of strings, or of corpora in a batch."""
        return self.lengths.shape[0]

    def __getitem__(self, index: int | slice | Sequence[int] | ArrayLike) -> Any:
        """A string for a number, and a corpus for a slice, a list of numbers or a mask. It keeps its recorded arcs.

        A batch gives a corpus or a smaller batch instead. Choosing strings changes shapes, so it cannot be traced.

        Args:
            index: A whole number, a slice, a list or array of whole numbers, or a truth value for each string.

        Returns:
            A list of symbols, or a corpus over the same alphabet.

        Raises:
            IndexError: A number is out of range, or a mask has the wrong length.
            TypeError: The index is of another kind.

        >>> corpus = Corpus.from_strings([["a", "b"], [], ["b"]])
        >>> corpus[0], corpus[:2].strings(), corpus[[2, 0]].strings()
        (['a', 'b'], [['a', 'b'], []], [['b'], ['a', 'b']])
        """
        places = _places(index, len(self))
        if self.lengths.ndim > 1:
            return jax.tree.map(lambda leaf: leaf[places], self)
        require_concrete(self, "choosing strings needs their lengths", "choose them outside")
        if places.ndim == 0:
            lengths = np.asarray(self.lengths)
            return [self.alphabet[i] for i in np.asarray(self.symbols)[lengths[:places].sum() :][: lengths[places]]]
        symbols, lengths = _chosen(self.symbols, self.lengths, places)
        arcs, path_lengths = (None, None) if self.arcs is None else _chosen(self.arcs, self.path_lengths, places)
        chosen = dataclasses.replace(self, symbols=symbols, lengths=lengths, arcs=arcs, path_lengths=path_lengths)
        return jax.device_put(chosen)

    def __iter__(self) -> Iterator[Any]:
        return spelled(self, self.alphabet) if self.lengths.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Corpus({' x '.join(map(str, np.shape(self.lengths)))} strings over {len(self.alphabet)} symbols)"


Strings = Corpus | Iterable[Iterable[str]]


def width_of(corpus: Corpus, width: int | None) -> int:
    """The stated width, checked if it can be, or else the longest string's length."""
    width = None if width is None else static_count(width, "width", 0)
    if not is_concrete(corpus.lengths):
        if width is None:
            raise ValueError("under jit or vmap the longest string is not known, so the call needs width=")
        return width
    longest = int(np.asarray(corpus.lengths).max(initial=0))
    if width is not None and width < longest:
        raise ValueError(f"width={width} would cut a string of {longest} symbols")
    return longest if width is None else width


def rows_of(corpus: Corpus, width: int) -> Int[Any, "strings width"]:
    """`Corpus.padded`, unchecked. A concrete corpus gives a NumPy array, and compiles nothing."""
    xp = numpy_for(corpus)
    lengths, places = xp.asarray(corpus.lengths)[:, None], xp.arange(width)[None]
    at = xp.where(places < lengths, lengths.cumsum(0) - lengths + places, -1)
    return xp.where(lengths > width, -2, xp.append(corpus.symbols, np.int32(-1))[at])


def spelled(corpus: Corpus, names: Sequence[str]) -> Iterator[list[str]]:
    """Each string, given a name for each symbol. A block at a time, so that a large corpus never is all in lists."""
    table, rest, lengths = np.array(names, object), np.asarray(corpus.symbols), np.asarray(corpus.lengths)
    for first in range(0, len(lengths), _BLOCK):
        ends = np.cumsum(lengths[first : first + _BLOCK]).tolist()
        block, rest = table[rest[: ends[-1]]].tolist(), rest[ends[-1] :]
        yield from (block[start:end] for start, end in itertools.pairwise([0, *ends]))


def _checked(string: Iterable[str]) -> Iterable[str]:
    if isinstance(string, str):
        raise ValueError(f"a string is a list of symbols, not the text {string!r:.40}; use text.split() or list(text)")
    return string


def _places(index: Any, size: int) -> Int[np.ndarray, "*chosen"]:
    """What an index picks out of so many, counted from 0."""
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    places = np.asarray(operator.index(index) if isinstance(index, int) else index)
    if places.dtype == bool and places.ndim == 1:
        if len(places) != size:
            raise IndexError(f"a mask needs {size} truth values, but has {len(places)}")
        return np.flatnonzero(places)
    if isinstance(index, tuple) or places.ndim > 1 or (places.size and places.dtype.kind not in "iu"):
        raise TypeError(f"a corpus takes a whole number, a slice, a list of whole numbers or a mask, not {index!r:.60}")
    for outside in places[(places < -size) | (places >= size)]:
        raise IndexError(f"index {outside} is out of range for a length of {size}")
    places = places.astype(int)
    return np.where(places < 0, places + size, places)


def _chosen(flat: Any, lengths: Any, places: Int[np.ndarray, " chosen"]) -> tuple[Any, Any]:
    """Some of the sequences that lie end to end in `flat`, again end to end, and their lengths."""
    lengths = np.asarray(lengths)
    return np.asarray(flat)[spans(lengths.cumsum()[places] - lengths[places], lengths[places])], lengths[places]
