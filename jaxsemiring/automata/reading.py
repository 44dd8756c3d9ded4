"""Reading strings with a machine, as cheaply as what is known of its arcs allows."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxsemiring.automata import backoff
from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.sums import canonical
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import solver
from jaxsemiring.numerics.staging import bucket, is_concrete, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.strings.text import Text, scan_strings

_STEP_BUDGET = 1 << 18  # Numbers in one step over all lanes, so that it stays in cache.
_LONGEST_EPSILON_CHAIN = 16


def read(machine: Automaton, s: Semiring, text: Text, width: int | None) -> Element:
    """The weight of each string over `s`, which is the machine's semiring or one that holds its probabilities."""
    shared, invalid = canonical(machine)
    if not is_concrete(machine.source, machine.target, machine.label, machine.present):
        weights = _sum_paths(shared, s, text, width, None, None, None if machine.has_epsilon else 0)
    elif (guide := backoff.guide(machine, shared.num_states, len(shared.source))) is not None:
        weights = backoff.follow(s, _params_over(s, shared), shared.target, guide, text, width)
    else:
        weights = _sum_paths(shared, s, text, width, _by_label(machine), *epsilon_chains(machine))
    return _spoilt(s, weights, text.failed, invalid)


@jax.jit
def _spoilt(s: Semiring, weights: Element, failed: Array, invalid: Array) -> Element:
    return jax.vmap(s.spoil)(failed | invalid, weights)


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
    chains = epsilons = np.flatnonzero(np.asarray(machine.present) & (np.asarray(machine.label) == EPSILON))
    for depth in range(_LONGEST_EPSILON_CHAIN):
        if not len(chains):
            return padded(epsilons, bucket(len(epsilons), 8), -1), depth
        chains = chains[np.isin(target[chains], source[chains])]
    return None, None


@jax.jit
def _params_over(s: Semiring, machine: Automaton) -> Params:
    params = machine.params._replace(weights=machine.graph.weights)
    return params if s == machine.semiring else Params(*(machine.semiring.to_fine(part).wide for part in params))


@functools.partial(jax.jit, static_argnames=("width", "depth"))
def _sum_paths(
    machine: Automaton,
    s: Semiring,
    text: Text,
    width: int | None,
    rows: Array | None,
    epsilons: Array | None,
    depth: int | None,
) -> Element:
    """A backward vector over all states, in O(states + arcs) and an epsilon closure a symbol."""
    weights, initial, final = _params_over(s, machine)
    graph = Graph(machine.source, machine.target, weights)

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

    after_epsilons = _epsilon_solver(machine, s) if depth is None else by_chains

    def step(suffix: Element, label: Array) -> tuple[Element, Element]:
        suffix = after_epsilons(reading(label).times(s, suffix))
        return suffix, s.sum(s.mul(initial, suffix))

    at_end = after_epsilons(final)
    each = sum(leaf.size for leaf in jax.tree.leaves((initial, weights if rows is None else rows[0])))
    found = scan_strings(step, at_end, text, width, backwards=True, cpu_lanes=max(_STEP_BUDGET // each, 1))
    return text.or_empty(found, s.sum(s.mul(initial, at_end)))


def _epsilon_solver(machine: Automaton, s: Semiring) -> Callable[[Element], Element]:
    silent = dataclasses.replace(machine, present=machine.present & (machine.label == EPSILON))
    return solver(machine.semiring, silent.graph, machine.num_states, over=s)
