"""What one string from a machine holds, on average. Each costs two closures, O(states^3), and is differentiable."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution, is_resolved, probabilistic
from jaxsemiring.automata.sums import START, certified, event_mask
from jaxsemiring.events.events import AnySymbol, Event, checked_event
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare, rounding_of
from jaxsemiring.linalg.system import System, solution
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import head, padded
from jaxsemiring.strings.status import require_distribution


def expected_visits(machine: Automaton) -> Float[Array, " states"]:
    """How often one sampled string is in each state, on average, its start included.

    Args:
        machine: A machine over a probabilistic semiring, such as `Real` or `Log`.

    Returns:
        The mean number of visits to each state. Under a trace, NaN stands for the errors below.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.

    >>> expected_visits(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})).tolist()
    [2.0]
    """
    return head(_averages(machine, "expected_visits").visits, machine.num_states)


def expected_count(machine: Automaton, event: Event) -> Float[Array, ""]:
    """How often an event occurs in one string, on average.

    Args:
        machine: A machine over a probabilistic semiring.
        event: The arcs to count.

    Returns:
        The mean count. Failures are as in `expected_visits`.

    >>> from jaxsemiring import Symbol, named
    >>> round(float(expected_count(named("parity"), Symbol("1"))), 4)
    3.0
    """
    return _averages(machine, "expected_count", checked_event(event)).occurrences


def expected_length(machine: Automaton) -> Float[Array, ""]:
    """The mean number of symbols in a string. Epsilons do not count. See `expected_count`."""
    return expected_count(machine, AnySymbol())


def entropy(machine: Automaton) -> Float[Array, ""]:
    """The entropy of the distribution over paths, in nats. It is that over strings if the machine is unambiguous.

    Failures are as in `expected_visits`.
    """
    return _averages(machine, "entropy").entropy


def state_entropy(machine: Automaton) -> Float[Array, " states"]:
    """The entropy of each state's choice among its arcs and stopping. It is 0 for a state that cannot stop.

    It is NaN for a state whose log-weights are too large to compare, as behind a mask of -1e30.
    Costs one closure. Failures are as in `expected_visits`.
    """
    entropies, status = _state_entropy(probabilistic(machine, "state_entropy"))
    require_distribution(status)
    return head(entropies, machine.num_states)


def entropy_pathsum(machine: Automaton) -> Float[Array, " states"]:
    """For each state, the sum of -p log p over the paths that end in it, p being the probability of that prefix.

    Failures are as in `expected_visits`.
    """
    sums, status = _entropy_pathsum(probabilistic(machine, "entropy_pathsum"))
    require_distribution(status)
    return head(certified(machine, sums), machine.num_states)


class _Averages(NamedTuple):
    visits: Float[Array, " states"]
    occurrences: Float[Array, ""]
    entropy: Float[Array, ""]


class _Flow(NamedTuple):
    solved: Distribution
    inward: Graph
    """The log-probability of each arc given its source, with source and target exchanged."""
    system: System


def _averages(machine: Automaton, purpose: str, event: Event | None = None) -> _Averages:
    shared = probabilistic(machine, purpose)
    mask = np.zeros(0, bool) if event is None else event_mask(event, machine)
    averages, status = _solve_averages(shared, padded(mask, len(shared.source), False))
    require_distribution(status)
    return certified(machine, averages)


@double
def _solve_averages(
    machine: Automaton, mask: Bool[Array, " arcs"], *, differentiable: bool
) -> tuple[_Averages, Int[Array, ""]]:
    flow = _flow(machine, differentiable)
    return _summed(machine, mask, flow, _visits(flow, differentiable)), flow.solved.status


@double
def _state_entropy(machine: Automaton, *, differentiable: bool) -> tuple[Array, Int[Array, ""]]:
    solved = distribution(machine, differentiable)
    return _entropies_of(machine, solved), solved.status


@double
def _entropy_pathsum(machine: Automaton, *, differentiable: bool) -> tuple[Array, Int[Array, ""]]:
    flow = _flow(machine, differentiable)
    return _prefix_entropies(machine, flow, differentiable), flow.solved.status


def _flow(machine: Automaton, differentiable: bool) -> _Flow:
    solved = distribution(machine, differentiable)
    inward = _inward(solved)
    return _Flow(solved, inward, prepare(inward, len(solved.final), rounding_of(machine.params)))


@program(light=True)
def _inward(solved: Distribution) -> Graph:
    arcs, _ = solved.local()
    return solved.graph._replace(weights=arcs).reversed()


@program(static_argnames="differentiable")
def _visits(flow: _Flow, differentiable: bool) -> Float[Array, " states"]:
    """The logarithm of the mean number of visits to each state."""
    start = jnp.full_like(flow.solved.final, -jnp.inf).at[START].set(0)
    return solution(flow.system, flow.inward, start, differentiable)


@program(light=True)
def _summed(machine: Automaton, mask: Array, flow: _Flow, log_visits: Array) -> _Averages:
    visits = jnp.exp(log_visits)
    counts = jnp.exp(logspace.times(log_visits[flow.solved.graph.source], flow.inward.weights))
    averages = _Averages(
        visits=visits[: machine.num_states],
        occurrences=jnp.sum(counts[: len(mask)], where=mask),
        entropy=jnp.sum(visits * _entropies(flow.solved)),
    )
    return flow.solved.answer(averages, machine)


@program(light=True)
def _entropies_of(machine: Automaton, solved: Distribution) -> Any:
    vague = jnp.isfinite(solved.backward) & ~is_resolved(solved.backward, np.finfo(float).eps)
    return solved.answer(jnp.where(vague, jnp.nan, _entropies(solved))[: machine.num_states], machine)


def _entropies(solved: Distribution) -> Float[Array, " states"]:
    # Behind a mask such as -1e30, rounding alone could make a probability overflow.
    arcs, stops = (jnp.exp(jnp.where(logs > 1, 0, logs)) * _surprise(logs) for logs in solved.local())
    return stops + jax.ops.segment_sum(arcs, solved.graph.source, len(stops))


def _surprise(logs: Array) -> Array:
    """-log p, or 0 where p is. Rounding may have taken p just past 1."""
    return jnp.where(logs == -jnp.inf, 0, jnp.maximum(-logs, 0))


@functools.partial(jax.jit, static_argnames="differentiable")
def _prefix_entropies(machine: Automaton, flow: _Flow, differentiable: bool) -> Any:
    """The second part of the forward sums over the expectation semiring, with weights (p, -p log p)."""
    into, out_of, logs = flow.inward
    taken = logspace.times(_visits(flow, differentiable)[out_of], logs)
    gained = logspace.segment_logsumexp(taken + logspace.log(_surprise(logs)), into, len(flow.solved.final))
    sums = jnp.exp(solution(flow.system, flow.inward, gained, differentiable))
    return flow.solved.answer(sums[: machine.num_states], machine)
