"""One draw, through its three stages: the source's table, the allocation of counts to strings, and the walk.

The same steps serve one source and a chunk of many. An eager call reads each result before it chooses the next
program and its sizes. A traced call has its sizes given, and holds every rung. All of this runs inside `double`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsemiring.counts.allocate import allocate, weigh
from jaxsemiring.counts.demand import Demand
from jaxsemiring.counts.draws import Seed
from jaxsemiring.counts.grid import Grid
from jaxsemiring.counts.limits import MAX_BATCH_ARCS, MAX_CORPUS_ARCS, MAX_PATH_ARCS
from jaxsemiring.counts.source import Source
from jaxsemiring.errors import TooLargeError
from jaxsemiring.events.events import AnySymbol
from jaxsemiring.numerics import batches, memory
from jaxsemiring.numerics.batches import Layout
from jaxsemiring.numerics.staging import bucket, on_host
from jaxsemiring.sampling import walk
from jaxsemiring.sampling.walk import Plan
from jaxsemiring.semirings import elements
from jaxsemiring.strings.status import Status

LEAST_CAPACITY = 1 << 15  # Filling so much costs far less than compiling for a smaller size.
_SLAB_BLOCKS = 16
# Past so many draws in a string, or parts in the corpus, an eager call makes sure that the walk will end.
_PATIENT_DRAWS, _PATIENT_PARTS = 1 << 18, 1 << 25
_DISCOUNT = 2.0**-33  # Even the longest path allowed loses only a thousandth by it.


class Job(NamedTuple):
    seed: Seed
    source: Source
    demand: Demand


class Drawn(NamedTuple):
    """The arrays of a corpus, with a length for each slot."""

    status: Int[Array, ""]
    path_lengths: Int[Array, " slots"]
    arcs: Int[Array, " capacity"]
    symbols: Int[Array, " capacity"]
    lengths: Int[Array, " slots"]


def make_plan(job: Job) -> Plan:
    """The first two stages."""
    seed, source, demand = job
    counter = source.counter(demand.masks, demand.grid, demand.bounded)
    cells: Any
    if demand.windows:
        weighed = weigh(counter, demand, source.cell_size)
        table, (cells, status) = weighed.table, allocate(seed, weighed, demand)
    else:
        table, cells, status = counter.table(demand.grid, []), np.zeros(demand.slots, np.int32), counter.status
    return Plan(seed, counter.walker(table, cells), cells, demand.num_strings, status)


def draw_traced(job: Job, *, capacity: int, lanes: int) -> Drawn:
    """A draw whose sizes are all given. One slab holds the whole corpus."""
    plan, most = make_plan(job), jnp.int32(capacity)

    def whole_walk(walker: Any) -> tuple[walk.Slab, tuple[Array, Array, Array]]:
        tuned = plan._replace(walker=walker)
        ended, slab, _ = walk.advance(tuned, walk.begin(tuned, lanes=lanes), most, rows=walk.rows_for(capacity, lanes))
        return slab, walk.outcome(tuned, ended, most)

    slab, (status, path_lengths, starts) = plan.walker.in_any_form(whole_walk)
    return _spelled(plan, walk.write(None, slab, starts, capacity=capacity), status, path_lengths)


class Alone:
    """Runs each stage on one job, as plain Python."""

    corpora = 1

    def run(self, stage: Callable, *arguments: Any, **sizes: Any) -> Any:
        return stage(*arguments, **sizes)

    def read(self, results: Any) -> Any:
        """Results on the host, with a leading axis of members."""
        return jax.tree.map(lambda leaf: leaf[None], on_host(results))

    def give(self, values: np.ndarray) -> Any:
        """The inverse of `read`."""
        return values[0]

    def member(self, job: Job, index: int) -> Job:
        return job

    def refuse(self, error: TooLargeError) -> None:
        raise error


@dataclasses.dataclass(frozen=True)
class Together:
    """Runs each stage on a chunk of jobs, as one program over the devices of a layout."""

    layout: Layout
    corpora: int
    """The size of the whole batch."""

    def run(self, stage: Callable, *arguments: Any, **sizes: Any) -> Any:
        return batches.run(Stage(stage, tuple(sizes.items())), arguments, None, self.layout)

    def read(self, results: Any) -> Any:
        return on_host(batches.collected(results, self.layout))

    def give(self, values: np.ndarray) -> Any:
        return values

    def member(self, job: Job, index: int) -> Job:
        return elements.take(jax.device_get(job), index)

    def refuse(self, error: TooLargeError) -> None:
        """One member's failure is left to its status."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """A function with its static sizes, in the form that `batches` maps over members."""

    function: Callable
    sizes: tuple[tuple[str, Any], ...]

    def __call__(self, arguments: tuple[Any, ...], _: None) -> Any:
        return self.function(*arguments, **dict(self.sizes))


def draw_eagerly(job: Job, capacity: int | None, lanes: int, runner: Alone | Together) -> Drawn:
    """A draw that fills one slab after another, and so finds the capacity if it is not given."""
    plan = runner.run(make_plan, job)
    needs, status = runner.read((plan.walker.needs, plan.status))
    plan = plan._replace(walker=plan.walker.tuned(needs.max(0)))

    most = np.full(len(status), MAX_CORPUS_ARCS if capacity is None else capacity, np.int32)
    unchecked, slabs = status == Status.OK.value, []
    state = runner.run(walk.begin, plan, lanes=lanes)
    while True:
        state, slab, progress = runner.run(walk.advance, plan, state, runner.give(most), rows=_SLAB_BLOCKS * lanes)
        slabs.append(slab)
        progress = runner.read(progress)
        # A member that may yet turn out to be endless must not take the whole batch past its room.
        will_be_kept = (progress.parts <= most) & ~(progress.busy & unchecked)
        largest = int(progress.parts.max(where=will_be_kept, initial=0))
        if capacity is None:
            check_room(runner.corpora, largest)
        if not progress.busy.any():
            break
        is_long = (progress.longest > _PATIENT_DRAWS) | (progress.parts > _PATIENT_PARTS)
        for index in np.flatnonzero(unchecked & progress.busy & is_long).tolist():
            unchecked[index] = False
            if error := _endless(runner.member(job, index)):
                runner.refuse(error)
                most[index] = -1

    status, path_lengths, starts = runner.run(walk.outcome, plan, state, runner.give(most))
    parts, capacity = None, _capacity_for(largest) if capacity is None else capacity
    while slabs:  # Each slab is let go as soon as it is written.
        parts = runner.run(walk.write, parts, slabs.pop(), starts, capacity=capacity)
    return runner.run(_spelled, plan, parts, status, path_lengths)


def _capacity_for(parts: int) -> int:
    """Small sizes are few, so that programs are shared. For a large one, unused room costs more than compiling does."""
    return bucket(parts, LEAST_CAPACITY, steps=4 if parts > 1 << 20 else 1)


def _spelled(plan: Plan, parts: Array, status: Array, path_lengths: Array) -> Drawn:
    return Drawn(status, path_lengths, *plan.walker.spell(parts, path_lengths))


def check_room(corpora: int, capacity: int) -> None:
    """Refuse corpora that are past the limit, or do not fit the memory."""
    what = f"{corpora:,} corpora with room for {capacity:,} arcs each" if corpora > 1 else f"room for {capacity:,} arcs"
    if corpora * capacity > MAX_BATCH_ARCS:
        raise TooLargeError(
            f"{what} are past the limit of {MAX_BATCH_ARCS:,} in all; draw from fewer machines in one call"
        )
    # The arcs and the symbols, and the parts that they are spelt from.
    memory.require(12 * corpora * bucket(capacity, 1, steps=4), what, "draw fewer strings in one call")


def _endless(job: Job) -> TooLargeError | None:
    """The error for a walk that would not end in reasonable time.

    If each part of a string is discounted a little, the weight of a cell falls in proportion to its mean length.
    """
    seed, source, demand = job
    cells: Any
    reach: list[Any]
    if demand.windows:
        weighed = weigh(source.counter(demand.masks, demand.grid, demand.bounded), demand, source.cell_size)
        masks, grid, reach = demand.masks, weighed.table.grid, weighed.reach
        cells, _ = allocate(seed, weighed, demand)
    else:  # Counting an event that never occurs gives a table whose one cell holds every path.
        masks, grid, reach = [source.mask(AnySymbol() & ~AnySymbol(), False)], Grid((1,), (False,)), [np.int32(0)]
        cells = np.zeros(demand.slots, int)
    cells = np.asarray(cells)[: int(demand.num_strings)]
    whole, discounted = (
        np.asarray(source.discounted(masks, grid, discount).table(grid, reach).law)[cells]
        for discount in (0.0, _DISCOUNT)
    )
    with np.errstate(over="ignore"):
        expected = np.expm1(whole - discounted) / _DISCOUNT  # This is exact for a geometric length, however long.
    for what, size, limit in (
        ("a string", expected.max(), MAX_PATH_ARCS),
        ("the corpus", expected.sum(), MAX_CORPUS_ARCS),
    ):
        if size > limit:
            return TooLargeError(
                f"{what} would have about {size:.3g} arcs, past the limit of {limit:,}; "
                "draw fewer strings, or make the machine likelier to stop"
            )
    return None
