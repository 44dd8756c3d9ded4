"""Sharing models among programs, chunks and devices."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsemiring.neural.model import Model
from jaxsemiring.neural.trainer import Job, Trainer, epoch, fit, start
from jaxsemiring.numerics import batches
from jaxsemiring.numerics.progress import progress_bar


def fit_traced(trainer: Trainer, jobs: Job, mesh: Mesh | None, chunk_size: int | None) -> Model:
    """All epochs of all models as one loop on the devices."""
    return batches.map_members(fit, jobs, trainer, _layout(trainer, jobs, mesh, chunk_size))


def fit_in_chunks(
    trainers: list[Trainer], jobs: Job, epochs: int, mesh: Mesh | None, chunk_size: int | None, progress: bool
) -> Model:
    """The same from the host, an epoch of a chunk a call. The models come back on the host.

    Models go with others whose rows are as wide, and then by size, so that none pays for a neighbour's long strings.
    """
    groups = collections.defaultdict(list)
    for index in np.argsort(jobs.text.sizes.sum(1), kind="stable"):
        groups[trainers[index]].append(index)

    results = []
    with progress_bar("Training", len(trainers) * epochs, progress, delay=0) as advance:
        for trainer, members in groups.items():
            layout = _layout(trainer, _taken(jobs, members), mesh, chunk_size)
            for first in range(0, len(members), layout.chunk):
                real = members[first : first + layout.chunk]
                chunk = _taken(jobs, np.pad(real, (0, layout.chunk - len(real)), "edge"))
                models = _fit_chunk(trainer, chunk, epochs, layout, functools.partial(advance, len(real)))
                results.append(_taken(models, slice(len(real))))

    order = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *results)


def _fit_chunk(
    trainer: Trainer, jobs: Job, epochs: int, layout: batches.Chunking, advance: Callable[[Any], None]
) -> Model:
    """Train until every member has stopped or has had `epochs`. Between calls, everything stays on the devices."""
    may_stop = np.any(jobs.patience < epochs)  # Otherwise the host need not wait for an epoch before it sends the next.
    jobs = jax.device_put(jobs)
    state = batches.run(start, jobs, trainer, layout)
    jobs = jobs._replace(init=None)  # So the epochs share their program with those of a new network.
    for _ in range(epochs):
        if not (may_stop and jax.device_get(batches.collected(state.stopped, layout)).all()):
            state = batches.run(epoch, (jobs, state), trainer, layout)
        advance(state.stopped)
    return jax.device_get(batches.collected(state.model, layout))


def _taken(tree: Any, members: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[members], tree)


def _layout(trainer: Trainer, jobs: Job, mesh: Mesh | None, chunk_size: int | None) -> batches.Chunking:
    devices = batches.chunking_for(1, 1, mesh).chunk
    if chunk_size is None and (jax.devices() if mesh is None else mesh.local_devices)[0].platform != "cpu":
        return batches.chunking_for(len(jobs.seed), trainer.memory(jobs), mesh)
    # A CPU is fastest with one model in its cache, and then one program serves any number of them.
    return batches.Chunking((chunk_size or 1) * devices, chunk_size or 1, mesh)
