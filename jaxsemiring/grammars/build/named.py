"""Built-in grammars, for studies of nesting and recursion. Each is unambiguous, and has a finite mean length."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import checked_probabilities, static_count
from jaxsemiring.strings.alphabet import letters

_Rules = list[tuple[str, list[str], float]]

_MOST_KINDS = 10_000
_BRACKETS = ("()", "[]", "{}", "<>")
_SPELLINGS = ("brackets", "flare")


def _dyck(k: int = 2, p: float = 0.4, spelling: str = "brackets") -> Grammar:
    """Balanced brackets of k kinds. At each place a bracket opens with probability p."""
    k = static_count(k, "k", 1, _MOST_KINDS)
    (p,) = checked_probabilities(p, "p", below=0.5)  # Then the mean length is finite.
    if spelling not in _SPELLINGS:
        raise ValueError(f"spelling must be {' or '.join(map(repr, _SPELLINGS))}, not {spelling!r:.60}")
    pairs: list[Any] = [(f"({kind}", f"){kind}") for kind in range(k)]
    if spelling == "brackets":
        pairs[: len(_BRACKETS)] = _BRACKETS[:k]
    nested = [("S", [opening, "S", closing, "S"], p / k) for opening, closing in pairs]
    return Grammar.from_rules([*nested, ("S", [], 1 - p)])


def _palindromes(k: int = 2, p: float = 0.8) -> Grammar:
    """Over k letters. Another pair is added with probability p, and odd and even lengths are equally likely."""
    k, (p,) = static_count(k, "k", 1, _MOST_KINDS), checked_probabilities(p, "p")
    pairs = [("S", [letter, "S", letter], p / k) for letter in letters(k)]
    middles = [("S", [letter], (1 - p) / (2 * k)) for letter in letters(k)]
    return Grammar.from_rules([*pairs, *middles, ("S", [], (1 - p) / 2)])


def _anbn(p: float = 0.8) -> Grammar:
    """n times a and then n times b, where n has the probability (1 - p) p^n."""
    (p,) = checked_probabilities(p, "p")
    return Grammar.from_rules([("S", ["a", "S", "b"], p), ("S", [], 1 - p)])


def _arithmetic() -> Grammar:
    """Expressions over single digits, with the usual precedence. Operators group from the left."""
    return Grammar.from_rules(
        [
            *_choices("Sum", {"Sum + Product": 0.15, "Sum - Product": 0.15, "Product": 0.7}),
            *_choices("Product", {"Product * Factor": 0.2, "Product / Factor": 0.1, "Factor": 0.7}),
            *_choices("Factor", {"( Sum )": 0.2, "Digit": 0.8}),
            *_words("Digit", "0 1 2 3 4 5 6 7 8 9"),
        ]
    )


def _english() -> Grammar:
    """Verbs agree in number with their subjects, across prepositional phrases and relative clauses.

    An `ObjectRelative` puts a clause between a noun and its verb: "the cat that the dogs chase sleeps".
    """
    rules = _choices("S", {"NP_sg VP_sg": 0.5, "NP_pl VP_pl": 0.5})
    for n in ("sg", "pl"):
        noun = f"Det_{n} N_{n}"
        modified = {f"{noun} PP": 0.15, f"{noun} SubjectRelative_{n}": 0.1, f"{noun} ObjectRelative": 0.15}
        rules += _choices(f"NP_{n}", {noun: 0.6, **modified})
        rules += _choices(f"VP_{n}", {f"Intransitive_{n}": 0.5, f"Transitive_{n} NP": 0.5})
        rules += _choices(f"SubjectRelative_{n}", {f"that VP_{n}": 1.0})
    rules += _choices("ObjectRelative", {"that NP_sg Transitive_sg": 0.5, "that NP_pl Transitive_pl": 0.5})
    rules += _choices("NP", {"NP_sg": 0.5, "NP_pl": 0.5})
    rules += _choices("PP", {"P NP": 1.0})
    lexicon = {
        "Det_sg": "the a every",
        "Det_pl": "the some many",
        "N_sg": "cat dog bird child farmer teacher",
        "N_pl": "cats dogs birds children farmers teachers",
        "Intransitive_sg": "sleeps runs sings waits",
        "Intransitive_pl": "sleep run sing wait",
        "Transitive_sg": "sees chases likes follows",
        "Transitive_pl": "see chase like follow",
        "P": "near behind beside",
    }
    for category, words in lexicon.items():
        rules += _words(category, words)
    return Grammar.from_rules(rules)


def _choices(left: str, weights: Mapping[str, float]) -> _Rules:
    """A rule for each right side, which has spaces between its symbols."""
    return [(left, right.split(), weight) for right, weight in weights.items()]


def _words(left: str, words: str) -> _Rules:
    """A rule for each word, all equally likely."""
    return _choices(left, dict.fromkeys(words.split(), 1 / len(words.split())))


GRAMMARS: dict[str, Callable[..., Grammar]] = {
    "dyck": _dyck,
    "palindromes": _palindromes,
    "anbn": _anbn,
    "arithmetic": _arithmetic,
    "english": _english,
}
