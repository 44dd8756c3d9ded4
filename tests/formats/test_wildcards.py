import itertools
import re

import pytest

import jaxsemiring as js
from tests.transducers import reference as ref

ID, ANY = "@_IDENTITY_SYMBOL_@", "@_UNKNOWN_SYMBOL_@"
# The rule `a -> b || c _`.
RULE = f"0 0 a a\n0 0 b b\n0 0 {ID} {ID}\n0 1 c c\n1 0 a b\n1 0 b b\n1 0 {ID} {ID}\n1 1 c c\n0\n1\n"


def test_a_rewrite_rule_rewrites_as_a_regular_expression_does(file):
    rule = js.load(file(RULE), side="both", alphabet="xacyb")
    assert rule.input_alphabet == rule.output_alphabet == tuple("xacyb")
    moves = {(source, read): (target, written) for source, target, read, written, _ in ref.arcs_of(rule)[0]}
    assert len(moves) == len(rule.source) == 10
    for text in map("".join, itertools.product("abcxy", repeat=3)):
        state, output = 0, ""
        for symbol in text:
            state, written = moves[state, symbol]
            output += written
        assert output == re.sub("(?<=c)a", "b", text)


def test_each_wildcard_stands_for_the_symbols_that_neither_side_names(file):
    path = file(f"0 1 {ANY} {ANY}\n1 2 a {ANY}\n2 3 {ANY} @0@\n3 4 @0@ b\n4\n")
    arcs = ref.arcs_of(js.load(path, side="both", alphabet="abxy"))[0]
    right = [(0, "x", "y"), (0, "y", "x"), (1, "a", "x"), (1, "a", "y"), (2, "x", None), (2, "y", None), (3, None, "b")]
    assert [(source, read, written) for source, _, read, written, _ in arcs] == right
    assert js.load(path, side="input", alphabet="abxy").label.tolist() == [2, 3, 0, 0, 2, 3, -1]
    assert js.load(path, side="output", alphabet="ab").source.tolist() == [3]


def test_an_acceptor_keeps_its_weights(file):
    m = js.load(file(f"0 1 {ANY} 0.5\n0 1 a 2\n1\n"), alphabet="xy")
    assert (m.alphabet, m.label.tolist(), m.weights.tolist()) == (("x", "y", "a"), [0, 1, 2], [-0.5, -0.5, -2])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (RULE, {"side": "both"}, "line 3: .*alphabet="),
        (f"0 1 {ID} a", {"side": "both", "alphabet": "x"}, "must be on both sides"),
        (f"0 1 {ANY} {ANY}", {"alphabet": "xy"}, "two different symbols; pass side="),
        (f"0 1 {ANY} {ANY}", {"side": "both", "alphabet": list(map(str, range(5000)))}, "more arcs than the limit"),
    ],
)
def test_what_cannot_be_expanded(file, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        js.load(file(text), **options)
