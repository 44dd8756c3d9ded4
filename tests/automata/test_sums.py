import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.machines import epsilon_cycle, loop, machine, tangle

LOG = js.Log()


@pytest.mark.thorough_but("float32")
@pytest.mark.parametrize(("states", "arcs"), [(5, 16), (70, 300)])
def test_sums_match_the_reference(states, arcs, precision):
    m = tangle(1, states, arcs, weight=0.99)
    right, tolerance = reference.plain(m), {"float32": 2e-7, "float64": 1e-12}[precision]
    np.testing.assert_allclose(js.pathsum(m), right.pathsum(), rtol=tolerance)
    np.testing.assert_allclose(js.backward(m), right.backward(), rtol=tolerance)
    np.testing.assert_allclose(js.forward(m), right.forward(), rtol=tolerance)


def test_other_semirings_sum_their_own_way():
    m = machine([(0, 1, "a", 0.5), (0, 1, "b", 0.25), (1, 0, None, 0.5), (2, 2, "a", 3.0)], {1: 0.5, 2: 1.0})
    assert js.pathsum(m.to(js.Viterbi())) == pytest.approx(0.25)
    assert js.backward(m.to(js.Tropical())).tolist() == pytest.approx([np.log(4), np.log(2), -np.inf])
    assert js.forward(m.to(js.Boolean())).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "m",
    [
        loop(1 - 2**-16, 2**-16),
        machine([(0, 1, "a", 1 - 2**-13), (1, 0, "b", 1)], {0: 2**-13}),
        machine([(0, 0, "a", 0.5), (1, 1, "a", 1)], {0: 0.5}),
        machine([(0, 0, "a", 0.5), (1, 1, "a", 1), (1, 0, "a", 1)], {0: 0.5}),
        machine([(0, 0, "a", 0.5), (0, 1, "a", 0.5), (1, 2, "a", 2), (2, 1, "a", 2)], {0: 0.5}),
        machine([(0, 1, "a", 2.0**-100), (1, 2, "a", 2.0**-100), (2, 3, "a", 2.0**100)], {3: 2.0**100}),
        machine([], {0: 1}),
    ],
    ids=["slow loop", "slow cycle", "apart", "unreachable", "cannot stop", "out of range and back", "no arcs"],
)
def test_awkward_machines_sum_to_one(m):
    assert js.pathsum(m) == 1


@pytest.mark.parametrize("semiring", [js.Real(), LOG], ids=str)
@pytest.mark.parametrize(
    "arcs",
    [
        [(0, 0, "a", 1)],
        [(0, 0, "a", 0.5), (0, 0, "b", 0.5)],
        [(0, 0, "a", 0.1)] * 10,
        [(0, 1, "a", 1e-20), (1, 2, "a", 4), (2, 1, "a", 0.25), (2, 0, "a", 1e-20)],
        [(p, q, "a", 0.25) for p in range(4) for q in range(4)],
        [(p, q, "a", 0.5) for p in range(3) for q in range(3) if p != q],
        [(0, 1, "a", np.inf), (1, 0, "a", 0.1)],
    ],
)
def test_a_divergent_sum_is_infinite(arcs, semiring):
    m = machine(arcs, {0: 0.5}).to(semiring)
    assert js.pathsum(m) == np.inf
    for function in (js.push, lambda m: js.log_prob(m, [[]]), lambda m: js.log_evidence(m, 1)):
        with pytest.raises(js.DivergenceError, match="infinite"):
            function(m)


def test_log_weights_have_no_range_limit():
    arcs = [(0, 1, "a", -3000.0), (1, 0, "a", 2999.0), (1, 2, "a", 500.0), (0, 2, "b", -1e9), (3, 2, "b", -1e30)]
    sums = js.backward(machine(arcs, {2: 0.0}, {0: 0.0}, semiring=LOG))
    np.testing.assert_allclose(sums, [-2500 - np.log1p(-1 / np.e), 500 - np.log1p(-1 / np.e), 0, -1e30], rtol=2e-7)
    slow = machine([(0, 0, "a", -1e-12)], {0: 0.0}, {0: 0.0}, semiring=LOG)
    assert js.pathsum(slow) == pytest.approx(np.log(1e12), rel=1e-6)


@pytest.mark.thorough
def test_under_a_trace_failure_is_in_the_result():
    sums = jax.vmap(lambda w: js.pathsum(loop().replace(weights=w)))(jnp.array([[0.5], [1], [-0.5], [np.nan]]))
    np.testing.assert_array_equal(sums, [1, np.inf, np.nan, np.nan])


def test_new_weights_and_a_new_semiring_object_compile_nothing(compilations):
    js.pathsum(loop(0.5, semiring=js.Real()))
    with compilations() as seen:
        sums = [js.pathsum(loop(weight, semiring=js.Real())) for weight in (0.6, 0.7)]
    assert (seen, sums) == ([], pytest.approx([1.25, 5 / 3]))


def test_padding_weighs_nothing():
    m = machine([(0, 0, "a", 0.5), (0, 0, "a", 0.0)], {0: 0.5}).replace(weights=[0.5, np.nan], present=[True, False])
    assert js.pathsum(m) == 1
    assert js.log_prob(m, [["a"]]) == pytest.approx(np.log(0.25))


@pytest.mark.thorough_but("Log")
@pytest.mark.parametrize("semiring", [js.Real(), LOG], ids=str)
def test_scores_match_the_reference(semiring):
    rng = np.random.default_rng(0)
    strings = [rng.choice(["a", "b"], length).tolist() for length in rng.integers(12, size=100)]
    m = tangle(2).to(semiring)
    right = np.array([reference.string_weight(m, string) for string in strings])
    np.testing.assert_allclose(np.exp(semiring.to_log(js.string_weight(m, strings))), right, rtol=1e-5)
    right = np.log(right / reference.plain(m).pathsum(), where=right > 0, out=np.full(100, -np.inf))
    np.testing.assert_allclose(js.log_prob(m, strings), right, rtol=1e-6, atol=1e-6)


@pytest.mark.thorough
def test_a_traced_corpus_is_scored_with_or_without_a_width():
    strings = [[], ["a"], ["a"] * 3, ["b"], []] * 20
    corpus, right = js.Corpus.from_strings(strings, "ba"), [-0.693147, -1.386294, -2.772589, -np.inf, -0.693147] * 20
    np.testing.assert_allclose(jax.jit(js.log_prob)(loop(), corpus), right, rtol=1e-6)
    narrow = jax.jit(lambda m, corpus: js.log_prob(m, corpus, width=2))(loop(), corpus)
    np.testing.assert_allclose(narrow, np.where(corpus.lengths > 2, np.nan, np.array(right)), rtol=1e-6)


@pytest.mark.thorough
def test_epsilon_cycles_and_chains_are_summed():
    np.testing.assert_allclose(np.exp(js.log_prob(epsilon_cycle(), [[], ["a"]])), [6 / 7, 5 / 49], rtol=1e-6)
    chain = machine([(0, 1, None, 0.5), (1, 2, None, 0.5), (0, 2, None, 0.25), (2, 0, "a", 0.5)], {2: 1})
    with pytest.warns(UserWarning, match="unknown symbols"):
        assert js.string_weight(chain, [[], ["a"], ["b"]]).tolist() == [0.5, 0.125, 0]
    assert js.string_weight(chain.to(js.Viterbi()), [[], ["a"]]).tolist() == pytest.approx([0.25, 1 / 32])


@pytest.mark.thorough
@pytest.mark.optimised
def test_a_long_string_does_not_drift():
    m, strings = loop().to(LOG), [["a"] * 2000]
    for score, slope in ((js.string_weight, 2000), (js.log_prob, 1999)):
        value, gradient = jax.value_and_grad(lambda w, score=score: score(m.replace(weights=w), strings)[0])(m.weights)
        assert value == pytest.approx(-1386.9875, abs=1e-3)
        assert gradient == pytest.approx([slope], rel=1e-5)


def test_a_machine_that_accepts_nothing_has_no_distribution():
    m = loop(final=0)
    assert js.pathsum(m) == 0
    with pytest.raises(js.InfeasibleError, match="accepts nothing"):
        js.log_prob(m, [[]])
    assert js.log_prob(loop(), []).shape == (0,)


def test_a_deterministic_machine_and_a_wide_one_score_like_any_other():
    pdfa = js.random_pdfa(jax.random.key(3), 6, 3, accept_prob=0.5)
    rng = np.random.default_rng(0)
    letters, ends = list("abcdefgh"), rng.integers(20, size=(1100, 2))
    wide = machine([(p, q, rng.choice(letters), 0.01) for p, q in ends] + [(0, 1, None, 0.2)], {1: 1, 2: 1})
    for m in (pdfa, wide):
        strings = [rng.choice(m.alphabet, length).tolist() for length in rng.integers(5, size=60)]
        right = [reference.string_weight(m, string) for string in strings]
        assert np.count_nonzero(right) > 10
        with pytest.warns(UserWarning, match="unknown symbols"):
            np.testing.assert_allclose(js.string_weight(m, [*strings, ["?"]]), [*right, 0], rtol=1e-5)
