"""An eager draw from a batch, chunk by chunk. Corpora are joined on the host, once their room is known."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxsemiring.counts.demand import Demand
from jaxsemiring.counts.source import Source
from jaxsemiring.numerics import batches, device
from jaxsemiring.numerics.batches import Layout
from jaxsemiring.numerics.staging import bucket, on_host
from jaxsemiring.sampling.driver import DrawJob, Drawn, Together, draw_eagerly
from jaxsemiring.semirings import elements

_MOST_THREADS = 4  # With more, they would wait for Python's lock.
_ALIGNMENT = 64  # On a CPU, JAX takes over an array that starts at a multiple of this without copying it.


def bytes_each(source: Source, demand: Demand, capacity: int | None) -> int:
    """Roughly what a member of a batch needs while it is worked on."""
    laws = 2 * demand.levels * math.prod(tally.size for tally in demand.tallies)
    if not demand.alike:
        laws += demand.slots * max(demand.grid.sizes)
    return source.bytes_for(demand.grid) + 8 * (laws + 256 * demand.slots) + 16 * (capacity or 0)


def draw_in_chunks(jobs: DrawJob, capacity: int | None, lanes: int, layout: Layout, num_strings: int) -> Drawn:
    """A corpus for each job. Failures are in the status."""
    size, (first, *others) = batches.batch_size(jobs), batches.chunks(jobs, layout)
    runner = Together(layout, size)

    def members_of(chunk: DrawJob) -> list[Drawn]:
        with jax.enable_x64(True):
            drawn = runner.read(draw_eagerly(on_host(chunk), capacity, lanes, runner))
        return [_trimmed(elements.take(drawn, index), num_strings) for index in range(layout.chunk)]

    members = members_of(first)  # The first compiles for all.
    with ThreadPoolExecutor(_threads(layout)) as pool:
        for chunk in pool.map(members_of, others) if _threads(layout) > 1 else map(members_of, others):
            members += chunk
    del members[size:]  # These only filled the last chunk up.
    if capacity is None:
        capacity = bucket(max(max(len(one.arcs), len(one.symbols)) for one in members), 1 << 14, steps=4)
    status, path_lengths, arcs, symbols, lengths = zip(*members, strict=True)
    joined: Any = (
        np.stack(status),
        np.stack(path_lengths),
        _joined(arcs, capacity),
        _joined(symbols, capacity),
        np.stack(lengths),
    )
    return jax.device_put(Drawn(*joined))


def _threads(layout: Layout) -> int:
    """A chunk keeps about one core busy. An accelerator takes one at a time, as does a mesh, whose hosts keep step."""
    if layout.mesh is not None or not device.is_cpu():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


def _trimmed(drawn: Drawn, num_strings: int) -> Drawn:
    """Copies of what a member's arrays hold, so that its chunk can be let go."""
    arcs, symbols = drawn.arcs[: drawn.path_lengths.sum()], drawn.symbols[: drawn.lengths.sum()]
    trimmed = Drawn(drawn.status, drawn.path_lengths[:num_strings], arcs, symbols, drawn.lengths[:num_strings])
    return jax.tree.map(np.copy, trimmed)


def _joined(rows: Sequence[np.ndarray], capacity: int) -> np.ndarray:
    """The rows as a matrix that is filled up with -1."""
    spare = np.full(len(rows) * capacity + _ALIGNMENT, -1, np.int32)
    start = -spare.ctypes.data % _ALIGNMENT // spare.itemsize
    matrix = spare[start : start + len(rows) * capacity].reshape(len(rows), capacity)
    for whole, row in zip(matrix, rows, strict=True):
        whole[: len(row)] = row
    return matrix
