import re
import subprocess
import sys

import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref

WORDS = ["".join(word) for word in ref.words("abc", 5)]


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", ".", "[ab]", "[^a]", "[b-z]", r"\w", "()"])
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, rng.integers(depth))
    repeat = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{2,}", "{0}", "*?"])
    return rng.choice([first + second, f"({first}|{second})", f"({first}){repeat}", f"{second}(?:{first}){repeat}"])


def test_agrees_with_re():
    rng = np.random.default_rng(0)
    for pattern in ["", "a|", "(a*b)?", "a*|b", "a?b*", "(a|b*)c", *(random_pattern(rng, 3) for _ in range(60))]:
        machine = js.regex(pattern, "cab")
        assert (machine.semiring, machine.alphabet) == (js.Boolean(), ("c", "a", "b"))
        assert ref.is_deterministic(machine)
        assert ref.weigh(machine, WORDS).tolist() == [bool(re.fullmatch(pattern, word)) for word in WORDS], pattern


def test_is_minimal_and_bounded():
    assert js.regex("(a|b)*a(a|b){5}", "ab").num_states == 64
    with pytest.raises(js.TooLargeError, match="max_states"):
        js.regex("(a|b)*a(a|b){40}", "ab", max_states=500)


def test_long_symbols_match_only_wildcards():
    machine = js.regex("a.[^b]", ["a", "b", "ab"])
    assert ref.weigh(machine, [["a", "ab", "ab"], ["ab", "a", "a"], ["a", "a", "b"]]).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("a(", "cannot read"), ("a{3,2}", "cannot read"), ("az", "z in the pattern"), ("^a", "anchors"), (1, "string")],
)
def test_bad_patterns_are_named(pattern, message):
    with pytest.raises(ValueError, match=message):
        js.regex(pattern, "ab")


def test_the_parser_is_loaded_lazily():
    code = "import sys, jaxsemiring.automata.regex; print('greenery' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
