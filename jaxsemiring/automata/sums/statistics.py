"""Means per string under a machine's distribution: visits, counts and entropies. All are differentiable."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import carried_over, origins, skeleton_of
from jaxsemiring.automata.backoff.trees import longest_detour
from jaxsemiring.automata.prepared import Prepared, answer_for, certified, prepare
from jaxsemiring.automata.sums.distribution import Distribution, as_given, distribution
from jaxsemiring.automata.sums.totals import START, event_mask
from jaxsemiring.events.events import Event, checked_event
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import system_of
from jaxsemiring.linalg.system import System, solution
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import head, padded
from jaxsemiring.semirings.elements import rounding_of
from jaxsemiring.semirings.real import Real


def expected_visits(machine: Automaton) -> Float[Array, " states"]:
    """The mean number of visits to each state per sampled string, its start included.

    It is the forward weight times the backward weight, over the pathsum, and costs about two pathsums. Backing off
    through a state is no visit to it.

    Args:
        machine: One machine, over a probabilistic semiring such as `Real` or `Log`.

    Returns:
        A number for each state. Under a trace, NaN stands for the errors below.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.
        ValueError: A weight is invalid, or the semiring is not probabilistic.

    >>> expected_visits(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})).tolist()
    [2.0]
    """
    return head(_averages(machine, "expected_visits").visits, machine.num_states)


def expected_count(machine: Automaton, event: Event) -> Float[Array, ""]:
    """`jaxsemiring.expected_count`, for an automaton."""
    return _averages(machine, "expected_count", checked_event(event)).occurrences


def arc_counts(machine: Automaton) -> Float[Array, " arcs"]:
    """The mean number of times per string that each arc is taken. Cost and failures are as in `expected_visits`."""
    origin = origins(machine)
    counts = head(_averages(machine, "expected_count").arcs, len(origin))
    # Several arcs of the machine without back-off may stand for one of its own.
    return jax.ops.segment_sum(counts, origin, len(machine.source)) if machine.has_backoff else counts


def entropy(machine: Automaton) -> Float[Array, ""]:
    """`jaxsemiring.entropy`, for an automaton."""
    return _averages(machine, "entropy").entropy


def state_entropy(machine: Automaton) -> Float[Array, " states"]:
    """The entropy, in nats, of each state's choice among its arcs and stopping. Costs one pathsum.

    The choices are those of `push(machine)`. With back-off arcs, they are all that the state may read next,
    and its stop.

    Args:
        machine: One machine, over a probabilistic semiring such as `Real` or `Log`.

    Returns:
        A number for each state. It is 0 for a state with no path to a stop, and NaN for one whose log-weights are too
            large to compare, as behind a mask of -1e30. Under a trace, NaN also stands for the errors below.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.
        ValueError: A weight is invalid, or the semiring is not probabilistic.

    >>> state_entropy(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})).tolist()
    [0.693...]
    """
    prepared = prepare(machine, "state_entropy")
    detour = longest_detour(skeleton_of(machine)) if machine.has_backoff else 0
    entropies, status = _state_entropy(prepared, np.int32(machine.num_states), detour=detour)
    return answer_for(machine, status, head(entropies, machine.num_states))


def entropy_pathsum(machine: Automaton) -> Float[Array, " states"]:
    """For each state, the sum of -p log p over the prefixes that end in it, p being a prefix's probability.

    It is the second part of the forward weights of `push(machine)` over the expectation semiring (Eisner 2002), and
    costs about three pathsums.

    Args:
        machine: One machine, over a probabilistic semiring such as `Real` or `Log`.

    Returns:
        A number for each state, in nats. Under a trace, NaN stands for the errors below.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.
        ValueError: A weight is invalid, or the semiring is not probabilistic.

    >>> entropy_pathsum(Automaton.from_arcs([(0, 1, "a", 0.5)], {0: 1.0}, {0: 0.5, 1: 1.0})).tolist()
    [0.0, 0.346...]
    """
    return head(_statistic(machine, "entropy_pathsum", _prefix_entropies), machine.num_states)


class _Averages(NamedTuple):
    visits: Float[Array, " states"]
    arcs: Float[Array, " arcs"]
    occurrences: Float[Array, ""]
    entropy: Float[Array, ""]


class _Flow(NamedTuple):
    """A distribution as a Markov chain, ready to carry probability forwards from the start."""

    solved: Distribution
    inward: Graph
    """The log-probability of each arc given its source, with source and target exchanged."""
    system: System


def _averages(machine: Automaton, purpose: str, event: Event | None = None) -> _Averages:
    mask = np.zeros(0, bool) if event is None else event_mask(event, checked_machine(machine, backoff=True))
    if event is not None and machine.has_backoff:
        mask = carried_over(mask, origins(machine))
    return _statistic(machine, purpose, _summed, mask)


def _statistic(machine: Automaton, purpose: str, find: Callable, *masks: Bool[Any, " arcs"]) -> Any:
    """`find(machine, flow, log_visits, *masks)`, for the prepared machine."""
    prepared = prepare(machine, purpose, both_ways=True)
    found, status = _of_flow(prepared, [padded(mask, len(prepared.machine.source)) for mask in masks], find=find)
    return answer_for(machine, certified(prepared.machine, status, found), found)


@double
def _of_flow(prepared: Prepared, masks: list[Array], *, find: Callable) -> tuple[Any, Int[Array, ""]]:
    solved = distribution(prepared)
    inward, turned = _inward(solved), prepared.order and prepared.order.reversed()
    system = system_of(inward, len(solved.final), rounding_of(prepared.machine), order=turned, only_solves=True)
    flow = _Flow(solved, inward, system)
    return find(prepared.machine, flow, _visits(flow), *masks), solved.status


@double
def _state_entropy(prepared: Prepared, own_states: Array, *, detour: int) -> tuple[Array, Int[Array, ""]]:
    solved = distribution(prepared)
    return _entropies_of(prepared.machine, solved, own_states, detour), solved.status


@program(light=True)
def _inward(solved: Distribution) -> Graph:
    arcs, _ = solved.local()
    return solved.graph._replace(weights=arcs).reversed()


@program
def _visits(flow: _Flow) -> Float[Array, " states"]:
    """The logarithm of the mean number of visits to each state."""
    start = jnp.full_like(flow.solved.final, -jnp.inf).at[START].set(0)
    return solution(flow.system, flow.inward, start)


@program(light=True)
def _summed(machine: Automaton, flow: _Flow, log_visits: Array, mask: Array) -> _Averages:
    visits = jnp.exp(log_visits)
    counts = jnp.exp(logspace.times(log_visits[flow.solved.graph.source], flow.inward.weights))
    averages = _Averages(
        visits=visits[: machine.num_states],
        arcs=counts[: len(mask)],
        occurrences=jnp.sum(counts[: len(mask)], where=mask),
        entropy=jnp.sum(visits * _entropies(flow.solved)),
    )
    return as_given(averages, machine)


@program(light=True, static_argnames="detour")
def _entropies_of(machine: Automaton, solved: Distribution, own_states: Array, detour: int) -> Any:
    """In place of back-off arcs, a choice goes on through up to `detour` states that are not the machine's own."""
    entropies = at_once = _entropies(solved)
    if detour:  # By the chain rule, each later part of the choice adds its entropy times its probability.
        logs, _ = solved.local()
        goes_on = (solved.graph.target >= own_states) & (logs <= 1)
        onwards = solved.graph._replace(weights=jnp.exp(jnp.where(goes_on, logs, -jnp.inf)))
        entropies = jax.lax.fori_loop(0, detour, lambda _, later: at_once + onwards.times(Real(), later), at_once)
    vague = jnp.isfinite(solved.backward) & ~logspace.is_resolved(solved.backward, np.finfo(float).eps)
    return as_given(jnp.where(vague, jnp.nan, entropies)[: machine.num_states], machine)


def _entropies(solved: Distribution) -> Float[Array, " states"]:
    """The entropy of each state's choice among its own arcs and its stop."""
    arcs, stops = map(_entropy_terms, solved.local())
    return stops + jax.ops.segment_sum(arcs, solved.graph.source, len(stops))


def _entropy_terms(logs: Array) -> Array:
    """-p log p."""
    # Behind a mask such as -1e30, rounding alone could make a probability overflow.
    return jnp.exp(jnp.where(logs > 1, 0, logs)) * _surprise(logs)


def _surprise(logs: Array) -> Array:
    """-log p, or 0 where p is. Rounding may have taken p just past 1."""
    return jnp.where(logs == -jnp.inf, 0, jnp.maximum(-logs, 0))


@program
def _prefix_entropies(machine: Automaton, flow: _Flow, log_visits: Array) -> Any:
    """The second part of the forward sums over the expectation semiring, with weights (p, -p log p)."""
    into, out_of, logs = flow.inward
    log_counts = logspace.times(log_visits[out_of], logs)
    # Each use of an arc adds its surprise to every prefix that goes on from there. So the surprise that enters each
    # state is carried onwards by the same system as the visits are.
    gained = logspace.segment_logsumexp(log_counts + logspace.log(_surprise(logs)), into, len(flow.solved.final))
    sums = jnp.exp(solution(flow.system, flow.inward, gained))
    return as_given(sums[: machine.num_states], machine)
