"""Drawing a corpus from each of many models, chunk by chunk."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sampling.source import MachineSource
from jaxsemiring.errors import DivergenceError, InfeasibleError, TooLargeError
from jaxsemiring.events.events import Event
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sampling.source import GrammarSource
from jaxsemiring.numerics import batches, host
from jaxsemiring.numerics.sizes import DRAWN_PARTS, MANY_DRAWN_PARTS
from jaxsemiring.numerics.staging import held_still, is_eager, on_host, static_count
from jaxsemiring.sampling.allocation.cuts import check_first_table
from jaxsemiring.sampling.allocation.dealing import is_large
from jaxsemiring.sampling.constraints.conditions import Constraint, Counts, all_parts, member_of, parts_of, tracked_in
from jaxsemiring.sampling.constraints.demand import Demand, demand_of
from jaxsemiring.sampling.constraints.limits import MAX_STRINGS
from jaxsemiring.sampling.draws import seed_of
from jaxsemiring.sampling.driver import Drawn, draw_traced
from jaxsemiring.sampling.walk.limits import capacity_of, check_room
from jaxsemiring.semirings import elements
from jaxsemiring.status import Status
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.verbs.sampling import sample
from jaxsemiring.verbs.sources import named_source

# Without a capacity, the program has room for so many parts in the mean string, and at most so many in a corpus.
_GUESS, _MOST_GUESSED = 256, 1 << 22


def sample_many(
    key: PRNGKeyArray,
    machines: Automaton | Grammar,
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
    if not isinstance(machines, Automaton | Grammar) or len(batch := machines.batch) != 1 or not batch[0]:
        raise ValueError(f"sample_many takes a batch of machines or grammars, as from stack, but got {machines!r:.60}")
    machines, given, lengths = batches.collected(
        (held_still(machines), given, lengths), batches.chunking_for(1, 1, mesh)
    )
    (size,), num_strings = batch, static_count(num_strings, "num_strings", limit=MAX_STRINGS)
    keys, tracked = _keys_for(key, size), tracked_in(given)
    # One program would need a product that follows the patterns of all the members, and grows with their number.
    are_apart = bool(tracked) and is_eager(keys, machines, given, lengths) and _track_others(given, tracked)
    named = named_source(machines, "sample", batched=True, tracked=() if are_apart else tracked)
    source, parts = named.source, all_parts(given, max_length, lengths, batch, _no_mask if are_apart else named.mask)
    eager = is_eager(keys, source, parts)
    room = capacity_of(capacity, eager, source, parts, num_strings, max_count)

    def as_one_program(room: int) -> tuple[Callable, tuple[Any, ...], batches.Chunking]:
        check_first_table(source, demand := demand_of(parts, source, num_strings, max_count))
        chunking = batches.chunking_for(size, _bytes_each(source, demand, room), mesh)
        return _draw_with(num_strings, room), (seed_of(keys, batch), source, demand), chunking

    if not eager:
        draw, jobs, chunking = as_one_program(room)
        return named.corpus(batches.map_members(draw, jobs, None, chunking), parts, named.hashes())

    def alone(index: int) -> Drawn:
        options: Any = {"max_length": max_length, "capacity": capacity, "max_count": max_count}
        own = lengths if lengths is None or np.ndim(lengths) < 2 else np.asarray(lengths)[index]
        corpus = sample(keys[index], machines[index], num_strings, member_of(given, index), lengths=own, **options)
        return _trimmed(Drawn(*on_host([getattr(corpus, field) for field in Drawn._fields])))

    # A member is drawn alone if the program has no way to, or has too little room. That also finds why one fails.
    members: list[Any] = [None] * size
    is_affordable = room is not None or _GUESS * num_strings <= _MOST_GUESSED
    if is_affordable and not are_apart and not is_large(demand_of(parts, source, num_strings, max_count, shared=True)):
        members = _in_chunks(*as_one_program(DRAWN_PARTS(_GUESS * num_strings) if room is None else room))
    for index, drawn in enumerate(members):
        if drawn is None or (drawn.status != Status.OK and (check or (drawn.status == Status.OVERFLOW and not room))):
            try:
                members[index] = alone(index)
            except ValueError as error:
                if check:
                    raise type(error)(f"{source.wording.model} {index}: {error}{_others(members[index:])}") from None
                members[index] = drawn or _failed(error, num_strings)
        check_room(source, size, len(members[index].arcs))
    return named.corpus(_stacked(members, room), parts, named.hashes())


def _track_others(given: Constraint | None, tracked: tuple[Event, ...]) -> bool:
    """Whether some member of a stack has other `tracked` events than the whole."""
    members = min((size for _, size in parts_of(given) if size is not None), default=0)
    return any(tracked_in(member_of(given, index)) != tracked for index in range(members))


def _no_mask(event: Event, stacked: bool) -> None:
    """For members that are all drawn alone."""


def _keys_for(key: PRNGKeyArray, size: int) -> PRNGKeyArray:
    shape = jax.random.key_data(key).shape[:-1]
    if shape not in ((), (size,)):
        raise ValueError(f"give one key, or one for each of the {size} machines, not keys of shape {shape}")
    return key if shape else jax.random.split(key, size)


def _bytes_each(source: MachineSource | GrammarSource, demand: Demand, capacity: int) -> int:
    """Roughly what a member of a batch needs while it is worked on."""
    laws = 2 * demand.levels * math.prod(tally.size for tally in demand.tallies)
    if not demand.alike:
        laws += demand.leaves * max(demand.grid.sizes)
    return source.bytes_for(demand.grid) + 8 * (laws + 256 * demand.leaves) + 16 * capacity


@functools.cache
def _draw_with(strings: int, capacity: int) -> Callable[..., Drawn]:
    """`draw_traced` with its sizes. The same function finds the program that was compiled for it."""
    return lambda job, _: draw_traced(*job, strings=range(strings), capacity=capacity)


def _in_chunks(draw: Callable, jobs: tuple[Any, ...], chunking: batches.Chunking) -> list[Drawn]:
    """A corpus for each job, on the host."""

    def members_of(chunk: Any) -> list[Drawn]:
        drawn = on_host(batches.collected(batches.run(draw, on_host(chunk), None, chunking), chunking))
        return [_trimmed(elements.take(drawn, index)) for index in range(chunking.chunk)]

    first, *others = batches.chunks(jobs, chunking)
    members = members_of(first)  # The first compiles for all.
    # With more threads, they would wait for Python's lock. The hosts of a mesh must keep step.
    for chunk in host.on_every_core(members_of, others, most=4 if chunking.mesh is None else 1):
        members += chunk
    return members[: batches.batch_size(jobs)]


def _others(members: list[Any]) -> str:
    failed = sum(drawn is not None and drawn.status not in (Status.OK, Status.OVERFLOW) for drawn in members[1:])
    return f" ({failed:,} more failed; check=False keeps the rest)" if failed else ""


def _failed(error: ValueError, num_strings: int) -> Drawn:
    status = {InfeasibleError: Status.INFEASIBLE, DivergenceError: Status.DIVERGENT, TooLargeError: Status.OVERFLOW}
    lengths = np.zeros(num_strings, np.int32)
    return Drawn(lengths[:0], lengths, np.int32(status.get(type(error), Status.INVALID)), lengths[:0], lengths)


def _trimmed(drawn: Drawn) -> Drawn:
    """Copies of what a member's arrays hold, so that its chunk can be let go."""
    arcs, symbols = drawn.arcs[: drawn.path_lengths.sum()], drawn.symbols[: drawn.lengths.sum()]
    return drawn._replace(arcs=arcs.copy(), symbols=symbols.copy())


def _stacked(members: list[Drawn], capacity: int | None) -> Drawn:
    if capacity is None:
        capacity = MANY_DRAWN_PARTS(max(max(len(one.arcs), len(one.symbols)) for one in members))
    symbols, lengths, status, arcs, path_lengths = zip(*members, strict=True)
    stacks = host.rows(symbols, capacity), np.stack(lengths), np.stack(status), host.rows(arcs, capacity)
    return Drawn(*stacks, np.stack(path_lengths))
