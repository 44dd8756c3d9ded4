"""The weights of strings, and the distribution of the next symbol."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import log_prob, string_weight
from jaxsemiring.grammars.charts.prediction import next_log_probs, shares
from tests.grammars import cases
from tests.grammars.cases import grammar

SHORT = cases.strings_up_to(3)


def corpus_of(*texts):
    return js.Corpus.from_strings(map(list, texts))


def test_string_weights_are_sums_over_all_cuts(x64):
    g = grammar(cases.AWKWARD)
    weigh = cases.weigher(g.rules)
    weights = np.array([weigh("S", string) for string in SHORT])
    np.testing.assert_allclose(string_weight(g, SHORT), weights, rtol=1e-12)
    np.testing.assert_allclose(
        log_prob(g.to(js.Log()), SHORT), np.log(weights / cases.totals(g.rules)["S"]), rtol=1e-12
    )


def test_selective_weights_are_those_of_the_best_cuts(x64):
    g = grammar(cases.AWKWARD)
    weigh = cases.weigher(g.rules, max)
    best = np.array([weigh("S", string) for string in SHORT])
    np.testing.assert_allclose(string_weight(g.to(js.Viterbi()), SHORT), best, rtol=1e-12)
    np.testing.assert_allclose(string_weight(g.to(js.Tropical()), SHORT), -np.log(best), rtol=1e-12)
    balanced = string_weight(grammar(cases.DYCK).to(js.Boolean()), corpus_of("", "ab", "ba", "aabbab", "aab"))
    assert balanced.tolist() == [True, True, False, True, False]


def test_next_symbols_are_ratios_of_prefix_weights(x64):
    g = grammar(cases.AWKWARD)
    whole, begun = cases.weigher(g.rules), cases.weigher(g.rules, open_ended=True)
    found = np.exp(next_log_probs(g, corpus_of("ab", "ba", "bb")))
    for rows, string in zip(found, ["ab", "ba", "bb"], strict=True):
        for length, row in enumerate(rows):
            prefix = string[:length]
            weights = [begun("S", prefix + "a"), begun("S", prefix + "b"), whole("S", prefix)]
            np.testing.assert_allclose(row, np.array(weights) / begun("S", prefix), rtol=1e-11)


@pytest.mark.parametrize(
    ("text", "string", "probability"),
    [
        (cases.BINARY, "aaaa", 0.041472),
        (cases.INCONSISTENT, "aaa", 0.06912),
        (cases.CRITICAL, "aaa", 0.0625),
        (cases.DYCK, "aabbabaabb", 0.4**5 * 0.6**6),
        (cases.NULLABLE, "", 1 / 3),
        (cases.NULLABLE, "aa", 0.09375),
        (cases.UNARY_CYCLE, "a", 0.625),
        (cases.UNARY_CYCLE, "b", 0.375),
        (cases.CRITICAL_BELOW, "aab", 1 / 16),
        ("S: S x .25 | y .75", "yxx", 0.046875),
        ("S: S x .25 | y .75", "xy", 0),
        ("S: a E 1; E: E E .5 | .5", "a", 1),
        ("S: 2", "", 1),
    ],
)
def test_a_probability_has_its_closed_form(text, string, probability):
    g = grammar(text)
    assert math.exp(log_prob(g, [list(string)])[0]) == pytest.approx(probability, rel=2e-6)
    rows = np.asarray(next_log_probs(g, corpus_of(string)))[0]
    chained = sum(rows[place, symbol] for place, symbol in enumerate([*map(g.alphabet.index, string), -1]))
    assert math.exp(chained) == pytest.approx(probability, rel=2e-6)


@pytest.mark.parametrize(
    ("text", "prefix", "row"),
    [(cases.BINARY, "aa", [0.64, 0.36]), (cases.DYCK, "aab", [0.4, 0.6, 0]), (cases.NULLABLE, "a", [0.25, 0.75])],
)
def test_a_next_symbol_has_its_closed_form(text, prefix, row):
    np.testing.assert_allclose(np.exp(next_log_probs(grammar(text), corpus_of(prefix))[0, -1]), row, rtol=1e-6)


def test_a_rule_as_light_as_rounding_still_takes_its_share_from_the_empty_string():
    g = grammar(cases.NEARLY_ALWAYS_EMPTY)

    def closed_form(branch, empty, word):
        root = math.sqrt(1 - 4 * branch * empty)
        return np.array([(1 - root) / (2 * branch), word / root])

    given = np.float64(g.weights)
    probabilities = closed_form(*given / given.sum())
    np.testing.assert_allclose(string_weight(g, corpus_of("", "a")), closed_form(*given), rtol=1e-6)
    np.testing.assert_allclose(log_prob(g, corpus_of("", "a")), np.log(probabilities), rtol=1e-6)
    assert float(next_log_probs(g, corpus_of(""))[0, 0, -1]) == pytest.approx(math.log(probabilities[0]))


def test_rows_after_an_impossible_prefix_are_minus_infinity_and_past_the_end_zero():
    rows = np.asarray(next_log_probs(grammar(cases.DYCK), corpus_of("ba", "?", ""), width=3))
    assert rows.shape == (3, 4, 3)
    assert np.isneginf(rows[0, 1:3]).all()
    assert np.isneginf(rows[1, 1]).all()
    assert not rows[2, 1:].any()


def test_strings_have_finite_weights_though_the_pathsum_diverges():
    g, strings = grammar("S: S S 1 | a 1"), [["a"] * n for n in range(7)]
    assert string_weight(g, strings).tolist() == [0, 1, 1, 2, 5, 14, 42]
    with pytest.raises(js.DivergenceError):
        log_prob(g, strings)
    assert string_weight(grammar("S: A 1 | b 1; A: A 1 | a 1"), corpus_of("a", "b")).tolist() == [math.inf, 1]


def test_lengths_of_many_sizes_come_back_in_order():
    lengths = [200, 1, 63, 5, 130, 62, 2, 63, 40]
    catalan = [
        math.log(math.comb(2 * n - 2, n - 1) // n) + (n - 1) * math.log(0.4) + n * math.log(0.6) for n in lengths
    ]
    found = log_prob(grammar(cases.BINARY), [["a"] * n for n in lengths])
    np.testing.assert_allclose(found, catalan, rtol=1e-6)
    assert float(found[0]) == pytest.approx(-17.152365)


@pytest.mark.parametrize(("length", "weight"), [(20, 1e-30), pytest.param(200, 0.1, marks=pytest.mark.thorough)])
def test_a_reading_that_is_far_behind_can_still_win(length, weight):
    """By 1,380 nats, which is past the range of float64, or by 460, which is far past that of float32."""
    g = grammar(f"S: A b .5 | B c .5; A: a A .99 | .01; B: a B {weight} | {1 - weight}")
    string = "a" * length + "c"
    expected = math.log(0.5 * (1 - weight)) + length * math.log(weight)
    assert float(log_prob(g, [list(string)])[0]) == pytest.approx(expected)
    rows = next_log_probs(g, corpus_of(string))[0]
    assert float(rows[length, 2]) == pytest.approx(expected - math.log(0.5 * 0.99**length))
    assert np.exp(rows[-1]).tolist() == [0, 0, 0, 1]


@pytest.mark.thorough
def test_a_right_linear_grammar_agrees_with_its_automaton():
    rng, size = np.random.default_rng(0), 20  # More nonterminals than the smallest charts have room for.
    arcs = [(q, int(rng.integers(size)), x, 0.3 * rng.random()) for q in range(size) for x in ("a", "a", "b", None)]
    final = dict(enumerate(rng.random(size).tolist()))
    machine = js.Automaton.from_arcs(arcs, {0: 1.0}, final)
    rules = [(f"Q{q}", [x, f"Q{r}"] if x else [f"Q{r}"], weight) for q, r, x, weight in arcs]
    g = js.Grammar.from_rules(rules + [(f"Q{q}", [], weight) for q, weight in final.items()])
    corpus = corpus_of("", "abba", "b" * 15)
    for function in js.pathsum, js.expected_length, js.entropy:
        assert float(function(g)) == pytest.approx(float(function(machine)), rel=1e-6)
    np.testing.assert_allclose(js.log_prob(g, corpus), js.log_prob(machine, corpus), rtol=1e-6)
    np.testing.assert_allclose(next_log_probs(g, corpus), js.next_log_probs(machine, corpus), rtol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(8))
def test_random_rules_agree_with_all_cuts(seed, x64):
    rng = np.random.default_rng(seed)
    rules = [(left, rng.choice([*"SABab"], rng.integers(4)).tolist(), 0.15 * rng.random()) for left in "SABSAB"]
    g = js.Grammar.from_rules([*rules, ("S", ["A", "B"], 0.2), ("A", ["a"], 0.5), ("B", ["b"], 0.5), ("B", [], 0.3)])
    whole, begun = cases.weigher(g.rules), cases.weigher(g.rules, open_ended=True)
    np.testing.assert_allclose(string_weight(g, SHORT), [whole("S", string) for string in SHORT], rtol=1e-12)
    after_a = np.array([begun("S", "aa"), begun("S", "ab"), whole("S", "a")]) / begun("S", "a")
    np.testing.assert_allclose(np.exp(next_log_probs(g, corpus_of("a"))[0, 1]), after_a, rtol=1e-11)


def test_a_long_rule_may_be_empty_anywhere():
    g = grammar("S: A A A A A A A A A 1; A: a .25 | .75")
    binomial = [math.comb(9, n) * 0.25**n * 0.75 ** (9 - n) for n in range(11)]
    np.testing.assert_allclose(string_weight(g, [["a"] * n for n in range(11)]), binomial, rtol=1e-6)


@pytest.mark.parametrize("weight", [-1e9, -400, 400])
def test_extreme_log_weights_keep_their_digits(weight):
    g = grammar(f"S: a S {weight} | A {-weight} | b 0; A: c {2 * weight}", semiring=js.Log())
    found = string_weight(g, corpus_of("b", "c", "aab", "aaac", "a"))
    np.testing.assert_allclose(found, [0, weight, 2 * weight, 4 * weight, -np.inf], rtol=1e-6, atol=1e-9)


@pytest.mark.thorough
def test_a_grammar_as_large_as_a_treebank_scores_a_sentence():
    tags = [f"T{i}" for i in range(25)]
    phrases = list(itertools.islice(itertools.product(tags, repeat=3), 15_000))
    words = [(tag, [f"{tag}.{word}"], 1 / 400) for tag in tags for word in range(400)]
    rules = [("S", ["P", "S"], 0.5), ("S", [], 0.5), *(("P", right, 1 / 15_000) for right in phrases), *words]
    sentence = [f"T{i}.{3 * i}" for i in range(24)]
    expected = 9 * math.log(0.5) - 8 * math.log(15_000) - 24 * math.log(400)
    assert float(log_prob(js.Grammar.from_rules(rules), [sentence])[0]) == pytest.approx(expected)


def test_shares_are_of_the_terminals_anywhere_under_a_rule():
    g = grammar(cases.BINARY)
    # The first a is under S -> S S unless it is the whole string. All later ones are.
    np.testing.assert_allclose(shares(g, corpus_of("aa"), np.array([True, False]))[0, :, 0], [0.4, 1, 1], rtol=1e-6)
    g = grammar("S: A B 1; A: a .25 | .75; B: a .5 | b .5")
    under_a = shares(g, corpus_of("ab"), g.nonterminal_mask("A"))[0]
    np.testing.assert_allclose(under_a, [[0.25 / 0.625, 0, 0], [0, 0, 0], [0, 0, 0]], rtol=1e-6)


def test_small_grammars_of_other_sizes_share_their_programs(compilations):
    def use(g, corpus):
        for function in js.pathsum, js.entropy, js.expected_length:
            function(g)
        for function in log_prob, string_weight, next_log_probs:
            function(g, corpus)

    use(grammar(cases.DYCK), corpus_of("ab"))
    other = grammar("S: A b c A .3 | S a .2 | .1; A: a .5 | A A .1 | B .2; B: c d .9")
    with compilations() as seen:
        use(other, corpus_of("aa", "", "abccd"))
    assert not seen


def test_unknown_symbols_are_named_or_replaced():
    g = grammar(cases.BINARY)
    with pytest.warns(UserWarning, match="unknown symbols"):
        assert log_prob(g, [["a", "z"]]).tolist() == [-math.inf]
    assert float(string_weight(g, [["a", "z"]], unknown="a")[0]) == pytest.approx(0.144)
    assert log_prob(g, []).shape == (0,)


@pytest.mark.parametrize("length", [30_000, 1_000_000])
def test_a_chart_that_cannot_fit_is_refused_before_the_grammar_is_solved(length, monkeypatch):
    monkeypatch.delattr("jaxsemiring.grammars.charts.reading.distribution")
    with pytest.raises(js.TooLargeError, match="chart"):
        log_prob(grammar(cases.BINARY), [["a"] * length])
    with pytest.raises(js.TooLargeError, match="chart"):
        jax.jit(lambda corpus: log_prob(grammar(cases.BINARY), corpus, width=length))(corpus_of("a"))


@pytest.mark.thorough
def test_traced_calls_agree_and_mark_their_failures():
    g, corpus = grammar(cases.NULLABLE), corpus_of("aa", "", "aaaa")

    def scores(weights, corpus):
        return next_log_probs(g.replace(weights=weights), corpus, width=3)

    batch = jax.jit(jax.vmap(scores, (0, None)))(jnp.stack([g.weights, 9 * g.weights]), corpus)
    np.testing.assert_allclose(batch[0, :2], next_log_probs(g, corpus[:2], width=3), rtol=1e-6)
    assert np.isnan(batch[0, 2]).all()
    assert np.isnan(batch[1]).all()


@pytest.mark.thorough
@pytest.mark.parametrize("semiring", [js.Log(), js.Tropical()])
def test_gradients_are_the_slopes_of_the_values(semiring, x64):
    g = grammar(cases.AWKWARD.replace("b .1 |", "")).to(semiring)

    def score(weights):
        return (log_prob if semiring == js.Log() else string_weight)(g.replace(weights=weights), SHORT).sum()

    # Where each b costs 400 nats more, the chart must be filled in logarithms.
    faint = g.weights + 400 * g.counts_of(js.Symbol("b")) * semiring.from_log(-1.0)
    gradient, directions = jax.jit(jax.grad(score)), np.random.default_rng(0).normal(size=(len(faint), 2))
    for weights in g.weights, faint:
        slopes = cases.slope(lambda step, weights=weights: score(weights + directions @ step), [0, 0])
        np.testing.assert_allclose(gradient(weights) @ directions, slopes, rtol=1e-6)


@pytest.mark.thorough
def test_a_rule_of_weight_zero_has_its_true_derivative_over_real():
    """The three strings gain by an empty rule, a unary cycle and a terminal. E must be used twice, so it adds none."""
    g = grammar("S: A B 2 | S 0; A: a .5 | 0; B: .25 | b 0 | E E 1; E: 0")
    corpus = corpus_of("", "a", "ab")

    def weights_of(weights):
        return string_weight(g.replace(weights=weights), corpus)

    direction = jnp.array([0, 1, 0, 10, 0, 100, 0, 1000.0])
    _, slopes = jax.jvp(weights_of, (g.weights,), (direction,))
    np.testing.assert_allclose(slopes, [2 * 10 * 0.25, 1 * 0.25, 2 * 0.5 * 100], rtol=1e-6)


@pytest.mark.optimised
def test_jit_scores_a_grammar_whose_nonterminals_are_all_alike():
    """Its tables are then uniform constants, which XLA folds into a native loop unless it is kept from that."""
    names = [f"A{i}" for i in range(20)]
    rules = [(left, right, 0.4 / 20**2) for left, *right in itertools.product(names, repeat=3)]
    grammar = js.Grammar.from_rules(rules + [(left, [word], 0.3) for left in names for word in "ab"])
    found = jax.jit(functools.partial(js.string_weight, strings=js.Corpus.from_strings([list("abab")])))(grammar)
    np.testing.assert_allclose(found, 5 * 0.4**3 * 0.3**4, rtol=1e-5)  # Four words have five binary trees.
