"""Small steps that the models share: on corpora, acceptors and keys."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxsemiring.numerics.staging import numpy_for
from jaxsemiring.status import Status
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus, Strings, rows_of
from jaxsemiring.strings.text import Text

PAST_THE_END = -1
"""The label that fills a string's row after its last symbol."""


def as_corpus(strings: Strings) -> Corpus:
    return strings if isinstance(strings, Corpus) else Corpus.from_strings(strings)


def respelled(corpus: Corpus, symbols: Int[Array, " capacity"], alphabet: Alphabet) -> Corpus:
    """Strings of the same lengths in other symbols. They no longer record the arcs of a machine."""
    return Corpus(symbols, corpus.lengths, alphabet, corpus.status, conditioned=corpus.conditioned)


def without_arcs(corpus: Corpus) -> Corpus:
    """The strings alone, for a sample from a machine that the caller never sees."""
    return respelled(corpus, corpus.symbols, corpus.alphabet)


def padded_rows(text: Text, width: int) -> Int[Array, "strings width"]:
    """A row of labels for each string, filled with `PAST_THE_END`."""
    return rows_of(Corpus(text.labels, text.lengths, Alphabet(), np.int32(Status.OK)), width)  # type: ignore[arg-type]


def resized(array: Any, shape: tuple[int, ...], fill: Any = 0) -> Any:
    """The leading axes cut or lengthened to `shape`, without compiling a program for each new one."""
    xp = numpy_for(array)
    cut = xp.asarray(array)[tuple(map(slice, shape))]
    wanted = shape + cut.shape[len(shape) :]
    extra = [(0, new - old) for new, old in zip(wanted, cut.shape, strict=True)]
    return xp.pad(cut, extra, constant_values=fill)


def numpy_rng(key: PRNGKeyArray) -> np.random.Generator:
    """NumPy's random numbers, seeded by a JAX key. Unlike JAX's, they compile nothing for a new shape."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
