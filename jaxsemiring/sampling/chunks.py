"""The program that draws from a batch of machines, chunk by chunk."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import TooLargeError
from jaxsemiring.linalg.solve import MAX_DENSE_STATES
from jaxsemiring.numerics import batches
from jaxsemiring.numerics.batches import Layout
from jaxsemiring.numerics.staging import bucket, is_concrete
from jaxsemiring.sampling import walk
from jaxsemiring.sampling.conditions import Request
from jaxsemiring.sampling.demand import Demand, demand_of
from jaxsemiring.sampling.limits import MAX_BATCH_ARCS, MAX_CORPUS_ARCS
from jaxsemiring.sampling.plan import plan, require_end
from jaxsemiring.sampling.sample import LEAST_CAPACITY, PATIENCE, capacity_for
from jaxsemiring.semirings import elements
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus


def draw_in_chunks(
    keys: PRNGKeyArray, machines: Automaton, request: Request, capacity: int | None, mesh: Mesh | None
) -> Corpus:
    """A corpus for each key and machine. Failures are in the status."""
    demand, size, num_strings = demand_of(request, machines), len(machines), request.num_strings
    concrete = is_concrete(keys, machines, demand)
    capacity = capacity_for(request, machines, capacity, concrete)
    _check_batch(size, capacity or 0)
    patience = np.full(size, PATIENCE if concrete else walk.ENDLESS, np.int32)
    members = _Member(keys, dataclasses.replace(machines, alphabet=Alphabet()), demand, patience)
    layout = batches.layout_for(size, _bytes_each(machines, demand, capacity), mesh)
    program = _Program(request.limits_length, capacity)
    parts = [_drawn(program, chunk, num_strings, layout, size) for chunk in batches.chunks(members, layout)]
    if capacity is None:
        capacity = _room([sizes for sizes, _ in parts], size, steps=4)
    corpora = _blank(size, num_strings, capacity)
    for start in range(0, size, layout.chunk):
        corpora = _written(corpora, start, *parts.pop(0))  # A chunk is let go as soon as it is written.
    return dataclasses.replace(corpora, alphabet=machines.alphabet)


def _bytes_each(machines: Automaton, demand: Demand, capacity: int | None) -> int:
    """Roughly what a member needs while it is worked on."""
    states, arcs, slots = machines.num_states, machines.source.shape[1], 1 << demand.levels
    table = demand.grid.fronts * demand.grid.width * states + 8 * demand.grid.width * arcs
    laws = 2 * demand.levels * math.prod(demand.shape) + (0 if demand.alike else slots * max(demand.grid.sizes))
    return 8 * (table + laws + 4 * min(states, MAX_DENSE_STATES) ** 2 + max(256 * slots, 64 * arcs) + (capacity or 0))


class _Member(NamedTuple):
    key: PRNGKeyArray
    machine: Automaton
    demand: Demand
    patience: Int[Array, ""] | np.ndarray


@dataclasses.dataclass(frozen=True)
class _Program:
    """One member's draw. If the capacity is not known, it stops short of writing the strings down."""

    limits_length: bool
    capacity: int | None

    def __call__(self, member: _Member, num_strings: Int[Array, ""]) -> tuple[walk.Sizes, Any]:
        job = plan(member.key, member.machine, member.demand, num_strings, self.limits_length)[0]
        budget, has_epsilon = MAX_CORPUS_ARCS if self.capacity is None else self.capacity, member.machine.has_epsilon
        sizes = walk.measure(job, budget, member.patience, walk.lanes_for(len(job.cells)), has_epsilon)
        return sizes, job if self.capacity is None else _Recording(self.capacity, has_epsilon)((sizes, job), None)

    def will_end(self, member: _Member, num_strings: int) -> bool:
        job, paths, _ = plan(member.key, member.machine, member.demand, num_strings, self.limits_length)
        try:
            require_end(job, paths, member.demand)
        except TooLargeError:
            return False
        return True


@dataclasses.dataclass(frozen=True)
class _Recording:
    capacity: int
    has_epsilon: bool

    def __call__(self, measured: tuple[walk.Sizes, walk.Job], _: None) -> tuple[Array, Array]:
        sizes, job = measured
        return walk.record(job, sizes, self.capacity, walk.lanes_for(len(job.cells)), self.has_epsilon)


def _drawn(program: _Program, chunk: _Member, num_strings: int, layout: Layout, size: int) -> tuple[walk.Sizes, Any]:
    """The sizes, arcs and symbols of a chunk."""
    measured = batches.run(program, chunk, num_strings, layout)
    sizes = batches.collected(measured[0], layout)
    if is_concrete(sizes) and np.any(sizes.gave_up):
        patience = np.array(chunk.patience)
        for index in np.flatnonzero(sizes.gave_up):
            if program.will_end(elements.take(chunk, index), num_strings):
                patience[index] = walk.ENDLESS
        measured = batches.run(program, chunk._replace(patience=patience), num_strings, layout)
        sizes = batches.collected(measured[0], layout)
    if program.capacity is not None:
        return sizes, batches.collected(measured[1], layout)
    recording = _Recording(_room([sizes], size, steps=1), chunk.machine.has_epsilon)
    return sizes, batches.collected(batches.run(recording, measured, None, layout), layout)


def _room(chunks: list[walk.Sizes], corpora: int, steps: int) -> int:
    """A capacity that holds the largest corpus, which in a batch they all must have."""
    largest = max(int(np.asarray(sizes.path_lengths).sum(1).max()) for sizes in chunks)
    _check_batch(corpora, largest)
    return bucket(largest, LEAST_CAPACITY, steps)


def _check_batch(corpora: int, capacity: int) -> None:
    if corpora * capacity > MAX_BATCH_ARCS:
        raise TooLargeError(
            f"{corpora:,} corpora with room for {capacity:,} arcs each are past the limit of {MAX_BATCH_ARCS:,} "
            "in all; draw from fewer machines in one call"
        )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _blank(size: int, num_strings: int, capacity: int) -> Corpus:
    tape, lengths = jnp.full((size, capacity), -1, jnp.int32), jnp.zeros((size, num_strings), jnp.int32)
    return Corpus(tape, lengths, Alphabet(), jnp.zeros(size, jnp.int32), tape, lengths)


@functools.partial(jax.jit, donate_argnums=0)
def _written(corpora: Corpus, start: int, sizes: walk.Sizes, tapes: tuple[Array, Array]) -> Corpus:
    def write(whole: Array, part: Array) -> Array:
        common = tuple(slice(min(ours, theirs)) for ours, theirs in zip(whole.shape[1:], part.shape[1:], strict=True))
        return whole.at[start + jnp.arange(len(part)), *common].set(part[:, *common], mode="drop")

    arcs, symbols = tapes
    return jax.tree.map(
        write, corpora, Corpus(symbols, sizes.lengths, Alphabet(), sizes.status, arcs, sizes.path_lengths)
    )
