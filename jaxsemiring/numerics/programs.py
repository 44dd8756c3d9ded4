"""`jax.jit` for the steps of an eager call, whose compiling takes a thousand times as long as their running."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import is_eager

_MOST_ENTRIES = 1 << 18  # On larger arrays, the best code soon pays for itself.


def _has_small_arrays(*arguments: Any) -> bool:
    return all(getattr(leaf, "size", 1) <= _MOST_ENTRIES for leaf in jax.tree.leaves(arguments))


def program(
    function: Callable | None = None, *, light: bool = False, is_small: Callable = _has_small_arrays, **jit_options: Any
) -> Any:
    """Like `jax.jit`, but an eager call on a CPU whose arguments are small asks the compiler for less effort.

    That saves about two fifths of its compiling. A `light` program does so little that it is not optimised at all,
    which halves the rest.
    """
    if function is None:
        return functools.partial(program, light=light, is_small=is_small, **jit_options)
    thorough = jax.jit(function, **jit_options)
    quick = jax.jit(function, compiler_options=_options(light), **jit_options)

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        # JAX takes compiler options only on the outermost `jit`.
        is_quick = is_eager(arguments) and device.is_cpu() and is_small(*arguments)
        return (quick if is_quick else thorough)(*arguments, **keywords)

    return run


def _options(light: bool) -> dict[str, Any]:
    """These are not a stable interface, so each goes only to the releases that are known to take it."""
    options: dict[str, Any] = {}
    if jax.__version_info__ < (0, 13):
        options["xla_cpu_parallel_codegen_split_count"] = 1  # Splitting a small program costs more than it saves.
        if light:
            options["xla_backend_optimization_level"] = 0
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options
