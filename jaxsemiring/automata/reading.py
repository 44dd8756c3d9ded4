"""Reading strings with a machine, as cheaply as what is known of its arcs allows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxsemiring.automata import chains
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import solver
from jaxsemiring.numerics.staging import bucket, is_concrete, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.strings.text import Text, scan_strings

_STEP_BUDGET = 1 << 18  # Numbers in one step over all lanes, so that it stays in cache.
_LONGEST_EPSILON_CHAIN = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AllPaths:
    """What is known on the host of a machine that must be read in all its states at once."""

    rows: Int[Any, "labels widest"] | None
    epsilons: Int[Any, " epsilons"] | None
    depth: int | None = dataclasses.field(metadata={"static": True})
    """The length of the longest chain of epsilons, or None if they need a closure."""


Route = chains.Guide | AllPaths


def route_for(machine: Automaton, shared: Automaton) -> Route:
    """The cheapest way to read with a machine, whose `canonical` form is `shared`."""
    if not is_concrete(machine.source, machine.target, machine.label, machine.present):
        return AllPaths(None, None, None if machine.has_epsilon else 0)
    guide = chains.guide(machine, shared.num_states, len(shared.source))
    return AllPaths(_by_label(machine), *epsilon_chains(machine)) if guide is None else guide


def read(
    machine: Automaton, route: Route, text: Text, width: int | None, rounding: Any, differentiable: bool
) -> Element:
    """The weight of each string. Over a probabilistic semiring this runs inside `double`, on float64 weights."""
    if isinstance(route, AllPaths):
        return _sum_paths(machine, route, text, rounding, width, differentiable)
    return chains.follow(machine.semiring, machine.params, machine.target, route, text, width)


def _by_label(machine: Automaton) -> Int[np.ndarray, "labels widest"] | None:
    """A row of arcs for each label, filled with -1, if reading one row is much less work than reading every arc."""
    label = np.asarray(machine.label)
    arcs = np.flatnonzero(np.asarray(machine.present) & (label != EPSILON))
    counts = np.bincount(label[arcs], minlength=len(machine.alphabet))
    widest = int(counts.max(initial=0))
    if len(arcs) < 1024 or 4 * widest > len(arcs) or widest * len(counts) > 1 << 25:
        return None
    rows = np.full((len(counts), widest), -1, np.int32)
    rows[np.arange(widest) < counts[:, None]] = arcs[np.argsort(label[arcs], kind="stable")]
    return rows


def epsilon_chains(machine: Automaton) -> tuple[Int[np.ndarray, " epsilons"] | None, int | None]:
    """The epsilon arcs, filled with -1, and the length of their longest chain. None for both, unless it is short."""
    source, target = np.asarray(machine.source), np.asarray(machine.target)
    longer = epsilons = np.flatnonzero(np.asarray(machine.present) & (np.asarray(machine.label) == EPSILON))
    for depth in range(_LONGEST_EPSILON_CHAIN):
        if not len(longer):
            return padded(epsilons, bucket(len(epsilons), 8), -1), depth
        longer = longer[np.isin(target[longer], source[longer])]
    return None, None


@functools.partial(jax.jit, static_argnames=("width", "differentiable"))
def _sum_paths(
    machine: Automaton, route: AllPaths, text: Text, rounding: Any, width: int | None, differentiable: bool
) -> Element:
    """A backward vector over all states, in O(states + arcs) and an epsilon closure a symbol."""
    s, graph, initial, final = machine.semiring, machine.graph, machine.initial, machine.final
    weights, rows, epsilons, depth = graph.weights, route.rows, route.epsilons, route.depth

    def some(arcs: Array, wanted: Array | bool) -> Graph:
        chosen = elements.take(graph, arcs)
        return chosen._replace(weights=s.masked(wanted & (arcs >= 0), chosen.weights))

    def reading(label: Array) -> Graph:
        if rows is None:
            return graph._replace(weights=s.masked(machine.label == label, weights))
        return some(rows[label], label >= 0)

    def by_chains(v: Element) -> Element:
        if epsilons is None or not depth:
            return v
        return lax.fori_loop(0, depth, lambda _, x: s.add(v, some(epsilons, True).times(s, x)), v)

    after_epsilons: Callable[[Element], Element] = by_chains
    if depth is None:
        after_epsilons = solver(s, epsilon_graph(machine), machine.num_states, rounding, differentiable)

    def step(suffix: Element, label: Array) -> tuple[Element, Element]:
        suffix = after_epsilons(reading(label).times(s, suffix))
        return suffix, s.sum(s.mul(initial, suffix))

    at_end = after_epsilons(final)
    each = sum(leaf.size for leaf in jax.tree.leaves((initial, weights if rows is None else rows[0])))
    found = scan_strings(step, at_end, text, width, backwards=True, cpu_lanes=max(_STEP_BUDGET // each, 1))
    return text.or_empty(found, s.sum(s.mul(initial, at_end)))


def epsilon_graph(machine: Automaton) -> Graph:
    """The arcs as a sparse matrix, in which all but the epsilons weigh zero."""
    return dataclasses.replace(machine, present=machine.present & (machine.label == EPSILON)).graph
