"""One draw as a single program, through its three stages: the table, the allocation of counts, and the walk."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.counts.allocate import allocate, usual_cell, weigh
from jaxsemiring.counts.demand import Demand
from jaxsemiring.counts.draws import Seed
from jaxsemiring.counts.grid import Grid
from jaxsemiring.counts.source import LOST, STOPPED, Source
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.staging import bucket, is_concrete
from jaxsemiring.sampling.walk import Run, Walked, walk
from jaxsemiring.strings.status import Status, first_failure


class DrawJob(NamedTuple):
    seed: Seed
    source: Source
    demand: Demand


class Drawn(NamedTuple):
    """The arrays of a corpus."""

    symbols: Int[Array, " capacity"]
    lengths: Int[Array, " strings"]
    status: Int[Array, ""]
    arcs: Int[Array, " capacity"]
    path_lengths: Int[Array, " strings"]


class Outlook(NamedTuple):
    """What an eager call needs to tell whether a long walk will end."""

    grid: Grid
    reach: list[Int[Array, ""]]
    """How far the table was filled on each axis."""
    is_critical: Bool[Array, ""]


def planned(job: DrawJob, *, strings: range) -> tuple[Run, Int[Array, ""], Outlook]:
    """The first two stages, and their status. After a failure the run has no strings."""
    (seed, source, demand), first, slots = job, np.int32(strings.start), bucket(len(strings) + 1, 4)
    counter = source.counter(demand.masks, demand.grid, demand.bounded)
    cells: Any
    if demand.windows:
        weighed = weigh(counter, demand, source.cell_size)
        (reach, table, *_), usual = weighed.cut, usual_cell(weighed.cut, demand)
        cells, status = allocate(seed, weighed, demand, first, slots)
    else:
        table, reach, usual = counter.table(demand.grid, []), [], np.int32(0)
        cells, status = np.zeros(slots, np.int32), counter.status
    count = jnp.where(status == Status.OK.value, np.int32(len(strings)), 0)
    run = Run(seed, counter.walker(table, usual, slots), cells, first, count)
    return run, status, Outlook(table.grid, reach, counter.is_critical())


def finished(walked: Walked, status: Int[Array, ""], *, strings: int) -> Drawn:
    """A run that was walked in one go, as a corpus. After a failure every string is empty."""
    xp: Any = np if is_concrete(walked, status) else jnp
    status = first_failure(
        status, (walked.fate == LOST, Status.OUT_OF_RANGE), (walked.fate != STOPPED, Status.OVERFLOW)
    )
    is_ok = status == Status.OK.value
    arcs, symbols = (xp.where(is_ok, array[:-1], -1) for array in (walked.arcs, walked.symbols))
    path_lengths, lengths = (xp.where(is_ok, xp.diff(xp.pad(ends[:strings], (1, 0))), 0) for ends in walked.ends[:2])
    return Drawn(symbols, lengths, status, arcs, path_lengths)


@double
def draw_traced(job: DrawJob, *, strings: range, capacity: int) -> Drawn:
    """A draw whose sizes are all given."""
    run, status, _ = planned(job, strings=strings)
    return finished(walk(run, room=capacity), status, strings=len(strings))
