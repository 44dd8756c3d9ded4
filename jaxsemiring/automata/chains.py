"""Reading with a machine that is deterministic but for back-off arcs, as n-gram models are.

A state's chain is itself and the states to which epsilons lead from it, and its height is the number of those. After
any prefix, such a machine is within the chain of one state. So a step costs O(height^2), however large the machine.
A deterministic machine is the case of height 0.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.numerics.staging import bucket, is_concrete, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.strings.text import Text, scan_strings

_TALLEST = 7
_MOST_KEYS_IN_TABLE = 1 << 22
_NO_KEY = np.iinfo(np.int32).max


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Guide:
    """What is known on the host of such a machine's arcs. States and arcs are -1 where there is none."""

    keys: Int[Any, " arcs"]
    """Sorted. An arc's is `source * stride + label + 1`."""
    arcs: Int[Any, " arcs"]
    stride: Int[Any, ""]
    start: Int[Any, ""]
    height: Int[Any, " states"]
    chains: Int[Any, "heights states"]
    backoffs: Int[Any, "heights states"]
    """The epsilon arc of each state of `chains`."""
    table_size: int | None = dataclasses.field(metadata={"static": True})
    """Room for all keys, or None if they are too many for a table."""


def guide(machine: Automaton, num_states: int, num_arcs: int) -> Guide | None:
    """For a machine with concrete arcs, padded to these sizes. None if it is not of this kind."""
    stride = len(machine.alphabet) + 1
    if not is_concrete(machine.initial) or num_states * stride >= _NO_KEY:
        return None
    with jax.ensure_compile_time_eval():
        starts = np.flatnonzero(~np.asarray(machine.semiring.is_zero(machine.initial)))
    present = np.flatnonzero(np.asarray(machine.present)).astype(np.int32)
    source, target, label = (np.asarray(part)[present] for part in (machine.source, machine.target, machine.label))
    keys, order = np.unique(source * stride + label + 1, return_index=True)
    if len(starts) != 1 or len(keys) < len(present):
        return None

    silent = label == EPSILON
    backoff, below = np.full((2, num_states + 1), -1, np.int32)  # The last entries are those of state -1.
    backoff[source[silent]], below[source[silent]] = present[silent], target[silent]
    descent = [np.arange(num_states, dtype=np.int32)]
    while np.any((lower := below[descent[-1]]) >= 0):
        if len(descent) > _TALLEST:
            return None
        descent.append(lower)
    height = np.asarray(np.count_nonzero(np.stack(descent) >= 0, 0) - 1, np.int32)
    steps = height - np.arange(len(descent))[:, None]
    chains = np.where(steps >= 0, np.take_along_axis(np.stack(descent), np.maximum(steps, 0), 0), -1)

    for lower in descent[1:]:  # Reading a symbol after backing off must lead into the chain of reading it at once.
        wanted = lower[source] * stride + label + 1
        place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        other = target[order[place]]
        if np.any(~silent & (keys[place] == wanted) & (chains[height[other], target] != other)):
            return None
    sorted_arcs = padded(keys, num_arcs + 1, _NO_KEY), padded(present[order], num_arcs + 1, -1)
    room = bucket(num_states * stride, 1 << 12)
    table_size = room if room <= _MOST_KEYS_IN_TABLE else None
    return Guide(*sorted_arcs, np.int32(stride), np.int32(starts[0]), height, chains, backoff[chains], table_size)


@functools.partial(jax.jit, static_argnames="width")
def follow(s: Semiring, params: Params, target: Array, guide: Guide, text: Text, width: int | None) -> Element:
    """The weight of each string.

    A prefix is a state, and a weight for each height of its chain. With no back-off there is no axis of heights.
    """
    find, backs_off = _finder(guide), len(guide.chains) > 1

    def chosen(weights: Element, index: Array) -> Element:
        return s.masked(index >= 0, elements.take(weights, index))

    descents = _descents(s, chosen(params.weights, guide.backoffs))
    finals = chosen(params.final, guide.chains.T) if backs_off else params.final

    def spread(state: Array, ends: Array, arrivals: Element) -> tuple[Array, Element]:
        """The prefix in which weights have arrived at states of this one's chain, and then backed off."""
        if not backs_off:
            return state, arrivals
        onwards = elements.take(descents, (guide.height[ends], state))
        return state, s.sum(s.mul(elements.take(arrivals, (slice(None), None)), onwards), 0)

    def ended(state: Array, sums: Element) -> Element:
        terms = s.mul(sums, elements.take(finals, state))
        return s.sum(terms, 0) if backs_off else terms

    def step(prefix: tuple[Array, Element], label: Array) -> tuple[Any, Any]:
        state, sums = prefix
        arcs = find(guide.chains[:, state] if backs_off else state, label)
        ends = target[arcs]
        for arc, end in zip(arcs, ends, strict=True) if backs_off else [(arcs, ends)]:
            state = jnp.where(arc >= 0, end, state)
        prefix = spread(state, ends, s.mul(sums, chosen(params.weights, arcs)))
        return prefix, prefix

    start = jnp.asarray(guide.start, target.dtype)
    starts = start[None] if backs_off else start
    empty = spread(start, starts, elements.take(params.initial, starts))
    return jax.vmap(ended)(*text.or_empty(scan_strings(step, empty, text, width, backwards=False), empty))


def _descents(s: Semiring, backoffs: Element) -> Element:
    """[from, state, to]: the weight of backing off from one height of a state's chain to another."""
    heights, states = s.shape(backoffs)
    one = s.ones_like(backoffs, (states, heights))
    rows = [s.masked(jnp.arange(heights)[None] == 0, one)]
    for height in range(1, heights):
        lower = s.mul(elements.take(backoffs, (height, slice(None), None)), rows[-1])
        rows.append(s.add(s.masked(jnp.arange(heights)[None] == height, one), lower))
    return jax.tree.map(lambda *parts: jnp.stack(parts), *rows)


def _finder(guide: Guide) -> Callable[[Array, Array], Array]:
    """The function from a state and a label to their arc: by a table of all keys, or else by bisection."""
    if (table_size := guide.table_size) is not None:
        table = jnp.full(table_size, -1, jnp.int32).at[guide.keys].set(guide.arcs, mode="drop")

    def find(state: Array, label: Array) -> Array:
        key, possible = state * guide.stride + label + 1, (state >= 0) & (label >= 0)
        if table_size is not None:
            return jnp.where(possible, table[key], -1)
        place = jnp.searchsorted(guide.keys, key, method="scan_unrolled")
        return jnp.where(possible & (guide.keys[place] == key), guide.arcs[place], -1)

    return find
