"""The KL divergence from a machine to any model, estimated on a test corpus."""

import inspect
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sums import checked_machine
from jaxsemiring.evaluation.arguments import cannot_produce, checked_corpus, over, translated, united, width_of
from jaxsemiring.evaluation.models import predictions
from jaxsemiring.evaluation.pairs import add_pairs, pairs_in
from jaxsemiring.evaluation.parts import Part
from jaxsemiring.evaluation.prediction import Predictor, predict, predictor
from jaxsemiring.evaluation.result import KL, Sums, result
from jaxsemiring.evaluation.table import Table, moves_of, read
from jaxsemiring.evaluation.terms import Contexts, Ledger, Terms, added
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.staging import bucket, is_concrete, on_host, padded
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status
from jaxsemiring.strings.tokens import Tokens, place_of, places_of, starts_of, tokens_of


def kl(machine: Automaton, test: Corpus, model: Any, *, width: int | None = None) -> KL:
    """The divergence from the machine to a model, in nats a string, on a corpus sampled from it without conditions.

    The model is a machine, an object with `next_log_probs`, a function from a chunk of the corpus to an array like
    that of `next_log_probs`, or that array for the whole corpus. A token costs O(symbols) beside the two predictions,
    and O(1) if both are deterministic machines. A traced call must give `width`, and reads the corpus as one chunk.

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
    alphabet = united(checked_machine(machine).alphabet, getattr(model, "alphabet", ()))
    machine = over(machine, alphabet)
    truth = predictor(machine, "kl", test)
    if isinstance(model, Automaton):
        model = predictor(over(checked_machine(model), alphabet), "kl", test)
    return estimate(machine, truth, translated(test, alphabet), model, width)


def estimate(machine: Automaton, truth: Predictor, test: Corpus, model: Any, width: int) -> KL:
    """`kl`, once machines are predictors and the corpus is over the machine's alphabet."""
    tokens, concrete = tokens_of(test, test.alphabet), is_concrete(truth, test, model)
    if concrete and tokens.max() > truth.table.end:
        raise cannot_produce(test, tokens.argmax())
    if concrete and truth.deterministic and isinstance(model, Predictor) and model.deterministic:
        ledger, by_token = _pair_contexts(truth.table, model.table, test, tokens)
    else:
        ledger, by_token = _token_contexts(truth, predictions(model, test, tokens, width, not concrete), test, tokens)
    by_string, count = _by_string(by_token, test), len(test)
    if not concrete:
        failed = jnp.any(test.lengths > width) | (test.status != Status.OK.value)
        by_string += jnp.where(failed, jnp.nan, truth.poison)
    with np.errstate(invalid="ignore"):
        total = by_string.mean()
        stderr = (((by_string - total) ** 2).sum() / float(count * (count - 1))) ** 0.5
    return result(machine, truth.table, Sums(*(part / count for part in ledger.sums)), ledger.states, total, stderr)


def _pair_contexts(table: Table, model: Table, test: Corpus, tokens: Tokens) -> tuple[Ledger, Float[Any, " tokens"]]:
    """The sums, and each token's divergence, where all tokens that meet one pair of states are one context."""
    pairs = pairs_in(table, model, tokens)
    ledger, terms = add_pairs(table, model, pairs.keys, lambda some: pairs.counts[some].toarray())
    if terms.impossible.any():
        raise cannot_produce(test, np.isneginf(table.log_prob)[moves_of(table, read(table, tokens), tokens)].argmax())
    return ledger, pairs.spread(terms.divergence)


def _token_contexts(
    truth: Predictor, parts: Iterable[Part], test: Corpus, tokens: Tokens
) -> tuple[Ledger, Float[Any, " tokens"]]:
    """The same where each token is a context of its own."""
    # The table of a nondeterministic machine knows only the label of each move, which any state will give.
    states = (0 * tokens if truth.deterministic is False else read(truth.table, tokens)).astype(np.int32)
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
    """Raise on a token that the machine cannot produce, or a law of the model's that is none. If traced, NaN or 0."""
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
