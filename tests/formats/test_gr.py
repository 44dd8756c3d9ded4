import collections

import pytest

import jaxsemiring as js

RULES = [("NP", ["owls"], 0.75), ("NP", [], 0.25), ("ROOT", ["NP", "#", "hum"], 1.0)]


@pytest.mark.parametrize("name", ["g.gr", "g.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "3\tNP\towls\n1\tNP\t\n7\tROOT\tNP\u00a0# hum\n",
        "\ufeff# Birds\r\n\r\n1.5\tNP\towls\t2\r\n.5\tNP\t\t1\r\n\t\t\r\n1e0 \t ROOT\tNP # hum   # A remark\t\r\n",
    ],
)
def test_weights_are_relative_and_the_start_is_root(file, text, name):
    grammar = js.load(file(text, name))
    assert (grammar.rules, grammar.start) == (RULES, "ROOT")


def test_without_root_the_start_is_the_first_left_side(file):
    assert js.load(file("1\tS\tA\n1\tA\ta\n")).start == "S"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Nothing\n", "no rules"),
        ("1 S a b\n", "line 1: .*with tabs between them"),
        ("1\tS\ta\n1\tS a\n", "line 2: .*one nonterminal"),
        ("1\tS\ta\tb\tc\n", "line 1: a rule is"),
        ("1\tS\t\tNP VP\n", "may be the right side"),
        ("1\tS\ta\n-1\tS\tb\n", "line 2: .*not negative"),
        ("1\tS\tA\n0\tA\tb\n", "line 2: .*those of A sum to 0"),
        ("1\tS\ta\n0,5\tS\tb\n", "line 2: .*not a number"),
    ],
)
def test_a_malformed_grammar_names_its_line(file, text, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load(file(text, "g.gr"))


def test_it_is_not_written(file, tmp_path):
    with pytest.raises(ValueError, match="written as json, nltk; not gr"):
        js.save(tmp_path / "h.gr", js.load(file("1\tS\ta\n")))


def test_white_and_cotterells_language(data):
    path = data / "grammars/base-grammar.gr"
    grammar, totals = js.load(path), collections.Counter()
    for left, _, weight in grammar.rules:
        totals[left] += weight
    assert (grammar.start, len(grammar.rules)) == (
        "ROOT",
        sum(map(bool, map(str.strip, path.read_text().splitlines()))),
    )
    assert list(totals.values()) == pytest.approx([1] * len(totals), abs=1e-5)
