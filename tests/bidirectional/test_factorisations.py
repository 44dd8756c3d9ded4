"""Conditionals, the way back from them, consistency and tightness."""

import itertools

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from tests import machines
from tests.automata.constructions import reference as ref
from tests.bidirectional.examples import WORDS, probabilities, words


def noise(seed, alphabet, length):
    """Unrelated conditionals for every context."""
    logits = np.random.default_rng(seed).normal(size=(length,) + (len(alphabet),) * length)

    def conditionals(word, position):
        row = logits[position][tuple(slice(None) if i == position else alphabet.index(s) for i, s in enumerate(word))]
        return row - np.logaddexp.reduce(row)

    return conditionals


def around(conditionals, alphabet, square):
    """The sum of Besag's log-ratios along a closed walk."""
    total = 0
    for before, after in itertools.pairwise([*square, square[0]]):
        (position,) = [i for i in range(len(before)) if before[i] != after[i]]
        row = conditionals(before, position)
        total += row[alphabet.index(after[position])] - row[alphabet.index(before[position])]
    return abs(total)


def test_confix_conditionals_and_the_way_back():
    machine = js.remove_epsilon(machines.tangle(0, states=3))
    conditionals, expected = bi.confix_factorisation(machine), probabilities(machine)
    weights = ref.weigh(machine, words("aab", "abb"))
    np.testing.assert_allclose(np.exp(conditionals(["a", "ignored", "b"], 1)), weights / weights.sum(), rtol=1e-5)
    lengths = dict(enumerate(np.bincount(list(map(len, WORDS)), expected)))
    short = [word for word in WORDS if len(word) in (0, 1, 4)]
    found = bi.confix_log_prob(conditionals, "ba", short, lengths)
    np.testing.assert_allclose(np.exp(found), probabilities(machine, short), rtol=1e-5)
    check = bi.check_consistency(conditionals, machine.alphabet, 4)
    assert (check.holds, check.is_proof) == (True, True)
    with pytest.raises(IndexError):
        conditionals(["a"], 1)


def test_the_worst_square_is_found_and_reported():
    conditionals, ratios = noise(0, "xyz", 3), []
    for word, (i, j), a, b in itertools.product(ref.words("xyz", 3)[13:], [(0, 1), (0, 2), (1, 2)], "xyz", "xyz"):
        if a != word[i] and b != word[j]:
            changes = [{}, {i: a}, {i: a, j: b}, {j: b}]
            ratios.append(around(conditionals, "xyz", [[c.get(k, s) for k, s in enumerate(word)] for c in changes]))
    every = bi.check_consistency(conditionals, "xyz", 3)
    some = bi.check_consistency(conditionals, "xyz", 3, num_squares=3000, key=jax.random.PRNGKey(1))
    for check, error in ((every, 1e-9), (some, 0.05)):
        assert (check.holds, check.is_proof) == (False, True)
        assert check.log_ratio == pytest.approx(max(ratios)) == around(conditionals, "xyz", check.square)
        assert check.mean_log_ratio == pytest.approx(np.mean(ratios), rel=error)


def test_random_squares_and_zeros_prove_nothing():
    long = bi.check_consistency(bi.confix_factorisation(js.named("p-tilde")), "01", 30, num_squares=8)
    assert (long.holds, long.is_proof) == (True, False)
    sparse = bi.confix_factorisation(js.named("tomita-4"))
    for conditionals in (sparse, lambda word, i: sparse(word, i)):
        check = bi.check_consistency(conditionals, "01", 4)
        assert (check.holds, check.is_proof) == (True, False)
    with pytest.raises(js.InfeasibleError):
        sparse(list("0001"), 3)
    with pytest.raises(ValueError, match="needs positive conditionals"):
        bi.confix_log_prob(sparse, "01", words("0101"))


def test_a_zero_on_one_side_alone_is_inconsistent():
    def conditionals(word, position):
        return [0, -np.inf] if (position, word[1]) == (0, "a") else np.log([0.5, 0.5])

    assert bi.check_consistency(conditionals, "ab", 2)[:2] == (False, np.inf)


def test_bad_conditionals_are_refused():
    for row, message in (([0.0], "must be 2 log-probabilities"), ([np.nan, 0], "NaN")):
        with pytest.raises(ValueError, match=message):
            bi.check_consistency(lambda word, position, row=row: row, "ab", 2)
    with pytest.raises(js.TooLargeError, match="num_squares="):
        bi.check_consistency(None, "ab", 10**9)
    with pytest.raises(js.TooLargeError, match="shorter length"):
        bi.confix_log_prob(None, "ab", [["a"] * 100])
    with pytest.raises(ValueError, match="length must be"):
        bi.check_consistency(None, "ab", -1)
    with pytest.raises(ValueError, match="expected an Automaton"):
        bi.confix_factorisation("p")


def test_prefix_conditionals_and_the_way_back():
    machine, short = js.remove_epsilon(machines.tangle(0, states=3)), WORDS[:15]
    conditionals = bi.prefix_factorisation(machine)
    np.testing.assert_allclose(
        np.exp(bi.prefix_log_prob(conditionals, "ab", short)), probabilities(machine, short), 1e-5
    )
    np.testing.assert_array_equal(conditionals(["a", "b", "ignored"], 2), conditionals(["a", "b"]))
    alternating = bi.prefix_factorisation(js.named("repeat-01"))
    assert bi.prefix_log_prob(alternating, "01", words("110")).tolist() == [-np.inf]
    with pytest.raises(js.InfeasibleError, match=r"begins with \['1'\]"):
        alternating(["1"])
    with pytest.raises(IndexError):
        alternating(["1"], 2)


def test_prefix_conditionals_that_lose_half_the_mass():
    """Proposition C.3."""

    def conditionals(word, position):
        return np.log(np.array([1 + 2 ** (position + 1), 1]) / (2 + 2 ** (position + 1)))

    np.testing.assert_allclose(
        np.exp(bi.prefix_log_prob(conditionals, "a", ref.words("a", 9))), 0.25 / 2 ** np.arange(10)
    )


def test_tightness():
    assert bi.tightness(js.named("parity")) == (True, 1, None)
    arcs = [(0, 0, "a", 0.5), (0, 1, "b", 0.25), (1, 2, None, 1.0), (2, 2, "a", 1.0), (3, 3, "a", 7.0)]
    assert bi.tightness(ref.build(arcs, {0: 1.0}, {0: 0.25}, js.Log())) == (False, pytest.approx(0.5), ["b"])
    assert bi.tightness(ref.build(arcs[2:], {0: 1.0}, {0: 1.0})).holds  # What leaks cannot be reached.
    assert not bi.tightness(ref.build([(0, 1, "a", 1e-20), (1, 1, "a", 1.0)], {0: 1.0}, {0: 1.0})).holds
    with pytest.raises(ValueError, match=r"state 0 sum to 0\.75"):
        bi.tightness(machines.loop(final=0.25))
    with pytest.raises(ValueError, match="initial weights sum to 2"):
        bi.tightness(machines.machine([], {0: 1.0}, {0: 2.0}))


def test_the_stochastic_form_is_minimal_tight_and_equivalent():
    arcs, initial, final = ref.random_deterministic(0)
    arcs = [(*arc[:3], arc[3] / 3) for arc in arcs]
    machine = ref.build(*ref.unfolded(arcs, initial, final, 0))
    form = bi.stochastic_form(machine)
    assert (form.num_states, ref.is_deterministic(form), bi.tightness(form).holds) == (5, True, True)
    np.testing.assert_allclose(ref.weigh(form, WORDS), probabilities(machine), rtol=1e-5)
    with pytest.raises(js.NotSequentialError):
        bi.stochastic_form(js.named("p-bar"))
