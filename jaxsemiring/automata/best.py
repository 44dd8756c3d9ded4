"""The most probable path."""

from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import EPSILON


class Path(NamedTuple):
    symbols: list[str]
    arcs: list[int]
    """Indices into the machine's arcs, epsilons included."""
    log_prob: float
    """Of this path alone: its weight over the pathsum."""


def best_path(machine: Automaton) -> Path:
    """The most probable path's `symbols`, `arcs` and `log_prob`. Costs a closure, and Dijkstra's search on the host.

    >>> best_path(Automaton.from_arcs([(0, 1, "a", 1.0), (0, 1, "b", 3.0)], {0: 1.0}, {1: 1.0})).symbols
    ['b']
    """
    if not is_concrete(machine):
        raise ValueError(
            "the length of best_path's result depends on the weights, so it cannot run under jit, vmap or grad"
        )
    solved = distribution(machine, "best_path")
    # Local probabilities are at most 1, so no cost is negative, whatever the weights were.
    with np.errstate(divide="ignore"):
        costs, stop_costs = (
            np.maximum(-np.log(high + low) - exponent * np.log(2), 0)
            for high, low, exponent in jax.tree.map(
                lambda part: np.asarray(part, float), jax.jit(Distribution.local)(solved)
            )
        )
    source, target, size = np.asarray(solved.graph.source, int), np.asarray(solved.graph.target, int), len(stop_costs)
    by_cost = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
    pairs, firsts = np.unique(source[by_cost] * size + target[by_cost], return_index=True)
    cheapest = by_cost[firsts]
    graph = scipy.sparse.csr_array((costs[cheapest], (source[cheapest], target[cheapest])), (size, size))
    distances, before = dijkstra(graph, indices=size - 1, return_predecessors=True)

    state = int(np.argmin(distances + stop_costs))
    log_prob, arcs = -float(distances[state] + stop_costs[state]), []
    while before[state] != size - 1:
        arcs.append(int(cheapest[np.searchsorted(pairs, int(before[state]) * size + state)]))
        state = int(before[state])
    labels = np.asarray(machine.label)[arcs[::-1]]
    return Path([machine.alphabet[label] for label in labels if label != EPSILON], arcs[::-1], log_prob)
