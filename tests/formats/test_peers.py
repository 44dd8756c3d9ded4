"""The recipes of `docs/coming-from.md`, beside the other tool where that is installed."""

import re
from pathlib import Path

import pytest

import jaxsemiring as js
from jaxsemiring.grammars.trees import tree_text

PAGE = (Path(__file__).parents[2] / "docs/coming-from.md").read_text(encoding="utf-8")


def test_a_transducer_from_pynini_has_characters_as_its_symbols(tmp_path, monkeypatch):
    pynini = pytest.importorskip("pynini")
    assert pynini.cross("ab", "c").print().split()[2:4] == ["97", "99"]
    monkeypatch.chdir(tmp_path)
    names = {"pynini": pynini, "js": js, "Path": Path}
    exec(re.search(r"```python\n(table = pynini.*?)```", PAGE, re.DOTALL)[1], names)
    assert (names["cross"].input_alphabet, names["cross"].output_alphabet) == (("a", "b"), ("c",))


def test_nltks_unigrams_are_not_smoothed_and_ours_are():
    lm = pytest.importorskip("nltk.lm")
    theirs = lm.WittenBellInterpolated(1)
    theirs.fit([[("a",), ("a",), ("</s>",)]], ["a", "b", "</s>"])
    assert (theirs.score("a"), theirs.score("b")) == (pytest.approx(2 / 3), 0)
    ours = js.fit_ngram(js.Corpus.from_strings([["a", "a"]], "ab"), 1)
    assert ours.weights.tolist() == pytest.approx([(2 + 2 / 3) / 5, (2 / 3) / 5])


def test_nltk_reads_our_trees_with_the_same_leaves():
    nltk = pytest.importorskip("nltk")
    words = ["(", "n't", '"', "[", "{", "f(x)", ")", "\\"]
    tree = nltk.Tree.fromstring(tree_text(js.Grammar.from_rules([("S", ["E", *words], 1), ("E", [], 1)]), [0, 1]))
    assert [leaf.replace("-LRB-", "(").replace("-RRB-", ")") for leaf in tree.leaves()] == words
