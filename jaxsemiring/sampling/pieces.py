"""An eager walk, piece by piece and on every core. It finds the room that the corpus needs as it goes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxsemiring.counts.limits import MAX_CORPUS_ARCS
from jaxsemiring.counts.source import LOST
from jaxsemiring.numerics import device, host
from jaxsemiring.numerics.progress import progress_bar
from jaxsemiring.numerics.staging import bucket, on_host, padded
from jaxsemiring.sampling.driver import Drawn
from jaxsemiring.sampling.limits import Lookout, check_room, overflow
from jaxsemiring.sampling.walk import Run, walk
from jaxsemiring.strings.status import Status

_SLOTS, _ROOM = 1 << 14, 1 << 18  # A piece takes milliseconds, so that all corpora can share one program.
_LEAST_CAPACITY = 1 << 15  # Filling so much costs far less than compiling for a smaller size.


class _Piece(NamedTuple):
    symbols: Int[np.ndarray, " symbols"]
    lengths: Int[np.ndarray, " strings"]
    arcs: Int[np.ndarray, " arcs"]
    path_lengths: Int[np.ndarray, " strings"]
    parts: int


def walk_in_pieces(run: Run, capacity: int | None, lookout: Lookout) -> Drawn:
    """All the strings of a run that is on the host. Raises if they cannot be drawn."""
    count, limit = int(run.count), MAX_CORPUS_ARCS if capacity is None else capacity
    slots = _SLOTS if device.is_cpu() else min(bucket(count, 512), device.room(_SLOTS))
    least = max(_ROOM, 16 * slots)

    def pieces_of(start: int, end: int) -> Iterator[_Piece]:
        room = least
        while start < end:
            cells = padded(run.cells[start:end], slots, 0)
            some = Run(run.seed, run.walker, cells, np.int32(run.first + start), np.int32(end - start))
            with jax.enable_x64(True):
                arcs, symbols, ends, done, fate = on_host(walk(some, room=room))
                if fate == LOST:
                    raise lookout.source.error(Status.OUT_OF_RANGE, lookout.demand.bounded)
                if not done:  # One string alone is larger than the room.
                    if room >= limit:
                        raise overflow(lookout.source, capacity)
                    lookout.check(longest=room)
                    room = min(8 * room, MAX_CORPUS_ARCS)
                    check_room(lookout.source, 1, room)
                    continue
            path_lengths, lengths = (np.diff(sizes[:done], prepend=np.int32(0)) for sizes in ends[:2])
            last = [int(sizes[done - 1]) for sizes in ends]
            yield _Piece(symbols[: last[1]], lengths, arcs[: last[0]], path_lengths, last[2])
            start, room = start + int(done), least

    # The first piece compiles for all, and shows how many strings are likely to fit the others.
    pieces = list(itertools.islice(pieces_of(0, min(count, slots // 16 if device.is_cpu() else slots)), 1))
    done, parts = sum(len(piece.lengths) for piece in pieces), sum(piece.parts for piece in pieces)
    if capacity is None and parts * count > MAX_CORPUS_ARCS // 2 * done:
        lookout.check(longest=0)
    fitting = min(done * least * 7 // max(8 * parts, 1), slots)
    stride = max(min(fitting, -(-(count - done) // host.cores())), 1)
    tasks = ((start, min(start + stride, count)) for start in range(done, count, stride))
    with progress_bar("Drawing strings", count - done) as advance:
        for piece in itertools.chain.from_iterable(host.on_every_core(lambda task: list(pieces_of(*task)), tasks)):
            pieces.append(piece)
            advance(len(piece.lengths))
            if (parts := parts + piece.parts) > limit:
                break
            check_room(lookout.source, 1, parts)
    if parts > limit:
        raise overflow(lookout.source, capacity)

    # Small sizes are few, so that programs are shared. For a large one, unused room costs more than compiling does.
    capacity = bucket(parts, _LEAST_CAPACITY, steps=4 if parts > 1 << 20 else 1) if capacity is None else capacity
    sizes = capacity, count, capacity, count
    symbols, lengths, arcs, path_lengths = (
        host.joined([piece[field] for piece in pieces], size) for field, size in enumerate(sizes)
    )
    return jax.device_put(Drawn(symbols, lengths, np.int32(Status.OK), arcs, path_lengths))  # type: ignore[arg-type]
