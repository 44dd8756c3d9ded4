"""Labelled strings, as Abbadingo and FlexFringe have them. The corpus is the strings that are labelled 1."""

import collections
from collections.abc import Iterator

from jaxsemiring.cautions import warn
from jaxsemiring.formats.counted import Header, is_symbol_number, likeness, without_length
from jaxsemiring.formats.lines import Line, Source
from jaxsemiring.formats.record import Format
from jaxsemiring.formats.text import corpus_of, require_fields
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus

_ACCEPTED, _REJECTED, _UNKNOWN = _LABELS = "1", "0", "-1"


def _labelled(line: Line) -> tuple[str, Line]:
    """A line's label, and its string."""
    label, *rest = line.fields
    if label not in _LABELS or not rest:
        raise line.error("a line is a label (1, 0, or -1 if unknown), the string's length, and its symbols")
    return label, without_length(line._replace(fields=rest))


def _fits(line: Line, header: Header) -> bool:
    _, string = _labelled(line)
    return len(set(string.fields)) <= header.alphabet_size


def _read(source: Source, alphabet: Alphabet | None) -> Corpus:
    lines = source.lines()
    header = Header.take(source, lines)
    labels, symbols = collections.Counter[str](), set[str]()
    for label, string in map(_labelled, lines):
        labels[label] += 1
        symbols.update(string.fields)
    header.require(labels.total())

    if alphabet is None:  # FlexFringe's symbols may be any words, which the header only counts.
        numbered = all(is_symbol_number(symbol, header.alphabet_size) for symbol in symbols)
        alphabet = header.alphabet() if numbered else Alphabet.of(symbols)
    lines = source.lines()
    next(lines)
    corpus = corpus_of((string for label, string in map(_labelled, lines) if label == _ACCEPTED), alphabet)
    if left_out := header.strings - len(corpus):
        warn(
            f"{source.name}: the corpus is the strings labelled 1, so {left_out:,} of {header.strings:,} were left "
            f"out: {labels[_REJECTED]:,} labelled 0, and {labels[_UNKNOWN]:,} labelled -1"
        )
    return corpus


def _write(corpus: Corpus) -> Iterator[str]:
    require_fields(corpus)
    numbered = all(map(is_symbol_number, corpus.alphabet))
    size = 1 + max(map(int, corpus.alphabet), default=-1) if numbered else len(corpus.alphabet)
    yield f"{len(corpus)} {size}\n"
    yield from (" ".join([_ACCEPTED, str(len(string)), *string]) + "\n" for string in corpus)


FORMAT = Format("abbadingo", Corpus, (".abbadingo",), lambda source: likeness(source, _fits), _read, _write)
