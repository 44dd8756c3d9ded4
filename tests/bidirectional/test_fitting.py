"""Latent models that are learned, and flows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from jaxsemiring.bidirectional.latent.tabular import Tabulator
from tests import machines, reference
from tests.automata.constructions import reference as ref
from tests.bidirectional.examples import RATES, WORDS, encoder, words

KEY = jax.random.key(0)


def draw_p_tilde(seed, count):
    """Strings and their log-probabilities, from the closed form."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(4, size=count)
    middles = rng.geometric(1 - 2 * RATES[kinds]) - 1
    strings = [
        [str(k // 2), *rng.choice(["0", "1"], n).tolist(), str(k % 2)] for k, n in zip(kinds, middles, strict=True)
    ]
    return strings, np.log((1 - 2 * RATES[kinds]) / 4) + middles * np.log(RATES[kinds])


@pytest.mark.optimised
def test_a_three_state_encoder_recovers_p_tilde():
    (strings, _), (test, exact) = draw_p_tilde(0, 20_000), draw_p_tilde(1, 20_000)
    latent = bi.fit_latent(KEY, js.Corpus.from_strings(strings), encoder_states=3)
    assert abs(np.mean(exact - np.asarray(latent.log_prob(test)))) < 0.01
    (a, b, end), (c, d, _) = ([tag for _, tag in code] for code in latent.encode(words("010", "101")))
    assert a == b != c == d != end != a


@pytest.mark.parametrize("context", range(3))
def test_the_table_is_normalised_for_every_encoder(context):
    corpus, rng = js.Corpus.from_strings(words("", "ab", "abba", "bbb", "a", "babab")), np.random.default_rng(context)
    for rows in rng.integers(3, size=(6, 3, 2)).tolist():
        given = encoder(*rows, alphabet="ab", start=int(rng.integers(3)))
        latent = bi.fit_latent(KEY, corpus, encoder=given, context=context)
        assert bi.tightness(latent.generator).holds
        codes = [[f"{symbol}/{tag}" for symbol, tag in code] for code in latent.encode(WORDS)]
        weights = ref.weigh(latent.generator, codes)
        assert weights.min() > 0
        np.testing.assert_allclose(ref.weigh(latent.to_machine(), WORDS), weights)  # It writes only codes.


def test_one_state_gives_smoothed_counts():
    latent = bi.fit_latent(KEY, words("aab", "ab", "", "aabb"), encoder_states=1, smoothing=1)
    expected = [2 / 7, 4 / 7 * 3 / 6 * 3 / 5 * 4 / 7, 1 / 7 * 1 / 3]
    np.testing.assert_allclose(ref.weigh(latent.to_machine(), words("", "aab", "b")), expected, rtol=1e-6)
    assert js.kl(latent.to_machine(), js.Corpus.from_strings(words("aab")), latent).total == pytest.approx(0, abs=1e-6)
    assert bi.fit_latent(KEY, [[], []]).generator.final.tolist() == [1]


def test_the_evidence_predicts_each_string_from_those_before():
    """No string is in one state twice, so counts need not change within one."""
    strings, table = words("ab", "b", "ab", "", "bab", "aab"), np.array([[1, 0], [1, 1]])
    given, total = encoder(*table.tolist(), alphabet="ab"), 0
    for seen in range(1, len(strings)):
        latent = bi.fit_latent(KEY, js.Corpus.from_strings(strings[:seen], "ab"), encoder=given, context=2)
        total += ref.log_weigh(latent.to_machine(), [strings[seen]])[0]
    corpora = map(js.Corpus.from_strings, (strings[:1], strings))
    first, whole = (Tabulator(corpus, 2, 2, 0.5).evidence(table) for corpus in corpora)
    assert whole - first == pytest.approx(total)


def test_bad_fits_are_refused():
    for name, value in {"encoder_states": 0, "context": -1, "smoothing": 0, "restarts": 0}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            bi.fit_latent(KEY, words("ab"), **{name: value})
    with pytest.raises(TypeError, match="no option 'epochs'"):
        bi.fit_latent(KEY, words("ab"), epochs=3)
    with pytest.raises(ValueError, match="at least one string"):
        bi.fit_latent(KEY, [])
    with pytest.raises(js.TooLargeError, match="context=30"):
        bi.fit_latent(KEY, words("ab"), context=30)


def alternate(kept, position, length):
    return position - (2 * position >= length)


@pytest.mark.filterwarnings("ignore:unknown symbols")
def test_two_layers_map_a_n_b_n_to_a_regular_language():
    flow = bi.Flow(machines.machine([(0, 1, "a", 0.5), (1, 0, "b", 1.0)], {0: 0.5}), [alternate] * 2)
    nested, alternating = ([list(word(n)) for n in range(8)] for word in (lambda n: "a" * n + "b" * n, "ab".__mul__))
    assert flow.forward(nested).strings() == alternating
    assert flow.inverse(alternating).strings() == nested
    expected = [*0.5 ** np.arange(1, 9), 0, 0]
    np.testing.assert_allclose(np.exp(flow.log_prob(nested + words("abab", "a?"))), expected, rtol=1e-6)
    law = dict(zip(map(tuple, nested), expected, strict=False))
    assert reference.fit(list(map(tuple, flow.sample(KEY, 3000))), law) > 1e-3


def test_any_shifts_permute_the_words_of_each_length():
    def total(kept, position, length):
        return jnp.sum(jnp.where(kept >= 0, kept * (1 + jnp.arange(len(kept))), 0)) - position * length

    shifts = [total, lambda kept, position, length: kept[position - 1] * (position > 0), total]
    flow = bi.Flow(machines.machine([(0, 0, symbol, 0.25) for symbol in "abc"], {0: 0.25}), shifts)
    corpus = js.Corpus.from_strings(ref.words("abc", 4))
    images = flow.forward(corpus)
    assert images.strings() != corpus.strings() == sorted(images.strings(), key=lambda word: (len(word), word))
    there_and_back = jax.jit(lambda flow, corpus: flow.inverse(flow.forward(corpus, width=4), width=4))
    assert there_and_back(flow, corpus).strings() == corpus.strings()
    assert jax.jit(lambda corpus: flow.forward(corpus, width=3))(corpus).status == js.Status.OVERFLOW
    with pytest.raises(ValueError, match="unknown symbol"):
        flow.forward(words("d"))
    with pytest.raises(ValueError, match="needs width="):
        jax.jit(flow.forward)(corpus)
    with pytest.raises(ValueError, match="one whole number"):
        bi.Flow(flow.generator, [lambda kept, position, length: position / 2]).forward(corpus)
    with pytest.raises(ValueError, match="list of shifts"):
        bi.Flow(flow.generator, total)
