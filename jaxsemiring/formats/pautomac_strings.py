"""The strings of the PAutomaC competition. Symbols are whole numbers, and 0 is an ordinary one."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsemiring.errors import FormatError, TooLargeError
from jaxsemiring.formats.lines import Line, Source, is_natural
from jaxsemiring.formats.text import corpus_of
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus

MAX_SYMBOLS = 1_000_000


def numbers_of(alphabet: Alphabet) -> Int[np.ndarray, " symbols"]:
    for symbol in alphabet:
        if not is_natural(symbol) or str(int(symbol)) != symbol or int(symbol) >= MAX_SYMBOLS:
            raise ValueError(
                f"PAutomaC's symbols are whole numbers below {MAX_SYMBOLS:,}, unlike {symbol!r:.40}; use another "
                "format, or number the machine's with machine.replace(alphabet=map(str, range(len(machine.alphabet))))"
            )
    return np.array(list(map(int, alphabet)), int)


def could_be_strings(source: Source) -> bool:
    """Whether a file is laid out so exactly like PAutomaC's strings that it is unlikely to be plain text."""
    try:
        return source.begins(rb"\d+[ \t]+\d+[ \t]*[\r\n]") and len(read_strings(source, None)) > 1
    except (FormatError, TooLargeError):
        return False


def read_strings(source: Source, alphabet: Alphabet | None) -> Corpus:
    """A line `strings alphabet_size`, then each string as its length and its symbols."""
    lines = source.lines()
    header = next(lines, Line(source.name, 1, []))
    if len(header.fields) != 2 or not all(map(is_natural, header.fields)):
        raise header.error("PAutomaC's strings begin with `strings alphabet_size`; for plain text, pass format='text'")
    count, size = map(int, header.fields)
    if size > MAX_SYMBOLS:
        raise header.error(f"an alphabet of {size:,} is past the limit of {MAX_SYMBOLS:,}", TooLargeError)
    corpus = corpus_of(map(_string, lines), Alphabet(map(str, range(size))) if alphabet is None else alphabet)
    if len(corpus) != count:
        raise header.error(f"{count:,} strings are announced, but {len(corpus):,} follow; is the file whole?")
    return corpus


def _string(line: Line) -> Line:
    length, *symbols = line.fields
    if length != str(len(symbols)):
        raise line.error(f"the length is given as {length:.40}, but {len(symbols):,} symbols follow")
    return line._replace(fields=symbols)


def to_strings(corpus: Corpus) -> Iterator[str]:
    yield f"{len(corpus)} {numbers_of(corpus.alphabet).max(initial=-1) + 1}\n"
    yield from (" ".join([str(len(string)), *string]) + "\n" for string in corpus)
