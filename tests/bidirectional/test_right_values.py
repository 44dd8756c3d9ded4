"""The models of Shopov and Gerdjikov, against their closed forms."""

import re

import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from tests.automata.constructions import reference as ref
from tests.bidirectional.examples import RATES, words

PROBABILITIES = {
    "p": {"": 1 / 2, "010": 1 / 128},
    "p-bar": {"": 0, "0": 1 / 6, "010": 1 / 96, "011": 2 / 81},
    "p-tilde": {"0": 0, "01": 1 / 8, "010": 1 / 36, "110": 3 / 100},
}


@pytest.mark.parametrize("name", PROBABILITIES)
def test_probabilities(name):
    machine, strings, expected = js.named(name), words(*PROBABILITIES[name]), list(PROBABILITIES[name].values())
    np.testing.assert_allclose(ref.weigh(machine, strings), expected, rtol=1e-6)
    np.testing.assert_allclose(np.exp(js.log_prob(machine, strings)), expected, rtol=1e-6)
    np.testing.assert_allclose(np.exp(bi.bimachine(machine).log_prob(strings)), expected, rtol=1e-6)
    np.testing.assert_allclose(ref.weigh(bi.decompose(machine).to_machine(), strings), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "drifts", "least"), [("p", (1, 1), 1), ("p-bar", (4 / 3, 1), 3), ("p-tilde", (4 / 3, 5 / 3), 3)]
)
def test_sequentiality_and_lookahead(name, drifts, least):
    machine = js.named(name)
    assert bi.ambiguity(machine) is None
    for reverse, ratio in zip((False, True), drifts, strict=True):
        assert bi.sequentiality(machine, reverse)[:2] == (ratio == 1, pytest.approx(np.log(ratio), abs=1e-6))
    assert bi.lookahead(machine)[:2] == (least, True)


def test_masked_letters():
    assert np.exp(bi.mask_log_probs(js.named("p-bar"), ["0", "1", bi.MASK]))[2, 0] == pytest.approx(27 / 91)
    assert np.exp(bi.mask_log_probs(js.named("p-tilde"), [bi.MASK, "1", "0"]))[0, 0] == pytest.approx(25 / 52)


@pytest.mark.parametrize(("n", "sizes"), {1: (16, 7, 11), 2: (30, 9, 15), 3: (56, 11, 19), 4: (106, 13, 23)}.items())
def test_the_sizes_of_the_family(n, sizes):
    machine = js.named("p-family", n=n)
    latent = bi.decompose(machine, bi.family_encoder(n))
    assert (js.minimize(machine).num_states, latent.encoder.num_states, latent.generator.num_states) == sizes


def test_the_family_and_its_decomposition_have_the_closed_form():
    machine, strings = js.named("p-family", n=1, p=0.3), ref.words("01", 8)
    matches = [re.fullmatch(r"(.).\1(.*)(.).\3", "".join(string)) for string in strings]
    expected = [0.4 / 16 * 0.3 ** len(match[2]) if match else 0 for match in matches]
    for model in (machine, bi.decompose(machine, bi.family_encoder(1)).to_machine()):
        np.testing.assert_allclose(ref.weigh(model, strings), expected, rtol=1e-5)


def test_the_family_stays_small_where_its_subsets_cannot_be_built():
    machine = js.named("p-family", n=12)
    assert bi.decompose(machine, bi.family_encoder(12)).generator.num_states == 55
    assert bi.lookahead(machine)[:2] == (1, True)


def inconsistent(word, position):
    """The conditionals of Theorem B.3."""
    a = 1 / 2
    if len(word) in (2, 3) and position == 0 and word[-1] == "a":
        a = 3 / 4
    if len(word) in (2, 3) and position == len(word) - 1:
        a = 3 / 4 if word[0] == "a" or len(word) == 2 else 1 / 4
    return np.log([a, 1 - a])


def test_inconsistent_conditionals_whose_model_sums_to_one():
    strings = ref.words(longest=4)
    given_length = np.exp(bi.confix_log_prob(inconsistent, "ab", strings, inconsistent=True))
    np.testing.assert_allclose(np.bincount(list(map(len, strings)), given_length), [1, 1, 20 / 21, 16 / 15, 1])
    mixed = bi.confix_log_prob(inconsistent, "ab", strings, {2: 7 / 12, 3: 5 / 12}, inconsistent=True)
    assert np.exp(mixed).sum() == pytest.approx(1)
    for length in 2, 3:
        with pytest.raises(ValueError, match=f"length {length} .*inconsistent=True"):
            bi.confix_log_prob(inconsistent, "ab", [["a"] * length])
    assert np.isfinite(bi.confix_log_prob(inconsistent, "ab", [[], ["a"], ["a"] * 4])).all()
    checks = [bi.check_consistency(inconsistent, "ab", length) for length in range(5)]
    assert [check.holds for check in checks] == [True, True, False, False, True]
    np.testing.assert_allclose(np.exp([check.log_ratio for check in checks]), [1, 1, 3, 3, 1])


@pytest.mark.parametrize(("p", "low", "high"), [((1 / 3, 1 / 4, 1 / 5, 1 / 6), 3.5e-4, 4e-4), (RATES, 5.5e-2, 6.5e-2)])
def test_what_a_memory_of_eight_letters_loses(p, low, high):
    """It holds the first letter and the last seven, so it confuses the prefixes of eight letters or more.

    The middle letters of a prefix do not matter, so i j j j ... stands for all 2^(length - 2) that begin and end alike.
    """
    strings, lengths = [[i] + [j] * 511 for i in "01" for j in "01"], np.arange(8, 512)
    rows = np.asarray(js.next_log_probs(js.named("p-tilde", p=p), js.Corpus.from_strings(strings)), float)[:, :-1]
    taken = np.take_along_axis(rows, np.array(strings, int)[..., None], 2).cumsum(1)
    joint = np.exp(taken[:, lengths - 1] + (lengths[:, None] - 2) * np.log(2) + rows[:, lengths])
    best = joint.sum(1, keepdims=True) / joint.sum((1, 2), keepdims=True)
    assert low < np.sum(joint * (rows[:, lengths] - np.log(best))) < high


def test_parameters():
    machine = js.named("p-tilde", w=[[0.1, 0.2], [0.3, 0.4]], p=RATES)
    np.testing.assert_allclose(ref.weigh(machine, words("00", "110")), [0.1 * 0.02, 0.3 * 0.4 * 0.2], rtol=1e-6)
    bad = [("p", {"p": 0.5}), ("p", {"p": "x"}), ("p-bar", {"w": 1}), ("p-bar", {"p": (0.1, 0.2, 0.3)})]
    bad += [("p-tilde", {"w": 0.3}), ("p-family", {"n": -1}), ("p-family", {"n": 1.5}), ("p", {"p": np.nan})]
    for name, parameters in bad:
        with pytest.raises(ValueError, match=f"{next(iter(parameters))} must"):
            js.named(name, **parameters)
