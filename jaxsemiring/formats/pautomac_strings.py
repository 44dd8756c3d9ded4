"""The strings of the PAutomaC competition. Symbols are whole numbers, and 0 is an ordinary one."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsemiring.formats.counted import MAX_SYMBOLS, Header, is_symbol_number, likeness, without_length
from jaxsemiring.formats.lines import Line, Source
from jaxsemiring.formats.record import Format
from jaxsemiring.formats.text import corpus_of
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus


def numbers_of(alphabet: Alphabet) -> Int[np.ndarray, " symbols"]:
    for symbol in alphabet:
        if not is_symbol_number(symbol):
            raise ValueError(
                f"PAutomaC's symbols are whole numbers below {MAX_SYMBOLS:,}, unlike {symbol!r:.40}; use another "
                "format, or number the machine's with machine.replace(alphabet=map(str, range(len(machine.alphabet))))"
            )
    return np.array(list(map(int, alphabet)), int)


def _fits(line: Line, header: Header) -> bool:
    return all(is_symbol_number(symbol, header.alphabet_size) for symbol in set(without_length(line).fields))


def _read(source: Source, alphabet: Alphabet | None) -> Corpus:
    """A line `strings alphabet_size`, then each string as its length and its symbols."""
    lines = source.lines()
    header = Header.take(source, lines)
    corpus = corpus_of(map(without_length, lines), header.alphabet() if alphabet is None else alphabet)
    header.require(len(corpus))
    return corpus


def _write(corpus: Corpus) -> Iterator[str]:
    yield f"{len(corpus)} {numbers_of(corpus.alphabet).max(initial=-1) + 1}\n"
    yield from (" ".join([str(len(string)), *string]) + "\n" for string in corpus)


FORMAT = Format("pautomac", Corpus, (".train", ".test"), lambda source: likeness(source, _fits), _read, _write)
