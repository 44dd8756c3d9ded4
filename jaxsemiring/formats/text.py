"""Corpora as text: a string a line, with spaces between symbols. An empty line is the empty string."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from jaxsemiring.formats.lines import Line, Source
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus

_FIELD = re.compile(r"[^ \t\r\n\0\ufeff][^ \t\r\n\0]*")


def read_text(source: Source, alphabet: Alphabet | None) -> Corpus:
    return corpus_of(source.lines(blanks=True), alphabet)


def corpus_of(lines: Iterable[Line], alphabet: Alphabet | None) -> Corpus:
    """The fields of each line are a string."""
    known = None if alphabet is None else frozenset(alphabet)

    def checked(line: Line) -> list[str]:
        if known is not None and not known.issuperset(line.fields):
            unknown = next(symbol for symbol in line.fields if symbol not in known)
            raise line.error(f"the symbol {unknown!r:.40} is not in the alphabet")
        return line.fields

    return Corpus.from_strings(map(checked, lines), alphabet)


def to_text(corpus: Corpus) -> Iterator[str]:
    unfit = [label for label, symbol in enumerate(corpus.alphabet) if not _FIELD.fullmatch(symbol)]
    for label in np.intersect1d(unfit, corpus.symbols).astype(int) if unfit else ():
        raise ValueError(f"text with spaces between symbols cannot hold {corpus.alphabet[label]!r:.40}; use .jsonl")
    return (" ".join(string) + "\n" for string in corpus)
