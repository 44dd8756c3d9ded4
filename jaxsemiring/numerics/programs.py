"""`jax.jit` for the steps of an eager call, whose compiling takes a thousand times as long as their running."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import is_eager

_MOST_ENTRIES = 1 << 17  # On larger arrays, the best code soon pays for itself.


def program(function: Callable | None = None, *, light: bool = False, **jit_options: Any) -> Any:
    """Like `jax.jit`, but an eager call on small arrays on a CPU asks the compiler for less effort.

    Such a program compiles in three fifths of the time, and runs about a sixth slower. A `light` one does so little that it
    is not optimised at all, which halves its compiling again.
    """
    if function is None:
        return functools.partial(program, light=light, **jit_options)
    thorough = jax.jit(function, **jit_options)
    quick = jax.jit(function, compiler_options=_options(light), **jit_options)

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        is_small = all(getattr(leaf, "size", 1) <= _MOST_ENTRIES for leaf in leaves)
        # JAX takes compiler options only on the outermost `jit`.
        return (quick if is_small and is_eager(leaves) and device.is_cpu() else thorough)(*arguments, **keywords)

    return run


def _options(light: bool) -> dict[str, Any]:
    """These are not a stable interface, so each goes only to the releases that are known to take it."""
    options: dict[str, Any] = {}
    if jax.__version_info__ < (0, 13):
        options["xla_cpu_parallel_codegen_split_count"] = 1
        options["xla_backend_optimization_level"] = 0 if light else 1
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options
