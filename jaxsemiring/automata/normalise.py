"""New weights on the same arcs, under which every state's choices sum to 1."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.distribution import NOTHING_ACCEPTED, Distribution, distribution
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.linalg.graph import Graph, reaching
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.staging import known_true
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.real import Real


def push(machine: Automaton) -> Automaton:
    """The same distribution, with every useful state summing to 1 and a pathsum of 1. Costs one closure.

    >>> push(Automaton.from_arcs([(0, 0, "a", 0.25)], {0: 2.0}, {0: 3.0})).final.tolist()
    [0.75]
    """
    return dataclasses.replace(machine, **_pushed(machine, distribution(machine, "push"))._asdict())


@jax.jit
def _pushed(machine: Automaton, solved: Distribution) -> Params:
    (arcs, final), states = solved.local(), slice(machine.num_states)
    initial = arcs.at(slice(len(solved.label), None))
    parts = arcs.at(slice(len(machine.source))), initial.at(states), final.at(states)
    return solved.spoil(Params(*map(machine.semiring.from_fine, parts)))


def uniform(machine: Automaton) -> Automaton:
    """Equal weights for each state's useful arcs and its stop, and for the useful initial states.

    Only which weights are zero matters, so the machine may be divergent. The result is over the machine's semiring
    if that is probabilistic, and otherwise over `Real`.

    >>> uniform(Automaton.from_arcs([(0, 0, "a", 7.0), (0, 1, "b", 1.0)], {0: 1.0}, {0: 1.0})).weights.tolist()
    [0.5, 0.0]
    """
    machine.require_single()
    result, empty = _uniform(machine, machine.check_weights())
    if known_true(empty):
        raise InfeasibleError(NOTHING_ACCEPTED)
    return result


@jax.jit
def _uniform(machine: Automaton, invalid: Array) -> tuple[Automaton, Array]:
    s = machine.semiring if Law.PROBABILISTIC in machine.semiring.laws else Real()
    dtype = elements.float_dtype(machine.params) or jnp.result_type(float)
    arcs, initial, final = (flags.astype(dtype) for flags in useful_parts(machine))
    choices = jnp.maximum(final.at[machine.source].add(arcs), 1)
    shares = arcs / choices[machine.source], initial / jnp.maximum(initial.sum(), 1), final / choices
    params = Params(*(s.from_fine(fine.from_wide(wide.from_float(share))) for share in shares))
    empty = initial.sum() == 0
    return dataclasses.replace(machine, semiring=s, **s.spoil(invalid | empty, params)._asdict()), empty


def useful_parts(machine: Automaton) -> Params:
    """Which arcs, initial weights and final weights lie on some path of nonzero weight."""
    s = machine.semiring
    arcs = Graph(machine.source, machine.target, machine.present & ~s.is_zero(machine.weights))
    initial, final = ~s.is_zero(machine.initial), ~s.is_zero(machine.final)
    useful: Bool[Array, " states"] = reaching(arcs, final) & reaching(arcs.reversed(), initial)
    return Params(arcs.weights & useful[arcs.source] & useful[arcs.target], initial & useful, final & useful)
