"""An n-gram model: the baseline that knows nothing of the machine."""

import dataclasses

import jax
import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.skeleton import Skeleton
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.fitting.grams import EMPTY, START, Grams, counted
from jaxsemiring.fitting.smoothing import SMOOTHINGS, Smoothing
from jaxsemiring.graphs.arrays import Flags, Floats, only
from jaxsemiring.numerics.staging import require_concrete, static_count
from jaxsemiring.semirings.real import Real
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.sentences import MARKERS, without_markers, without_rare_words
from jaxsemiring.strings.tokens import tokens_of
from jaxsemiring.strings.translation import over


def fit_ngram(
    corpus: Corpus,
    order: int = 3,
    smoothing: Smoothing = "witten-bell",
    *,
    min_word_count: int | None = None,
    min_ngram_count: int = 1,
    markers: bool = True,
) -> Automaton:
    """An interpolated n-gram model of the corpus. It costs a sort of the corpus for each order, on the host.

    A history h shares its probability between the symbols that followed it and h', which is h without its oldest
    symbol. End-of-string is predicted like a symbol, and the start of a string is remembered like one. Below the empty
    history, every symbol of the alphabet and the end are equally likely.

    - Witten and Bell (1991): `P(w | h) = (c(h w) + t(h) P(w | h')) / (c(h) + t(h))`, where h occurred c(h) times,
      before t(h) different symbols.
    - Modified Kneser-Ney (Chen and Goodman 1998): `P(w | h) = (a(h w) - D + d(h) P(w | h')) / a(h)`. The adjusted count
      `a(h w)` is the number of different symbols before the n-gram, or its count if it has the highest order or begins
      a string. Each order has a discount D for adjusted counts of 1, of 2, and of more. They are estimated from the
      corpus, or are 0.5, 1 and 1.5 if an estimate is undefined or not positive. `a(h)` and `d(h)` are the sums of the
      adjusted counts and of the discounts after h.

    Args:
        corpus: The strings to count. Its alphabet is the model's, whether or not each symbol occurs.
        order: The n of the n-grams: a prediction depends on the last `order - 1` symbols.
        smoothing: "witten-bell" or "kneser-ney".
        min_word_count: If it is given, a symbol that occurs fewer times becomes `<unk>`, and leaves the alphabet. The
            model then has `<unk>` even if none is so rare.
        min_ngram_count: An n-gram of order 2 or more that occurs fewer times gets no arc. Its share goes to h', so
            the model stays normalised.
        markers: Whether `<s>` and `</s>` mark the start and the end of a sentence, so that the model is as without
            them. Otherwise they are symbols like any other.

    Returns:
        A normalised machine over `Real()`, with an arc for each n-gram, and a state for each of their histories.
        State 0 is the empty history, and each of the others has a back-off arc. `save` can write it as an ARPA file.

    Raises:
        ValueError: The order or a least count is below 1, the smoothing is unknown, the corpus is traced, or a marker
            stands inside a sentence.

    >>> from jaxsemiring import string_weight
    >>> model = fit_ngram(Corpus.from_strings([["a"], ["a", "a"]]), order=2)
    >>> round(float(string_weight(model, Corpus.from_strings([["a"]]))[0]), 4)  # 6/7 to read, 4/7 to stop
    0.4898
    >>> fit_ngram(Corpus.from_strings([["a", "b"], ["a", "c"]]), 2, "kneser-ney", min_word_count=2).alphabet
    ('a', '<unk>')
    """
    require_concrete((checked_corpus(corpus, "fit_ngram"), order), "fit_ngram makes a state for each history")
    order, min_ngram_count = static_count(order, "order", 1), static_count(min_ngram_count, "min_ngram_count", 1)
    if not isinstance(smoothing, str) or smoothing not in SMOOTHINGS:
        raise ValueError(f"smoothing must be {' or '.join(map(repr, SMOOTHINGS))}, not {smoothing!r:.40}")
    corpus = _unmarked(corpus) if markers else corpus
    if min_word_count is not None:
        corpus = without_rare_words(corpus, static_count(min_word_count, "min_word_count", 1))
    end = len(corpus.alphabet)
    text = tokens_of(corpus, corpus.alphabet)
    if np.any(text > end):
        raise ValueError("a string of the corpus has a symbol of -1, which stands for one outside its alphabet")

    grams, levels = counted(text, end, order)
    # An n-gram's prefix and suffix occur at least as often as it does, so they are kept if it is.
    is_kept = grams.occurrences >= min_ngram_count
    is_kept[levels[0]] = True
    return _machine(grams, levels, is_kept, *_interpolated(grams, levels, is_kept, smoothing), corpus.alphabet)


def _unmarked(corpus: Corpus) -> Corpus:
    """Without markers, in its strings and in its alphabet."""
    if not (markers := [marker for marker in MARKERS if marker in corpus.alphabet.ids]):
        return corpus
    corpus = without_markers(corpus, markers)
    for marker in markers:
        for place in np.flatnonzero(np.asarray(corpus.symbols) == corpus.alphabet.ids[marker])[:1]:
            string = np.asarray(corpus.lengths).cumsum().searchsorted(place, "right")
            raise ValueError(
                f"string {string} has the marker {marker} inside it; give each sentence as a string of its own, or "
                "pass markers=False if that is an ordinary symbol"
            )
    return over(corpus, Alphabet(symbol for symbol in corpus.alphabet if symbol not in markers))


def _interpolated(grams: Grams, levels: list[slice], is_kept: Flags, smoothing: Smoothing) -> tuple[Floats, Floats]:
    """The probability of each n-gram's last token, and the share that it leaves to its suffix if it is a history."""
    probability, backoff = np.empty(len(is_kept)), np.ones(len(is_kept))
    probability[EMPTY] = 1 / (levels[0].stop - levels[0].start)
    for level in levels:
        own, freed = SMOOTHINGS[smoothing](grams, level)
        freed += own * ~is_kept[level]
        own *= is_kept[level]

        histories = slice(grams.prefix[level][0], grams.prefix[level][-1] + 1)
        history = grams.prefix[level].astype(int) - histories.start
        left = np.bincount(history, freed)
        total = np.bincount(history, own) + left
        np.divide(left, total, out=backoff[histories], where=total > 0)
        inherited = backoff[histories][history] * probability.take(grams.suffix[level])
        probability[level] = own / np.maximum(total, 1)[history] + inherited  # An empty corpus has a total of 0.
    return probability, backoff


def _machine(
    grams: Grams, levels: list[slice], is_kept: Flags, probability: Floats, backoff: Floats, alphabet: Alphabet
) -> Automaton:
    """An arc for each n-gram that is kept, and then a back-off arc for each of their histories but the empty one.

    An interpolated model is a back-off model: a symbol that has no arc from a history has only its share of the lower
    state's probability. The arrays are put together directly, since `from_arrays` compiles its checks for each size.
    """
    is_history = only(grams.prefix[is_kept], len(is_kept))
    # The state after an n-gram is its own if it is a history, and otherwise that after its suffix.
    state = np.where(is_history, is_history.cumsum(dtype=np.int32) - 1, 0)
    for level in levels[1:]:
        state[level] = np.where(is_history[level], state[level], state.take(grams.suffix[level]))

    is_end = grams.label == len(alphabet)
    reading, ending = np.flatnonzero(is_kept & ~is_end), np.flatnonzero(is_kept & is_end)
    backing = np.flatnonzero(is_history)[1:]
    num_states = len(backing) + 1
    source = np.concatenate([state.take(grams.prefix[reading]), state[backing]])
    target = np.concatenate([state[reading], state.take(grams.suffix[backing])])
    label = np.concatenate([grams.label[reading], np.full(len(backing), BACKOFF.value, np.int32)])
    arcs = [source, target, label, np.ones(len(label), bool)]

    dtype = jax.dtypes.canonicalize_dtype(float)
    weights = np.concatenate([probability[reading], backoff[backing]], dtype=dtype)
    initial, final = np.zeros((2, num_states), dtype)
    initial[state[START]], final[state[grams.prefix[ending]]] = 1, probability[ending]

    machine = Automaton(*jax.device_put([*arcs, weights, initial, final]), alphabet, num_states, False, Real())  # type: ignore[call-arg]
    if num_states == 1:
        return machine
    stops = final > 0
    return dataclasses.replace(machine, stops=jax.device_put(stops), skeleton=Skeleton(*arcs, stops))  # type: ignore[call-arg]
