"""Reading with any machine, by the forward algorithm: a prefix has a weight in each state."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.reading.base import MachineReader, normalised
from jaxsemiring.automata.sums.totals import turned_round
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.order import Order, topological_order
from jaxsemiring.linalg.solve import solver
from jaxsemiring.numerics import logspace, sizes
from jaxsemiring.numerics.staging import is_concrete, on_host, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element, rounding_of
from jaxsemiring.semirings.opposite import opposite
from jaxsemiring.strings.alphabet import EPSILON

_LONGEST_EPSILON_CHAIN = 32
_MOST_ROW_ENTRIES = 1 << 25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AllPaths(MachineReader):
    """A symbol costs O(states + arcs) and an epsilon closure. A state holds the epsilons that follow the prefix."""

    rounding: float = dataclasses.field(metadata={"static": True})
    """That of the weights as they were given."""
    depth: int | None = dataclasses.field(metadata={"static": True})
    """The length of the longest chain of epsilons. If it is None they need a solver, and so may need `double`."""
    epsilons: Int[Any, " epsilons"] | None = None
    order: Order | None = None
    """That of the epsilons, if their chains are long but form no cycle."""
    rows: Int[Any, "labels+1 widest"] | None = None
    """The arcs of each label, filled with -1, if reading one row is much less work than reading every arc."""

    @property
    def numbers(self) -> int:
        read = self.machine.weights if self.rows is None or self.end else self.rows[0]
        return sum(leaf.size for leaf in jax.tree.leaves((self.machine.initial, read)))

    @property
    def arcs_per_symbol(self) -> int | None:
        return None if self.depth is None else self.depth + 1

    def start(self) -> Element:
        return self.after_epsilons(self.machine.initial)

    def step(self, state: Element, symbol: Int[Array, ""]) -> Element:
        return self.along(state, self.arcs_of(symbol))

    def stop(self, state: Element) -> Element:
        return self.machine.semiring.sum(self.machine.semiring.mul(state, self.machine.final))

    def next_log_probs(self, state: Float[Array, " states"]) -> Float[Array, " symbols+1"]:
        source, _, weights = self.reading(self.machine.present)
        labels = jnp.maximum(self.machine.label, 0)
        by_symbol = logspace.segment_logsumexp(state[source] + weights, labels, self.end + 1)
        return normalised(by_symbol.at[self.end].set(self.stop(state)))

    def rescaled(self, state: Float[Array, " states"]) -> Float[Array, " states"]:
        return logspace.over(state, lax.stop_gradient(state.max()))

    def arcs_of(self, symbol: Int[Array, ""]) -> Graph:
        """Those that read it, perhaps among others that weigh zero."""
        if self.rows is None:
            return self.reading(self.machine.label == symbol)
        return self.numbered(self.rows[jnp.clip(symbol, -1, len(self.rows) - 1)])

    def reading(self, is_allowed: Array) -> Graph:
        """The arcs, of which only those that are allowed and read a symbol weigh anything."""
        source, target, weights = self.machine.graph
        return Graph(source, target, self.machine.semiring.masked(is_allowed & (self.machine.label >= 0), weights))

    def along(self, state: Element, arcs: Graph) -> Element:
        """The state after one of these arcs."""
        return self.after_epsilons(arcs.reversed().times(opposite(self.machine.semiring), state))

    def reversed(self) -> "AllPaths":
        """The reader from right to left, whose states are backward weights."""
        return dataclasses.replace(self, machine=turned_round(self.machine), order=self.order and self.order.reversed())

    @functools.cached_property
    def after_epsilons(self) -> Callable[[Element], Element]:
        """From weights of prefixes to those of the same with any epsilons behind. `start` makes it, before a loop."""
        machine, s = self.machine, opposite(self.machine.semiring)
        if self.depth is None:
            silent = dataclasses.replace(machine, present=machine.present & (machine.label == EPSILON)).graph
            return solver(s, silent.reversed(), machine.num_states, self.rounding, self.order)
        if self.epsilons is None:
            return lambda prefixes: prefixes
        inward = self.numbered(self.epsilons).reversed()

        def by_chains(prefixes: Element) -> Element:
            # Each turn allows one more epsilon in a row.
            return lax.fori_loop(0, self.depth, lambda _, so_far: s.add(prefixes, inward.times(s, so_far)), prefixes)

        return by_chains

    def numbered(self, arcs: Int[Array, "*chosen"]) -> Graph:
        """The arcs with these numbers. The number -1 gives one that weighs zero."""
        chosen = elements.take(self.machine.graph, arcs)
        return chosen._replace(weights=self.machine.semiring.masked(arcs >= 0, chosen.weights))


def all_paths(machine: Automaton, num_symbols: int = 0) -> AllPaths:
    """For a machine without back-off arcs. The host looks at its arcs, if it can."""
    rounding = rounding_of(machine.params)
    if not is_concrete(arcs := (machine.source, machine.target, machine.label, machine.present)):
        return AllPaths(machine, rounding, None if machine.has_epsilon else 0, num_symbols=num_symbols)
    source, target, label, present = on_host(arcs)
    is_silent = present & (label == EPSILON)
    epsilons, order = np.flatnonzero(is_silent).astype(np.int32), None
    if (depth := _longest_chain(source[epsilons], target[epsilons])) is None:
        order = topological_order(target, source, is_silent, machine.num_states)
    chained = padded(epsilons, sizes.EPSILONS(len(epsilons)), -1) if depth else None
    rows = _by_label(label, np.flatnonzero(present & ~is_silent))
    return AllPaths(machine, rounding, depth, chained, order, rows, num_symbols=num_symbols)


def _longest_chain(source: np.ndarray, target: np.ndarray) -> int | None:
    """Of some arcs, if it is short."""
    for depth in range(_LONGEST_EPSILON_CHAIN):
        if not len(source):
            return depth
        begins_longer = np.isin(target, source)
        source, target = source[begins_longer], target[begins_longer]
    return None


def _by_label(label: Int[np.ndarray, " arcs"], arcs: Int[np.ndarray, " reading"]) -> np.ndarray | None:
    counts = np.append(np.bincount(label[arcs]), 0)  # The last row serves every other symbol.
    widest = int(counts.max())
    if len(arcs) <= sizes.ARCS.least or 4 * widest > len(arcs) or widest * len(counts) > _MOST_ROW_ENTRIES:
        return None
    rows = np.full((len(counts), widest), -1, np.int32)
    rows[np.arange(widest) < counts[:, None]] = arcs[np.argsort(label[arcs], kind="stable")]
    return rows
