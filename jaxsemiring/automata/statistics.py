"""What one string from a machine holds, on average. Each costs two closures, O(states^3), and is differentiable."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.automata.events import AnySymbol, Event, mask_of
from jaxsemiring.automata.sums import START, certified
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare
from jaxsemiring.linalg.system import System, solution
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.wide import Wide


def expected_visits(machine: Automaton) -> Float[Array, " states"]:
    """How often one sampled string is in each state, on average, its start included.

    >>> expected_visits(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})).tolist()
    [2.0]
    """
    return _plain(_flow(machine, "expected_visits")).visits[: machine.num_states]


def expected_count(machine: Automaton, event: Event) -> Float[Array, ""]:
    """How often an event occurs in one string, on average.

    >>> from jaxsemiring import Symbol, named
    >>> round(float(expected_count(named("parity"), Symbol("1"))), 4)
    3.0
    """
    counts = _plain(_flow(machine, "expected_count")).counts
    return jnp.sum(
        counts * jnp.pad(mask_of(event, machine), (0, len(counts) - len(machine.label))).astype(counts.dtype)
    )


def expected_length(machine: Automaton) -> Float[Array, ""]:
    """The mean number of symbols in a string. Epsilons do not count."""
    return expected_count(machine, AnySymbol())


def entropy(machine: Automaton) -> Float[Array, ""]:
    """The entropy of the distribution over paths, in nats. It is that over strings if the machine is unambiguous."""
    plain = _plain(_flow(machine, "entropy"))
    return jnp.sum(plain.visits * plain.entropies)


def state_entropy(machine: Automaton) -> Float[Array, " states"]:
    """The entropy of each state's choice among its arcs and stopping. It is 0 for a state that cannot stop."""
    solved = distribution(machine, "state_entropy")
    return _state_entropies(solved)[: machine.num_states]


def entropy_pathsum(machine: Automaton) -> Float[Array, " states"]:
    """For each state, the sum of -p log p over the paths that end in it, p being the probability of that prefix."""
    return certified(machine, _prefix_entropies(_flow(machine, "entropy_pathsum")))[: machine.num_states]


class _Flow(NamedTuple):
    solved: Distribution
    inward: Graph
    """The probability of each arc given its source, with source and target exchanged."""
    system: System
    visits: Fine


class _Plain(NamedTuple):
    visits: Float[Array, " states"]
    counts: Float[Array, " arcs"]
    entropies: Float[Array, " states"]


def _flow(machine: Automaton, purpose: str) -> _Flow:
    solved = distribution(machine, purpose)
    inward = _inward(solved)
    system = prepare(inward, len(solved.final.tail), solved.system.differentiable)
    return _Flow(solved, inward, system, certified(machine, _visits(system, inward)))


@jax.jit
def _inward(solved: Distribution) -> Graph:
    return solved.graph._replace(weights=solved.local()[0]).reversed()


@jax.jit
def _visits(system: System, inward: Graph) -> Fine:
    start = jnp.zeros_like(system.loops.tail).at[START].set(1)
    return solution(system, inward, fine.from_wide(wide.from_float(start)))


@jax.jit
def _plain(flow: _Flow) -> _Plain:
    counts = wide.mul(flow.visits.wide.at(flow.inward.target), flow.inward.weights.wide)
    plain = _Plain(wide.to_float(flow.visits.wide), wide.to_float(counts), _state_entropies(flow.solved))
    return flow.solved.spoil(plain)


def _surprise(probability: Fine) -> Wide:
    """-p log p."""
    logs = jnp.where(probability.mantissa == 0, 0, fine.to_log(probability))
    return wide.mul(probability.wide, wide.from_float(jnp.maximum(-logs, 0)))


@jax.jit
def _state_entropies(solved: Distribution) -> Array:
    arcs, stops = map(_surprise, solved.local())
    leaving = fine.segment_sum(fine.from_wide(arcs), solved.graph.source, len(stops.mantissa))
    return solved.spoil(wide.to_float(wide.add(leaving.wide, stops)))


@jax.jit
def _prefix_entropies(flow: _Flow) -> Array:
    """The second part of the forward sums over the expectation semiring, with weights (p, -p log p)."""
    into, out_of, weights = flow.inward
    gained = fine.segment_dot(flow.visits.at(out_of), fine.from_wide(_surprise(weights)), into, len(flow.visits.tail))
    sums = solution(flow.system, flow.inward, gained)
    return flow.solved.spoil(wide.to_float(sums.wide))
