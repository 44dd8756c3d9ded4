"""Corpora as text: a string a line, with spaces between symbols. An empty line is the empty string."""

from collections.abc import Iterable

from jaxsemiring.formats.lines import PathLike, read_lines
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus


def read_text(path: PathLike, alphabet: Iterable[str] | None) -> Corpus:
    lines = read_lines(path)
    if alphabet is not None:
        alphabet = Alphabet(alphabet)
        for line in lines:
            for symbol in line.fields:
                if symbol not in alphabet.ids:
                    raise line.error(f"the symbol {symbol!r:.40} is not in the alphabet")
    return Corpus.from_strings((line.fields for line in lines), alphabet)


def to_text(corpus: Corpus) -> str:
    return "".join(" ".join(string) + "\n" for string in corpus.strings())
