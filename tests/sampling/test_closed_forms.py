"""Conditions at the sizes of a study, where tilting, FFTs and short tables all come in, against closed forms."""

import jax
import numpy as np
import pytest
from scipy.special import gammaln, logsumexp
from scipy.stats import binom, hypergeom, nbinom

import jaxsemiring as js
from tests import reference
from tests.machines import machine

A, B, KEY, K = js.Symbol("a"), js.Symbol("b"), jax.random.key(0), 500
COIN = machine([(0, 0, "a", 0.25), (0, 0, "b", 0.5)], {0: 0.25})  # Counting only a's, it stops with 1/2.
LENGTHS = np.random.default_rng(0).integers(40, size=K)
thorough = pytest.mark.thorough


def log_choose(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def log_totals(a, b):
    return nbinom.logpmf(a + b, K, 0.25) + binom.logpmf(a, a + b, 1 / 3)


def log_bunched(total, strings):
    return log_choose(K, strings) + log_choose(total - 1, strings - 1) + (K + total) * np.log(0.5)


def log_between(low, high):
    return logsumexp(nbinom.logpmf(np.arange(low, high + 1), K, 0.5))


LOG_LENGTHS = nbinom.logpmf(LENGTHS, 1, 0.25).sum()
CASES = [
    (js.Total(A, at_least=900, at_most=1000), log_between(900, 1000)),
    (js.Total(A, at_least=450, at_most=1000), log_between(450, 1000)),
    (js.Total(A, at_most=1000) & js.Total(A, at_most=1010), log_between(0, 1000)),
    (js.Total(A, at_least=1000), log_between(1000, 9000)),
    (js.Total(A, at_least=520), log_between(520, 9000)),
    (js.Total(A, 120) & js.Total(B, 100), log_totals(120, 100)),
    (js.Total(A, 70) & js.Total(js.AnySymbol(), 127), log_totals(70, 57)),
    (js.Total(A, 1000) & js.Containing(A, 30), log_bunched(1000, 30)),
    (js.Containing(A, at_least=400), logsumexp(binom.logpmf(np.arange(400, K + 1), K, 0.5))),
    (js.Total(A, 100) & js.Each(A, at_most=1), log_choose(K, 100) + (K + 100) * np.log(0.5)),
    (js.Total(A, 1000) & js.Each(js.AnySymbol(), LENGTHS), LOG_LENGTHS + binom.logpmf(1000, LENGTHS.sum(), 1 / 3)),
    (js.Total(A, 1700) & js.Containing(A, at_least=270), logsumexp(log_bunched(1700, np.arange(270, K + 1)))),
    (
        js.Total(A, at_least=70) & js.Total(B, at_least=60, at_most=100),
        logsumexp(log_totals(np.arange(70, 3000)[:, None], np.arange(60, 101)[None])),
    ),
]
IN_CI = {0, 1, 3, 4, 5}


@pytest.mark.parametrize(
    ("given", "right"),
    [pytest.param(*case, marks=() if n in IN_CI else thorough) for n, case in enumerate(CASES)],
    ids=str,
)
def test_the_evidence_keeps_the_promised_accuracy(given, right):
    assert js.log_evidence(COIN, K, given) == pytest.approx(right, abs=reference.promised_error(right, "float32"))


@thorough
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("given", "right"), CASES, ids=str)
def test_and_in_double_precision(given, right):
    found = js.log_evidence(machine([(0, 0, "a", 0.25), (0, 0, "b", 0.5)], {0: 0.25}), K, given)
    assert found == pytest.approx(right, abs=reference.promised_error(right, "float64"))


@thorough
def test_given_the_lengths_the_occurrences_fall_uniformly():
    corpora = [js.sample(key, COIN, K, js.Total(A, 1000), lengths=LENGTHS) for key in jax.random.split(KEY, 20)]
    assert all(corpus.lengths.tolist() == LENGTHS.tolist() for corpus in corpora)
    counts = np.array([js.occurrences(COIN, A, corpus) for corpus in corpora])
    assert set(counts.sum(1)) == {1000}
    law = np.mean(hypergeom.pmf(np.arange(20)[:, None], LENGTHS.sum(), 1000, LENGTHS[None]), 1)
    assert reference.fit(counts.ravel().tolist(), dict(enumerate(law))) > 1e-3


@thorough
def test_a_total_with_no_upper_end_follows_its_tail():
    def total(key):
        return int(js.occurrences(COIN, A, js.sample(key, COIN, K, js.Total(A, at_least=1000))).sum())

    law = {n: np.exp(log_between(n, n) - log_between(1000, 9000)) for n in range(1000, 1030)}
    assert reference.fit([total(key) for key in jax.random.split(KEY, 150)], law) > 1e-3


@thorough
@pytest.mark.parametrize(
    ("given", "b_count"),
    [(CASES[10][0], LENGTHS.sum() - 1000), (CASES[5][0], 100), (CASES[7][0], 1500)],
    ids=["lengths", "two totals", "bunched"],
)
def test_the_gradient_in_a_log_weight_is_the_excess_of_its_count(given, b_count):
    m = COIN.to(js.Log())
    slopes = jax.grad(lambda weights: js.log_evidence(m.replace(weights=weights), K, given))(m.weights)
    assert slopes[1] == pytest.approx(b_count - 2 * K, rel=1e-4)
