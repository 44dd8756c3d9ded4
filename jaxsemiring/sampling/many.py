"""Drawing a corpus from each of many machines."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import TooLargeError
from jaxsemiring.linalg.solve import MAX_DENSE_STATES
from jaxsemiring.numerics import batches
from jaxsemiring.numerics.batches import Layout
from jaxsemiring.numerics.staging import bucket, is_concrete
from jaxsemiring.sampling import walk
from jaxsemiring.sampling.conditions import Request, request_of
from jaxsemiring.sampling.constraints import Constraint, Counts, Total, member_of
from jaxsemiring.sampling.demand import Demand, demand_of
from jaxsemiring.sampling.limits import MAX_BATCH_ARCS, MAX_CORPUS_ARCS
from jaxsemiring.sampling.plan import plan, require_end
from jaxsemiring.sampling.sample import LEAST_CAPACITY, PATIENCE, capacity_for, sample
from jaxsemiring.semirings import elements
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status


def sample_many(
    key: PRNGKeyArray,
    machines: Automaton,
    num_strings: int,
    given: Constraint | None = None,
    mesh: Mesh | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    capacity: int | None = None,
    max_count: int | None = None,
    check: bool = True,
) -> Corpus:
    """A batch of corpora from stacked machines, whose member i is `sample(split(key, len(machines))[i], machines[i])`.

    `given` is shared, or is a `stack` with a constraint for each machine. `lengths` is shared, or has a row for each.
    One compiled program works through the batch, in chunks that fit memory and over the devices of `mesh`. A sweep that
    gives `max_count` and `capacity` compiles only once.

    A concrete call raises the first failed machine's error. With `check=False`, as under `jit`, the failure is in that
    corpus's `status` instead.
    """
    if not isinstance(machines, Automaton) or machines.source.ndim != 2 or not len(machines):
        raise ValueError(f"sample_many takes a batch of machines, as from stack([...]), but got {machines!r:.60}")
    machines = machines if is_concrete(machines) else lax.stop_gradient(machines)
    machines, given, lengths = batches.collected((machines, given, lengths), batches.layout_for(1, 1, mesh))
    request = request_of(machines, num_strings, given, max_length, lengths, max_count)
    demand, num_strings = demand_of(_with_room(request, max_count), machines), request.num_strings
    keys = jax.random.split(key, len(machines))
    concrete = is_concrete(keys, machines, demand)
    program = _Program(request.limits_length, capacity_for(request, machines, capacity, concrete))
    patience = np.full(len(machines), PATIENCE if concrete else walk.ENDLESS, np.int32)
    members = _Member(keys, dataclasses.replace(machines, alphabet=Alphabet()), demand, patience)
    layout = batches.layout_for(len(machines), _bytes_each(machines, demand, program.capacity), mesh)
    parts = [_drawn(program, chunk, num_strings, layout) for chunk in batches.chunks(members, layout)]
    room = (
        _room([sizes for sizes, _ in parts], len(machines), steps=4) if program.capacity is None else program.capacity
    )
    corpora = dataclasses.replace(_joined(parts, len(machines), num_strings, room), alphabet=machines.alphabet)
    if concrete and check and len(failed := np.flatnonzero(corpora.status).tolist()):
        index, error = failed[0], Status(int(corpora.status[failed[0]])).error()
        options: Any = {"max_length": max_length, "capacity": capacity, "max_count": max_count}
        own = lengths if lengths is None or np.ndim(lengths) < 2 else np.asarray(lengths)[index]
        try:  # A call on that machine alone knows more about the cause.
            sample(keys[index], machines[index], num_strings, member_of(given, index), lengths=own, **options)
        except ValueError as detailed:
            error = detailed
        others = f" ({len(failed) - 1:,} more failed; check=False keeps the rest)" if failed[1:] else ""
        raise type(error)(f"machine {index}: {error}{others}")
    return corpora


def _with_room(request: Request, max_count: int | None) -> Request:
    """Room for `max_count` in every total, so that the program does not depend on the counts."""
    totals = (
        c._replace(bound=max_count or c.bound) if isinstance(c.constraint, Total) else c for c in request.conditions
    )
    return request._replace(conditions=list(totals))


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


def _drawn(program: _Program, chunk: _Member, num_strings: int, layout: Layout) -> tuple[walk.Sizes, Any]:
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
    recording = _Recording(_room([sizes], layout.chunk, steps=1), chunk.machine.has_epsilon)
    return sizes, batches.collected(batches.run(recording, measured, None, layout), layout)


def _room(chunks: list[walk.Sizes], corpora: int, steps: int) -> int:
    """A capacity that holds the largest corpus, which in a batch they all must have."""
    largest = max(int(np.asarray(sizes.path_lengths).sum(1).max()) for sizes in chunks)
    if corpora * largest > MAX_BATCH_ARCS:
        raise TooLargeError(
            f"{corpora:,} corpora with room for {largest:,} arcs each are past the limit of {MAX_BATCH_ARCS:,} in all; "
            "draw from fewer machines in one call"
        )
    return bucket(largest, LEAST_CAPACITY, steps)


def _joined(parts: list[tuple[walk.Sizes, Any]], size: int, num_strings: int, capacity: int) -> Corpus:
    """Each chunk is let go as soon as it is written into the batch."""
    corpora, start = _blank(size, num_strings, capacity), 0
    while parts:
        corpora, start = _written(corpora, start, *parts[0]), start + len(parts.pop(0)[0].status)
    return corpora


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _blank(size: int, num_strings: int, capacity: int) -> Corpus:
    tape, lengths = jnp.full((size, capacity), -1, jnp.int32), jnp.zeros((size, num_strings), jnp.int32)
    return Corpus(tape, lengths, Alphabet(), jnp.zeros(size, jnp.int32), tape, lengths)


@functools.partial(jax.jit, donate_argnums=0)
def _written(corpora: Corpus, start: int, sizes: walk.Sizes, tapes: tuple[Array, Array]) -> Corpus:
    def write(whole: Array, part: Array) -> Array:
        common = tuple(slice(min(ours, theirs)) for ours, theirs in zip(whole.shape[1:], part.shape[1:], strict=True))
        return whole.at[start + jnp.arange(len(part)), *common].set(part[:, *common], mode="drop")

    return jax.tree.map(
        write, corpora, Corpus(tapes[1], sizes.lengths, Alphabet(), sizes.status, tapes[0], sizes.path_lengths)
    )
