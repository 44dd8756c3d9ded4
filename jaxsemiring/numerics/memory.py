"""Refusing a job that the memory cannot hold, before any of it is allocated."""

import contextlib
import math
import sys
from pathlib import Path

import jax

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics import device

_ALWAYS_FITS = 1 << 27  # So little is not worth the asking.


def require(size: int, what: str, advice: str) -> None:
    """Raise a `TooLargeError` unless so many more bytes are free."""
    if size <= _ALWAYS_FITS:
        return
    free = available()
    if size > free:
        raise TooLargeError(f"{what} would need {_in_gib(size)} of memory, but only {_in_gib(free)} are free; {advice}")


def _in_gib(size: float) -> str:
    return f"{max(size, 0) / 2**30:.1f} GiB"


def available() -> float:
    """The bytes that new arrays may take, on the accelerator if there is one."""
    import psutil  # Only large jobs ask, so only they wait for it.

    if not device.is_cpu():
        stats = jax.local_devices()[0].memory_stats() or {}
        return stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":  # A process may be allowed much less than the machine has.
        process = psutil.Process()
        held = process.memory_info()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            free.append(address_space - held.vms)
        free += [limit - held.rss for limit in _group_limits()]
    return min(free)


def _group_limits() -> list[int]:
    """The limits of this process's control group and those above it, as containers and Slurm set them."""
    limits = []
    with contextlib.suppress(OSError):
        membership = Path("/proc/self/cgroup").read_text()  # Its last line is like "0::/user.slice/job".
        group = Path(membership.rpartition("::")[2].strip().lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # There may be no such file, or it may say "max".
                limits.append(int(Path("/sys/fs/cgroup", folder, "memory.max").read_text()))
    return limits
