"""Very wide states, enormous log-weights and odd dtypes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxsemiring as js
from jaxsemiring.linalg.sparse import diverging
from tests import reference
from tests.machines import loop, machine

A, KEY, WIDE = js.Symbol("a"), jax.random.key(0), 50_000


def fan(weight, stop, target):
    """Equal arcs from state 0, half of them `a`, and a way back from state 1."""
    arcs = [(0, target, "ab"[arc % 2], weight) for arc in range(WIDE)]
    return machine([*arcs, (1, 0, "c", 1.0)], {0: stop})


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("stop", [0.1, 1e-4])
def test_sums_over_fifty_thousand_equal_arcs(stop, target):
    m = fan((1 - stop) / WIDE, stop, target)
    going, stop = WIDE * float(m.weights[0]), float(m.final[0])
    assert js.log_prob(m, [[]]) == pytest.approx([np.log(1 - going)], abs=2e-6)
    right = 500 * np.log((1 - going) / (1 - going / 2))
    assert js.log_evidence(m, 500, js.Total(A, 0)) == pytest.approx(
        right, abs=reference.promised_error(right, "float32")
    )
    entropy = -going * np.log(going / WIDE) - (1 - going) * np.log(1 - going)
    assert js.state_entropy(m)[0] == pytest.approx(entropy, rel=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("weight", [2e-5, 0.7])
def test_fifty_thousand_equal_arcs_are_drawn_equally(weight):
    m = fan(weight, 0, 1).replace(final=[0, 1.0], present=np.arange(WIDE + 1) < WIDE)
    arcs = np.asarray(js.sample(KEY, m, 1_000_000).arcs)[:1_000_000]
    assert reference.fit(arcs.tolist(), dict.fromkeys(range(WIDE), 1 / WIDE)) > 1e-3
    assert np.bincount(arcs).max() < 50


def hub(stop):
    spokes = range(1, 5001)
    return machine([*((0, q, "a", (1 - stop) / 5000) for q in spokes), *((q, 0, "b", 1.0) for q in spokes)], {0: stop})


@pytest.mark.thorough
@pytest.mark.parametrize("stop", [1e-2, 1e-3])
def test_the_certificate_holds_at_a_hub(stop):
    m = hub(stop)
    assert js.pathsum(m) == pytest.approx(float(m.final[0]) / (1 - 5000 * float(m.weights[0])), rel=1e-6)


@pytest.mark.thorough
@pytest.mark.optimised
def test_rounding_at_a_hub_is_not_taken_for_divergence():
    m = hub(2e-5)
    with jax.enable_x64():
        graph = m.graph._replace(weights=jnp.log(m.weights.astype(float)))
        assert not jax.jit(diverging)(graph, jnp.zeros(m.num_states))[1].any()


@pytest.mark.thorough
def test_log_weights_too_large_to_compare_are_refused_unless_no_string_meets_them():
    def ending(log_weight, stop):
        arcs = [(0, 0, "a", np.log(0.6)), (0, 0, "b", np.log(0.1)), (0, 1, "z", log_weight)]
        return machine(arcs, {0: stop, 1: 0.0}, {0: 0.0}, semiring=js.Log())

    assert js.expected_count(ending(-1e6, -np.inf), A) == pytest.approx(2, rel=1e-6)
    assert js.expected_count(ending(-1e9, 0.0), A) == pytest.approx(2, rel=1e-6)
    assert len(js.sample(KEY, ending(-1e9, 0.0), 3, js.Total(js.Symbol("z"), 0))) == 3
    with pytest.raises(js.TooLargeError, match="too large to compare"):
        js.expected_count(ending(-2e7, -np.inf), A)
    with pytest.raises(js.TooLargeError, match="too large to compare"):
        js.sample(KEY, ending(-1e9, 0.0), 3, js.Total(js.Symbol("z"), 1))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("offset", [-1e4, -2e6, -1e9])
def test_a_corpus_does_not_multiply_the_rounding_of_a_large_pathsum(offset):
    stay = 300 / 100_300
    arcs = [(1, 0, "b", offset / 2), (0, 0, "a", np.log(stay))]
    m = machine(arcs, {0: offset / 2 + 0.3}, {1: 0.1}, semiring=js.Log())
    right = scipy.stats.nbinom.logpmf(300, 100_000, 1 - stay)
    found = js.log_evidence(m, 100_000, js.Total(A, 300))
    assert found == pytest.approx(right, abs=reference.promised_error(right, "float64"))


def behind_a_mask():
    """States 1 and 2 can stop only at a cost of 1e30, in whose rounding their other weights are lost."""
    arcs = [(0, 0, "a", np.log(0.5)), (0, 1, "z", 0.0), (1, 2, "a", -3e29), (1, 2, "b", -3e29), (2, 2, "a", -1.0)]
    return machine(arcs, {0: 0.0, 2: -1.1e30}, {0: 0.0}, semiring=js.Log())


def test_what_lies_behind_a_huge_mask_is_nan_and_spoils_nothing_else():
    m = behind_a_mask()
    np.testing.assert_allclose(js.state_entropy(m), [np.log(2), np.nan, np.nan], rtol=1e-6)
    assert js.entropy(m) == pytest.approx(2 * np.log(2))

    def slopes(event):
        return jax.grad(lambda weights: js.log_evidence(m.replace(weights=weights), 5, js.Total(event, 3)))(m.weights)

    np.testing.assert_allclose(slopes(A), [3 - 5, 0, 0, 0, 0], rtol=1e-6)
    assert np.isnan(slopes(js.Symbol("z"))[0])


def test_float64_weights_from_numpy_give_the_callers_dtype():
    m = jax.tree.map(lambda leaf: np.asarray(leaf, float) if leaf.dtype == "float32" else leaf, loop())
    results = js.pathsum(m), js.backward(m), js.log_prob(m, [[]]), js.entropy(m), js.log_evidence(m, 2, js.Total(A, 1))
    assert {result.dtype.name for result in results} == {"float32"}


def test_a_real_gradient_survives_a_sum_that_overflows():
    m = machine([(0, 1, "a", 1e-30), (1, 2, "a", 1e30)], {2: 1e10})
    slopes = jax.grad(lambda weights: js.pathsum(m.replace(weights=weights)))(m.weights)
    np.testing.assert_allclose(slopes, [np.inf, 1e-20], rtol=1e-6)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize("steps", [2, 40])
def test_a_real_gradient_survives_a_sum_that_underflows(derivative, steps):
    """The way round through so many arcs of 1e-20 is all that state 1 has, beside an arc of weight zero."""
    way = [1, *range(3, steps + 2), 2]
    arcs = [(0, 1, "a", 0.5), (1, 2, "b", 0), *((p, q, "c", 1e-20) for p, q in itertools.pairwise(way))]
    m = machine(arcs, {0: 0.5, 2: 1})
    assert derivative(lambda weights: js.pathsum(m.replace(weights=weights)))(m.weights)[1] == 0.5


@pytest.mark.thorough
def test_a_failed_member_of_a_batch_has_a_nan_gradient():
    slope = jax.vmap(jax.grad(lambda weights: js.log_prob(loop().replace(weights=weights), [["a"]])[0]))
    np.testing.assert_allclose(slope(jnp.array([[0.25], [1.0]])), [[8 / 3], [np.nan]], rtol=1e-6)


@pytest.mark.thorough
def test_narrow_dtypes_are_widened():
    half = loop().replace(**jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), loop().params)._asdict())
    assert js.log_prob(half, [["a"] * 999]) == pytest.approx([-1000 * np.log(2)])
    evidence = jax.jit(lambda count: js.log_evidence(loop(), 1, js.Total(A, count), max_count=300))
    assert evidence(jnp.uint8(100)) == pytest.approx(-101 * np.log(2))
