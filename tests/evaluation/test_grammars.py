"""Grammars on either side of a divergence, and as a baseline."""

import functools
import importlib

import jax
import numpy as np
import pytest
from scipy.special import kl_div

import jaxsemiring as js
from jaxsemiring.evaluation.many import kl_many
from tests.evaluation import reference
from tests.evaluation.reference import as_function, other, truth
from tests.evaluation.test_kl import OF_SYMBOLS, A, Network, check, corpus
from tests.machines import machine

EVEN = machine([(0, 0, symbol, 0.25) for symbol in "abc"], {0: 0.25})
# After an "a", a "b" comes from X with probability 0.3 / 0.4.
FORK = js.Grammar.from_rules(
    [
        ("S", ["a", "X"], 0.6),
        ("S", ["a", "Y"], 0.4),
        ("X", ["b"], 0.5),
        ("X", ["c"], 0.5),
        ("Y", ["b"], 0.25),
        ("Y", [], 0.75),
    ]
)
FORK_TEST = js.Corpus.from_strings([["a", "b"], ["a"], ["a", "c"]])


def right_linear(m):
    arcs = zip(m.source.tolist(), m.target.tolist(), m.label.tolist(), m.weights.tolist(), strict=True)
    rules = [(f"Q{source}", [m.alphabet[label], f"Q{target}"], weight) for source, target, label, weight in arcs]
    return js.Grammar.from_rules(rules + [(f"Q{state}", [], weight) for state, weight in enumerate(m.final.tolist())])


@pytest.mark.parametrize(
    "model", [other, Network, lambda: right_linear(other())], ids=["machine", "network", "grammar"]
)
def test_a_right_linear_grammar_gives_its_automatons_divergence(model):
    (result,) = kl_many([right_linear(truth())], [corpus()], [model()])
    check(result, truth(), corpus(), other(), OF_SYMBOLS)


def test_a_grammar_as_the_model_of_a_machine_and_its_predictions():
    grammar = right_linear(other()).replace(alphabet="ba")
    check(js.kl(truth(), corpus(), grammar), truth(), corpus(), other(), OF_SYMBOLS)
    right = as_function(other())(corpus())[..., [1, 0, 2]]
    np.testing.assert_allclose(js.next_log_probs(grammar, corpus()), right, atol=2e-6)


@functools.cache
def shares_of_the_fork():
    a, b, c = kl_div([1, 0.4, 0.3], 0.25)
    ratios = np.log(np.array([1, 0.4, 0.3]) / 0.25)
    under_x = 0.75 * b + c, np.average(ratios, weights=[0, 0.75, 1])
    return {
        "X": (js.Nonterminal("X"), *under_x),
        "Y -> b": (js.Rule("Y", ["b"]), 0.25 * b, ratios[1]),
        "S -> a X": (js.Rule("S", ["a", "X"]), 0.6 * a + under_x[0], np.average(ratios, weights=[1.8, 0.75, 1])),
        "S": (js.Nonterminal("S"), a + b + c, np.average(ratios, weights=[3, 1, 1])),
        "Y -> nothing": (js.Rule("Y", []), 0, np.nan),
        # The terminal has all that falls on it, also where the grammar forbids it.
        "Y or c": (js.Nonterminal("Y") | js.Symbol("c"), b / 4 + c + 5 / 12, np.average(ratios, weights=[0, 0.25, 1])),
    }


@pytest.mark.parametrize("name", shares_of_the_fork())
def test_a_rule_has_its_share_of_the_symbols_under_it(name):
    result, (event, *right) = js.kl(FORK, FORK_TEST, EVEN), shares_of_the_fork()[name]
    np.testing.assert_allclose([result.divergence(event), result.log_ratio(event)], right, atol=1e-6)


def test_an_infinite_term_falls_only_under_the_rules_that_emit_its_symbol():
    result = js.kl(FORK, FORK_TEST, machine([(0, 0, symbol, 0.25) for symbol in "abz"], {0: 0.25}))
    assert result.total == result.divergence(js.Nonterminal("X")) == np.inf
    assert result.divergence(js.Nonterminal("Y")) == pytest.approx(kl_div(0.4, 0.25) / 4, rel=1e-5)


@pytest.mark.thorough
def test_under_jit():
    event, right, _ = shares_of_the_fork()["X"]

    @jax.jit
    def evaluate(grammar, test):
        result = js.kl(grammar, test, EVEN, width=2)
        return result.total, result.divergence(event)

    np.testing.assert_allclose(evaluate(FORK, FORK_TEST), [js.kl(FORK, FORK_TEST, EVEN).total, right], rtol=1e-5)
    assert np.isnan(evaluate(FORK.replace(weights=np.float32([1, 1, 1, 0, 1, 1])), FORK_TEST)).all()


def derived(*derivations):
    """Strings of `FORK`, with their rules."""
    text = js.Corpus.from_strings([list({2: "ab", 3: "ac", 4: "ab", 5: "a"}[last]) for _, last in derivations])
    rules, lengths = np.int32(derivations).ravel(), np.full(len(derivations), 2, np.int32)
    return js.Corpus(text.symbols, text.lengths, text.alphabet, text.status, np.append(rules, np.int32(-1)), lengths)


def test_fit_counts_smooths_only_rules_that_can_end():
    grammar = js.Grammar.from_rules([*FORK.rules, ("S", ["Z"], 1.0), ("Z", ["Z", "a"], 1.0), ("X", ["a"], 0.0)])
    seen = derived([0, 2], [0, 2], [0, 3])
    right = [3.5 / 4, 0.5 / 4, 2.5 / 4, 1.5 / 4, 0.5, 0.5, 0, 0, 0]
    np.testing.assert_allclose(js.fit_counts(grammar, seen).weights, right, rtol=1e-6)
    np.testing.assert_allclose(np.exp(jax.jit(js.fit_counts)(grammar.to(js.Log()), seen).weights), right, rtol=1e-6)
    np.testing.assert_allclose(js.fit_counts(FORK, seen, 0.0).weights, [1, 0, 2 / 3, 1 / 3, 0.5, 0.5], rtol=1e-6)


@pytest.mark.thorough
def test_fit_counts_recovers_the_weights_from_sampled_derivations():
    fitted = js.fit_counts(FORK, js.sample(jax.random.key(0), FORK, 4000))
    np.testing.assert_allclose(fitted.weights, FORK.weights, atol=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.kl(FORK, js.Corpus.from_strings([["a"], ["b"]]), EVEN), "string 1 .* cannot read 'b'"),
        (lambda: js.kl(FORK, FORK_TEST, EVEN).divergence(js.State(0)), "event of machines"),
        (lambda: js.kl(FORK, FORK_TEST, EVEN).divergence(js.Nonterminal("Z")), "unknown nonterminal"),
        (lambda: js.kl(EVEN, FORK_TEST, FORK).divergence(js.Nonterminal("S")), "event of grammars"),
        (lambda: js.exact_kl(EVEN, FORK), "use kl"),
        (lambda: js.fit_counts(FORK, FORK_TEST), "has only strings"),
        (lambda: js.fit_counts(FORK, derived([0, 4])), "not sampled from a grammar with these rules"),
        (lambda: js.fit_counts(FORK, reference.drawn(truth(), 16)), "not sampled from a grammar with these rules"),
        (lambda: js.fit_counts(FORK.replace(weights=[1, 1, 1, 0, 1, 1.0]), derived([0, 3])), "weight is zero"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_past_the_limit_on_cells_only_symbols_are_kept(monkeypatch):
    right = js.kl(FORK, FORK_TEST, EVEN).divergence(A)
    monkeypatch.setattr(importlib.import_module("jaxsemiring.evaluation.kl"), "MOST_CELLS", 4)
    result = js.kl(FORK, FORK_TEST, EVEN)
    assert result.divergence(A) == right
    with pytest.raises(js.TooLargeError, match="slices of the test corpus"):
        result.divergence(js.Nonterminal("X"))
