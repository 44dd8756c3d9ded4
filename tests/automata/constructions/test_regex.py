import re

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
    ("alphabet", "patterns"),
    [
        ("04*+-", ["[0-4]([*+-][0-4])*", r"[-+]?\d{,2}", r"[+-0]\x34|\N{ASTERISK}", "(?P<n>0)(?#zero)4+?"]),
        ("xy^$", ["^x+$", r"\Ax|y\Z", r"\^[$^]\$", "(^x|y)*", "x$y", "x^", "(x$|y)+", "$^", "(^|x){2}y"]),
        ("x\n ", [".*", r"x$\n", r"x$\n\n", r"x\Z\n", r"$\s$", r"\n^x", r"x$\s*\Z", r"[^x]\S"]),
        ("é٣_]{", [r"\w+", r"\d\D", r"[^\W\d]", "[]_]{", "]_{1}{"]),
    ],
    ids=["classes", "anchors", "newlines", "unicode"],
)
def test_reads_a_pattern_as_re_does(alphabet, patterns):
    words = ["".join(word) for word in ref.words(alphabet, 3)]
    for pattern in patterns:
        right = [bool(re.fullmatch(pattern, word)) for word in words]
        assert ref.weigh(js.regex(pattern, alphabet), words).tolist() == right, pattern


def test_a_class_that_matches_nothing_beside_one_that_does_gets_a_warning():
    with pytest.warns(UserWarning, match=r"\[\\d\] in the pattern matches no symbol"):
        assert ref.weigh(js.regex(r"a\d*", "ab"), ["a", "ab"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a(", "cannot read"),
        ("a{3,2}", "cannot read"),
        ("az", "z in the pattern"),
        (1, "string"),
        *((pattern, "cannot have lookaround") for pattern in ("a(?=b)b", "(?<!a)b", "(?!)")),
        *((pattern, "cannot have flags") for pattern in ("(?i)a", "(?s:.)")),
        *((pattern, "cannot have word boundaries") for pattern in (r"a\b", r"a\Bb")),
        *((pattern, "cannot have backreferences") for pattern in (r"(a)\1", "(a)?(?(1)a|b)")),
        *((pattern, "cannot have atomic groups") for pattern in ("a*+a", "(?>a|ab)b")),
    ],
)
def test_bad_patterns_are_named(pattern, message):
    with pytest.raises(ValueError, match=message):
        js.regex(pattern, "ab")
