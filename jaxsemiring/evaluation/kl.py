"""The KL divergence from a machine or a grammar to any model, estimated on a test corpus."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.reading.one_path import OnePath
from jaxsemiring.evaluation.comparison import Comparison, checked_terms, comparison
from jaxsemiring.evaluation.grammars import TokenTerms
from jaxsemiring.evaluation.moves import Split
from jaxsemiring.evaluation.pairs import add_pairs, can_number_pairs, pairs_in
from jaxsemiring.evaluation.patterns import read_again
from jaxsemiring.evaluation.result import KL, MOST_CELLS, Sums, result
from jaxsemiring.evaluation.terms import Ledger
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.reading.predictions import added
from jaxsemiring.semirings.elements import dtype_of
from jaxsemiring.status import Status, first_failure
from jaxsemiring.strings.arguments import (
    cannot_produce,
    checked_bias,
    checked_corpus,
)
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import places_of, starts_of


def kl(
    machine: Automaton | Grammar, test: Corpus, model: object, conditioned: bool = False, *, width: int | None = None
) -> KL:
    """The KL divergence from a machine or a grammar to a model, in nats per string, estimated on a test corpus.

    At each position of each string, the two distributions of the next symbol are compared in full. That has less
    variance than the log-ratio of the strings' probabilities, and the same mean. A token costs O(symbols) beside the
    two predictions, and O(1) if both are deterministic machines.

    Args:
        machine: The true distribution, as an `Automaton` or a `Grammar`.
        test: Strings that were sampled from it without conditions.
        model: A machine or a grammar; an object with `next_log_probs`, such as a network or the result of
            `from_logits` or `from_pretrained`; a function from a chunk of the corpus to an array like that of
            `next_log_probs`; or that array for the whole corpus.
        conditioned: Accept a test corpus that was drawn with `given`, `max_length` or `lengths`. The result is then
            the plain mean over its strings of the summed divergences of their next symbols, and not the KL divergence.
        width: A bound on the strings' lengths. A traced corpus needs one, and is read as one chunk.

    Returns:
        The total with its standard error, and the parts that fall on any event. Under a trace, NaN stands for the
        errors below.

    Raises:
        InfeasibleError: The machine cannot produce a test string.
        DivergenceError: A machine's pathsum is infinite.
        ValueError: The corpus is empty or was drawn with conditions, or the model's answer has the wrong shape, holds
            NaN or is not normalised.

    >>> p = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> q = Automaton.from_arcs([(0, 0, "a", 0.25), (0, 0, "b", 0.25)], {0: 1.0}, {0: 0.5})
    >>> kl(p, Corpus.from_strings([[], ["a", "a"]]), q)
    KL(total=0.6931..., stderr=0.3465...)
    """
    is_biased = checked_bias(checked_corpus(test, "kl"), "kl", conditioned)
    sides = comparison(machine, test, model, width, "kl")
    return estimate(dataclasses.replace(sides, status=first_failure(sides.status, (is_biased, Status.INVALID))))


def estimate(sides: Comparison) -> KL:
    """`kl`, once its arguments are ready."""
    if sides.is_concrete and sides.tokens.max() > sides.truth.end:
        raise cannot_produce(sides.test, sides.tokens.argmax())
    found = _pair_contexts(sides) or _token_contexts(sides)
    by_string, count = sides.answer(_by_string(found.by_token, sides.test)), len(sides.test)
    with np.errstate(invalid="ignore"):
        total = by_string.mean()
        stderr = (((by_string - total) ** 2).sum() / float(count * (count - 1))) ** 0.5
    per_string = Sums(*(part / count for part in found.ledger.sums))
    ledger, again = found.ledger, functools.partial(read_again, sides)
    return result(sides.source, ledger.split, per_string, ledger.states, total, stderr, again, found.details)


class _Found(NamedTuple):
    ledger: Ledger
    by_token: Float[Any, " tokens"]
    """The divergence at each."""
    details: TokenTerms | None = None


def _pair_contexts(sides: Comparison) -> _Found | None:
    """The sums, where all tokens that meet one pair of states are one context.

    It is None unless both are concrete machines that are in one state at a time. It is also None if the corpus is
    impossible, since only a reading token by token can say where.
    """
    truth, model = sides.truth, sides.model
    if not (isinstance(truth, OnePath) and isinstance(model, OnePath) and sides.is_concrete):
        return None
    if not can_number_pairs(truth, model):
        return None
    pairs = pairs_in(truth, model, sides.tokens, sides.width)
    ledger, terms = add_pairs(truth, model, pairs.keys, lambda some: pairs.counts[some].toarray())
    return None if terms.impossible.any() else _Found(ledger, pairs.spread(terms.divergence))


def _token_contexts(sides: Comparison) -> _Found:
    """The sums, where each token is a context of its own."""
    split, tokens, test, width = Split.of(sides.truth), sides.tokens, sides.test, sides.width
    states = 0 * tokens if split.reader is None else split.reader.states(tokens, width)
    detailed = isinstance(sides.source, Grammar) and len(tokens) * split.columns <= MOST_CELLS
    ledger, (by_token, log_ratios) = Ledger(split, states, detailed), np.zeros((2, len(tokens)))
    by_symbol = np.zeros((len(tokens) if detailed else 0, split.columns), dtype_of(sides.source))
    for part, _, terms in sides.token_terms(ledger, states):
        by_token = added(by_token, part.places, checked_terms(terms, tokens[part.places], test, part))
        if detailed:
            by_symbol = added(by_symbol, part.places, terms.by_symbol)
            log_ratios = added(log_ratios, part.places, terms.log_ratio)
    return _Found(ledger, by_token, TokenTerms(test, by_symbol, log_ratios, width) if detailed else None)


def _by_string(by_token: Float[Any, " tokens"], test: Corpus) -> Float[Any, " strings"]:
    if is_concrete(by_token, test):
        return np.add.reduceat(by_token, starts_of(test)[:-1])
    return _segment_sum(by_token, places_of(test)[0], size=len(test))


@double
def _segment_sum(terms: Float[Array, " terms"], ids: Int[Array, " terms"], *, size: int) -> Float[Array, " size"]:
    """A segment sum without the bias of adding thousands of float32 terms in turn."""
    return jax.ops.segment_sum(widened(terms), ids, size).astype(terms.dtype)
