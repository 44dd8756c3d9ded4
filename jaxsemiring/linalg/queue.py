"""An order of the arcs of a graph that is traced, found on the device by Kahn's algorithm (1962).

It is a scalar loop, which suits a CPU and not an accelerator.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.numerics.native import get, natively, put


class Queue(NamedTuple):
    """If the graph is acyclic, each arc comes after all those that leave its target."""

    arcs: Int[Array, " arcs"]
    length: Int[Array, ""]
    """So many of `arcs` are in the queue. The rest mean nothing."""
    depth: Int[Array, ""]
    """The states on the longest path."""
    is_acyclic: Bool[Array, ""]


class _Search(NamedTuple):
    waiting: Int[Array, " states+1"]
    """For each state, the arcs from it that are not yet in the queue."""
    ready: Int[Array, " states+1"]
    """The states that wait for none, in the order in which they came to."""
    num_ready: Int[Array, ""]
    arcs: Int[Array, " arcs"]
    num_arcs: Int[Array, ""]


def queue_of(source: Int[Array, " arcs"], target: Int[Array, " arcs"], live: Bool[Array, " arcs"], size: int) -> Queue:
    """That of the `live` arcs among `size` states. Costs O(states + arcs)."""
    source, target = source.astype(jnp.int32), target.astype(jnp.int32)
    waiting = jnp.zeros(size + 1, jnp.int32).at[source].add(live.astype(jnp.int32))
    return natively(_searched)(source, jnp.where(live, target, size), waiting)


def _searched(source: Array, target: Array, waiting: Array) -> Queue:
    """The last state stands for none."""
    size, zero = len(waiting) - 1, jnp.int32(0)

    # The arcs into each state are a linked list, which needs no sort. Each state's last arc, and then each arc's
    # predecessor, share an array: that orders the read before the write, where XLA would copy it at every turn.
    def linked(arc: Array, links: Array) -> Array:
        state = get(target, arc)
        return put(put(links, size + 1 + arc, get(links, state)), state, arc)

    links = lax.fori_loop(zero, jnp.int32(len(source)), linked, jnp.full(size + 1 + len(source), -1, jnp.int32))

    def offered(state: Array, search: _Search) -> _Search:
        """The state is written in any case, and counts if it is ready. That needs no branch."""
        ready = put(search.ready, search.num_ready, state)
        return search._replace(ready=ready, num_ready=search.num_ready + (get(search.waiting, state) == 0))

    def with_arc(at: tuple[Array, _Search]) -> tuple[Array, _Search]:
        arc, search = at
        state = get(source, arc)
        waiting = put(search.waiting, state, get(search.waiting, state) - 1)
        search = search._replace(waiting=waiting, arcs=put(search.arcs, search.num_arcs, arc))
        return get(links, size + 1 + arc), offered(state, search._replace(num_arcs=search.num_arcs + 1))

    def with_state(place: Array, search: _Search) -> _Search:
        return lax.while_loop(lambda at: at[0] >= 0, with_arc, (get(links, get(search.ready, place)), search))[1]

    def with_level(at: tuple[Array, Array, _Search]) -> tuple[Array, Array, _Search]:
        done, depth, search = at
        return search.num_ready, depth + 1, lax.fori_loop(done, search.num_ready, with_state, search)

    blank = _Search(waiting, jnp.zeros_like(waiting), zero, jnp.zeros_like(source), zero)
    start = zero, zero, lax.fori_loop(zero, jnp.int32(size), offered, blank)
    done, depth, search = lax.while_loop(lambda at: at[0] < at[2].num_ready, with_level, start)
    return Queue(search.arcs, search.num_arcs, depth, done == size)
