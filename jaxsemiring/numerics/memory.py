"""Refusing a job that the memory cannot hold, before any of it is allocated."""

import math
import sys
from typing import Literal

import jax

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import is_eager

_ALWAYS_FITS = 1 << 27  # So little is not worth the asking.


def require(size: int, what: str, advice: str, on: Literal["device", "host", "both"] = "device") -> None:
    """Raise a `TooLargeError` unless so many more bytes are free where the job works.

    A job on "both" puts its arrays together on the host and then moves them, unless it is traced.
    """
    if size <= _ALWAYS_FITS:
        return
    free = {}
    if device.is_cpu() or on == "host" or (on == "both" and is_eager()):
        free["memory"] = available()
    if not device.is_cpu() and on != "host":
        free["the accelerator's memory"] = _available_on_accelerator()
    for place, room in free.items():
        if size > room:
            found = f"{_in_gib(size)} of {place}, but only {_in_gib(room)} are free"
            raise TooLargeError(f"{what} would need {found}; {advice}")


def _in_gib(size: float) -> str:
    return f"{max(size, 0) / 2**30:.1f} GiB"


def available() -> float:
    """The bytes that this process may still take on the host."""
    import proclimits  # Only large jobs ask, so only they wait for these.
    import psutil

    free = [psutil.virtual_memory().available]
    if (budget := proclimits.get_memory_budget()) is not None:  # A container or Slurm has set a limit.
        free.append(budget.available)
    if sys.platform == "linux":  # So may `ulimit -v`.
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free.append(address_space - process.memory_info().vms)
    return min(free)


def _available_on_accelerator() -> float:
    statistics = jax.local_devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit", math.inf) - statistics.get("bytes_in_use", 0)
