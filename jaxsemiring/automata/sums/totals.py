"""Sums over all paths, in the machine's own semiring."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.backoff.remove import remove_backoff
from jaxsemiring.automata.prepared import Prepared, answer_for, certified, prepare, validity
from jaxsemiring.automata.sums.large import host_sums
from jaxsemiring.events.events import Event, mask_of
from jaxsemiring.events.marks import UNMARKED, Marks
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import is_solved_in_logs, solve_once, solved, system_of
from jaxsemiring.numerics.double import double, narrowed, widened
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import head, held_still, is_concrete, is_eager, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element, rounding_of
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.opposite import opposite
from jaxsemiring.semirings.ranges import PlainPart, within_range

START = -1
"""The index of the state that `rooted` adds."""


def pathsum(machine: Automaton) -> Element:
    """`jaxsemiring.pathsum`, for an automaton."""
    return _sums(machine, lambda total, _: total, "the pathsum")


def backward(machine: Automaton) -> Element:
    """The backward weights: for each state, the sum of the paths from it, final weights included. Costs one pathsum.

    Args:
        machine: One machine, over any semiring.

    Returns:
        An element for each state, infinite if the sum diverges. Under a trace, NaN stands for the errors below.

    Raises:
        ValueError: A weight is outside the semiring, or a sum is too small or too large for `Real`.
        TooLargeError: Iteration on a large machine could not certify the sums.

    >>> backward(Automaton.from_arcs([(0, 1, "a", 0.5)], {0: 2.0}, {1: 0.25})).tolist()
    [0.125, 0.25]
    """
    return _sums(machine, lambda _, sums: head(sums, machine.num_states), "a backward weight")


def forward(machine: Automaton) -> Element:
    """The forward weights: for each state, the sum of the paths to it, initial weights included. Costs one pathsum.

    A path that ends with a back-off arc is not counted, since only the next symbol could decide whether it is one.

    Args:
        machine: One machine, over any semiring.

    Returns:
        An element for each state, infinite if the sum diverges. Under a trace, NaN stands for the errors below.

    Raises:
        ValueError: A weight is outside the semiring, or a sum is too small or too large for `Real`.
        TooLargeError: Iteration on a large machine could not certify the sums.

    >>> forward(Automaton.from_arcs([(0, 1, "a", 0.5)], {0: 2.0}, {1: 0.25})).tolist()
    [2.0, 1.0]
    """
    plain = remove_backoff(machine)
    plain.check_weights()  # Once it is turned round, an error would call a final weight an initial one.
    return _sums(
        turned_round(plain), lambda _, sums: head(sums, machine.num_states), "a forward weight", plain.semiring
    )


def turned_round(machine: Automaton) -> Automaton:
    """The machine that reads each string from its end, with the same weight. It has no back-off arcs."""
    turned = {"source": machine.target, "target": machine.source, "initial": machine.final, "final": machine.initial}
    return dataclasses.replace(machine, semiring=opposite(machine.semiring), **turned)


def _sums(
    machine: Automaton, choose: Callable[[Element, Element], Element], what: str, s: Semiring | None = None
) -> Element:
    """What is chosen of the pathsum and the backward weights, if it is within the range of the user's semiring."""

    def found(prepared: Prepared) -> Element:
        if Law.PROBABILISTIC in prepared.machine.semiring.laws:
            sums, status = _by_logs(prepared)
        else:
            status = validity(prepared.machine)
            answer_for(machine, status, None)  # Iteration on an invalid weight would take long to give up.
            sums = (_in_float64 if is_solved_in_logs(prepared.machine.semiring) else _in_own_semiring)(prepared)
        chosen = choose(*sums)
        return answer_for(machine, certified(prepared.machine, status, chosen), chosen)

    def again(part: PlainPart) -> Element:
        return found(dataclasses.replace(prepared, machine=in_twin(prepared.machine, part)))

    prepared = prepare(machine)
    return within_range(s or machine.semiring, found(prepared), again, what)


def in_twin(machine: Automaton, part: PlainPart) -> Automaton:
    """The machine with that part of its weights alone, in logarithms and without derivatives."""
    params = Params(*map(part.in_twin, held_still(machine.params)))
    return dataclasses.replace(machine, semiring=part.twin, **params._asdict())


@double
def _by_logs(prepared: Prepared) -> tuple[tuple[Element, Element], Int[Array, ""]]:
    """In an eager call its steps are separate programs, so that the closure is the one that others have compiled."""
    machine = prepared.machine
    if not is_eager(prepared):  # A value and its derivative then hold the same closure, which XLA finds once.
        return _in_own_semiring(prepared), validity(machine)
    graph, final, status = rooted_logs(machine)
    if (sums := host_sums(graph, final, prepared)) is None:
        system = system_of(graph, len(final), rounding_of(machine.params), order=prepared.order, only_solves=True)
        sums = solved(system, final)
    return _from_logs(machine.semiring, sums, elements.float_dtype(machine.params)), status


@program
def _in_own_semiring(prepared: Prepared) -> tuple[Element, Element]:
    machine = prepared.machine
    sums = solve_once(machine.semiring, *rooted(machine), rounding_of(machine.params), prepared.order)
    return elements.take(sums, START), elements.take(sums, slice(machine.num_states))


_in_float64 = double(_in_own_semiring)


@program(light=True, static_argnames="dtype")
def _from_logs(s: Semiring, logs: Array, dtype: Any) -> tuple[Element, Element]:
    return narrowed((s.from_log(logs[START]), s.from_log(logs[:START])), dtype)


def event_mask(event: Event, machine: Automaton, marks: Marks = UNMARKED) -> Bool[Any, "*marks arcs"]:
    """The event's arcs. Those of a concrete machine are compared on the host, which compiles nothing."""
    arcs = dataclasses.replace(machine, weights=None, initial=None, final=None)
    return mask_of(event, on_host(arcs) if is_concrete(event) else arcs, marks)


def rooted(machine: Automaton) -> tuple[Graph, Element]:
    """The arcs and final weights, with a last state whose arcs are the initial weights: its sum is the pathsum."""
    states = jnp.arange(machine.num_states, dtype=machine.source.dtype)
    starts = Graph(jnp.full_like(states, machine.num_states), states, machine.initial)
    return elements.concatenate([machine.graph, starts]), machine.semiring.pad(machine.final, len(states) + 1)


@program(light=True)
def in_logs(machine: Automaton) -> Automaton:
    """A probabilistic machine over `Log`, in float64. Padding and invalid weights are zero. For use inside `double`."""
    s = machine.semiring
    given = widened(machine.params._replace(weights=machine.graph.weights))
    logs = Params(*(widened(s.to_log(s.masked(s.is_valid(part), part))) for part in given))
    return dataclasses.replace(machine, semiring=Log(), **logs._asdict())


@program(light=True)
def rooted_logs(machine: Automaton) -> tuple[Graph, Float[Array, " states"], Int[Array, ""]]:
    """`rooted(in_logs(machine))`, and the `validity` of its weights."""
    return *rooted(in_logs(machine)), validity(machine)
