"""The KL divergence from a machine to any model, estimated on a test corpus."""

import inspect
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sums import checked_machine
from jaxsemiring.evaluation.models import Chunk, Model, as_model, chunks, translated, united
from jaxsemiring.evaluation.pairs import by_pairs
from jaxsemiring.evaluation.prediction import Predictor, predictor, rows_of, width_of
from jaxsemiring.evaluation.result import KL, Sums, sampled
from jaxsemiring.evaluation.table import cannot_produce, checked_corpus, over
from jaxsemiring.evaluation.terms import Terms, chunk_terms, keeps_states
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status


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
    if not is_concrete(truth, test, model):
        return _at_once(machine, truth, test, as_model(model, test, alphabet), width)
    if truth.deterministic and isinstance(model, Predictor) and model.deterministic:
        return by_pairs(machine, truth.table, model.table, test)
    return _in_chunks(machine, truth, test, as_model(model, test, alphabet))


def _tolerance(dtype: Any) -> float:
    """How far from 0 the logarithm of a row's sum may be. What is within it is taken for rounding, and removed."""
    return max(1e-3, 8 * float(jnp.finfo(dtype).eps))


def _at_once(machine: Automaton, truth: Predictor, test: Corpus, model: Model, width: int) -> KL:
    test = translated(test, machine.alphabet)
    rows = rows_of(test, machine.alphabet, width)
    log_r = model(Chunk(np.arange(len(test)), test, rows))
    sums, divergence, impossible, log_mass = chunk_terms(truth, rows, log_r)
    normalised = jnp.all(jnp.abs(log_mass) <= _tolerance(log_r.dtype))
    valid = normalised & ~impossible.any() & jnp.all(test.lengths <= width) & (test.status == Status.OK.value)
    return sampled(machine, truth.table, sums, divergence.sum(1) + jnp.where(valid, truth.poison, jnp.nan))


def _in_chunks(machine: Automaton, truth: Predictor, test: Corpus, model: Model) -> KL:
    table, by_state = truth.table, keeps_states(truth)
    divergence = np.zeros((table.num_states if by_state else 1, table.end + 1))
    by_string, (counts, log_ratios) = np.zeros(len(test)), np.zeros((2, len(table.target)))
    for chunk in chunks(translated(test, machine.alphabet), machine.alphabet, table.end + 1):
        log_r = model(chunk)
        terms = chunk_terms(truth, chunk.rows, log_r)
        if not is_concrete(terms):  # The model closes over traced parameters.
            return _at_once(machine, truth, test, model, width_of(test, None))
        _check(terms, test, chunk, _tolerance(log_r.dtype))
        states = terms.sums.states if by_state else np.zeros(1, int)
        divergence[states] += terms.sums.divergence  # Only the dead state, whose rows are 0, may be there twice.
        counts += terms.sums.counts
        log_ratios += terms.sums.log_ratios
        by_string[chunk.places] = terms.divergence[: len(chunk.places)].sum(1, float)
    visited = np.unique(np.asarray(table.moves.source)[counts > 0]) if by_state else None
    return sampled(
        machine, table, Sums(visited, divergence[visited] if by_state else divergence, counts, log_ratios), by_string
    )


def _check(terms: Terms, test: Corpus, chunk: Chunk, tolerance: float) -> None:
    for row, position in np.argwhere(terms.impossible):
        raise cannot_produce(test, int(chunk.places[row]), int(position))
    for row, position in np.argwhere(~(np.abs(terms.log_mass) <= tolerance)):
        where, log_mass = f"at position {position} of string {chunk.places[row]}", float(terms.log_mass[row, position])
        if np.isnan(log_mass):
            raise ValueError(f"the model's prediction {where} holds NaN; if it is a network, its training diverged")
        raise ValueError(
            f"the model's prediction {where} is not normalised: the logarithm of its sum is {log_mass:.4g}, not 0. "
            "Give natural log-probabilities, such as a float32 log_softmax over the symbols and end-of-string"
        )
