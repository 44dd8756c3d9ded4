"""Sentence markers and unknown words, under n-gram models."""

import io

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.formats.ngrams import BASE

MODEL = js.load(io.BytesIO(BASE.encode()))
MARKED = [text.split() for text in ("<s> x y </s>", "<s> <s> x q", "<s> </s>", "", "x y </s>")]
PLAIN = [text.split() for text in ("x y", "x <unk>", "", "", "x y")]
SCORES = np.log(10) * np.array([-0.95, -2.2, -0.8, -0.8, -0.95])  # Added up from the file.


def test_markers_change_nothing_and_an_unknown_word_is_unk():
    marked, plain = map(js.Corpus.from_strings, (MARKED, PLAIN))
    np.testing.assert_allclose(js.string_weight(MODEL, MARKED), SCORES, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(js.string_weight)(MODEL, marked), SCORES, rtol=1e-6)
    for score in js.log_prob, js.next_log_probs:
        np.testing.assert_array_equal(score(MODEL, marked), score(MODEL, plain))
    assert js.best_paths(MODEL, 1, MARKED[1]) == js.best_paths(MODEL, 1, PLAIN[1])


def test_markers_that_only_the_symbol_table_has_are_left_out():
    listed = MODEL.replace(alphabet=[*MODEL.alphabet, "<s>", "</s>"])
    np.testing.assert_allclose(js.string_weight(listed, MARKED), SCORES, rtol=1e-6)


def test_a_machine_that_reads_a_marker_gets_it():
    m = js.Automaton.from_arcs([(0, 1, "<s>", 0.5)], {0: 1.0}, {1: 1.0})
    assert js.string_weight(m, [["<s>"], []]).tolist() == [0.5, 0]


@pytest.mark.parametrize(("text", "options"), [("x </s> <s> y", {}), ("x q", {"unknown": ""})])
def test_what_is_not_read_as_unk(text, options):
    with pytest.warns(UserWarning, match="unknown symbols"):
        assert js.string_weight(MODEL, [text.split()], **options).tolist() == [-np.inf]


def test_a_text_with_markers_fits_the_same_model():
    plain = [[word for word in string if word not in ("<s>", "</s>")] for string in MARKED]
    found, right = (js.fit_ngram(js.Corpus.from_strings(strings)) for strings in (MARKED, plain))
    assert found.alphabet == right.alphabet
    jax.tree.map(np.testing.assert_array_equal, found, right)


def test_a_marker_inside_a_sentence_is_not_fitted_unless_it_is_a_symbol():
    corpus = js.Corpus.from_strings([["x"], ["x", "</s>", "y"]])
    with pytest.raises(ValueError, match=r"string 1 has the marker </s> inside it.*markers=False"):
        js.fit_ngram(corpus)
    assert js.fit_ngram(corpus, markers=False).alphabet == corpus.alphabet


def test_a_long_sentence_needs_logarithms():
    sentence = [f"w{index}" for index in range(400)]
    model = js.fit_ngram(js.Corpus.from_strings([sentence]), 1)
    with pytest.raises(ValueError, match=r"\.to\(Log\(\)\)"):
        js.string_weight(model, [sentence[:20]])
    assert js.string_weight(model.to(js.Log()), [sentence[:20]])[0] == pytest.approx(-21 * np.log(401))
