"""The built-in grammars, against their languages as Python defines them."""

import itertools
import re
from collections import Counter

import pytest

import jaxsemiring as js


def derivations(grammar, longest):
    """Each string of at most so many symbols and its weight, once for each of its derivations."""
    expansions = {left: [rule[1:] for rule in grammar.rules if rule[0] == left] for left in grammar.nonterminals}
    least = dict.fromkeys(expansions, longest + 1)
    for left in [*expansions] * len(expansions):
        least[left] = min(sum(least.get(symbol, 1) for symbol in right) for right, _ in expansions[left])
    waiting = [((), (grammar.start,), 1.0)]
    while waiting:
        done, rest, weight = waiting.pop()
        if len(done) + sum(least.get(symbol, 1) for symbol in rest) > longest:
            continue
        if not rest:
            yield done, weight
        elif rest[0] in expansions:
            waiting += [(done, (*right, *rest[1:]), weight * p) for right, p in expansions[rest[0]]]
        else:
            waiting.append(((*done, rest[0]), rest[1:], weight))


def is_balanced(text):
    shorter = re.sub(r"\(\)|\[\]", "", text)
    return not text or (shorter != text and is_balanced(shorter))


def is_expression(text):
    shorter = re.sub(r"\(\d\)|\d[-+*/]\d", "0", text)
    return is_expression(shorter) if shorter != text else bool(re.fullmatch(r"\d", text))


@pytest.mark.parametrize(
    ("name", "longest", "accepts"),
    [
        ("dyck", 6, is_balanced),
        ("palindromes", 7, lambda text: text == text[::-1]),
        ("anbn", 8, lambda text: text == "a" * (len(text) // 2) + "b" * (len(text) // 2)),
        ("arithmetic", 3, is_expression),
    ],
)
def test_each_string_of_the_language_has_one_derivation(name, longest, accepts):
    grammar = js.named(name)
    strings = (s for size in range(longest + 1) for s in itertools.product(grammar.alphabet, repeat=size))
    assert Counter(s for s, _ in derivations(grammar, longest)) == Counter(s for s in strings if accepts("".join(s)))


def test_english_agrees_across_embedded_clauses():
    whole = js.named("english")
    kept = {"the", "that", "near", "cat", "cats", "sleeps", "sleep", "sees", "see", *whole.nonterminals}
    small = js.Grammar.from_rules([rule for rule in whole.rules if kept.issuperset(rule[1])])
    found = Counter(" ".join(words) for words, _ in derivations(small, 11))
    assert set(found.values()) == {1}
    for first, second, third in itertools.product(["see", "sees"], ["see", "sees"], ["sleep", "sleeps"]):
        sentence = f"the cat that the cats that the cat {first} {second} {third}"
        assert (sentence in found) == ((first, second, third) == ("sees", "see", "sleeps"))
    assert ("the cat near the cats sleeps" in found, "the cat near the cats sleep" in found) == (True, False)


@pytest.mark.parametrize(
    ("name", "parameters", "length"),
    [
        ("dyck", {"k": 6, "p": 0.25}, 1),
        ("palindromes", {"k": 3}, 8.5),
        ("anbn", {"p": 0.5}, 2),
        ("arithmetic", {}, 171 / 29),
        ("english", {}, 185 / 26),
    ],
)
def test_each_is_a_distribution_with_a_finite_mean_length(name, parameters, length):
    grammar = js.named(name, **parameters)
    assert js.pathsum(grammar) == pytest.approx(1, rel=1e-6)
    assert js.expected_length(grammar) == pytest.approx(length, rel=1e-5)


def test_brackets_past_the_fourth_kind_are_numbered():
    assert set(js.named("dyck", k=5).alphabet) == {*"()[]{}<>", "(4", ")4"}
    assert js.named("dyck", spelling="flare").alphabet == ("(0", "(1", ")0", ")1")


def test_the_names_of_machines_and_of_grammars_are_apart():
    assert not set(js.names()) & set(js.names("grammar"))
    with pytest.raises(ValueError, match="kind must be 'machine' or 'grammar'"):
        js.names("grammars")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"k": 0}, "k must be at least 1"),
        ({"k": 1.5}, "k must be one whole number"),
        ({"p": 0.5}, "below 0.5"),
        ({"p": "0.1"}, "p must be one number"),
        ({"spelling": "round"}, "spelling must be"),
        ({"depth": 3}, "dyck has no parameter 'depth'; it takes k, p, spelling"),
    ],
)
def test_a_bad_parameter_is_named(parameters, cause):
    with pytest.raises(ValueError, match=cause):
        js.named("dyck", **parameters)
