"""Timing a job beside its peer, with compilation and memory apart."""

import ctypes
import gc
import re
import resource
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax

import jaxsemiring as js

Job = Callable[[], Any]
A, KEY = js.Symbol("a"), jax.random.key(0)
_TURNS, _TURN_SECONDS = 3, 0.15


class Absent(Exception):
    """Something that a benchmark needs is not on this computer."""


class Pair(NamedTuple):
    """What one piece of work cost us and the peer: in seconds, unless the row has another unit."""

    ours: float
    theirs: float


class Row(NamedTuple):
    job: str
    peer: str
    pairs: list[Pair]
    """One for each machine."""
    faster: float | None = None
    """The target, if we should be at least so many times as fast."""
    within: float | None = None
    """The target, if we should cost at most so many times as much."""
    unit: str = "s"


def machines() -> Iterable[js.Automaton]:
    """Five random PDFAs of 100 states and 10 symbols."""
    return (js.random_pdfa(jax.random.key(seed)) for seed in range(5))


def timed(job: Job) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(job())
    return result, time.perf_counter() - start


def race(ours: Job, theirs: Job, turns: int = _TURNS) -> Pair:
    """The median times of two jobs that have been run before. They take turns, so that a slow spell hits both."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(turns):
        for job, taken in zip((ours, theirs), times, strict=True):
            end = time.perf_counter() + _TURN_SECONDS
            while time.perf_counter() < end:
                taken.append(timed(job)[1])
    return Pair(*map(statistics.median, times))


def watch_compilation() -> list[float]:
    """A list that gains the seconds of all later lowering and compiling."""
    seconds: list[float] = []

    def listen(event: str, duration: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            seconds.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return seconds


def peak_bytes() -> int:
    """The most that was ever held: on an accelerator, or else by this process or one that it started."""
    if on_device := jax.local_devices()[0].memory_stats():
        return on_device["peak_bytes_in_use"]
    own = max(_earlier_peak, _resident("VmHWM"))
    return max(own, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def working_bytes(job: Job) -> int:
    """The most that a warm job adds to what is held. An accelerator never forgets a peak, so ask in rising order."""
    global _earlier_peak
    gc.collect()
    if before := jax.local_devices()[0].memory_stats():
        timed(job)
        return peak_bytes() - before["bytes_in_use"]
    _earlier_peak = peak_bytes()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak.
    before = _resident("VmRSS")
    timed(job)
    return _resident("VmHWM") - before


def _resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


_earlier_peak = 0
