"""Whole corpora, their evidence and its derivatives, against enumeration."""

import functools
import operator

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring.grammars import table
from tests import reference
from tests.grammars import derivations
from tests.grammars.cases import grammar, totals
from tests.sampling import enumeration

A, B, ANY, KEY, K = js.Symbol("a"), js.Symbol("b"), js.AnySymbol(), jax.random.key(0), 2
LONG, INNER = js.Rule("S", ["A", "b", "A"]), js.Nonterminal("A")
# Long, empty, unary, cyclic, left-recursive, ambiguous, useless and unnormalised.
G = grammar("S: A b A .2 | S a .1 | A .3 | b .5 | S S .05 | D 5; A: .5 | a a .15 | S .1 | a .6; D: D a 2")

CASES = {
    "a terminal": [js.Total(A, 3)],
    "a rule, at least": [js.Total(LONG, at_least=2)],
    "a nonterminal": [js.Total(INNER, at_least=2, at_most=3)],
    "a rule or a terminal": [js.Total(LONG | B, 3)],
    "each its own": [js.Each(INNER, [0, 2])],
    "containing": [js.Containing(A, 1)],
    "two totals": [js.Total(A, 2), js.Total(INNER, 2)],
    "two open": [js.Total(A, at_least=2), js.Containing(LONG, at_least=1)],
    "lengths": [js.Total(INNER, at_least=2), js.Each(ANY, [1, 3])],
}


def joined(parts):
    return functools.reduce(operator.and_, parts)


@pytest.mark.thorough_but("lengths")
@pytest.mark.parametrize("name", CASES)
def test_whole_corpora_and_the_evidence_follow_the_enumerated_distribution(name):
    parts, given = CASES[name], joined(CASES[name])
    assert js.log_evidence(G, K, given) == pytest.approx(derivations.log_evidence(G.rules, K, parts), abs=1e-5)
    corpora = jax.vmap(lambda key: js.sample(key, G, K, given, capacity=128))(jax.random.split(KEY, 10_000))
    assert reference.fit(enumeration.paths_of(corpora), derivations.corpus_law(G.rules, K, parts)) > 1e-3
    for part in parts:
        counts = jax.vmap(functools.partial(js.occurrences, G, part.event))(corpora)
        assert enumeration.holds(type(part), part.ends(), np.asarray(counts)).all()


def test_free_derivations_follow_the_normalised_weights():
    corpus, pathsum = js.sample(KEY, G, 4000), totals(G.rules)["S"]
    drawn = np.split(np.asarray(corpus.arcs), np.cumsum(np.asarray(corpus.path_lengths)))[:-1]
    law = {used: weight / pathsum for used, weight in derivations.likely(G.rules, 1e-3).items()}
    assert reference.fit([tuple(rules.tolist()) for rules in drawn], law) > 1e-3
    leaves = [[word for word in tree.replace(")", "").split() if word in "ab"] for tree in G.trees(corpus)]
    assert leaves == corpus.strings()


def test_a_large_count_is_divided_as_catalan_numbers_say():
    """All trees with 40 leaves are equally likely, so the left one's size goes through several rounds of the search."""
    catalan = [1.0]
    for n in range(39):
        catalan.append(catalan[-1] * (4 * n + 2) / (n + 2))
    corpus = js.sample(KEY, grammar("S: S S .4 | a .6"), 4000, js.Each(A, 40))
    rules = np.asarray(corpus.arcs)[: 4000 * 79].reshape(4000, 79)
    # The left subtree ends where its leaves first outnumber its branches.
    nodes = np.argmax(np.cumsum(2 * rules[:, 1:] - 1, 1) == 1, 1) + 1
    law = {2 * n + 1: catalan[n] * catalan[38 - n] / catalan[39] for n in range(39)}
    assert reference.fit(nodes.tolist(), law) > 1e-3


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["a terminal", "two open"])
def test_the_table_in_logarithms_gives_the_same_evidence(name, monkeypatch):
    monkeypatch.setattr(table, "_LOG_COST", 1)
    expected = derivations.log_evidence(G.rules, K, CASES[name])
    assert js.log_evidence(G, K, joined(CASES[name])) == pytest.approx(expected, abs=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["a terminal", "lengths"])
def test_the_gradient_matches_finite_differences_of_the_enumeration(name):
    def enumerated(weights):
        rules = [(left, right, weight) for (left, right, _), weight in zip(G.rules, weights, strict=True)]
        return derivations.log_evidence(rules, K, CASES[name])

    found = jax.grad(lambda weights: js.log_evidence(G.replace(weights=weights), K, joined(CASES[name])))(G.weights)
    np.testing.assert_allclose(found, reference.gradient(enumerated, G.weights), rtol=1e-4, atol=1e-4)


@pytest.mark.thorough
def test_second_derivatives_match_a_closed_form():
    pairs = grammar("S: S S .3 | a .5")

    def closed(weights):
        branch, leaf = weights
        return jax.numpy.log(2 * branch**2 * leaf**3 * 2 * branch / (1 - jax.numpy.sqrt(1 - 4 * branch * leaf)))

    found = jax.hessian(lambda weights: js.count_log_probs(pairs.replace(weights=weights), A, 3)[3])(pairs.weights)
    np.testing.assert_allclose(found, jax.hessian(closed)(pairs.weights), rtol=1e-4)
