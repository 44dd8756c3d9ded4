import io

import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.automata.backoff.examples import random_backoff, stepwise
from tests.machines import loop, machine, tangle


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


def enumerated(m, least):
    """The likely paths as `best_paths` gives them. Each one's ends are known, as the machines here have one start."""
    paths = sorted(reference.paths(m, least).items(), key=lambda path: -path[1])
    return [(spelled(m, arcs), list(arcs), pytest.approx(np.log(share), abs=1e-5)) for arcs, share in paths]


def spelled(m, arcs):
    return [m.alphabet[label] for label in np.asarray(m.label)[list(arcs)] if label >= 0]


def by_arcs(paths):
    """Paths that take the same arcs in another order weigh the same, and either may come first."""
    return sorted(paths, key=lambda path: path[1])


@pytest.mark.parametrize("seed", range(4))
def test_the_best_paths_are_the_first_of_all_paths(seed):
    m = tangle(seed).replace(initial=[0.7, 0, 0, 0, 0])
    everything = enumerated(m, 2e-4)
    for string in (None, ["a"], ["a", "b"], []):
        right = [path for path in everything if string in (None, path[0]) and path[2].expected > np.log(2e-3)]
        found = js.best_paths(m, len(right), string)
        assert by_arcs(found) == by_arcs(right)
        assert np.all(np.diff([path.log_prob for path in found]) < 1e-12)


def test_equal_paths_are_ranked_by_their_arcs_at_every_place():
    arcs = [(0, 1, "a", 0.75), (1, 3, "a", 0.75), (0, 2, "b", 0.375), (2, 3, "b", 1.5), (0, 3, "c", 0.5625)]
    m = machine([*arcs, (0, 3, "d", 0.9)], {3: 1.0})
    assert [len(path.arcs) for path in js.best_paths(m, 9)] == [1, 1, 2, 2]
    free_loops = costs([(0, 0, "a", 0.0), (0, 0, None, 0.0)], {0: 0.0})
    assert [len(path.arcs) for path in js.best_paths(free_loops, 8)] == [0, 1, 1, 2, 2, 2, 2, 3]
    assert [path.arcs for path in js.best_paths(free_loops, 3, ["a"])] in ([[0], [0, 1], [1, 0]], [[0], [1, 0], [0, 1]])


def test_ties_agree_with_enumeration_on_whole_costs():
    rng = np.random.default_rng(0)
    for _ in range(20):
        source = rng.integers(5, size=14)
        target, cost = rng.integers(source + 1, 6), rng.integers(-1, 3, 14).astype(float)
        m = costs(zip(source, target, "a" * 14, cost.tolist(), strict=True), {4: 1.0, 5: 0.0})
        ends = np.asarray(m.final)[target]

        def rank(arcs, cost=cost, ends=ends):
            return cost[list(arcs)].sum() + ends[arcs[-1]], len(arcs)

        right = sorted(map(rank, reference.paths(m.to(js.Log()), 0)))
        assert [rank(path.arcs) for path in js.best_paths(m, 1000)] == right


def test_a_string_has_a_best_path_where_the_machine_has_none():
    assert js.best_paths(loop(2.0), 5, ["a", "a"]) == [(["a", "a"], [0, 0], -np.inf)]


def test_there_may_be_no_path():
    assert js.best_paths(loop(0.5, 0.0), 3) == js.best_paths(loop(), 0) == js.best_paths(loop(0.0), 3, ["a"]) == []
    with pytest.warns(UserWarning, match="unknown symbols"):
        assert js.best_paths(loop(), 3, ["b"]) == []
    assert js.best_paths(loop(), 3, ["b"], unknown="a") == [(["a"], [0], pytest.approx(np.log(0.25)))]
    with pytest.raises(ValueError, match="at least 0, not -1"):
        js.best_paths(loop(), -1)


def test_paths_follow_back_off_arcs_and_list_them():
    m = random_backoff(3)
    steps, origin = stepwise(m)
    everything = [(symbols, origin[arcs].tolist(), log) for symbols, arcs, log in enumerated(steps, 1e-5)]
    assert by_arcs(js.best_paths(m, 8)) == by_arcs(everything[:8])
    for path in everything[:8]:
        assert js.best_paths(m, 2, path[0]) == [path]
