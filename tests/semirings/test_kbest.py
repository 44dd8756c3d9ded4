import heapq

import jax
import numpy as np
from numpy import inf

import jaxsemiring as js

ARCS = [(0, 0, "a", 1.5), (0, 1, "b", 1.0), (0, 1, "c", 1.0), (1, 0, "a", -0.25), (1, 2, "b", 2.0), (2, 2, "c", 3.0)]


def cheapest_paths(k, goal):
    """Best-first search. Paths may get cheaper by 0.25 on the way, so it looks further than k."""
    frontier, found = [(0.0, 0)], []
    while len(found) < 20 * k:
        cost, state = heapq.heappop(frontier)
        found += [cost] * (state == goal)
        for source, target, _, weight in ARCS:
            if source == state:
                heapq.heappush(frontier, (cost + weight, target))
    return sorted(found)[:k]


def test_pathsum_lists_the_cheapest_paths():
    machine = js.Automaton.from_arcs(ARCS, {0: 0.0}, {2: 0.0}, semiring=js.Tropical())
    assert js.pathsum(machine.to(js.KBest(12))).tolist() == cheapest_paths(12, goal=2)


def test_star_is_exact():
    loops = np.array([[1, inf, inf, inf, inf], [0, 1, 2, 3, 4], [-1e-9, inf, inf, inf, inf], [inf] * 5])
    expected = [[0, 1, 2, 3, 4], [0] * 5, [-inf] * 5, [0, inf, inf, inf, inf]]
    assert jax.jit(js.KBest(5).star)(loops).tolist() == expected


def test_the_gradient_of_a_cost_counts_the_turns():
    turns = jax.jit(jax.jacrev(js.KBest(4).star))(np.array([2, 5, inf, inf]))
    assert turns.tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [2, 0, 0, 0], [0, 1, 0, 0]]


def test_one_best_keeps_the_laws_of_tropical():
    assert js.KBest(1).laws == js.Tropical().laws
    js.check_laws(js.KBest(1), [[-1.0], [2.0]])


def test_nan_is_not_sorted_away_and_unsorted_costs_are_invalid():
    s = js.KBest(2)
    assert np.isnan(s.add([1.0, 2.0], [np.nan, np.nan])).all()
    assert s.is_valid(np.array([[1, inf], [2, 1], [np.nan, inf]])).tolist() == [True, False, False]
