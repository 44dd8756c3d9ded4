import itertools
import re

import numpy as np
import pytest

import jaxsemiring as js


def navigates(word):
    return bool(re.fullmatch(r"[<=>]*\d", word)) and (word.count(">") - word.count("<")) % 5 == int(word[-1])


def computes(word):
    if not re.fullmatch(r"\d([-+*]\d)*=\d", word):
        return False
    value = int(word[0])
    for sign, digit in re.findall(r"([-+*])(\d)", word):
        value = {"+": value + int(digit), "-": value - int(digit), "*": value * int(digit)}[sign]
    return value % 5 == int(word[-1])


def balances(word):
    depths = itertools.accumulate(1 if bracket in "([" else -1 for bracket in word)
    shallow = max(depths, default=0) <= 3
    while (shorter := word.replace("()", "").replace("[]", "")) != word:
        word = shorter
    return shallow and not word


def has_no_odd_zeros_after_odd_ones(word):
    odd_runs = "".join(bit for bit, run in itertools.groupby(word) if len(list(run)) % 2)
    return "10" not in odd_runs


# The alphabet, the longest strings to try, and the language.
LANGUAGES = {
    "parity": ("01", 10, lambda word: word.count("1") % 2 == 1),
    "even-pairs": ("01", 10, lambda word: (word.count("01") + word.count("10")) % 2 == 0),
    "repeat-01": ("01", 10, lambda word: word == "01" * (len(word) // 2)),
    "cycle-navigation": ("01234<=>", 6, navigates),
    "modular-arithmetic": ("*+-01234=", 5, computes),
    "dyck-2-3": ("()[]", 8, balances),
    "first": ("01", 10, lambda word: word.startswith("1")),
    "tomita-1": ("01", 10, lambda word: "0" not in word),
    "tomita-2": ("01", 10, lambda word: word == "10" * (len(word) // 2)),
    "tomita-3": ("01", 12, has_no_odd_zeros_after_odd_ones),
    "tomita-4": ("01", 10, lambda word: "000" not in word),
    "tomita-5": ("01", 10, lambda word: word.count("0") % 2 == word.count("1") % 2 == 0),
    "tomita-6": ("01", 10, lambda word: (word.count("0") - word.count("1")) % 3 == 0),
    "tomita-7": ("01", 10, lambda word: bool(re.fullmatch("0*1*0*1*", word))),
}


def acceptance(machine):
    symbols = [machine.alphabet[label] for label in machine.label.tolist()]
    after = dict(zip(zip(machine.source.tolist(), symbols, strict=True), machine.target.tolist(), strict=True))
    assert len(after) == len(symbols)
    final = np.flatnonzero(machine.final).tolist()

    def accepts(word):
        state = 0
        for symbol in word:
            state = after.get((state, symbol))
        return state in final

    return accepts


@pytest.mark.parametrize("name", LANGUAGES)
def test_accepts_its_language_uniformly(name):
    (alphabet, longest, predicate), machine = LANGUAGES[name], js.named(name)
    assert machine.alphabet == tuple(alphabet)
    words = ["".join(word) for size in range(longest + 1) for word in itertools.product(alphabet, repeat=size)]
    assert list(filter(acceptance(machine), words)) == list(filter(predicate, words))

    source, (weights, initial, final) = np.asarray(machine.source), map(np.asarray, machine.params)
    share = 1 / (np.bincount(source, minlength=len(final)) + (final > 0))
    np.testing.assert_allclose(weights, share[source], rtol=1e-6)
    np.testing.assert_allclose(final, share * (final > 0), rtol=1e-6)
    assert initial.tolist() == [1] + [0] * (len(final) - 1)
    assert machine.num_states == (26 if name == "modular-arithmetic" else js.minimize(machine).num_states)


def test_long_expressions_are_read_from_left_to_right():
    digits, signs = "01234", "+-*"
    words = list(map("".join, itertools.product(digits, signs, digits, signs, digits, "=", digits)))
    assert list(filter(acceptance(js.named("modular-arithmetic")), words)) == list(filter(computes, words))


def test_every_language_is_listed():
    assert set(LANGUAGES) <= set(js.names())


def test_unknown_names_and_parameters_are_refused():
    with pytest.raises(ValueError, match=r"no built-in machine 'tomita-8'.*tomita-7"):
        js.named("tomita-8")
    with pytest.raises(ValueError, match="parity has no parameter 'p'; it takes none"):
        js.named("parity", p=0.5)
