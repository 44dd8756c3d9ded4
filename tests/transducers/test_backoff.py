"""The constructions on machines with back-off arcs, which they must not take for epsilons."""

import io
import math

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as automata
from tests.formats.ngrams import BASE, as_arpa, by_definition, random_model
from tests.transducers import reference as ref

WORDS = automata.words("abc", 3)


@pytest.fixture(scope="module")
def models():
    """Two machines, each with its weights for `WORDS`."""
    grams = [random_model(seed, order=3) for seed in range(2)]
    return [(js.load(io.BytesIO(as_arpa(g).encode())), 10 ** np.array(by_definition(g, WORDS))) for g in grams]


def test_products_and_sums(models):
    (first, a), (second, b) = models
    automata.assert_weights(js.intersect(first, second), a * b, WORDS)
    automata.assert_weights(js.intersect(js.regex("[ab]*", "abc"), first), a * ["c" not in w for w in WORDS], WORDS)
    automata.assert_weights(js.union(first, second), a + b, WORDS)


def test_conditions_and_mixtures(models):
    model, weights = models[0]
    short = weights * [len(word) <= 2 for word in WORDS]
    automata.assert_weights(js.condition(model, js.regex(".?.?", "abc")), short / short.sum(), WORDS)

    base, words = js.load(io.BytesIO(BASE.encode())), [[], ["x", "y"], ["y", "x"]]
    only_empty = js.Automaton.from_arcs([], {0: 0.0}, {0: 0.0}, semiring=js.Log())
    right = 0.25 * 10 ** np.array([-0.8, -0.95, -2.0]) / float(np.exp(js.pathsum(base))) + [0.75, 0, 0]
    automata.assert_weights(js.mixture([base, only_empty], [1, 3]), right, words)


@pytest.mark.parametrize("name", ["trim", "reverse", "remove_epsilon", "determinize", "minimize"])
def test_the_rest_refuse_and_take_what_they_advise(models, name):
    (model, weights), construction = models[0], getattr(js, name)
    with pytest.raises(ValueError, match=f"{name} does not take a machine with back-off arcs; remove_backoff"):
        construction(model)
    words = [word[::-1] for word in WORDS] if name == "reverse" else WORDS
    automata.assert_weights(construction(js.remove_backoff(model)), weights, words)


def test_sequences(models):
    (first, a), (second, b) = models

    def convolved(x, y):
        return np.array([sum(x[WORDS.index(w[:n])] * y[WORDS.index(w[n:])] for n in range(len(w) + 1)) for w in WORDS])

    automata.assert_weights(js.concat(first, second), convolved(a, b), WORDS)
    star = automata.weigh(js.repeat(first), WORDS)
    np.testing.assert_allclose(star, np.eye(len(WORDS))[0] + convolved(a, star), rtol=1e-5)


def test_composing_on_either_side(models):
    (model, weights), channel = models[0], ref.random_transducer(0, js.Log(), "abc", "abc", size=2)
    relation = ref.relation(channel, "abc", "abc")
    weights = weights[: len(relation)]
    for machine, right in (
        (js.compose(model, channel), weights[:, None] * relation),
        (js.compose(channel, model), relation * weights),
        (js.Transducer.identity(model), np.diag(weights)),
    ):
        np.testing.assert_allclose(ref.relation(machine, "abc", "abc"), right, rtol=1e-5)


def test_the_gradient_counts_the_arcs_that_a_sentence_takes():
    model = js.load(io.BytesIO(BASE.encode()))
    sentence = js.Automaton.from_arcs([(0, 1, "y", 0.0), (1, 2, "x", 0.0)], {0: 0.0}, {2: 0.0}, semiring=js.Log())

    def log_weight(weights):
        path = js.compose(sentence, model.replace(weights=weights))
        return path.weights.sum() + path.initial.max() + path.final.max()

    value, gradient = jax.value_and_grad(log_weight)(model.weights)
    assert value / math.log(10) == pytest.approx(-2.0)
    taken = np.asarray(model.weights)[np.asarray(gradient) == 1] / math.log(10)
    assert (sorted(taken), gradient.sum()) == (pytest.approx([-0.5, -0.4, -0.3, -0.2]), 4)


def test_a_transducer_cannot_be_given_one():
    with pytest.raises(ValueError, match="strings, or None"):
        js.Transducer.from_arcs([(0, 1, js.BACKOFF, None, 0.5)], {}, {})
    with pytest.raises(ValueError, match="a transducer does not take a machine with back-off arcs"):
        js.Transducer.from_arcs([(0, 1, "a", None, 0.5)], {}, {}).replace(input_label=[js.BACKOFF])
