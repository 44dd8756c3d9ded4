"""Drawing a corpus from each of many models, chunk by chunk."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxsemiring.counts.constraints import Constraint, Counts, all_parts, member_of
from jaxsemiring.counts.dealing import is_large
from jaxsemiring.counts.demand import Demand, demand_of
from jaxsemiring.counts.draws import seed_of
from jaxsemiring.counts.limits import MAX_CORPUS_ARCS, MAX_STRINGS, checked_count
from jaxsemiring.counts.source import GOING, TOO_DEEP, Source, source_of
from jaxsemiring.errors import DivergenceError, InfeasibleError, TooLargeError
from jaxsemiring.numerics import batches, host
from jaxsemiring.numerics.staging import bucket, is_eager, on_host
from jaxsemiring.sampling.driver import DrawJob, Drawn, draw_traced, finished, planned
from jaxsemiring.sampling.limits import Lookout, check_room, warn_of_critical
from jaxsemiring.sampling.sample import sample
from jaxsemiring.sampling.sampler import held_still, room_of
from jaxsemiring.sampling.walk import walk
from jaxsemiring.semirings import elements
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

_MOST_THREADS = 4  # With more, they would wait for Python's lock.
_FAILURES = {InfeasibleError: Status.INFEASIBLE, DivergenceError: Status.DIVERGENT, TooLargeError: Status.OVERFLOW}
_PATIENCE = 1 << 18  # Past so many parts in a corpus, a call makes sure that its walk will end.


def sample_many(
    key: PRNGKeyArray,
    machines: Any,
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
    """A batch of corpora, whose member i is `sample(split(key, len(machines))[i], machines[i], ...)`.

    Compiled programs work through the batch in chunks that fit memory. A sweep that gives `max_count` and `capacity`
    reuses them for every count and target. Each member costs what `sample` does.

    Args:
        key: A JAX random key, which is split among the machines, or one key for each machine.
        machines: A batch of machines or of grammars, as from `stack`.
        num_strings: The size of each corpus.
        given: Constraints that all machines share, or a `stack` with some for each.
        mesh: A mesh with one axis, over whose devices the batch is shared out.
        max_length: As in `sample`.
        lengths: As in `sample`, or a matrix with a row for each machine.
        capacity: As in `sample`. Every corpus of the batch has the same room.
        max_count: As in `sample`.
        check: If False, as under `jit`, a machine's failure is in its corpus's `status` and nothing is raised.

    Returns:
        A `Corpus` with a leading axis of machines.

    Raises:
        ValueError: The error of `sample` on the first machine that failed, with its number.

    >>> from jaxsemiring import named, stack
    >>> corpora = sample_many(jax.random.key(0), stack([named("parity")] * 2), 3)
    >>> corpora
    Corpus(2 x 3 strings over 2 symbols)
    """
    if source_of.dispatch(type(machines)) is source_of.dispatch(object) or not _is_batch(machines):
        raise ValueError(f"sample_many takes a batch of machines or grammars, as from stack, but got {machines!r:.60}")
    machines, given, lengths = batches.collected((held_still(machines), given, lengths), batches.layout_for(1, 1, mesh))
    source = source_of(machines, "sample")
    (size,), num_strings = source.batch, checked_count(num_strings, "num_strings", MAX_STRINGS)
    parts, keys = all_parts(given, max_length, lengths, batched=True), _keys_for(key, size)
    eager = is_eager(keys, source, parts)
    demand = demand_of(parts, source, num_strings, max_count)
    room = room_of(capacity, eager, source, parts, num_strings, max_count)
    check_room(source, size, room or 0)

    def alone(index: int) -> Corpus:
        options: Any = {"max_length": max_length, "capacity": capacity, "max_count": max_count}
        own = lengths if lengths is None or np.ndim(lengths) < 2 else np.asarray(lengths)[index]
        return sample(keys[index], machines[index], num_strings, member_of(given, index), lengths=own, **options)

    jobs = DrawJob(seed_of(keys, (size,)), source.anonymous(), demand)
    layout = batches.layout_for(size, _bytes_each(source, demand, room), mesh)
    if not eager:
        stage = _Stage(draw_traced, (("strings", range(num_strings)), ("capacity", room)))
        return Corpus(alphabet=source.alphabet, **batches.map_members(stage, (jobs,), None, layout)._asdict())
    if is_large(demand):
        drawn = _stacked([_attempted(alone, index, num_strings) for index in range(size)], room)
    else:
        drawn = _stacked(_in_chunks(jobs, room, layout, num_strings), room)

    if check and (failed := np.flatnonzero(drawn.status).tolist()):
        index, error = failed[0], Status(int(drawn.status[failed[0]])).error()
        try:  # A call on that machine alone knows more about the cause.
            alone(index)
        except ValueError as detailed:
            error = detailed
        others = f" ({len(failed) - 1:,} more failed; check=False keeps the rest)" if failed[1:] else ""
        raise type(error)(f"{source.wording.model} {index}: {error}{others}")
    return Corpus(alphabet=source.alphabet, **drawn._asdict())


def _keys_for(key: PRNGKeyArray, size: int) -> PRNGKeyArray:
    shape = jax.random.key_data(key).shape[:-1]
    if shape not in ((), (size,)):
        raise ValueError(f"give one key, or one for each of the {size} machines, not keys of shape {shape}")
    return key if shape else jax.random.split(key, size)


def _is_batch(machines: Any) -> bool:
    batch = source_of(machines, "sample").batch
    return len(batch) == 1 and batch[0] > 0


def _bytes_each(source: Source, demand: Demand, capacity: int | None) -> int:
    """Roughly what a member of a batch needs while it is worked on."""
    laws = 2 * demand.levels * math.prod(tally.size for tally in demand.tallies)
    if not demand.alike:
        laws += demand.slots * max(demand.grid.sizes)
    return source.bytes_for(demand.grid) + 8 * (laws + 256 * demand.slots) + 16 * (capacity or 0)


@dataclasses.dataclass(frozen=True)
class _Stage:
    """A function with its static sizes, in the form that `batches` maps over members."""

    function: Callable
    sizes: tuple[tuple[str, Any], ...]

    def __call__(self, arguments: tuple[Any, ...], _: None) -> Any:
        return self.function(*arguments, **dict(self.sizes))


def _in_chunks(jobs: DrawJob, capacity: int | None, layout: batches.Layout, num_strings: int) -> list[Drawn]:
    """A corpus for each job, on the host. Without a capacity, a chunk is walked in more and more room until it fits."""
    size, rooms = batches.batch_size(jobs), [bucket(32 * num_strings, 1 << 14) if capacity is None else capacity]

    def run(function: Callable, *arguments: Any, **sizes: Any) -> Any:
        return batches.run(_Stage(function, tuple(sizes.items())), arguments, None, layout)

    def read(results: Any) -> Any:
        return on_host(batches.collected(results, layout))

    def members_of(chunk: DrawJob) -> list[Drawn]:
        with jax.enable_x64(True):
            runs, status, outlook = run(planned, chunk := on_host(chunk), strings=range(num_strings))
            (status, cells, outlook), room = read((status, runs.cells, outlook)), rooms[-1]
            if np.any(outlook.is_critical & (status == Status.OK.value)):
                warn_of_critical()
            while True:
                walked = read(run(walk, runs._replace(count=np.where(status, 0, np.int32(num_strings))), room=room))
                is_short = np.isin(walked.fate, (GOING, TOO_DEEP)) & (capacity is None and room < MAX_CORPUS_ARCS)
                for index in np.flatnonzero(is_short & (room >= _PATIENCE)):
                    own = elements.take((chunk.source, chunk.demand, outlook, cells[:, :num_strings]), index)
                    try:
                        Lookout(*own).check(longest=room if walked.count[index] == 0 else 0)
                    except TooLargeError:  # One member's failure is left to its status.
                        status, is_short[index] = (
                            np.where(np.arange(len(status)) == index, Status.OVERFLOW, status),
                            False,
                        )
                if not is_short.any():
                    break
                check_room(jobs.source, size, room)
                room = min(4 * room, MAX_CORPUS_ARCS)
        rooms.append(room)
        members = (elements.take((walked, status), index) for index in range(layout.chunk))
        return [_trimmed(finished(*member, strings=num_strings)) for member in members]

    first, *others = batches.chunks(jobs, layout)
    members = members_of(first)  # The first compiles for all.
    threads = _MOST_THREADS if layout.mesh is None else 1  # The hosts of a mesh keep step.
    return sum(host.on_every_core(members_of, others, threads), members)[:size]


def _attempted(alone: Callable[[int], Corpus], index: int, num_strings: int) -> Drawn:
    try:
        corpus = alone(index)
    except ValueError as error:
        nothing: Any = np.zeros(num_strings, np.int32)
        return Drawn(nothing[:0], nothing, np.int32(_FAILURES.get(type(error), Status.INVALID)), nothing[:0], nothing)
    return _trimmed(Drawn(*on_host([getattr(corpus, field) for field in Drawn._fields])))


def _trimmed(drawn: Drawn) -> Drawn:
    """Copies of what a member's arrays hold, so that its chunk can be let go."""
    arcs, symbols = drawn.arcs[: drawn.path_lengths.sum()], drawn.symbols[: drawn.lengths.sum()]
    return drawn._replace(arcs=arcs.copy(), symbols=symbols.copy())


def _stacked(members: list[Drawn], capacity: int | None) -> Drawn:
    if capacity is None:
        capacity = bucket(max(max(len(one.arcs), len(one.symbols)) for one in members), 1 << 14, steps=4)
    symbols, lengths, status, arcs, path_lengths = zip(*members, strict=True)
    symbols, arcs = host.rows(symbols, capacity), host.rows(arcs, capacity)
    return jax.device_put(Drawn(symbols, np.stack(lengths), np.stack(status), arcs, np.stack(path_lengths)))
