"""Back-off arcs are honoured or refused. Transducers and grammars are refused."""

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from tests import machines, reference
from tests.automata.backoff.examples import written_out
from tests.automata.constructions import reference as ref
from tests.bidirectional.examples import encoder, words

KEY = jax.random.key(0)
# Read as an epsilon, the back-off arc would give `aa` a second path, which weighs more than the first.
BIGRAM = machines.machine(
    [(0, 1, "a", 0.5), (0, 0, "b", 0.2), (1, 1, "a", 0.1), (1, 0, js.BACKOFF, 1.8)], {0: 0.3}, alphabet="ab"
)


def weights(*texts):
    return ref.weigh(written_out(BIGRAM)[0], words(*texts))


def shares(*texts):
    return weights(*texts) / weights(*texts).sum()


def test_masks_honour_backoff():
    middle = shares("aab", "abb")
    np.testing.assert_allclose(np.exp(bi.mask_log_probs(BIGRAM, ["a", bi.MASK, "b"])[1]), middle, rtol=1e-6)
    np.testing.assert_allclose(np.exp(bi.confix_factorisation(BIGRAM)(list("a?b"), 1)), middle, rtol=1e-6)
    by_besag = bi.confix_log_prob(bi.confix_factorisation(BIGRAM), "ab", words("aa", "ab", "ba", "bb"))
    np.testing.assert_allclose(np.exp(by_besag), shares("aa", "ab", "ba", "bb"), rtol=1e-5)

    def halves(corpus, masked):
        return np.full((*masked.shape, 2), np.log(0.5))

    joint = shares("aa", "ab", "ba", "bb").reshape(2, 2)
    marginals = np.array([joint.sum(0), joint.sum(1)])
    expected = np.sum(marginals * np.log(2 * marginals)) / 2
    assert bi.mask_kl(KEY, BIGRAM, words("ab"), halves, 1.0).total == pytest.approx(expected, rel=1e-4)
    assert bi.mask_kl(KEY, BIGRAM, words("ab"), BIGRAM, 1.0).total == pytest.approx(0, abs=1e-6)


def test_infilling_honours_backoff():
    texts = "aaa", "aab", "aba", "abb"
    corpus = bi.infill(KEY, BIGRAM, ["a", bi.MASK, bi.MASK], 3000)
    assert reference.fit(list(map(tuple, corpus)), dict(zip(map(tuple, texts), shares(*texts), strict=True))) > 1e-3


def test_flows_honour_backoff():
    swap_odd_letters = bi.Flow(BIGRAM, [lambda kept, position, length: 1])
    np.testing.assert_allclose(np.exp(swap_odd_letters.log_prob(words("ab", "aa"))), weights("aa", "ab"), rtol=1e-5)


def test_prefixes_honour_backoff():
    np.testing.assert_allclose(np.exp(bi.prefix_factorisation(BIGRAM)(["a"])), [0.1, 0.36, 0.54], rtol=1e-5)


CONSTRUCTIONS = [bi.stochastic_form, bi.tightness, bi.lookahead, bi.bimachine, bi.decompose]
AS_AN_ENCODER = [
    lambda given: bi.decompose(js.named("p"), given),
    lambda given: bi.fit_latent(KEY, words("ab"), encoder=given),
]
HONOURING = [
    bi.prefix_factorisation,
    bi.confix_factorisation,
    lambda given: bi.mask_log_probs(given, [bi.MASK]),
    lambda given: bi.infill(KEY, given, [bi.MASK], 1),
    lambda given: bi.mask_kl(KEY, given, words("ab"), BIGRAM),
    lambda given: bi.mask_kl(KEY, BIGRAM, words("ab"), given),
    lambda given: bi.Flow(given, []).log_prob(words("ab")),
    lambda given: bi.Flow(given, []).sample(KEY, 1),
]


@pytest.mark.parametrize("function", CONSTRUCTIONS + AS_AN_ENCODER)
def test_constructions_refuse_backoff(function):
    with pytest.raises(ValueError, match=r"does not take a machine with back-off arcs; remove_backoff\(machine\)"):
        function(BIGRAM)


def test_the_way_out_that_the_refusal_names_works():
    latent = bi.decompose(js.remove_backoff(BIGRAM), encoder((0, 0), alphabet="ab"))
    np.testing.assert_allclose(np.exp(latent.log_prob(words("aa", "ab"))), weights("aa", "ab"), rtol=1e-5)


@pytest.mark.parametrize("function", [bi.ambiguity, bi.sequentiality, *CONSTRUCTIONS, *AS_AN_ENCODER, *HONOURING])
def test_transducers_and_grammars_are_refused(function):
    transducer = js.Transducer.from_arcs([(0, 0, "a", "b", 0.5)], {0: 1.0}, {0: 0.5})
    grammar = js.Grammar.from_rules([("S", ["S", "S"], 0.4), ("S", ["a"], 0.6)], start="S")
    for other in (transducer, grammar):
        with pytest.raises(ValueError, match=f"(an Automaton|a machine).* {type(other).__name__}"):
            function(other)
