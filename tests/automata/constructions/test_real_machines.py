"""The constructions on OpenGrm's models of a play."""

import collections
import functools

import numpy as np
import pytest

import jaxsemiring as js

load = functools.cache(functools.partial(js.load, backoff=""))  # The constructions are tried on their many epsilons.


def costs(machine, sentences):
    """-ln of each sentence's weight, for a Log machine without epsilon cycles."""
    source, target, label = (np.asarray(ids, int) for ids in (machine.source, machine.target, machine.label))
    weights, initial, final = (np.exp(np.asarray(part, float)) for part in machine.params)
    arcs_of = functools.cache(lambda wanted: np.flatnonzero(label == wanted))

    def step(v, wanted):
        arcs = arcs_of(wanted)
        return np.bincount(target[arcs], v[source[arcs]] * weights[arcs], len(v))

    def closed(v):
        return v + closed(step(v, -1)) if v.any() else v

    def read(v, word):
        return closed(step(v, machine.alphabet.id_of(word)))

    return np.array([-np.log(functools.reduce(read, words, closed(initial)) @ final) for words in sentences])


@pytest.fixture
def sentences(data):
    return [line.split() for line in (data / "opengrm/earnest.txt").read_text().splitlines()]


@pytest.mark.thorough_but("earnest-seymore")
@pytest.mark.parametrize("name", ["earnest-seymore.pru.txt", "earnest-witten_bell.mod.txt"])
def test_back_off_models(data, sentences, name):
    model, sample = load(data / "opengrm" / name), [[], *sentences[::600]]
    expected, free = costs(model, sample), js.remove_epsilon(model)
    assert not free.has_epsilon
    np.testing.assert_allclose(costs(free, sample), expected, atol=1e-4)
    np.testing.assert_allclose(costs(js.trim(model), sample), expected, atol=1e-9)
    np.testing.assert_allclose(costs(js.intersect(model, model), sample), 2 * expected, atol=1e-4)


def test_a_model_meets_its_corpus(data, sentences):
    model, corpus = load(data / "opengrm/earnest-seymore.pru.txt"), load(data / "opengrm/earnest.min.txt")
    counts, sample = collections.Counter(map(tuple, sentences)), sentences[::200]
    expected = costs(model, sample) - np.log([counts[tuple(words)] for words in sample])
    np.testing.assert_allclose(costs(js.intersect(model, corpus), sample), expected, atol=1e-4)


@pytest.mark.thorough
def test_the_corpus_minimizes_to_the_size_that_openfst_found(data, sentences):
    counts = collections.Counter(map(tuple, sentences))
    arcs, final = [], {}
    for words, count in counts.items():
        first = len(arcs) + 1
        arcs += [(first + i - 1 if i else 0, first + i, word, 0.0) for i, word in enumerate(words)]
        final[len(arcs)] = float(np.log(count))
    result = js.minimize(js.Automaton.from_arcs(arcs, {0: 0.0}, final, semiring=js.Log()), max_states=20_000)
    assert result.num_states == js.minimize(load(data / "opengrm/earnest.min.txt")).num_states <= 12_223
    sample = list(counts)[::50]
    np.testing.assert_allclose(costs(result, sample), -np.log([counts[words] for words in sample]), atol=1e-5)


def test_a_deterministic_back_off_model_is_too_large(data):
    with pytest.raises(js.TooLargeError, match="arcs"):
        js.determinize(load(data / "opengrm/earnest-witten_bell.mod.txt"))
