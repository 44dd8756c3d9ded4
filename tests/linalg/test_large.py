"""Machines too large for a closure. All have one shape, so that they share their programs."""

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

import jaxsemiring as js
from jaxsemiring.linalg.solve import MAX_DENSE_STATES
from tests import reference
from tests.machines import machine, padded, tangle

STATES, ARCS, LOG = MAX_DENSE_STATES + 28, 16_000, js.Log()


def large(source, target, weights, final, starts=(0,)):
    """Over Log, with the labels a and b in turn."""
    arcs = zip(source, target, "ab" * len(source), np.asarray(weights, float).tolist(), strict=False)
    return padded(machine(arcs, final, dict.fromkeys(starts, 0.0), semiring=LOG, num_states=STATES), STATES, ARCS)


def random_machine(row_sum, extra=()):
    """On the first 3,000 states, each with arcs that sum to `row_sum` and a final weight of 1."""
    rng = np.random.default_rng(0)
    weights = np.log(row_sum * rng.dirichlet(np.ones(5), 3000).ravel())
    arcs = [*zip(np.repeat(np.arange(3000), 5), rng.integers(3000, size=15_000), weights, strict=True), *extra]
    return large(*zip(*arcs, strict=True), dict.fromkeys(range(3000), 0.0))


def dense_solution(m, transpose=False):
    plain = reference.plain(m)
    matrix = np.eye(STATES) - plain.matrix()
    return np.linalg.solve(matrix.T, plain.initial) if transpose else np.linalg.solve(matrix, plain.final)


@pytest.mark.optimised
@pytest.mark.parametrize("row_sum", [0.5, 0.9999])
def test_sums_are_accurate_however_slowly_the_series_converges(row_sum):
    m = random_machine(row_sum)
    np.testing.assert_allclose(np.exp(np.asarray(js.backward(m), float)), dense_solution(m), rtol=2e-6)


@pytest.mark.thorough
def test_the_gradient_is_the_expected_counts():
    m = random_machine(0.9)
    plain, backward = reference.plain(m), dense_solution(m)
    right = dense_solution(m, transpose=True)[plain.source] * plain.weights * backward[plain.target] / backward[0]
    found = jax.grad(lambda weights: js.pathsum(m.replace(weights=weights)))(m.weights)
    np.testing.assert_allclose(found, right, rtol=2e-5, atol=1e-12)


@pytest.mark.parametrize("row_sum", [1.001, 3])
def test_divergence_is_proven(row_sum):
    assert js.pathsum(random_machine(row_sum)) == np.inf


def test_a_divergent_cycle_affects_only_the_states_that_reach_it():
    cycle = [(3001, 3002, 0.0), (3002, 3003, 1.0), (3003, 3001, -0.5), (3001, 0, 0.0)]
    sums = js.backward(random_machine(0.5, [*cycle, (3004, 3005, 0.0), (3005, 3004, 0.0), (0, 3004, 0.0)]))
    np.testing.assert_allclose(sums[2999:3006], [np.log(2), -np.inf, *[np.inf] * 3, -np.inf, -np.inf], rtol=1e-6)
    assert js.pathsum(random_machine(0.5, [*cycle, (7, 3001, -300.0)])) == np.inf


@pytest.mark.thorough
def test_a_tiny_step_is_not_taken_for_convergence():
    """A long way round carries most of the weight, and shows nothing of it until its end."""
    states = np.arange(600)
    m = large([*states, 0], [*states + 1, 600], [-400.0] + [0.75] * 599 + [0.0], {600: 0.0})
    assert js.pathsum(m) == pytest.approx(49.25, abs=1e-5)


@pytest.mark.thorough
@pytest.mark.optimised
def test_a_slow_ring_is_solved_or_refused():
    states = np.arange(STATES)
    ring = large(states, np.roll(states, -1), np.full(STATES, -(2.0**-9)), {0: 0.0})
    assert js.pathsum(ring) == pytest.approx(-np.log1p(-np.exp(-STATES / 512)), abs=1e-6)
    slow = ring.replace(weights=ring.weights / 2**12, final=np.where(states % 97, -np.inf, states / 1000))
    stops = states[::97]
    right = np.logaddexp.reduce(np.asarray(slow.final, float)[stops] - stops / 2**21) - np.log(
        -np.expm1(-STATES / 2**21)
    )
    assert js.pathsum(slow) == pytest.approx(right, rel=2e-7)  # By a closure, once iteration has given up.
    with pytest.raises(js.TooLargeError, match="did not converge"):
        js.pathsum(padded(slow, 5000, ARCS))


@pytest.mark.thorough
def test_counts_are_controlled_as_on_a_small_machine():
    small, a = tangle(0).to(LOG), js.Symbol("a")
    m, key = padded(small, STATES, ARCS), jax.random.key(0)
    right = reference.log_evidence(small, a.mask(small), 10, 14)
    assert js.log_evidence(m, 10, js.Total(a, 14)) == pytest.approx(right, abs=1e-4)
    assert js.sample(key, m, 10, js.Total(a, 14)).strings() == js.sample(key, small, 10, js.Total(a, 14)).strings()


@pytest.mark.thorough
def test_other_semirings_iterate_where_that_is_exact():
    m = random_machine(0.9).replace(final=np.where(np.arange(STATES) == 5, 0.0, -np.inf))
    tropical, plain = m.to(js.Tropical()), reference.plain(m)
    costs = np.full((STATES, STATES), np.inf)
    np.minimum.at(costs, (plain.target, plain.source), np.asarray(tropical.weights, float))
    right = dijkstra(scipy.sparse.csgraph.csgraph_from_dense(costs, null_value=np.inf), indices=5)
    np.testing.assert_allclose(js.backward(tropical), right, rtol=1e-6)
    np.testing.assert_array_equal(js.backward(m.to(js.Boolean())), np.isfinite(right))

    chain = large(range(6), range(1, 7), np.zeros(6), {3: 0.0, 6: 0.0})
    assert np.exp(js.pathsum(js.lift(chain, js.Symbol("a"), 3))).tolist() == [0, 0, 1, 1]
    with pytest.raises(js.TooLargeError, match="no certificate"):
        js.pathsum(js.lift(m, js.Symbol("a"), 3))


@pytest.mark.thorough
@pytest.mark.optimised
def test_public_machines(data):
    play = js.load(data / "opengrm/earnest.min.txt")
    assert np.exp(js.pathsum(play)) == pytest.approx(1688, rel=2e-6)
    strings = js.sample(jax.random.key(0), play, 10, js.Total(js.Symbol("ERNEST"), 12)).strings()
    assert sum(string.count("ERNEST") for string in strings) == 12
    assert set(map(" ".join, strings)) <= set((data / "opengrm/earnest.txt").read_text().splitlines())
    assert js.pathsum(js.load(data / "opengrm/earnest-witten_bell.mod.txt", backoff="")) == np.inf
