"""Masked symbols and infilling."""

import itertools
import re

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from jaxsemiring.bidirectional.masked.infilling import _acceptor
from jaxsemiring.bidirectional.masked.templates import labels_of
from tests import machines, reference
from tests.automata.constructions import reference as ref
from tests.bidirectional.examples import unambiguous, words

KEY = jax.random.key(0)


def template(text):
    return [{"_": bi.MASK, "*": bi.GAP}.get(character, character) for character in text]


def fillings(machine, text, longest):
    pattern = text.replace("_", ".").replace("*", ".*")
    found = [word for word in ref.words(machine.alphabet, longest) if re.fullmatch(pattern, "".join(word))]
    return found, ref.weigh(machine, found)


def marginals(machine, text):
    found, weights = fillings(machine, text, len(text))
    return np.tensordot(weights / weights.sum(), np.array(found)[..., None] == np.array(machine.alphabet), 1)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(3))
def test_marginals_of_ambiguous_machines_with_epsilon_cycles(seed):
    machine = machines.tangle(seed)
    for text in ("_", "a_b", "__a_", "b____a"):
        np.testing.assert_allclose(np.exp(bi.mask_log_probs(machine, template(text))), marginals(machine, text), 1e-5)
    assert bi.mask_log_probs(machine, []).shape == (0, 2)


def test_a_long_template_neither_underflows_nor_drifts():
    log_probs = bi.mask_log_probs(js.named("p-bar"), template("0" * 2000 + "_"))
    np.testing.assert_allclose(log_probs[-1], [np.log(3 / 4) * 2001, 0], atol=1e-3)


def test_a_divergent_machine_has_masks_unless_its_epsilons_diverge():
    counts = machines.machine([(0, 0, "a", 3.0), (0, 0, "b", 1.0)], {0: 1.0})
    np.testing.assert_allclose(np.exp(bi.mask_log_probs(counts, [bi.MASK])), [[0.75, 0.25]], rtol=1e-6)
    with pytest.raises(js.DivergenceError, match="epsilon"):
        bi.mask_log_probs(machines.machine([(0, 0, "a", 0.5), (0, 0, "b", 0.5), (0, 0, None, 1.0)], {0: 1.0}), ["a"])


def test_a_corpus_eagerly_and_under_jit_and_grad():
    machine, corpus = js.named("p-tilde"), js.Corpus.from_strings(words("010", "11", "0", "0000"), "10")
    masked = np.array([[1, 0, 1], [0, 1, 1], [1, 0, 0], [0, 0, 0]], bool)
    traced = jax.jit(bi.mask_log_probs)(machine, corpus, masked)
    expected = [marginals(machine, "_1_"), [*marginals(machine, "1_"), [1, 1]]]
    np.testing.assert_allclose(np.exp(traced[:2]), expected, rtol=1e-5)
    assert np.isnan(traced[2:]).all()  # Nothing fills one, and the other is wider than the flags.
    np.testing.assert_allclose(bi.mask_log_probs(machine, words("010", "11"), masked[:2]), traced[:2], rtol=1e-6)
    with pytest.raises(js.InfeasibleError, match="masks of string 2"):
        bi.mask_log_probs(machine, words("010", "11", "0"), masked[:3])
    with pytest.raises(ValueError, match="width=3 would cut"):
        bi.mask_log_probs(machine, corpus, masked)
    with pytest.raises(ValueError, match=r"Booleans of the shape \(4, width\)"):
        bi.mask_log_probs(machine, corpus, masked[:2])


@pytest.mark.thorough
def test_the_gradient_of_a_masked_symbol():
    machine = machines.machine([(0, 0, "a", 0.3), (0, 0, "b", 0.1)], {0: 1.0})
    slopes = jax.grad(lambda weights: bi.mask_log_probs(machine.replace(weights=weights), template("b_"))[1, 0])
    np.testing.assert_allclose(slopes(machine.weights), [1 / 0.3 - 1 / 0.4, -1 / 0.4], rtol=1e-5)


@pytest.mark.parametrize("text", ["_a__", "b*_", "*ab*_"])
@pytest.mark.parametrize("machine", [unambiguous(1), machines.tangle(0, states=3, arcs=8, weight=0.4)])
def test_infills_follow_the_enumerated_law(machine, text):
    found, weights = fillings(machine, text, 9)
    corpus = bi.infill(KEY, machine, template(text), 3000)
    assert corpus.arcs is None
    assert all(re.fullmatch(text.replace("_", ".").replace("*", ".*"), "".join(string)) for string in corpus)
    short = [tuple(string) for string in corpus if len(string) <= 9]
    assert reference.fit(short, dict(zip(map(tuple, found), weights / weights.sum(), strict=True))) > 1e-3


def test_a_new_template_compiles_nothing(compilations):
    machine = unambiguous(1)
    for key, text in enumerate(("_a__", "b___b")):
        key = jax.random.key(key)
        with compilations() as seen:
            bi.infill(key, machine, template(text), 3000)
            bi.mask_log_probs(machine, template(text))
    assert not seen


def test_holes_are_filled_jointly_also_under_jit():
    parity = js.named("parity")
    corpus = jax.jit(lambda key: bi.infill(key, parity, template("__"), 100, capacity=200))(KEY)
    assert set(map("".join, corpus)) == {"01", "10"}


def test_masks_after_the_last_gap_do_not_blow_up():
    alphabet = js.named("p").alphabet
    assert _acceptor(labels_of(template("*0*1" + "_" * 40), alphabet), alphabet).num_states == 43


def test_bad_templates_are_refused():
    machine = js.named("repeat-01")
    calls = [lambda given: bi.mask_log_probs(machine, given), lambda given: bi.infill(KEY, machine, given, 1)]
    for call, text in itertools.product(calls, ("_", "1_", "0?")):
        with pytest.raises(js.InfeasibleError, match="nothing fills the template"):
            call(template(text))
    for call, given in itertools.product(calls, ("01", [0], None)):
        with pytest.raises(ValueError, match="a template"):
            call(given)
    with pytest.raises(js.InfeasibleError, match=r"\[GAP, '1', '1', GAP\]"):
        calls[1](template("*11*"))
    with pytest.raises(ValueError, match="GAP has no fixed positions"):
        calls[0](template("0*"))
