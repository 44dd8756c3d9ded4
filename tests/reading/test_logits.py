import jax
import numpy as np
import pytest
import scipy

import jaxsemiring as js
from jaxsemiring.reading import logits
from jaxsemiring.reading.logits import from_logits
from tests.evaluation import reference
from tests.evaluation.reference import truth
from tests.evaluation.test_kl import OF_STATES, OF_SYMBOLS, check, corpus
from tests.machines import machine

IDS, BOS, EOS = {"b": 3, "a": 8}, 5, 0
TABLE = np.random.default_rng(0).normal(size=(10, 10)).astype(np.float32)


def bigram():
    """The machine of `TABLE`, whose states are the last token."""
    weights = np.exp(TABLE[[BOS, 8, 3]][:, [8, 3, EOS]]).astype(float)
    weights /= weights.sum(1, keepdims=True)
    arcs = [(state, 1 + label, "ab"[label], weights[state, label]) for state in range(3) for label in range(2)]
    return machine(arcs, dict(enumerate(weights[:, 2])))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, jax.numpy.bfloat16])
def test_what_goes_to_other_tokens_counts_against_the_model(dtype):
    half, test = machine([(0, 0, "a", 0.5)], {0: 0.5}), js.Corpus.from_strings([["a"], ["a", "a"]])
    row = np.array([0, 0, 8.5, -np.inf], dtype)  # The end, a, a token with 99.96% of the mass, and one with none.

    def measured(row, **options):
        return js.kl(half, test, from_logits(lambda ids: np.tile(row, (*ids.shape, 1)), {"a": 1}, 0, 0, **options))

    assert measured(row).total == pytest.approx(2.5 * np.log((2 + np.exp(8.5)) / 2), rel=1e-6)
    assert measured(row).log_ratio(js.Symbol("a")) == pytest.approx(np.log((2 + np.exp(8.5)) / 2), rel=1e-6)
    assert measured(row, restrict=True).total == measured(row[:2]).total == pytest.approx(0, abs=1e-6)


def test_the_columns_are_those_of_a_softmax_over_the_whole_vocabulary():
    model, whole = from_logits(TABLE.__getitem__, IDS, BOS, EOS), scipy.special.softmax(TABLE[[BOS, 8]], 1)
    right = np.stack([whole[:, 3], whole[:, 8], 1 - whole[:, [3, 8, EOS]].sum(1), whole[:, EOS]], 1)
    assert model.alphabet == ("b", "a", "<other tokens>")
    np.testing.assert_allclose(np.exp(model.next_log_probs(js.Corpus.from_strings([["a"]]))[0]), right, rtol=1e-5)
    grammar, test = js.Grammar.from_rules([("S", ["a"], 1.0)]), js.Corpus.from_strings([["a"]])
    assert js.kl(grammar, test, model).total == pytest.approx(-np.log(whole[0, 8] * whole[1, EOS]), rel=1e-5)


def test_restrict_drops_the_other_columns_and_renormalises_the_rest():
    model = from_logits(TABLE.__getitem__, IDS, BOS, EOS, restrict=True)
    check(js.kl(truth(), corpus(), model), truth(), corpus(), bigram(), OF_SYMBOLS + OF_STATES)
    right = reference.next_log_probs(bigram(), corpus())[..., [1, 0, 2]]
    np.testing.assert_allclose(model.next_log_probs(corpus()), right, atol=1e-6)


def test_a_model_sees_no_more_positions_than_the_strings_need(monkeypatch):
    monkeypatch.setattr(logits, "_MOST_LOGITS", 5000)
    test, shown = js.Corpus.from_strings([["a"] * length for length in (238, 1, 130, 20, 200, 3)]), []

    def function(tokens):
        shown.append(tokens)
        return TABLE[tokens]

    def with_width(chunk, width):
        assert width <= 238
        return js.next_log_probs(bigram(), chunk, width=width)

    total = js.kl(truth(), test, from_logits(function, IDS, BOS, EOS, restrict=True)).total
    assert total == pytest.approx(float(js.kl(truth(), test, with_width).total), rel=1e-5)
    assert sorted(int(length) for tokens in shown for length in (tokens == 8).sum(1)) == [1, 3, 20, 130, 200, 238]
    for tokens in shown:
        assert np.all(tokens[:, 0] == BOS)
        assert np.any(tokens[:, -1] != EOS)
        assert tokens.size * 9 <= 5000


def test_a_corpus_of_empty_strings_or_of_none():
    model = from_logits(TABLE.__getitem__, IDS, BOS, EOS, restrict=True)
    assert model.next_log_probs(js.Corpus.from_strings([])).shape == (0, 1, 3)
    assert np.exp(model.next_log_probs(js.Corpus.from_strings([[]]))[0, 0, 2]) == pytest.approx(bigram().final[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"function": "gpt2"}, "takes a function"),
        ({"ids": ["a", "b"]}, "must map each symbol"),
        ({"ids": {"a": 3, "b": 3}}, "'a' and the symbol 'b' both have the id 3"),
        ({"ids": {"a": [3, 4], "b": 5}}, "id of the symbol 'a' must be a whole number"),
        ({"ids": {"a": 3}}, "no token id: 'b'"),
        ({"eos": 8}, "'a' and eos both"),
        ({"bos": None}, "id of bos"),
        ({"eos": -1}, "id of eos"),
        ({"function": lambda tokens: {"logits": TABLE[tokens]}}, "array of floats"),
        ({"function": lambda tokens: TABLE[tokens[:, -1]]}, "a row for each id"),
        ({"function": lambda tokens: TABLE[tokens][..., :8]}, "up to 8"),
        ({"function": lambda tokens: TABLE[tokens] * np.nan}, "holds NaN"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"function": TABLE.__getitem__, "ids": IDS, "bos": BOS, "eos": EOS} | changes
    with pytest.raises(ValueError, match=message):
        js.kl(truth(), corpus(), from_logits(**arguments))


def test_it_cannot_be_traced():
    with pytest.raises(ValueError, match="reads on the host"):
        jax.jit(from_logits(TABLE.__getitem__, IDS, BOS, EOS).next_log_probs)(corpus())


def test_it_scores_strings_and_predicts_symbols_as_a_machine_does():
    model = from_logits(TABLE.__getitem__, IDS, BOS, EOS, restrict=True)
    np.testing.assert_allclose(js.log_prob(model, corpus()), js.log_prob(bigram(), corpus()), rtol=1e-5)
    np.testing.assert_array_equal(js.next_log_probs(model, corpus()), model.next_log_probs(corpus()))
    with pytest.warns(UserWarning, match="weight zero: 'c'"):
        assert np.isinf(js.log_prob(model, [["a", "c"], ["b"]])).tolist() == [True, False]


def test_a_symbol_without_a_name_is_refused_as_unknown():
    marked = js.Corpus(np.int32([0, -1]), np.int32([2]), corpus().alphabet, np.int32(js.Status.OK))
    with pytest.raises(ValueError, match=r"no token id: .*an unknown one"):
        from_logits(TABLE.__getitem__, IDS, BOS, EOS).next_log_probs(marked)
