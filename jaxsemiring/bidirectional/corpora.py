"""Small steps on corpora that the models share."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsemiring.automata.scores import Strings
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status
from jaxsemiring.strings.text import Text


def as_corpus(strings: Strings) -> Corpus:
    return strings if isinstance(strings, Corpus) else Corpus.from_strings(strings)


def respelled(corpus: Corpus, symbols: Int[Array, " capacity"], alphabet: Alphabet) -> Corpus:
    """Strings of the same lengths in other symbols. They no longer record the arcs of a machine."""
    return Corpus(symbols, corpus.lengths, alphabet, corpus.status)


def require_known(corpus: Corpus, alphabet: Alphabet) -> None:
    """Raise if a concrete corpus uses a symbol that the alphabet lacks."""
    if corpus.alphabet != alphabet and is_concrete(corpus):
        symbols = np.asarray(corpus.symbols)
        for index in np.unique(symbols[symbols >= 0]):
            alphabet.id_of(corpus.alphabet[index])


def rows_of(text: Text, width: int) -> Int[Array, "strings width"]:
    """A row of labels for each string, filled with -1."""
    return Corpus(text.labels, text.lengths, Alphabet(), jnp.int32(Status.OK)).padded(width)


def resized(array: Any, shape: tuple[int, ...], fill: Any = 0) -> Any:
    """The leading axes cut or lengthened to `shape`, without compiling a program for each new one."""
    library, array = (np, np.asarray(array)) if is_concrete(array) else (jnp, array)
    array = array[tuple(map(slice, shape))]
    extra = [(0, new - old) for new, old in zip((*shape, *array.shape[len(shape) :]), array.shape, strict=True)]
    return library.pad(array, extra, constant_values=fill)
