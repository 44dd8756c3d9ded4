"""The conventions of text for language models: markers round a sentence, and a symbol for unknown words."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxsemiring.numerics.staging import numpy_for
from jaxsemiring.strings.alphabet import Alphabet, listed
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.translation import over

START, END = MARKERS = ("<s>", "</s>")
_UNKNOWN_WORDS = ("<unk>", "<UNK>")


def as_corpus(
    strings: Corpus | Iterable[Iterable[str]],
    alphabet: Alphabet,
    unknown: str | None,
    labels: Int[Any, " arcs"] | None = None,
) -> Corpus:
    """The strings as a model reads them: with no markers unless it reads those, and `unknown` for what it lacks.

    `labels` are those of its arcs, if they are known. A symbol table may list the markers although no arc has them.
    """
    corpus = strings if isinstance(strings, Corpus) else Corpus.from_strings(strings)
    markers = [marker for marker in MARKERS if marker in corpus.alphabet.ids and not _reads(marker, alphabet, labels)]
    corpus = without_markers(corpus, markers)
    if unknown is None:
        unknown = next((word for word in _UNKNOWN_WORDS if word in alphabet.ids), "")
    if not unknown:
        return corpus
    if unknown not in alphabet.ids:
        raise ValueError(f"unknown={unknown!r:.40} must be a symbol of the machine, which has {listed(alphabet)}")
    # A marker that is left stands inside a sentence. It is no unknown word, so it keeps its name.
    left = [marker for marker in markers if marker not in alphabet.ids]
    return over(corpus, Alphabet((*alphabet, *left)) if left else alphabet, alphabet.ids[unknown])


def _reads(symbol: str, alphabet: Alphabet, labels: Int[Any, " arcs"] | None) -> bool:
    if symbol not in alphabet.ids:
        return False
    return labels is None or alphabet.ids[symbol] in np.asarray(labels)


def without_rare_words(corpus: Corpus, least: int) -> Corpus:
    """A concrete corpus with `<unk>` for each word that occurs fewer times. Its alphabet has `<unk>`, and none of them.

    >>> without_rare_words(Corpus.from_strings([["a", "b", "a"]]), 2).strings()
    [['a', '<unk>', 'a']]
    """
    symbols = np.asarray(corpus.symbols)
    counts = np.bincount(symbols[symbols >= 0], minlength=len(corpus.alphabet)).tolist()
    unknown = next((word for word in _UNKNOWN_WORDS if word in corpus.alphabet.ids), _UNKNOWN_WORDS[0])
    common = [word for word, count in zip(corpus.alphabet, counts, strict=True) if count >= least or word == unknown]
    alphabet = Alphabet(dict.fromkeys([*common, unknown]))
    return over(corpus, alphabet, alphabet.ids[unknown])


def without_markers(corpus: Corpus, markers: Collection[str]) -> Corpus:
    """Each string without the run of `<s>` that begins it and that of `</s>` that ends it, if they are in `markers`.

    >>> without_markers(Corpus.from_strings([["<s>", "<s>", "a", "</s>"], ["a", "<s>"]]), MARKERS).strings()
    [['a'], ['a', '<s>']]
    """
    if not markers or not corpus.symbols.size or not corpus.lengths.size:
        return corpus
    corpus.require_single("scoring")
    xp = numpy_for(corpus)
    symbols, lengths = xp.asarray(corpus.symbols), xp.asarray(corpus.lengths)
    ends, places = xp.cumsum(lengths), xp.arange(len(symbols))
    starts = ends - lengths
    string = xp.minimum(xp.searchsorted(ends, places, side="right"), len(lengths) - 1)

    def before(flags: Bool[Any, " capacity"]) -> Int[Any, " capacity+1"]:
        return xp.cumulative_sum(flags.astype(np.int32), include_initial=True)

    is_kept = places < ends[-1]
    if START in markers:
        others = before(symbols != corpus.alphabet.ids[START])
        is_kept &= others[places + 1] > others[starts[string]]
    if END in markers:
        others = before(symbols != corpus.alphabet.ids[END])
        is_kept &= others[ends[string]] > others[places]
    kept = before(is_kept)
    symbols = xp.where(is_kept, symbols, -1)[xp.argsort(~is_kept, stable=True)]
    return Corpus(symbols, (kept[ends] - kept[starts]).astype(np.int32), corpus.alphabet, corpus.status)
