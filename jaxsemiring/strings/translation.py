"""A corpus in the labels of a model's alphabet, which is matched by name."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jaxsemiring.numerics.staging import is_concrete, numpy_for, on_host
from jaxsemiring.status import Status, first_failure
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet, listed, translation
from jaxsemiring.strings.arguments import cannot_produce
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.tokens import tokens_of


def over(corpus: Corpus, alphabet: Alphabet, otherwise: int = -1) -> Corpus:
    """The corpus in the labels of another alphabet, with `otherwise` for the symbols that this lacks."""
    labels = translation(corpus.alphabet, alphabet)
    labels = np.where(labels < 0, np.int32(otherwise), labels)
    xp = numpy_for(corpus.symbols)
    return dataclasses.replace(corpus, symbols=xp.asarray(labels)[xp.asarray(corpus.symbols)], alphabet=alphabet)


def lacking(corpus: Corpus, alphabet: Alphabet) -> list[str]:
    """The symbols that a corpus is known to use, and that the alphabet lacks."""
    is_unknown = translation(corpus.alphabet, alphabet) == UNKNOWN
    if not is_unknown.any() or not is_concrete(corpus):
        return []
    symbols = np.asarray(corpus.symbols)
    return [corpus.alphabet[symbol] for symbol in np.unique(symbols[is_unknown[symbols]])]


def require_known(corpus: Corpus, alphabet: Alphabet) -> None:
    """For a model that can read only its own symbols, where a machine would give the others weight zero."""
    for unknown in lacking(corpus, alphabet):
        raise ValueError(
            f"unknown symbol {unknown!r}: the model can read only {listed(alphabet)}; "
            "make it from a corpus or a machine whose alphabet holds the symbol"
        )


def translated(corpus: Corpus, alphabet: Alphabet) -> Corpus:
    """The same strings over a source's alphabet. A symbol outside it raises, or under a trace sets the status."""
    if corpus.alphabet == alphabet:
        return corpus
    if lacking(corpus, alphabet):
        raise cannot_produce(corpus, tokens_of(corpus, alphabet).argmax())
    known = over(corpus, alphabet)
    has_unknown = ((known.symbols < 0) & (on_host(corpus.symbols) >= 0)).any()
    return Corpus(
        known.symbols, corpus.lengths, alphabet, first_failure(corpus.status, (has_unknown, Status.INFEASIBLE))
    )


def readable(corpus: Corpus, alphabet: Alphabet, width: int | None) -> Corpus:
    """The corpus over this alphabet. Under a trace, an unknown symbol or a string past `width` sets its status."""
    require_known(corpus, alphabet)
    if is_concrete(corpus):
        return over(corpus, alphabet)
    status = first_failure(corpus.status, (jnp.any(corpus.lengths > width_of(corpus, width)), Status.OVERFLOW))
    known = translated(dataclasses.replace(corpus, status=status), alphabet)
    # A corpus that failed is empty, so that no part of it is mistaken for a result.
    is_ok = known.status == Status.OK.value
    symbols, lengths = jnp.where(is_ok, known.symbols, -1), jnp.where(is_ok, known.lengths, 0)
    return dataclasses.replace(corpus, symbols=symbols, lengths=lengths, alphabet=alphabet, status=known.status)
