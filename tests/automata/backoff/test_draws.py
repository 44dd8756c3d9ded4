import functools
import operator

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.automata.backoff.examples import random_backoff, stepwise
from tests.machines import loop, machine
from tests.sampling import enumeration

A, ANY, KEY, K = js.Symbol("a"), js.AnySymbol(), jax.random.key(0), 2
# State 2 reads b, which state 1 lacks, and stops by backing off twice. State 1 blocks c with a weight of zero.
ARCS = [
    (2, 1, js.BACKOFF, 0.8),
    (2, 1, "b", 0.1),
    (1, 0, js.BACKOFF, 0.9),
    (1, 2, "a", 0.1),
    (1, 1, "c", 0.0),
    (0, 0, "a", 0.05),
    (0, 2, "b", 0.15),
    (0, 1, "c", 0.1),
]
MODEL = machine(ARCS, {0: 0.7}, {2: 1.0})
CASES = {
    "a total": [js.Total(A, 2)],
    "back-offs": [js.Total(~ANY, 5)],
    "lengths": [js.Total(A, 1), js.Each(ANY, [1, 2])],
    "containing": [js.Containing(js.Transition(2, 1, "b"), 1)],
    "each": [js.Each(js.State(0), at_most=1)],
    "at least": [js.Total(A, at_least=1)],
    "two totals": [js.Total(A, 1), js.Total(js.Symbol("b"), at_least=1, at_most=2)],
    "longest": [js.Each(ANY, at_most=2)],
}


@pytest.mark.thorough_but("back-offs", "lengths")
@pytest.mark.parametrize("parts", CASES.values(), ids=CASES)
def test_corpora_and_the_evidence_follow_the_enumerated_law(parts):
    steps, origin = stepwise(MODEL)
    same = []
    for part in parts:
        low, high = part.ends()
        same.append(type(part)(js.Arcs(np.asarray(part.event.mask(MODEL))[origin]), at_least=low, at_most=high))
    law = enumeration.corpus_law(steps, K, same)
    law = {tuple(tuple(origin[list(path)]) for path in corpus): share for corpus, share in law.items()}

    given = functools.reduce(operator.and_, parts)
    assert js.log_evidence(MODEL, K, given) == pytest.approx(enumeration.log_evidence(steps, K, same), abs=1e-5)
    corpora = jax.vmap(lambda key: js.sample(key, MODEL, K, given, capacity=64))(jax.random.split(KEY, 20_000))
    assert reference.fit(enumeration.paths_of(corpora), law) > 1e-3


def test_free_draws_follow_the_enumerated_law():
    steps, origin = stepwise(MODEL)
    law = {tuple(origin[list(path)]): share for path, share in reference.paths(steps, 1e-6).items()}
    corpus = js.sample(KEY, MODEL, 20_000)
    (paths,) = enumeration.paths_of(jax.tree.map(lambda leaf: leaf[None], corpus))
    assert reference.fit(paths, law) > 1e-3
    assert js.occurrences(MODEL, A, corpus).tolist() == [string.count("a") for string in corpus]
    assert js.occurrences(MODEL, ~ANY, corpus).tolist() == (corpus.path_lengths - corpus.lengths).tolist()


def test_only_the_machines_own_arcs_take_room():
    corpus = js.sample(KEY, MODEL, 10, lengths=3)
    assert corpus.lengths.tolist() == [3] * 10
    assert js.sample(KEY, MODEL, 10, lengths=3, capacity=int(corpus.path_lengths.sum())).strings() == corpus.strings()


def test_failures_speak_of_the_given_machine():
    with pytest.raises(js.InfeasibleError, match="the largest"):
        js.sample(KEY, MODEL, 2, js.Total(js.Transition(1, 1, "c"), 1))
    with pytest.raises(ValueError, match="unknown state 3"):
        js.sample(KEY, MODEL, 2, js.Total(js.State(3), 1))
    with pytest.raises(ValueError, match="the weight of arc 2 is NaN"):
        js.sample(KEY, MODEL.replace(weights=MODEL.weights.at[2].set(-1)), 2)


@pytest.mark.thorough
def test_a_batch_may_mix_machines_of_any_kind():
    members, events = [MODEL, loop(), random_backoff(3)], [~ANY, A, js.State(1)]
    given = [js.Total(event, 9) for event in events]
    corpora = js.sample_many(KEY, js.stack(members), 4, js.stack(given))
    for key, m, event, own, corpus in zip(jax.random.split(KEY, 3), members, events, given, corpora, strict=True):
        assert corpus.strings() == js.sample(key, m, 4, own).strings()
        assert js.occurrences(m, event, corpus).sum() == 9
