"""Work on the host: sharing it among the cores, and handing its results to JAX without a copy."""

import collections
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int

from jaxsemiring.numerics import device

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_FEW_KEYS = 1 << 19  # These are sorted sooner than SciPy is imported.
_ALIGNMENT = 64  # On a CPU, JAX takes over an array that starts at a multiple of this without copying it.


def cores() -> int:
    """Those that this process may use for programs. An accelerator takes one at a time."""
    if not device.is_cpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_every_core(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], most: int | None = None
) -> Iterator[_Result]:
    """`map` on threads. It keeps only a little ahead of its reader, so it can be given up at any time."""
    threads, tasks = min(cores(), most or cores()), iter(tasks)
    if threads == 1:
        yield from map(function, tasks)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending = collections.deque(pool.submit(function, task) for task in itertools.islice(tasks, 2 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, task) for task in itertools.islice(tasks, 1))
            yield result


def begun(function: Callable[..., _Result], *arguments: Any) -> Callable[[], _Result]:
    """Start a call on another thread, and give the function that waits for its result."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future.result


def stable_order(keys: Int[np.ndarray, " n"], size: int) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " size+1"]]:
    """The order that sorts keys below `size`, and where each begins. Many are sorted as a sparse matrix's rows."""
    if len(keys) < _FEW_KEYS:
        order = np.argsort(keys, stable=True)
        return order.astype(np.int32), keys[order].searchsorted(np.arange(size + 1)).astype(np.int32)
    from scipy.sparse import csr_array

    places = keys.astype(np.int32, copy=False), np.arange(len(keys), dtype=np.int32)
    matrix = csr_array((np.ones(len(keys), bool), places), (size, len(keys)))
    return matrix.indices, matrix.indptr


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that JAX can take over. It has memory only where it has been written."""
    spare: np.ndarray = np.empty(math.prod(shape) + _ALIGNMENT, dtype)
    return spare[-spare.ctypes.data % _ALIGNMENT // spare.itemsize :][: math.prod(shape)].reshape(shape)


def movable(array: Any) -> Any:
    """A copy that JAX can take over, if it is one of NumPy's arrays."""
    if not isinstance(array, np.ndarray):
        return array
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def rows(vectors: Sequence[Int[np.ndarray, " _"]], size: int) -> Int[np.ndarray, "rows size"]:
    """Each vector, and then -1."""
    matrix = empty((len(vectors), size), np.int32)
    for row, vector in zip(matrix, vectors, strict=True):
        row[: len(vector)], row[len(vector) :] = vector, -1
    return matrix


def joined(vectors: Sequence[Int[np.ndarray, " _"]], size: int, fill: int = -1) -> Int[np.ndarray, " size"]:
    """The vectors end to end, and then the fill."""
    whole = empty((size,), np.int32)
    used = sum(map(len, vectors))
    np.concatenate([whole[:0], *vectors], out=whole[:used])
    whole[used:] = fill
    return whole
