"""Grammars in NLTK's notation and as JSON."""

import gzip
import io
import json
import math

import jax
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import jaxsemiring as js
from jaxsemiring.formats import files
from jaxsemiring.numerics import device, memory

PLAIN = "S -> 'a' T [0.25]\nS -> [0.75]\nT -> S 'b' [1.0]\n"
RULES = [("S", ["a", "T"], 0.25), ("S", [], 0.75), ("T", ["S", "b"], 1.0)]

# As NLTK prints a grammar of the Penn Treebank, after chomsky_normal_form.
TREEBANK = r"""Grammar with 9 productions (start state = S)
    NP|<NN--RRB-> -> PRP$ -RRB- [1.0]
    S -> # S|<''-.> [1e-05]
    S -> ADVP|PRT , NP|<NN--RRB-> [0.5]
    S|<''-.> -> '' [1.0]
    # -> '#' [1.0]
    '' -> "''" [1.0]
    ADVP|PRT -> "'s" '1\\/2' [1.0]
    , -> ',' 'it\'s "so"' [1.0]
    PRP$ -> '|' '[0.5]' [1.0]
"""


def load(text, **options):
    return js.load(io.BytesIO(text.encode()), **options)


def written(grammar, format="nltk"):
    return "".join(files.as_text(grammar, format))


def assert_equal(first, second):
    assert jax.tree.all(jax.tree.map(np.array_equal, first, second))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff# A -> title\r\n\r\n" + PLAIN.replace("\n", " \t\r\n").rstrip(),
        "S->'a'T[.25]|[7.5e-1]# it's a comment | [\nT->S\"b\"[ 1 ]",
        "% start S  # the root\nS -> 'a' T [0.25] \\\n  # or\n  | [0.75]\nT -> [1.0] S 'b'\n\n",
        "S -> 'a' T [0.25]  # or else \\\n  | [0.75]\nT -> S \\\n'b' [1]",
        "Grammar with 3 productions (start state = S)\n" + PLAIN,
    ],
)
def test_every_spelling_gives_one_grammar(file, text):
    for content in (text, gzip.compress(text.encode())):
        assert_equal(js.load(file(content)), js.Grammar.from_rules(RULES))


def test_what_nltk_prints_of_a_treebank():
    with pytest.raises(js.FormatError, match=r"line 2: there is no rule for '-RRB-'\. .*nonterminals="):
        load(TREEBANK)
    grammar = load(TREEBANK, nonterminals=["-RRB-"])
    assert grammar.start == "S"
    assert [rule[:2] for rule in grammar.rules] == [
        ("NP|<NN--RRB->", ["PRP$", "-RRB-"]),
        ("S", ["#", "S|<''-.>"]),
        ("S", ["ADVP|PRT", ",", "NP|<NN--RRB->"]),
        ("S|<''-.>", ["''"]),
        ("#", [js.Terminal("#")]),
        ("''", [js.Terminal("''")]),
        ("ADVP|PRT", ["'s", "1\\/2"]),
        (",", [js.Terminal(","), 'it\'s "so"']),
        ("PRP$", ["|", "[0.5]"]),
    ]
    assert grammar.weights[1] == np.float32(1e-5)
    assert_equal(load(written(grammar), nonterminals=["-RRB-"]), grammar)


@pytest.mark.parametrize("empty", ["ε", "ϵ", "λ", "eps", "<epsilon>"])
def test_a_textbooks_empty_string(empty):
    assert load(f"S -> 'a' S [0.5] | {empty}[0.5]").rules == [("S", ["a", "S"], 0.5), ("S", [], 0.5)]
    assert load(f"S -> '{empty}'").rules == [("S", [empty], 1)]
    assert load(f"S -> {empty}[1]\n{empty} -> 'a' [1]").rules == [("S", [empty], 1), (empty, ["a"], 1)]


@pytest.mark.parametrize(("used", "defined"), [("NP", "Np"), ("np", "NP"), ("NPP", "NP"), ("Noun", "Nouns")])
def test_a_misspelt_nonterminal_in_json_is_not_taken_for_a_terminal(used, defined):
    document = {"rules": [["S", [used, "hum"], 1], [defined, ["owls"], 1]]}
    with pytest.raises(js.FormatError, match=f"'{used}' has no rules, but '{defined}' has.*\"alphabet\""):
        load(json.dumps(document))
    assert used in load(json.dumps(document | {"alphabet": [used, "hum", "owls"]})).alphabet


def test_a_terminal_may_be_its_nonterminal_in_lower_case():
    assert load(json.dumps({"rules": [["S", ["A", "a"], 1], ["A", ["a"], 1], ["B", ["b"], 1]]})).alphabet == ("a", "b")


@pytest.mark.parametrize("semiring", [js.Real(), js.Log(), js.Boolean()])
def test_uniform_gives_each_left_sides_rules_equal_weights(semiring):
    grammar = load("S -> 'a' S [1] | T [7] | 'b' [0] | [1]\nT -> 'c' [2]\nU -> [0]").to(semiring)
    for uniform in (js.uniform, jax.jit(js.uniform)):
        assert uniform(grammar).to(js.Real()).weights.tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3, 1, 0])


def test_without_weights_every_rule_weighs_one_and_is_written_so():
    grammar = load("\n".join(["0 -> 0| N' 'S'|", r"N' -> '\' '\times' 'New York'"]))
    assert grammar.rules[:3] == [("0", ["0"], 1), ("0", ["N'", "S"], 1), ("0", [], 1)]
    assert grammar.rules[3] == ("N'", ["\\", "\\times", "New York"], 1)
    assert "[" not in written(grammar)
    assert "[1.0]" in written(load("S -> 'a'"))


@pytest.mark.parametrize(
    ("text", "string", "weight"),
    [
        ("S -> S S [0.6] | 'x' [0.4]", "x x x", 0.04608),
        ("S -> T [0.5] | 'x' [0.5]\nT -> S [0.4] | 'y' [0.6]", "y", 0.375),
        ("%start S\nT -> 'y' [1.0]\nS -> 'x' T [1.0]", "x y", 1),
        ("%start S\nT -> 'y' [1.0]\nS -> 'x' T [1.0]", "y", 0),
        ("S -> 'S' S [0.5] | 'S' [0.5]", "S S", 0.25),
    ],
)
def test_strings_have_their_right_weights(text, string, weight):
    assert js.string_weight(load(text), [string.split()]) == pytest.approx(weight, rel=1e-6)


def test_nltks_own_grammar(data):
    grammar = js.load(data / "nltk/toy_pcfg2.pcfg")
    assert (len(grammar.rules), js.pathsum(grammar)) == (23, pytest.approx(1, rel=1e-6))
    assert js.expected_length(grammar) == pytest.approx(6.969431, rel=1e-6)
    sentence = ["Jack", "saw", "Bob", "with", "my", "cookie"]
    assert js.string_weight(grammar, [sentence]) == pytest.approx(6.519809e-06, rel=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("T -> 'c'", "line 4: an alternative of T has no weight, but one on line 1 has"),
        ("T -> 'c' [0.5] |", "line 4: .*no weight"),
        ("T -> '' [0.5]", r"line 4: '' would be a terminal .* S -> \[0.5\]"),
        ("T -> 'c [0.5]", "line 4: cannot read"),
        ("T -> \u2018c\u2019 [0.5]", "line 4: cannot read .* straight quotes"),
        ("T -> 'c' \\ [0.5]", "line 4: cannot read"),
        ("T -> 'c' [0.5", "line 4: cannot read"),
        ("T -> 'c' [0.5] S -> 'd' [0.5]", "line 4: cannot read .*one arrow"),
        ("T -> 'c' [0.5] 'd' [0.5]", "line 4: .*second weight"),
        ("T -> 'c' [0,5]", "line 4: .*decimal commas"),
        ("T -> 'c' []", "line 4: the weight '' is not a number"),
        *((f"T -> 'c' [{weight}]", "line 4: a weight is a finite number") for weight in ("-0.5", "nan", "inf")),
        ("| 'c' [0.5]", "line 4: .*end the line before this with a backslash"),
        ("T -> 'c' [0.5] \\", "line 4: .*cut short"),
        ("S T -> 'c' [0.5]", "line 4: a rule is one nonterminal"),
        ("T \u2192 'c' [0.5]", "line 4: .*the arrow ->"),
        ("'T' -> 'c' [0.5]", "line 4: a left side is a nonterminal"),
        ("T[NUM=sg] -> 'c' [0.5]", "line 4: .*features"),
        ("%start U", "line 4: the start U is on the left of no rule"),
        ("%start S\n%start T", "line 5: the start is S already"),
        ("%token a", "line 4: the only directive"),
        ("Grammar with 4 productions (start state = S)", "line 4: 4 rules are announced, but the file has 3"),
    ],
)
def test_a_malformed_grammar_names_the_place(line, cause):
    with pytest.raises(js.FormatError, match=cause):
        load(PLAIN + line)


def test_a_file_that_is_named_as_a_grammar_is_refused_as_one(file):
    with pytest.raises(js.FormatError, match="has no rules"):
        js.load(file("# nothing\n", "g.pcfg"))
    with pytest.raises(js.FormatError, match="is not AT&T text"):
        js.load(file(PLAIN), weights="score")


@pytest.mark.parametrize("text", ["S -> 'a' [1e-60] | 'b' [1.0] | 'c' [0]", "1e-60\tS\ta\n1\tS\tb\n0\tS\tc\n"])
def test_a_weight_that_real_cannot_hold_gives_a_grammar_over_log(text):
    grammar = load(text)
    assert (grammar.semiring, grammar.weights.tolist()) == (js.Log(), pytest.approx([math.log(1e-60), 0, -math.inf]))
    with pytest.raises(js.FormatError, match="line 1: a weight of 1e-400 is out of range"):
        load(text.replace("1e-60", "1e-400"))


def test_too_many_rules_are_refused_before_they_are_built(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1 << 30)
    monkeypatch.setattr(device, "is_cpu", lambda: False)  # Reading takes the host's memory, whatever the device has.
    with pytest.raises(js.TooLargeError, match="the rules of"):
        load("S -> " + "|" * 10_000_000)


def test_what_is_written_is_what_nltk_reads():
    grammar = js.Grammar.from_rules([("T", ["it's", js.Terminal("T")], 1e-7), ("S", ["T"], 0.1), ("S", [], 0.9)], "S")
    assert written(grammar) == "%start S\nT -> \"it's\" 'T' [0.0000001]\nS -> T [0.1]\nS -> [0.9]\n"
    np.testing.assert_allclose(load(written(grammar.to(js.Log()))).weights, grammar.weights, rtol=2e-6)
    with pytest.raises(ValueError, match="past the range of floats"):
        written(grammar.replace(weights=[-800, 0, 0], semiring=js.Log()))


NAMES = st.text("aS'\"\\|[]<>-#% ", min_size=1, max_size=4)
LEFTS = NAMES.map(lambda name: "S" + name.replace("[", "").replace(" ", "")) | NAMES


@example(["#", "{"], ["#"], 1.0)
@example(["{", "S"], ['"\\', "\\"], 1.0)
@given(st.lists(LEFTS, min_size=2, max_size=2), st.lists(NAMES, max_size=3), st.sampled_from([1.0, 0.5]))
def test_any_names_are_read_back_or_refused(lefts, terminals, weight):
    rules = [(lefts[0], [*map(js.Terminal, terminals), *lefts], weight), (lefts[1], lefts, 1.0), (lefts[1], [], 1.0)]
    grammar = js.Grammar.from_rules(rules)
    assert_equal(load(written(grammar, "json")), grammar)
    try:
        text = written(grammar)
    except ValueError as error:
        assume(not str(error).endswith("save the grammar as .json"))
        raise
    assert_equal(load(text), grammar)


@pytest.mark.parametrize("s", [js.Real(), js.Log(), js.Boolean()], ids=repr)
def test_json_keeps_everything(tmp_path, s):
    rules = [*RULES, ("T", ["U", js.Terminal("T")], 0.0)]
    grammar = js.Grammar.from_rules(rules, "T", alphabet=["b", "unused", "a", "T"], nonterminals=["U"]).to(s)
    js.save(tmp_path / "g.json", grammar)
    assert_equal(js.load(tmp_path / "g.json"), grammar)


def test_json_needs_only_rules_and_a_machine_may_read_that_word():
    assert_equal(load(json.dumps({"rules": RULES})), js.Grammar.from_rules(RULES))
    machine = js.Automaton.from_arcs([(0, 0, '"rules":', 0.5), (0, 0, "rules", 0.25)], {0: 1.0}, {0: 0.25})
    assert_equal(load(written(machine, "json")), machine)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 3}, "upgrade jaxsemiring"),
        ({"version": 1}, 'a grammar needs "version": 2'),
        ({"arcs": []}, "a grammar's keys are"),
        ({"start": "U"}, "on the left of no rule"),
        ({"start": 0}, '"start" is a name'),
        ({"alphabet": ["a"]}, "'b'"),
        ({"rules": {}}, '"rules" must be there, and be a list'),
        ({"rules": [["S", "a b", 1]]}, "rule 0 should be"),
        ({"rules": [["S", [None], 1]]}, "rule 0 should be"),
        ({"rules": [["S", [], "1"]]}, "a weight is a number"),
        ({"rules": [["S", [], -math.pi]]}, "the weight of rule 0"),
    ],
)
def test_malformed_json_names_the_cause(changes, cause):
    with pytest.raises(js.FormatError, match=cause):
        load(json.dumps({"rules": RULES} | changes))


def test_a_grammar_has_only_its_own_formats(tmp_path):
    with pytest.raises(ValueError, match=r"the name of a grammar ends in one of \.json, \.pcfg, \.cfg"):
        js.save(tmp_path / "g.att", load(PLAIN))
    with pytest.raises(ValueError, match="a grammar is written as json, nltk; not dot"):
        js.save(tmp_path / "g", load(PLAIN), format="dot")
