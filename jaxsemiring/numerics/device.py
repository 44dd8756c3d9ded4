"""How much work to hand the device at once. No result depends on it, beyond the rounding of sums."""

from typing import Any

import jax

_ASSUMED_BYTES = 1 << 30  # Little enough for any card.


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def memory(of: Any = None) -> int:
    """The bytes that JAX may use on an accelerator, by default the first. The platform allocator does not say."""
    statistics = (of or jax.local_devices()[0]).memory_stats() or {}
    return statistics.get("bytes_limit") or _ASSUMED_BYTES


def room(on_cpu: int) -> int:
    """A size that suits a CPU's cache, or that many times the accelerator's gibibytes, down to a power of two."""
    if is_cpu():
        return on_cpu
    gibibytes = max(memory() >> 30, 1)
    return on_cpu << (gibibytes.bit_length() - 1)
