"""A source and a model side by side on a test corpus, and the terms of their divergence at each token."""

import dataclasses
import functools
import inspect
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.evaluation.models import as_reader, over
from jaxsemiring.evaluation.terms import Contexts, Ledger, Terms
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import is_concrete, numpy_for
from jaxsemiring.reading.predictions import all_predictions, predictions
from jaxsemiring.reading.reader import Predicted, Reader
from jaxsemiring.status import Status, answer, first_failure
from jaxsemiring.strings.arguments import cannot_produce, checked_corpus, readability, united
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.tokens import Tokens, corpus_of, place_of, tokens_of
from jaxsemiring.strings.translation import translated

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The source, the two readers and the corpus are over one alphabet."""

    source: Automaton | Grammar
    truth: Reader
    model: Reader
    test: Corpus
    width: int
    status: Int[Any, ""]
    """That of the machines."""
    weights: Any = ()
    """Theirs, whose derivatives a failure makes NaN."""

    @functools.cached_property
    def tokens(self) -> Tokens:
        return tokens_of(self.test, self.test.alphabet)

    @property
    def is_concrete(self) -> bool:
        return is_concrete(self.truth, self.test, self.model)

    def token_terms(self, ledger: Ledger, states: Any = None) -> Iterator[tuple[Predicted, Corpus, Terms]]:
        """The model's predictions in parts, each with its strings and its terms, which are added to the ledger.

        `states` are those of the ledger's machine before each token, if it has one.
        """
        for part in predictions(self.model, self.test, self.width, at_once=not self.is_concrete):
            some = self.tokens[part.places]
            strings = corpus_of(some, self.test.alphabet) if self.is_concrete else self.test
            # The ledger looks up the predictions of a machine that it knows by state.
            log_p = None if ledger.split.reader is self.truth else all_predictions(self.truth, strings, part.width)
            labels, counts = some.clip(0)[:, None], (some >= 0).astype(float)[:, None]
            at = 0 * some if states is None else states[part.places]
            yield part, strings, ledger.add(Contexts(at, labels, counts, part.log_probs, log_p))

    def answer(self, result: _Result) -> _Result:
        """NaN if a traced machine has failed, or a traced string cannot be read."""
        is_unread = not is_concrete(self.test) and readability(self.test, self.width).any()
        return answer(first_failure(self.status, (is_unread, Status.INVALID)), result, self.weights)


def comparison(source: Automaton | Grammar, test: Corpus, model: object, width: int | None, purpose: str) -> Comparison:
    """Check the arguments, and make readers of both sides."""
    if not len(checked_corpus(test, purpose)):
        raise ValueError(f"{purpose} needs at least one test string")
    width = width_of(test, width)
    if inspect.ismethod(model) and model.__name__ == "next_log_probs":
        model = model.__self__  # Its alphabet says what the columns are.
    own = (source if isinstance(source, Grammar) else checked_machine(source, backoff=True)).alphabet
    alphabet = united(own, getattr(model, "alphabet", ()))
    source = source.replace(alphabet=alphabet) if isinstance(source, Grammar) else over(source, alphabet)
    test = translated(test, alphabet)
    (truth, status), (reader, other) = (as_reader(each, test, width) for each in (source, model))
    status = first_failure(status, (other != Status.OK.value, Status.INVALID))
    weights = [each.params for each in (source, model) if isinstance(each, Automaton)]
    return Comparison(source, truth, reader, test, width, status, weights)


def checked_terms(terms: Terms, tokens: Tokens, test: Corpus, part: Predicted) -> Float[Any, " tokens"]:
    """The divergences. A token that the machine cannot produce, or a row that is no distribution, is a failure."""
    xp = numpy_for(terms, tokens)
    # What is this close to 0 is taken for rounding, and removed.
    tolerance = max(1e-3, 8 * float(jnp.finfo(part.log_probs.dtype).eps))
    # After a prefix that it gave no probability, a model need not have an opinion.
    silent = _follows(terms.missed, tokens == len(test.alphabet)) & ~xp.isfinite(terms.log_mass)
    faulty = ~(abs(terms.log_mass) <= tolerance) & ~silent

    def error(status: Status) -> ValueError:
        if status == Status.INFEASIBLE:
            return cannot_produce(test, part.places[terms.impossible.argmax()])
        (string, position), log_mass = place_of(test, part.places[faulty.argmax()]), terms.log_mass[faulty.argmax()]
        where = f"at position {position} of string {string}"
        if np.isnan(log_mass):
            return ValueError(f"the model's prediction {where} holds NaN; if it is a network, its training diverged")
        return ValueError(
            f"the model's prediction {where} is not normalised: the logarithm of its sum is {log_mass:.4g}, not 0. "
            "Give natural log-probabilities, such as a float32 log_softmax over the symbols and end-of-string"
        )

    status = first_failure(0, (terms.impossible.any(), Status.INFEASIBLE), (faulty.any(), Status.INVALID))
    return answer(status, terms.divergence, error=error)


def _follows(flags: Bool[Any, " tokens"], is_end: Bool[Any, " tokens"]) -> Bool[Any, " tokens"]:
    """Whether each token comes after a flagged one of its own string."""
    xp, running_max = (np, np.maximum.accumulate) if is_concrete(flags, is_end) else (jnp, jax.lax.cummax)
    last_flagged, last_end = (running_max(xp.where(marks, xp.arange(len(flags)), -1)) for marks in (flags, is_end))
    return xp.roll(last_flagged > last_end, 1)
