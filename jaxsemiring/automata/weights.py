"""A machine's weights, their check, and their padding."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import keeping_concrete, numpy_for, on_host, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element


class Params(NamedTuple):
    """A machine's weights."""

    weights: Element
    initial: Element
    final: Element


def choosers(machine: Any) -> Int[Any, " choices"]:
    """The state that chooses each of the `Params`, put end to end. One more state chooses among the initial weights."""
    states = np.arange(machine.num_states)
    return numpy_for(machine.source).concatenate([machine.source, np.full_like(states, len(states)), states])


def split_choices(choices: Float[Any, " choices"], machine: Any) -> Params:
    """The `Params` that were put end to end."""
    arcs, states = len(machine.source), machine.num_states
    return Params(choices[:arcs], choices[arcs : arcs + states], choices[arcs + states :])


@program(light=True)
def invalid_weights(s: Semiring, present: Array, params: Params) -> tuple[Array, Params]:
    """Whether any weight is outside the semiring, and which are."""
    flags = Params(present & ~s.is_valid(params.weights), ~s.is_valid(params.initial), ~s.is_valid(params.final))
    return flags.weights.any(-1) | flags.initial.any(-1) | flags.final.any(-1), flags


def padded_fields(machine: Any, states: int, arcs: int) -> dict[str, Any]:
    """A machine's arrays with useless states and absent arcs at the end. What is concrete is padded on the host."""
    zero = _zero(machine.semiring, elements.float_dtype(machine.params), jax.enable_x64.value)
    fields = {name: padded(getattr(machine, name), arcs) for name in ("source", "target", "label", "present")}
    for name, part, size in zip(Params._fields, machine.params, (arcs, states, states), strict=True):
        fields[name] = jax.tree.map(lambda leaf, fill, size=size: padded(leaf, size, fill), part, zero)
    return fields | {"stops": None if machine.stops is None else padded(machine.stops, states)}


@functools.lru_cache(maxsize=64)
def _zero(s: Semiring, dtype: Any, _has_x64: bool) -> Element:
    with keeping_concrete():
        return on_host(s.zeros((), dtype))
