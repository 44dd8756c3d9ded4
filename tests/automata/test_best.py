import io

import numpy as np
import pytest

import jaxsemiring as js
from tests.machines import loop, machine


def costs(arcs, final, initial=None):
    return machine(arcs, final, initial or {0: 0.0}, semiring=js.Tropical())


@pytest.mark.parametrize("semiring", [js.Log(), js.Tropical(), js.Viterbi()], ids=repr)
def test_a_best_path_needs_no_distribution(semiring):
    m = js.load(io.BytesIO(b"0 1 a a 1\n0 1 b b 2\n1 1 c c 0\n1\n")).to(semiring)
    assert js.best_path(m) == (["a"], [0], -np.inf)


def test_the_normaliser_is_the_sum_of_all_paths_however_large_the_costs():
    m = costs([(0, 1, "a", 1e6 + 1), (0, 1, "b", 1e6)], {1: -3e6})
    assert js.best_path(m) == (["b"], [1], pytest.approx(-np.log1p(np.exp(-1)), abs=1e-6))


def test_only_a_useful_cycle_that_gains_is_an_error():
    for gaining in (loop(1.001), costs([(0, 1, "a", 2.0), (1, 0, None, -2.5)], {1: 0.0}), loop(0.5, np.inf)):
        with pytest.raises(js.DivergenceError, match="none is the best"):
            js.best_path(gaining)
    dead_end = machine([(0, 1, "a", 1.0), (0, 2, "b", 9.0), (2, 2, "b", 9.0)], {1: 1.0})
    assert js.best_path(dead_end) == (["a"], [0], 0)
    by_rounding = machine([(0, 1, "a", 10.0), (1, 0, "b", 0.1)], {1: 1.0})
    assert js.best_path(by_rounding) == (["a"], [0], -np.inf)
    with pytest.raises(js.InfeasibleError):
        js.best_path(loop(0.5, 0.0))


def test_of_equal_paths_the_shortest_and_then_the_first_is_taken():
    m = machine([(0, 1, "a", 0.75), (1, 2, "a", 0.75), (0, 2, "b", 0.5625), (0, 2, "c", 0.5625)], {2: 1.0})
    assert js.best_path(m) == (["b"], [2], pytest.approx(-np.log(3)))
    assert js.best_path(m.replace(present=[True, True, False, True])).arcs == [3]


def test_agrees_with_floyd_and_warshall_on_costs_of_either_sign():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(60):
        source, target = rng.integers(5, size=(2, 10))
        source[:5], target[:5] = np.arange(5), np.roll(np.arange(5), -1)  # A ring, so that every state is useful.
        cost = rng.integers(-3, 8, 10).astype(float)
        m = costs(zip(source, target, "a" * 10, cost.tolist(), strict=True), {2: 1.0, 4: -2.0}, {0: 0.0, 3: 4.0})
        least = np.where(np.eye(5), 0, np.inf)
        np.minimum.at(least, (source, target), cost)
        for via in range(5):
            least = np.minimum(least, least[:, [via]] + least[[via]])
        outcomes.add(gains := bool(least.diagonal().min() < 0))
        if gains:
            with pytest.raises(js.DivergenceError):
                js.best_path(m)
            continue
        arcs, initial, final = js.best_path(m).arcs, np.asarray(m.initial), np.asarray(m.final)
        assert source[arcs[1:]].tolist() == target[arcs[:-1]].tolist()
        found = initial[source[arcs[0]]] + cost[arcs].sum() + final[target[arcs[-1]]]
        assert found == np.min(initial[:, None] + least + final[None])
    assert outcomes == {False, True}


def test_k2s_own_example(data):
    path = js.best_path(js.load(data / "k2/core_concepts.fsa.txt", weights="score"))
    assert (path.symbols, path.log_prob) == (["20"], pytest.approx(0.2 - 0.8444, abs=1e-4))
