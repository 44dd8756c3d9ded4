"""Checking a corpus that is to be read, and bringing it to a model's alphabet."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxsemiring.errors import InfeasibleError
from jaxsemiring.numerics.staging import is_concrete, known_true
from jaxsemiring.status import Status, first_failure
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import place_of


def checked_corpus(corpus: Corpus, purpose: str) -> Corpus:
    """The argument, if it is one corpus that was drawn without failure."""
    if not isinstance(corpus, Corpus):
        raise ValueError(f"{purpose} needs a Corpus, but got {corpus!r:.60}; see Corpus.from_strings")
    corpus.require_single(purpose)
    return corpus.check() if is_concrete(corpus) else corpus


def checked_bias(test: Corpus, purpose: str, conditioned: bool) -> Bool[Any, ""]:
    """Whether a test corpus was drawn with conditions that the caller has not accepted. It raises if that is known."""
    is_biased = np.False_ if conditioned or test.conditioned is None else test.conditioned
    if known_true(is_biased):
        raise ValueError(
            "the test corpus was drawn with conditions (given, max_length or lengths), so the mean over its strings is "
            f"not the divergence from their source; draw it without any, or pass conditioned=True to {purpose} for "
            "that plain mean"
        )
    return is_biased


def readability(corpus: Corpus, width: int) -> Int[Any, " strings"]:
    """The status of each string of a traced corpus: it may be longer than the width, or never have been drawn."""
    return first_failure(corpus.status, (corpus.lengths > width, Status.OVERFLOW))


def united(alphabet: Alphabet, more: Iterable[str]) -> Alphabet:
    """The alphabet, then the symbols that it lacks."""
    extra = [symbol for symbol in more if symbol not in alphabet.ids]
    return Alphabet([*alphabet, *extra]) if extra else alphabet


def cannot_produce(corpus: Corpus, token: Any) -> InfeasibleError:
    """The error for a token of probability zero."""
    string, position = place_of(corpus, token)
    symbols = corpus[string]
    fault = f"read {symbols[position]!r:.40}" if position < len(symbols) else "stop"
    return InfeasibleError(
        f"the machine cannot produce string {string} of the corpus, counting from 0: after {position} symbols it "
        f"cannot {fault}; use a corpus that was sampled from this machine"
    )
