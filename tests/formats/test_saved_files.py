"""Files that released versions wrote. Every later version must open them, so they are never made again."""

from pathlib import Path

import numpy as np

import jaxsemiring as js

SAVED = Path(__file__).with_name("saved")
ALPHABET = ("é", "0", "a b", "unused")


def test_version_1_of_a_machine():
    m = js.load(SAVED / "machine-1.json")
    assert (m.semiring, m.alphabet, m.has_epsilon) == (js.Log(), ALPHABET, True)
    assert (m.source.tolist(), m.target.tolist(), m.label.tolist()) == ([0, 0, 1, 1], [1, 1, 1, 0], [-1, 2, 0, 1])
    assert m.weights.tolist() == [-0.5, -1.25, -2, -np.inf]
    assert (m.initial.tolist(), m.final.tolist()) == ([0, -3, -np.inf], [-np.inf, -0.75, -np.inf])


def test_the_same_machine_as_att_text():
    m = js.load(SAVED / "machine-1.att")
    assert (m.alphabet, m.label.tolist()) == (ALPHABET, [-1, 2, 0, 1, -1, -1])
    assert (m.weights.tolist(), m.initial.tolist()) == ([-0.5, -1.25, -2, -np.inf, 0, -3], [-np.inf] * 3 + [0])


def test_version_1_of_a_batch_of_corpora():
    batch = js.load_corpus(SAVED / "corpora-1.npz")
    assert (batch.alphabet, batch.status.tolist()) == (ALPHABET, [js.Status.OK, js.Status.OVERFLOW])
    assert [corpus.strings() for corpus in batch] == [[["a b", "é"], []], [[], []]]
    assert (batch.arcs.tolist(), batch.path_lengths.tolist()) == ([[1, 2, 0, -1], [-1] * 4], [[2, 1], [0, 0]])
