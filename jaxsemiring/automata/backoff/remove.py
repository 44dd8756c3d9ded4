"""The machine with epsilons that has the same paths as one with back-off arcs."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.skeleton import Skeleton, once_per_skeleton
from jaxsemiring.automata.backoff.trees import NONE, Expansion, expansion
from jaxsemiring.automata.weights import Params
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete, numpy_for, on_host, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.status import or_nan


def remove_backoff(machine: Automaton) -> Automaton:
    """A machine with epsilons in place of back-off arcs, in which every string has the same paths and weight.

    New states spell out which symbols may follow a back-off, as binary trees over the lower state's arcs. An n-gram
    model grows by O(arcs * log symbols) at most. That work is done once on the host, and serves every copy of the
    machine that differs only in its weights.

    Args:
        machine: One machine, over any semiring. Its weights may be traced.

    Returns:
        A machine whose first states and arcs are the given ones, with their numbers. Each back-off arc is an epsilon
        into a new state. A machine without back-off arcs is returned as it is.

    Raises:
        ValueError: A weight is invalid, or the arcs were traced when the machine was built.
        TooLargeError: The result would be past the limit on arcs.

    >>> from jaxsemiring import BACKOFF, string_weight
    >>> arcs = [(0, 1, "a", 0.5), (0, 1, "b", 0.25), (2, 1, "a", 0.125), (2, 0, BACKOFF, 0.5)]
    >>> plain = remove_backoff(Automaton.from_arcs(arcs, initial={2: 1.0}, final={1: 1.0}))
    >>> plain.has_backoff, string_weight(plain, [["a"], ["b"]]).tolist()
    (False, [0.125, 0.125])
    """
    if not checked_machine(machine, backoff=True).has_backoff:
        return machine
    machine.check_weights()
    return expanded(machine)[0]


def origins(machine: Automaton) -> Int[np.ndarray, " expanded_arcs"]:
    """For each arc of `remove_backoff(machine)`, the machine's own arc that it stands for, or -1."""
    return expansion(skeleton_of(machine)).origin if machine.has_backoff else np.arange(len(machine.source))


def carried_over(mask: Bool[Any, "*batch arcs"], origin: Int[Any, "*batch expanded"]) -> Bool[Any, "*batch expanded"]:
    """A set of a machine's arcs, as the set of those that stand for them."""
    xp = numpy_for(mask, origin)
    origin = xp.asarray(origin)
    return xp.take_along_axis(xp.asarray(mask), xp.maximum(origin, 0), -1) & (origin != NONE)


def skeleton_of(machine: Automaton) -> Skeleton:
    """That of one machine, whose arcs must have been concrete when it was built."""
    if machine.skeleton is not None:
        return machine.skeleton
    # A member of a batch whose arcs differ has none, but its arcs may be concrete by now.
    stops = machine.stops if machine.has_backoff else np.ones(machine.num_states, bool)
    if is_concrete(arrays := (machine.source, machine.target, machine.label, machine.present, stops)):
        return Skeleton(*map(np.asarray, arrays)).check()
    raise ValueError(
        "back-off arcs must be known on the host, so only the weights may be traced or differ under vmap; "
        "build the machine outside jit and use replace(weights=...), or stack the results of remove_backoff"
    )


def skeletons_of(batch: Automaton) -> list[Skeleton]:
    """`skeleton_of` each member."""
    hosted = on_host(dataclasses.replace(batch, weights=None, initial=None, final=None))
    return [batch.skeleton or skeleton_of(elements.take(hosted, index)) for index in range(len(batch))]


def expanded(machine: Automaton) -> tuple[Automaton, Int[Array, "*batch expanded_arcs"]]:
    """`remove_backoff` and `origins` of a back-off machine or a batch of them. Invalid weights are passed on."""
    if machine.source.ndim == 1:
        exact = expansion(skeleton := skeleton_of(machine))
        arcs = expansion_on_device(skeleton, len(exact.stop_origin), len(exact.source))
        return spread(machine, arcs), arcs.origin  # type: ignore[return-value]
    members = list(map(expansion, skeletons_of(machine)))
    room = np.max([(len(member.stop_origin), len(member.source)) for member in members], 0)
    with keeping_concrete():
        arcs = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *(_padded(one, *room) for one in members)))
    return spread(machine, arcs), arcs.origin


@once_per_skeleton
def expansion_on_device(skeleton: Skeleton, states: int, arcs: int) -> Expansion:
    """With useless states and absent arcs at its end, up to these sizes."""
    with keeping_concrete():
        return jax.device_put(_padded(expansion(skeleton), states, arcs))


def _padded(exact: Expansion, states: int, arcs: int) -> Expansion:
    by_arc = (padded(column, arcs, fill) for column, fill in zip(exact[:-1], (0, 0, 0, False, NONE), strict=True))
    return Expansion._make([*by_arc, padded(exact.stop_origin, states, NONE)])


def spread(machine: Automaton, arcs: Expansion) -> Automaton:
    """The expansion, with a machine's weights. Both may be padded."""
    params = _spread(machine.semiring, machine.params, arcs.origin, arcs.stop_origin)
    fields: list[Any] = [*arcs[:4], *params, machine.alphabet, arcs.stop_origin.shape[-1], True, machine.semiring]
    return Automaton(*fields)


@program(light=True)
def _spread(s: Semiring, params: Params, origin: Array, stop_origin: Array) -> Params:
    if origin.ndim > 1:
        return jax.vmap(functools.partial(_spread, s))(params, origin, stop_origin)
    (own_states,), states = s.shape(params.final), len(stop_origin)
    weights = elements.concatenate([params.weights, s.ones_like(params.weights, (1,))])
    final = elements.take(s.pad(params.final, own_states + 1), stop_origin)
    final = or_nan((stop_origin == NONE) & ~s.is_zero(s.pad(params.final, states)), final)  # As in `own_stops`.
    return Params(elements.take(weights, origin), s.pad(params.initial, states), final)


@program(light=True)
def own_stops(s: Semiring, final: Element, has_no_stop: Bool[Array, " states+1"]) -> Element:
    """A traced final weight cannot become the own stop of a state that backs off to stop. So it is NaN."""
    return or_nan(has_no_stop[:-1] & ~s.is_zero(final), final)
