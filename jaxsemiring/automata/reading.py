"""Reading strings with a machine, as cheaply as what is known of its arcs allows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata import chains
from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.follow import Follower, follow, follower
from jaxsemiring.automata.backoff.remove import own_part, remove_backoff
from jaxsemiring.automata.sums import canonical
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import solver
from jaxsemiring.numerics.staging import bucket, fast_unless, is_concrete, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.strings.text import Text, scan_strings

_STEP_BUDGET = 1 << 18  # Numbers in one step over all lanes, so that it stays in cache.
_LONGEST_EPSILON_CHAIN = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AllPaths:
    """What is known on the host of a machine that must be read in all its states at once."""

    rows: Int[Any, "labels widest"] | None
    epsilons: Int[Any, " epsilons"] | None
    depth: int | None = dataclasses.field(metadata={"static": True})
    """The length of the longest chain of epsilons, or None if they need a closure."""


class FromAnyStart(NamedTuple):
    """For a back-off machine with traced initial weights, which can be followed only if one alone is not zero."""

    guide: Follower
    otherwise: AllPaths


Route = chains.Guide | Follower | FromAnyStart | AllPaths


def readable(machine: Automaton, *, whole: bool) -> tuple[Automaton, Bool[Array, ""], Route]:
    """The `canonical` machine, whether a weight is invalid, and the cheapest way to read with it.

    Back-off arcs are removed, unless they can be followed and the caller does not need the `whole` machine for a sum.
    """
    guide = follower(machine) if checked_machine(machine, backoff=True).has_backoff else None
    if guide is not None and is_concrete(machine.initial) and len(chains.starts(machine)) <= 1:
        return *canonical(remove_backoff(machine) if whole else own_part(machine)), guide
    plain = remove_backoff(machine)
    shared, invalid = canonical(plain)
    route: Route | None = None
    if guide is not None and not is_concrete(machine.initial):
        route = FromAnyStart(guide, all_paths(plain))
    elif is_concrete(plain.source, plain.target, plain.label, plain.present):
        route = chains.guide(plain, shared.num_states)
    return shared, invalid, all_paths(plain) if route is None else route


def all_paths(machine: Automaton) -> AllPaths:
    if not is_concrete(machine.source, machine.target, machine.label, machine.present):
        return AllPaths(None, None, None if machine.has_epsilon else 0)
    return AllPaths(_by_label(machine), *epsilon_chains(machine))


def read(
    machine: Automaton, route: Route, text: Text, width: int | None, rounding: Any, differentiable: bool
) -> Element:
    """The weight of each string. Over a probabilistic semiring this runs inside `double`, on float64 weights."""
    s = machine.semiring
    if isinstance(route, AllPaths):
        return _sum_paths(machine, route, text, rounding, width, differentiable)
    if isinstance(route, Follower):
        return follow(s, machine.params, route, text, width)
    if isinstance(route, chains.Guide):
        return chains.follow(s, machine.params, machine.target, route, text, width)
    from_one, from_all = (functools.partial(read, machine, way, text, width, rounding, differentiable) for way in route)
    if differentiable and s.linear:  # An initial weight of zero has a derivative too.
        return from_all()
    return fast_unless(jnp.sum(~s.is_zero(machine.initial)) > 1, from_one, from_all)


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
