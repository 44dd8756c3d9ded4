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
from jaxtyping import Array, Bool, Int

from jaxsemiring.cautions import warn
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
from jaxsemiring.numerics.staging import bucket, on_host, only_if
from jaxsemiring.sampling import walk
from jaxsemiring.sampling.walk import Plan
from jaxsemiring.semirings import elements
from jaxsemiring.strings.status import Status

LEAST_CAPACITY = 1 << 15  # Filling so much costs far less than compiling for a smaller size.
_SLAB_BLOCKS = 16
# Past so many draws in a string, or parts in the corpus, an eager call makes sure that the walk will end.
_PATIENT_DRAWS, _PATIENT_PARTS = 1 << 18, 1 << 25
_DISCOUNT = 2.0**-33  # Even the longest path allowed loses only a thousandth by it.
_FIRST_DEPTH = 1 << 10  # Of each lane's stack in an eager call. A balanced tree needs the logarithm of its size.
_CRITICAL = "the grammar is critical, or nearly so: its derivations have an infinite mean length, or one of millions"


class DrawJob(NamedTuple):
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


class Outlook(NamedTuple):
    """What an eager call needs to tell whether a long walk will end."""

    grid: Grid
    reach: list[Int[Array, ""]]
    """How far the table was filled on each axis."""
    is_critical: Bool[Array, ""]


def make_plan(job: DrawJob) -> tuple[Plan, Outlook]:
    """The first two stages."""
    seed, source, demand = job
    counter = source.counter(demand.masks, demand.grid, demand.bounded)
    cells: Any
    if demand.windows:
        weighed = weigh(counter, demand, source.cell_size)
        table, reach = weighed.table, weighed.reach
        cells, status = allocate(seed, weighed, demand)
    else:
        table, reach = counter.table(demand.grid, []), []
        cells, status = np.zeros(demand.slots, np.int32), counter.status
    plan = Plan(seed, counter.walker(table, cells), cells, demand.num_strings, status)
    return plan, Outlook(table.grid, reach, counter.is_critical())


def draw_traced(job: DrawJob, *, capacity: int, lanes: int) -> Drawn:
    """A draw whose sizes are all given. One slab holds the whole corpus."""
    (plan, _), most = make_plan(job), jnp.int32(capacity)

    def attempt(lanes: int, depth: int) -> tuple[tuple[Array, Array, Array], Bool[Array, ""]]:
        def whole_walk(walker: Any) -> tuple[walk.Slab, tuple[Array, Array, Array], Array]:
            tuned = plan._replace(walker=walker)
            begun = walk.begin(tuned, lanes=lanes, depth=depth)
            ended, slab, progress = walk.advance(tuned, begun, most, rows=walk.rows_for(capacity, lanes))
            return slab, walk.outcome(tuned, ended, most), progress.too_deep

        slab, (status, sizes, starts), too_deep = plan.walker.in_any_form(whole_walk)
        return (walk.write(None, slab, starts, capacity=capacity), status, sizes), too_deep

    # All that is on a stack becomes parts later. So one as deep as the capacity serves any corpus that fits.
    depth = min(capacity, max(4 * capacity // lanes, 64)) + 1
    written, too_deep = attempt(lanes, depth)
    if job.source.nests and depth <= capacity:
        written = only_if(too_deep, lambda: attempt(1, capacity + 1)[0], written)
    return _spelled(plan, *written)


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

    def member(self, results: Any, index: int) -> Any:
        return results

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

    def member(self, results: Any, index: int) -> Any:
        return elements.take(self.read(results), index)

    def refuse(self, error: TooLargeError) -> None:
        """One member's failure is left to its status."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """A function with its static sizes, in the form that `batches` maps over members."""

    function: Callable
    sizes: tuple[tuple[str, Any], ...]

    def __call__(self, arguments: tuple[Any, ...], _: None) -> Any:
        return self.function(*arguments, **dict(self.sizes))


class _Walked(NamedTuple):
    state: walk.Lanes
    slabs: list[walk.Slab]
    most: Int[np.ndarray, " members"]
    """The parts that each corpus may have, or -1 if it was refused."""
    largest: int
    """The parts of the largest corpus that is kept."""


def draw_eagerly(job: DrawJob, capacity: int | None, lanes: int, runner: Alone | Together) -> Drawn:
    """A draw that fills one slab after another, and so finds the capacity if it is not given."""
    plan, outlook = runner.run(make_plan, job)
    needs, status, is_critical = runner.read((plan.walker.needs, plan.status, outlook.is_critical))
    plan = plan._replace(walker=plan.walker.tuned(needs.max(0)))
    if np.any(is_critical & (status == Status.OK.value)):
        warn(f"{_CRITICAL}; the draw is exact, but may take long or not fit, unless you give max_length=")

    # No draw depends on the lanes or their stacks, so a second walk with deeper ones writes the same strings.
    depth = _FIRST_DEPTH
    while (walked := _walk(job, plan, outlook, capacity, runner, lanes, depth)) is None:
        lanes, depth = max(lanes // 4, 1), 16 * depth
        memory.require(8 * len(status) * lanes * depth, "derivations this deep", "limit them with max_length=")

    status, sizes, starts = runner.run(walk.outcome, plan, walked.state, runner.give(walked.most))
    parts, capacity = None, _capacity_for(walked.largest) if capacity is None else capacity
    while walked.slabs:  # Each slab is let go as soon as it is written.
        parts = runner.run(walk.write, parts, walked.slabs.pop(), starts, capacity=capacity)
    return runner.run(_spelled, plan, parts, status, sizes)


def _walk(
    job: DrawJob, plan: Plan, outlook: Outlook, capacity: int | None, runner: Alone | Together, lanes: int, depth: int
) -> _Walked | None:
    """Fill slabs until every string has stopped or been given up. It is None if one needs a deeper stack."""
    status, is_critical = runner.read((plan.status, outlook.is_critical))
    most = np.full(len(status), MAX_CORPUS_ARCS if capacity is None else capacity, np.int32)
    unchecked, slabs = status == Status.OK.value, []
    state = runner.run(walk.begin, plan, lanes=lanes, depth=depth)
    while True:
        state, slab, progress = runner.run(walk.advance, plan, state, runner.give(most), rows=_SLAB_BLOCKS * lanes)
        slabs.append(slab)
        progress = runner.read(progress)
        # A member that may yet turn out to be endless must not take the whole batch past its room.
        will_be_kept = (progress.parts <= most) & ~(progress.busy & unchecked)
        largest = int(progress.parts.max(where=will_be_kept, initial=0))
        if capacity is None:
            check_room(job.source, runner.corpora, largest)
        if progress.too_deep.any() and depth < MAX_PATH_ARCS:
            return None
        if not progress.busy.any():
            return _Walked(state, slabs, most, largest)

        is_long = (progress.longest > _PATIENT_DRAWS) | (progress.parts > _PATIENT_PARTS)
        for index in np.flatnonzero(unchecked & progress.busy & is_long).tolist():
            unchecked[index] = False
            if error := _endless(*runner.member((job, plan.cells, outlook), index)):
                runner.refuse(error)
                most[index] = -1
        # An infinite mean says nothing of this draw, so there the limit is on the string itself.
        for index in np.flatnonzero(is_critical & progress.busy & (progress.longest > MAX_PATH_ARCS)).tolist():
            runner.refuse(TooLargeError(f"a string passed {MAX_PATH_ARCS:,} steps, since {_CRITICAL}; use max_length="))
            most[index] = -1


def _capacity_for(parts: int) -> int:
    """Small sizes are few, so that programs are shared. For a large one, unused room costs more than compiling does."""
    return bucket(parts, LEAST_CAPACITY, steps=4 if parts > 1 << 20 else 1)


def _spelled(plan: Plan, parts: Array, status: Array, sizes: Array) -> Drawn:
    return Drawn(status, *plan.walker.spell(parts, sizes))


def check_room(source: Source, corpora: int, capacity: int) -> None:
    """Refuse corpora that are past the limit, or do not fit the memory."""
    model, _, parts = source.wording
    room = f"room for {capacity:,} {parts}"
    what = f"{corpora:,} corpora with {room} each" if corpora > 1 else room
    if corpora * capacity > MAX_BATCH_ARCS:
        raise TooLargeError(
            f"{what} are past the limit of {MAX_BATCH_ARCS:,} in all; draw from fewer {model}s in one call"
        )
    # The arcs and the symbols, and the parts that they are spelt from.
    memory.require(12 * corpora * bucket(capacity, 1, steps=4), what, "draw fewer strings in one call")


def _endless(job: DrawJob, cells: Int[Any, " slots"], outlook: Outlook) -> TooLargeError | None:
    """The error for a walk that would not end in reasonable time.

    If each part of a string is discounted a little, the weight of a cell falls in proportion to its mean length.
    """
    _, source, demand = job
    masks, grid = demand.masks, outlook.grid
    reach: list[Any] = outlook.reach
    if not masks:  # Counting an event that never occurs gives a table whose one cell holds every string.
        masks, grid, reach = [source.mask(AnySymbol() & ~AnySymbol(), False)], Grid((1,), (False,)), [np.int32(0)]
    cells = np.asarray(cells)[: int(demand.num_strings)]
    whole, discounted = (
        np.asarray(source.discounted(masks, grid, discount).table(grid, reach).law)[cells]
        for discount in (0.0, _DISCOUNT)
    )
    with np.errstate(over="ignore"):
        expected = np.expm1(whole - discounted) / _DISCOUNT  # This is exact for a geometric length, however long.
    model, _, parts = source.wording
    for what, size, limit in (
        ("a string", expected.max(), MAX_PATH_ARCS),
        ("the corpus", expected.sum(), MAX_CORPUS_ARCS),
    ):
        if size > limit and outlook.is_critical:
            return TooLargeError(f"{what} would pass {limit:,} {parts}, since {_CRITICAL}; use max_length=")
        if size > limit:
            return TooLargeError(
                f"{what} would have about {size:.3g} {parts}, past the limit of {limit:,}; "
                f"draw fewer strings, or make the {model} likelier to stop"
            )
    return None
