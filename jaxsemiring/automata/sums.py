"""Sums over all paths, in the machine's own semiring."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import iterates, solve_once
from jaxsemiring.numerics.staging import is_concrete, known_true
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.opposite import opposite
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.status import Status

START = -1
"""The index of the state that `rooted` adds."""

_FEWEST_STATES, _FEWEST_ARCS = 7, 32


def pathsum(machine: Automaton) -> Element:
    """The sum of the weights of all paths, or infinity if it diverges. Costs one closure, O(states^3).

    A cycle of several states whose weight is within the dtype's rounding of 1 counts as divergent.

    >>> float(pathsum(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.25})))
    0.5
    """
    return certified(machine, _sums(*canonical(machine), not is_concrete(machine))[0])


def backward(machine: Automaton) -> Element:
    """For each state, the sum of the paths from it, final weights included. Costs one closure, O(states^3)."""
    _, sums = _sums(*canonical(machine), not is_concrete(machine))
    return certified(machine, elements.take(sums, slice(machine.num_states)))


def forward(machine: Automaton) -> Element:
    """For each state, the sum of the paths to it, initial weights included. Costs one closure, O(states^3)."""
    checked_machine(machine).check_weights()
    mirrored = {"source": machine.target, "target": machine.source, "initial": machine.final, "final": machine.initial}
    return backward(dataclasses.replace(machine, semiring=opposite(machine.semiring), **mirrored))


def certified(machine: Automaton, sums: Element) -> Element:
    """Sums over valid weights, unchanged. If they are concrete and NaN, iteration has given up, and this raises."""
    if iterates(machine.semiring, machine.num_states + 1) and known_true(_has_nan(sums)):
        raise Status.UNCERTIFIED.error()
    return sums


@jax.jit
def _has_nan(sums: Element) -> Array:
    return jnp.stack([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(sums)]).any()


def checked_machine(machine: Automaton) -> Automaton:
    """The argument, if it is one machine."""
    if not isinstance(machine, Automaton):
        raise ValueError(f"expected an Automaton, but got {machine!r:.60}")
    machine.require_single()
    return machine


def canonical(machine: Automaton) -> tuple[Automaton, Bool[Array, ""]]:
    """The machine as compiled programs take it, and whether it has an invalid weight, which raises if it is concrete.

    It has no alphabet, and is padded if it is small, so that many machines share one program.
    """
    invalid = checked_machine(machine).check_weights()
    params = elements.promoted(machine.params, jnp.float32)
    machine = dataclasses.replace(machine, alphabet=Alphabet(), has_epsilon=True, **params._asdict())
    sizes = max(machine.num_states, _FEWEST_STATES), max(len(machine.source), _FEWEST_ARCS)
    if Law.PROBABILISTIC in machine.semiring.laws and sizes != (machine.num_states, len(machine.source)):
        machine = _padded(machine, *sizes)
    return machine, invalid


_padded = jax.jit(Automaton.padded, static_argnums=(1, 2))


def rooted(machine: Automaton) -> tuple[Graph, Element]:
    """The arcs and final weights, with a last state whose arcs are the initial weights: its sum is the pathsum."""
    states = jnp.arange(machine.num_states, dtype=machine.source.dtype)
    starts = Graph(jnp.full_like(states, machine.num_states), states, machine.initial)
    return elements.concatenate([machine.graph, starts]), machine.semiring.pad(machine.final, len(states) + 1)


@functools.partial(jax.jit, static_argnames="differentiable")
def _sums(machine: Automaton, invalid: Array, differentiable: bool) -> tuple[Element, Element]:
    """The pathsum, and the sums from each state of the `rooted` machine."""
    sums = machine.semiring.spoil(invalid, solve_once(machine.semiring, *rooted(machine), differentiable))
    return elements.take(sums, START), sums
