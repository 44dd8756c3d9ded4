"""How much work to hand the device at once. No result depends on it, beyond the rounding of sums."""

import jax


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def memory() -> int:
    """The bytes that JAX may use on the accelerator."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def room(on_cpu: int) -> int:
    """A size that suits a CPU's cache, or that many times the accelerator's gibibytes, down to a power of two."""
    return on_cpu if is_cpu() else on_cpu << max(memory().bit_length() - 31, 0)
