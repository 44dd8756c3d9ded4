"""The KL divergence from a machine to any model, estimated on a test corpus."""

import inspect
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.evaluation.arguments import cannot_produce, checked_corpus, over, translated, united, width_of
from jaxsemiring.evaluation.models import predictions
from jaxsemiring.evaluation.pairs import add_pairs, can_number_pairs, pairs_in
from jaxsemiring.evaluation.parts import Part
from jaxsemiring.evaluation.predictor import Predictor, predict, predictor
from jaxsemiring.evaluation.result import KL, Sums, result
from jaxsemiring.evaluation.table import Table, read
from jaxsemiring.evaluation.terms import Contexts, Ledger, Terms, added
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.staging import bucket, is_concrete, on_host, padded
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status
from jaxsemiring.strings.tokens import Tokens, place_of, places_of, starts_of, tokens_of


def kl(machine: Automaton, test: Corpus, model: Any, *, width: int | None = None) -> KL:
    """The KL divergence from a machine to a model, in nats per string, estimated on a test corpus.

    At each position of each string, the two distributions of the next symbol are compared in full. That has less
    variance than the log-ratio of the strings' probabilities, and the same mean. A token costs O(symbols) beside the
    two predictions, and O(1) if both are deterministic machines.

    Args:
        machine: The true distribution.
        test: Strings that were sampled from it without conditions.
        model: A machine, an object with `next_log_probs` such as a network or the result of `from_logits`, a function
            from a chunk of the corpus to an array like that of `next_log_probs`, or that array for the whole corpus.
        width: A bound on the strings' lengths. A traced corpus needs one, and is read as one chunk.

    Returns:
        The total with its standard error, and the parts that fall on any event. Under a trace, NaN stands for the
        errors below.

    Raises:
        InfeasibleError: The machine cannot produce a test string.
        DivergenceError: A machine's pathsum is infinite.
        ValueError: The corpus is empty, or the model's answer has the wrong shape, holds NaN or is not normalised.

    >>> p = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> q = Automaton.from_arcs([(0, 0, "a", 0.25), (0, 0, "b", 0.25)], {0: 1.0}, {0: 0.5})
    >>> kl(p, Corpus.from_strings([[], ["a", "a"]]), q)
    KL(total=0.6931..., stderr=0.3465...)
    """
    if not len(checked_corpus(test, "kl")):
        raise ValueError("kl needs at least one test string")
    width = width_of(test, width)
    if inspect.ismethod(model) and model.__name__ == "next_log_probs":
        model = model.__self__  # Its alphabet says what the columns are.
    alphabet = united(checked_machine(machine, backoff=True).alphabet, getattr(model, "alphabet", ()))
    machine = over(machine, alphabet)
    truth = predictor(machine, "kl", test)
    if isinstance(model, Automaton):
        model = predictor(over(checked_machine(model, backoff=True), alphabet), "kl", test)
    return estimate(machine, truth, translated(test, alphabet), model, width)


def estimate(machine: Automaton, truth: Predictor, test: Corpus, model: Any, width: int) -> KL:
    """`kl`, once machines are predictors and the corpus is over the machine's alphabet."""
    tokens, concrete = tokens_of(test, test.alphabet), is_concrete(truth, test, model)
    if concrete and tokens.max() > truth.table.end:
        raise cannot_produce(test, tokens.argmax())
    ledger, by_token = _pair_contexts(truth, model, tokens) or _token_contexts(
        truth, predictions(model, test, tokens, width, at_once=not concrete), test, tokens
    )
    by_string, count = _by_string(by_token, test), len(test)
    if not concrete:
        failed = jnp.any(test.lengths > width) | (test.status != Status.OK.value)
        by_string += jnp.where(failed, jnp.nan, truth.poison)
    with np.errstate(invalid="ignore"):
        total = by_string.mean()
        stderr = (((by_string - total) ** 2).sum() / float(count * (count - 1))) ** 0.5
    return result(machine, truth.table, Sums(*(part / count for part in ledger.sums)), ledger.states, total, stderr)


def _pair_contexts(truth: Predictor, model: Any, tokens: Tokens) -> tuple[Ledger, Float[Any, " tokens"]] | None:
    """The sums, and each token's divergence, where all tokens that meet one pair of states are one context.

    It is None unless both are concrete machines that are in one state at a time. It is also None if the corpus is
    impossible, since only a reading token by token can say where.
    """
    if not isinstance(model, Predictor) or not is_concrete(truth, model, tokens):
        return None
    if truth.reader is None or model.reader is None or not can_number_pairs(truth.reader, model.reader):
        return None
    pairs = pairs_in(truth.reader, model.reader, tokens)
    ledger, terms = add_pairs(truth, model.reader, pairs.keys, lambda some: pairs.counts[some].toarray())
    return None if terms.impossible.any() else (ledger, pairs.spread(terms.divergence))


def _token_contexts(
    truth: Predictor, parts: Iterable[Part], test: Corpus, tokens: Tokens
) -> tuple[Ledger, Float[Any, " tokens"]]:
    """The same where each token is a context of its own."""
    # Unless the machine reads by its table, that has one state.
    states = (read(truth.table, tokens) if isinstance(truth.reader, Table) else 0 * tokens).astype(np.int32)
    ledger, by_token = Ledger(truth.table, states), np.zeros(len(tokens))
    for part in parts:
        some, log_p = tokens[part.tokens], None
        if not truth.deterministic:
            room = bucket(len(some), 256) if is_concrete(some) else len(some)
            log_p = on_host(predict(truth, padded(some, room, -1), part.width))[: len(some)]
        labels, counts = some.clip(0)[:, None], (some >= 0).astype(float)[:, None]
        terms = ledger.add(Contexts(states[part.tokens], labels, counts, part.log_probs, log_p))
        by_token = added(by_token, part.tokens, terms.divergence + _poison(terms, some, test, part))
    return ledger, by_token


def _poison(terms: Terms, tokens: Tokens, test: Corpus, part: Part) -> Any:
    """Raise on a token that the machine cannot produce, or a row that is no distribution. If traced, NaN or 0."""
    xp: Any = np if is_concrete(terms, tokens) else jnp
    # What is this close to 0 is taken for rounding, and removed.
    tolerance = max(1e-3, 8 * float(jnp.finfo(part.log_probs.dtype).eps))
    # After a prefix that it gave no probability, a model need not have an opinion.
    silent = _follows(terms.missed, tokens == len(test.alphabet)) & ~xp.isfinite(terms.log_mass)
    faulty = ~(abs(terms.log_mass) <= tolerance) & ~silent
    if xp is jnp:
        return jnp.where(jnp.any(terms.impossible | faulty), jnp.nan, 0)
    if terms.impossible.any():
        raise cannot_produce(test, part.tokens[terms.impossible.argmax()])
    if faulty.any():
        (string, position), log_mass = place_of(test, part.tokens[faulty.argmax()]), terms.log_mass[faulty.argmax()]
        where = f"at position {position} of string {string}"
        if np.isnan(log_mass):
            raise ValueError(f"the model's prediction {where} holds NaN; if it is a network, its training diverged")
        raise ValueError(
            f"the model's prediction {where} is not normalised: the logarithm of its sum is {log_mass:.4g}, not 0. "
            "Give natural log-probabilities, such as a float32 log_softmax over the symbols and end-of-string"
        )
    return 0


def _follows(flags: Bool[Any, " tokens"], is_end: Bool[Any, " tokens"]) -> Bool[Any, " tokens"]:
    """Whether each token comes after a flagged one of its own string."""
    xp, running_max = (np, np.maximum.accumulate) if is_concrete(flags, is_end) else (jnp, jax.lax.cummax)
    last_flagged, last_end = (running_max(xp.where(marks, xp.arange(len(flags)), -1)) for marks in (flags, is_end))
    return xp.roll(last_flagged > last_end, 1)


def _by_string(by_token: Float[Any, " tokens"], test: Corpus) -> Float[Any, " strings"]:
    if is_concrete(by_token, test):
        return np.add.reduceat(by_token, starts_of(test)[:-1])
    return _segment_sum(by_token, places_of(test)[0], size=len(test))


@double
def _segment_sum(terms: Float[Array, " terms"], ids: Int[Array, " terms"], *, size: int) -> Float[Array, " size"]:
    """A segment sum without the bias of adding thousands of float32 terms in turn."""
    return jax.ops.segment_sum(widened(terms), ids, size).astype(terms.dtype)
