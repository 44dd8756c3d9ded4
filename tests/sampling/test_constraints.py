import functools
import operator

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.machines import tangle
from tests.sampling import enumeration

A, B, ANY, KEY = js.Symbol("a"), js.Symbol("b"), js.AnySymbol(), jax.random.key(0)
INTO, K = js.State(1), 3
AMBIGUOUS = tangle(0, states=3, arcs=6, weight=0.2)
PLAIN = AMBIGUOUS.replace(label=np.abs(AMBIGUOUS.label))  # Its epsilons read b.

CASES = {
    "a range": [js.Total(A, at_least=2, at_most=3)],
    "at least": [js.Total(INTO, at_least=3)],
    "each": [js.Each(A, at_most=1)],
    "each its own": [js.Each(INTO, [0, 2, 1])],
    "containing": [js.Containing(A, 2)],
    "bunched": [js.Total(A, 3), js.Containing(A, at_most=2)],
    "two totals": [js.Total(A, 2), js.Total(INTO | B, 2)],
    "two open totals": [js.Total(A, at_least=2), js.Total(INTO, at_least=2)],
    "open, and each": [js.Total(A, at_least=2), js.Each(A, at_most=[0, 2, 2]), js.Containing(~A & INTO, at_least=1)],
    "lengths": [js.Total(A, 2), js.Each(ANY, [1, 3, 2])],
    "a length limit": [js.Containing(A, 1), js.Each(ANY, at_most=2)],
    "each at least": [js.Each(A, at_least=[1, 0, 0]), js.Total(ANY, 3)],
}
WITHOUT_EPSILONS = ["lengths", "a length limit", "each at least"]


def cases():
    for name, parts in CASES.items():
        yield pytest.param(AMBIGUOUS, parts, id=name)
    for name in WITHOUT_EPSILONS:
        yield pytest.param(PLAIN, CASES[name], id=f"{name}, without epsilons")


def joined(parts):
    return functools.reduce(operator.and_, parts)


@pytest.mark.thorough_but("each its own", "bunched", "lengths, without")
@pytest.mark.parametrize(("m", "parts"), list(cases()))
def test_whole_corpora_and_the_evidence_follow_the_enumerated_law(m, parts):
    assert js.log_evidence(m, K, joined(parts)) == pytest.approx(enumeration.log_evidence(m, K, parts), abs=1e-5)
    corpora = jax.vmap(lambda key: js.sample(key, m, K, joined(parts), capacity=64))(jax.random.split(KEY, 20_000))
    assert reference.fit(enumeration.paths_of(corpora), enumeration.corpus_law(m, K, parts)) > 1e-3
    for part in parts:
        counts = jax.vmap(functools.partial(js.occurrences, m, part.event))(corpora)
        assert enumeration.holds(type(part), part.ends(), np.asarray(counts)).all()


@pytest.mark.thorough_but("bunched")
@pytest.mark.parametrize(("m", "parts"), list(cases()))
def test_the_gradient_matches_finite_differences_of_the_enumeration(m, parts):
    def enumerated(weights):
        with jax.enable_x64():
            return enumeration.log_evidence(m.replace(weights=weights), K, parts)

    found = jax.grad(lambda weights: js.log_evidence(m.replace(weights=weights), K, joined(parts)))(m.weights)
    np.testing.assert_allclose(found, reference.gradient(enumerated, m.weights), rtol=1e-4, atol=1e-4)
