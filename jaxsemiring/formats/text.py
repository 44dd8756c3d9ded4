"""Corpora as text: one string per line, with spaces between symbols. An empty line is the empty string."""

import re
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxsemiring.errors import FormatError
from jaxsemiring.formats.lines import BYTE_ORDER_MARK, InputFile, Line
from jaxsemiring.formats.record import Format
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import token_blocks
from jaxsemiring.strings.translation import lacking, over

_FIELD = re.compile(r"[^ \t\r\n\0\ufeff][^ \t\r\n\0]*")


def _read(file: InputFile, alphabet: Alphabet | None) -> Corpus:
    corpus = corpus_of(file.lines(blanks=True), alphabet)
    marked = [symbol for symbol in corpus.alphabet if BYTE_ORDER_MARK in symbol]
    if marked and alphabet is None:
        raise FormatError(
            f"{file.name}: the symbol {marked[0]!r:.40} holds a byte-order mark. If files were joined, the first "
            "lacked its last newline, and two strings have become one; if the symbol is meant, pass alphabet="
        )
    return corpus


def corpus_of(lines: Iterable[Line], alphabet: Alphabet | None) -> Corpus:
    """The fields of each line are a string."""
    known = None if alphabet is None else frozenset(alphabet)

    def checked(line: Line) -> list[str]:
        if known is not None and not known.issuperset(line.fields):
            unknown = next(symbol for symbol in line.fields if symbol not in known)
            raise line.error(f"the symbol {unknown!r:.40} is not in the alphabet")
        return line.fields

    return Corpus.from_strings(map(checked, lines), alphabet)


def relabelled(corpus: Corpus, alphabet: Alphabet) -> Corpus:
    """The same strings over another alphabet."""
    for unknown in lacking(corpus, alphabet):
        raise ValueError(f"the symbol {unknown!r:.40} is not in the alphabet")
    return corpus if alphabet == corpus.alphabet else jax.device_put(over(corpus, alphabet))


def require_fields(corpus: Corpus) -> None:
    """Refuse a corpus with a symbol that would not read back as one field of a line."""
    unfit = [label for label, symbol in enumerate(corpus.alphabet) if not _FIELD.fullmatch(symbol)]
    for label in np.intersect1d(unfit, corpus.symbols).astype(int) if unfit else ():
        raise ValueError(f"text with spaces between symbols cannot hold {corpus.alphabet[label]!r:.40}; use .jsonl")


def _write(corpus: Corpus) -> Iterator[str]:
    require_fields(corpus)
    end = len(corpus.alphabet)
    # Each token has two spellings: for within a line, and for its beginning.
    spellings = np.array([*(f" {symbol}" for symbol in corpus.alphabet), "\n", *corpus.alphabet, "\n"], object)
    last = end
    for tokens in token_blocks(corpus, np.dtype(np.intp)):
        begins_line = np.append([last], tokens[:-1]) == end
        last = tokens[-1]
        yield "".join(spellings.take(tokens + (end + 1) * begins_line).tolist())


FORMAT = Format("text", Corpus, (".txt", ".tok"), read=_read, write=_write)
