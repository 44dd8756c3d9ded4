"""Keeping compiled programs between commands."""

import contextlib
import os
import warnings

import jax
import platformdirs

_MOST_BYTES = 1 << 28


def keep_programs() -> None:
    """Turn on JAX's persistent cache in the user's cache folder, unless it has a folder or that one is read-only."""
    # A command that was killed may have left half an entry. JAX then compiles the program itself.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")
    if jax.config.values["jax_compilation_cache_dir"] or not jax.config.values["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(OSError):
        if os.access(folder := platformdirs.user_cache_dir("jaxsemiring", ensure_exists=True), os.W_OK):
            jax.config.update("jax_compilation_cache_dir", folder)
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
