"""Files that released versions wrote. Every later version must open them, so they are never made again."""

from pathlib import Path

import numpy as np
import pytest

import jaxsemiring as js

SAVED = Path(__file__).with_name("saved")
ALPHABET = ("é", "0", "a b", "unused")


def test_version_1_of_a_machine():
    m = js.load(SAVED / "machine-1.json")
    assert (m.semiring, m.alphabet, m.has_epsilon) == (js.Log(), ALPHABET, True)
    assert (m.source.tolist(), m.target.tolist(), m.label.tolist()) == ([0, 0, 1, 1], [1, 1, 1, 0], [-1, 2, 0, 1])
    assert m.weights.tolist() == [-0.5, -1.25, -2, -np.inf]
    assert (m.initial.tolist(), m.final.tolist()) == ([0, -3, -np.inf], [-np.inf, -0.75, -np.inf])


def test_version_2_of_a_machine_with_backoff():
    m = js.load(SAVED / "backoff-2.json")
    assert (m.semiring, m.alphabet, m.label.tolist()) == (js.Log(), ALPHABET, [0, 1, js.BACKOFF, 1, js.BACKOFF])
    assert (m.source.tolist(), m.target.tolist()) == ([0, 0, 1, 1, 2], [1, 0, 0, 1, 0])
    assert (m.weights.tolist(), m.initial.tolist()) == ([-1.25, -2, -0.5, -np.inf, 0.25], [-np.inf, -np.inf, 0])
    assert (m.final.tolist(), m.stops.tolist()) == ([-0.75, -np.inf, -np.inf], [True, True, False])


def test_version_2_of_a_transducer():
    t = js.load(SAVED / "transducer-2.json")
    assert (t.semiring, t.input_alphabet, t.output_alphabet) == (js.Real(), ALPHABET, ("y", "x"))
    assert (t.source.tolist(), t.target.tolist()) == ([0, 1, 1], [1, 1, 0])
    assert (t.input_label.tolist(), t.output_label.tolist()) == ([2, -1, 0], [1, 0, -1])
    assert [part.tolist() for part in t.params] == [[0.5, 0.25, 0], [1, 0, 0], [0, 0.75, 0]]


@pytest.mark.parametrize("name", ["grammar-2.json", "grammar.pcfg"])
def test_a_grammar(name):
    g = js.load(SAVED / name)
    assert (g.semiring, g.start, g.alphabet) == (js.Real(), "S", ("S", "a b", "it's", "é"))
    assert g.rules == [("T", ["it's", js.Terminal("S")], 2**-20), ("S", ["é", "T", "a b", "S"], 0.25), ("S", [], 3)]


def test_a_machine_of_version_1_is_saved_as_version_2_and_loses_nothing(tmp_path):
    js.save(tmp_path / "m.json", js.load(SAVED / "machine-1.json"))
    right = (SAVED / "machine-1.json").read_bytes().replace(b'"version": 1', b'"version": 2')
    assert (tmp_path / "m.json").read_bytes() == right


def test_the_same_machine_as_att_text():
    m = js.load(SAVED / "machine-1.att")
    assert (m.alphabet, m.label.tolist()) == (ALPHABET, [-1, 2, 0, 1, -1, -1])
    assert (m.weights.tolist(), m.initial.tolist()) == ([-0.5, -1.25, -2, -np.inf, 0, -3], [-np.inf] * 3 + [0])


def test_version_1_of_a_batch_of_corpora():
    batch = js.load_corpus(SAVED / "corpora-1.npz")
    assert (batch.alphabet, batch.status.tolist()) == (ALPHABET, [js.Status.OK, js.Status.OVERFLOW])
    assert [corpus.strings() for corpus in batch] == [[["a b", "é"], []], [[], []]]
    assert (batch.arcs.tolist(), batch.path_lengths.tolist()) == ([[1, 2, 0, -1], [-1] * 4], [[2, 1], [0, 0]])


def test_version_2_of_corpora_still_know_their_models():
    rules = [("S", ["é", "S"], 0.5), ("S", [], 0.5)]
    derived = js.load_corpus(SAVED / "corpus-2.npz")
    assert (derived.conditioned.tolist(), js.Grammar.from_rules(rules).trees(derived)) == (True, ["(S é (S))"] * 2)
    arcs = [(0, 1, None, 0.5), (1, 2, "é", 1.0)]
    batch = js.load_corpus(SAVED / "corpora-2.npz")
    machine = js.Automaton.from_arcs(arcs, {0: 1.0}, {2: 1.0})
    assert (batch.conditioned.tolist(), js.occurrences(machine, js.State(2), batch[1]).tolist()) == ([False] * 2, [1])
    assert (derived.fingerprint[0], batch.fingerprint[1, 0]) == (2, 2)


def test_version_1_of_token_ids():
    corpus = js.load_corpus(SAVED / "corpus-1.bin")
    assert (corpus.alphabet, corpus.strings()) == (ALPHABET, [["a b", "é"], [], ["0"]])
