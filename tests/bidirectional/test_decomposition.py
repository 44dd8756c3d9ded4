"""Bimachines, decompositions and least lookahead."""

import ast
import dataclasses
import itertools
import re

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from tests import reference
from tests.automata.constructions import reference as ref
from tests.bidirectional.examples import WORDS, encoder, law, probabilities, unambiguous, words

KEY = jax.random.key(0)


def by_hand(both_ways, word):
    """A bimachine's definition, from its public fields."""
    left, right = (np.asarray(side.target).reshape(side.num_states, -1) for side in (both_ways.left, both_ways.right))
    outputs, initial, final = map(np.asarray, (both_ways.outputs, both_ways.initial, both_ways.final))
    labels = [both_ways.left.alphabet.index(symbol) for symbol in word]
    before = list(itertools.accumulate(labels, lambda state, label: left[state, label], initial=0))
    after = list(itertools.accumulate(labels[::-1], lambda state, label: right[state, label], initial=0))[::-1]
    return np.exp(initial[after[0]] + outputs[before[:-1], labels, after[1:]].sum() + final[before[-1]])


def assert_decomposes(machine, latent, strings=WORDS):
    generator, expected = latent.generator, probabilities(machine, strings)
    codes = [[f"{symbol}/{tag}" for symbol, tag in code] for code in latent.encode(strings)]
    np.testing.assert_allclose(ref.weigh(generator, codes), expected, rtol=1e-5)
    np.testing.assert_allclose(ref.weigh(latent.to_machine(), strings), expected, rtol=1e-5)  # It writes only codes.
    dense, initial, final = ref.matrices(generator)
    assert ref.is_deterministic(generator)
    np.testing.assert_allclose([initial.sum(), *sum(dense.values()).sum(1) + final], 1, rtol=1e-6)


def test_random_machines_keep_their_probabilities():
    sizes = set()
    for seed in range(25):
        machine = unambiguous(seed)
        both_ways, least = bi.bimachine(machine), bi.lookahead(machine)
        np.testing.assert_allclose([by_hand(both_ways, word) for word in WORDS], probabilities(machine), rtol=1e-5)
        assert least.is_minimal
        assert (least.num_states == 1) == bi.sequentiality(machine).holds
        sizes.add(least.num_states)
        if seed < 8:
            assert_decomposes(machine, bi.decompose(machine))
            assert_decomposes(machine, bi.decompose(machine, least.encoder))
    assert sizes == {1, 2, 3}


def test_no_smaller_encoder_than_the_least_will_do():
    for machine in [m for m in map(unambiguous, range(12)) if bi.lookahead(m).num_states == 3][:3]:
        for targets in itertools.product(range(2), repeat=4):
            with pytest.raises(js.NotSequentialError):
                bi.decompose(machine, encoder(targets[:2], targets[2:], alphabet="ab"))


@pytest.mark.parametrize("build", [bi.bimachine, bi.decompose])
@pytest.mark.filterwarnings("ignore:unknown symbols")
def test_scores_eagerly_and_under_jit(build, compilations):
    machine = unambiguous(1)
    model, strings = build(machine), [*WORDS, [], ["b", "?", "a"], list("ab" * 8)]
    with np.errstate(divide="ignore"):
        expected = np.log(probabilities(machine, strings))
    assert np.isfinite(expected).sum() > 20
    np.testing.assert_allclose(model.log_prob(strings), expected, rtol=1e-5)
    with compilations() as seen:
        model.log_prob(strings[1:])
    assert not seen
    traced = jax.jit(lambda model, corpus: model.log_prob(corpus, width=5))(model, js.Corpus.from_strings(strings))
    np.testing.assert_allclose(traced, [*expected[:-1], np.nan], rtol=1e-5)


@pytest.mark.thorough
@pytest.mark.optimised
def test_a_bimachine_does_not_drift_over_a_long_string():
    score = bi.bimachine(js.named("p-tilde")).log_prob([["1"] * 1_000_002])
    np.testing.assert_allclose(score, 1_000_001 * np.log(1 / 6), rtol=3e-7)


def test_log_weights_in_double_precision(x64):
    machine = unambiguous(1, js.Log())
    np.testing.assert_allclose(np.exp(bi.bimachine(machine).log_prob(WORDS)), probabilities(machine), rtol=1e-12)


def test_samples_follow_the_enumerated_law():
    machine = unambiguous(1)
    latent = bi.decompose(machine)
    corpus = latent.sample(KEY, 4000)
    assert (corpus.alphabet, corpus.arcs) == (machine.alphabet, None)
    assert reference.fit(list(map(tuple, corpus)), law(machine, WORDS)) > 1e-3
    traced = jax.jit(lambda latent, key: latent.sample(key, 4000, capacity=1 << 14))(latent, KEY)
    assert traced.strings() == corpus.strings()


def test_tags_are_the_encoders_own_states_on_the_letters_after():
    last_letter = encoder((0, 0), (1, 1), (0, 1), (), start=2)  # No string reaches its incomplete state.
    latent = bi.decompose(js.named("p-bar"), last_letter)
    codes = latent.encode(words("011", "", "10"))
    assert codes == [[("0", 1), ("1", 1), ("1", 2)], [], [("1", 0), ("0", 2)]]
    assert latent.decode(codes) == words("011", "", "10")
    with pytest.raises(ValueError, match=r"code 1 is no string's.*\('0', 2\)"):
        latent.decode([[], [("0", 1)]])
    with pytest.raises(ValueError, match="pairs"):
        latent.decode([["0"]])
    with pytest.raises(ValueError, match="unknown symbol '2'"):
        latent.encode(words("02"))


@pytest.mark.filterwarnings("ignore:unknown symbols")
def test_a_machine_of_the_empty_string_alone():
    machine = js.Automaton.from_arcs([], {0: 2.0}, {0: 1.0})
    latent = bi.decompose(machine)
    assert bi.lookahead(machine)[:2] == (1, True)
    assert (latent.encode([[]]), latent.generator.final.tolist()) == ([[]], [1])
    assert bi.bimachine(machine).log_prob(words("", "a")).tolist() == [0, -np.inf]


def colouring(size, edges):
    """Neighbours share a loop at different rates, and each vertex has a last letter of its own."""
    arcs = [(vertex, vertex, f"{edge}", 0.05 + 0.005 * vertex) for edge in edges for vertex in edge]
    arcs += [(vertex, size, f"end {vertex:02}", 0.5) for vertex in range(size)]
    return ref.build(arcs, dict.fromkeys(range(size), 1.0), {size: 1.0})


PENTAGON = [(i, (i + 1) % 5) for i in range(5)]
CROWN = [(2 * i, 2 * j + 1) for i in range(4) for j in range(4) if i != j]
GROETZSCH = [
    *PENTAGON,
    *((i + 5, (i + step) % 5) for i in range(5) for step in (1, 4)),
    *((i + 5, 10) for i in range(5)),
]


@pytest.mark.parametrize(("size", "edges", "colours"), [(5, PENTAGON, 3), (8, CROWN, 2), (11, GROETZSCH, 4)])
def test_least_lookahead_colours_a_graph(size, edges, colours):
    machine = colouring(size, edges)
    least, first = bi.lookahead(machine), bi.lookahead(machine, max_steps=0)
    assert least[:2] == (colours, True)
    assert first.num_states >= colours
    assert not first.is_minimal


def test_a_positive_model_needs_no_search():
    """The rate depends on how many a's are left, modulo 40."""
    arcs = [((left + 1) % 40, left, "a", 0.2 + left / 200) for left in range(40)]
    arcs += [(left, left, "b", 0.1 + left / 100) for left in range(40)]
    machine = ref.build(arcs, dict.fromkeys(range(40), 1.0), {0: 1.0})
    assert bi.lookahead(machine, max_steps=0)[:2] == (40, True)
    with pytest.raises(js.TooLargeError, match="max_states=39"):
        bi.lookahead(machine, max_states=39)


@pytest.mark.parametrize("build", [bi.bimachine, bi.decompose, bi.lookahead])
def test_bad_machines_are_refused(build):
    twice = ref.build([(0, 1, "a", 0.5), (0, 2, "a", 0.5), (1, 3, "b", 1), (2, 3, "b", 1)], {0: 1.0}, {3: 1.0})
    with pytest.raises(js.AmbiguousError, match=r"\['a', 'b'\]"):
        build(twice)
    with pytest.raises(js.InfeasibleError, match="accepts nothing"):
        build(ref.build([(0, 1, "a", 0.5)], {0: 1.0}, {}))
    with pytest.raises(ValueError, match="PROBABILISTIC"):
        build(unambiguous(0, js.Tropical()))
    with pytest.raises(ValueError, match="max_states must be"):
        build(unambiguous(0), max_states=0)
    if build is not bi.lookahead:
        with pytest.raises(js.DivergenceError):
            build(ref.build([(0, 0, "a", 1.5)], {0: 1.0}, {0: 1.0}))
        with pytest.raises(js.TooLargeError, match="subset automaton is too large for max_states=200"):
            build(js.named("p-family", n=40), max_states=200)


def test_too_many_outputs_are_refused(monkeypatch):
    monkeypatch.setattr("jaxsemiring.bidirectional.constructions.bimachines.MAX_OUTPUTS", 49)
    with pytest.raises(js.TooLargeError, match="5 x 2 x 5 outputs"):
        bi.bimachine(js.named("p-tilde"))


def test_an_encoder_that_looks_ahead_too_little_gets_a_witness():
    machine, last_is_1 = js.named("p-tilde"), encoder((0, 1), (1, 1))
    with pytest.raises(js.NotSequentialError, match="looks ahead too little") as refusal:
        bi.decompose(machine, last_is_1)
    x, y, u, v = map(ast.literal_eval, re.findall(r"\[.*?\]", str(refusal.value)))
    assert ("1" in x) == ("1" in y)
    ratios = [np.subtract(*ref.log_weigh(machine, [u + v * j + x, u + v * j + y])) for j in range(3)]
    np.testing.assert_allclose(np.diff(ratios), len(v) * np.log(4 / 3), rtol=1e-6)


def test_bad_encoders_are_refused():
    machine, good = js.named("p-bar"), encoder((1, 2), (1, 1), (2, 2))
    bad = {
        "state 1 has 0 arcs for '1'": encoder((1, 1), (1,)),
        "state 0 has 0 arcs for '0'": encoder((0, 0), alphabet="ab"),
        "state 0 has 2 arcs for '0'": good.replace(label=[0, 0, 0, 1, 0, 1]),
        "no epsilons": good.replace(label=[-1, 1, 0, 1, 0, 1]),
        "one initial state": dataclasses.replace(good, initial=np.ones(3, bool)),
        "takes an Automaton": "last",
    }
    for message, given in bad.items():
        with pytest.raises(ValueError, match=message):
            bi.decompose(machine, given)
