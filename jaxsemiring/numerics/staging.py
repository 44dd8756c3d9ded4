"""Writing one function for concrete, traced and batched calls, so that each compiles and runs no more than it must."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.custom_batching
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxsemiring.errors import TooLargeError

# Evaluated, this gives True. Inside `jit` or a loop it is staged like any other primitive, and gives a tracer.
_probe = Primitive("probe")
_probe.def_impl(lambda: True)
_probe.def_abstract_eval(lambda: jax.core.ShapedArray((), np.bool_))
mlir.register_lowering(_probe, mlir.lower_fun(lambda: np.True_, multiple_results=False))


@functools.cache
def _is_tracer(kind: type) -> bool:
    return issubclass(kind, jax.core.Tracer)  # Asking this of an abstract class takes long.


def is_concrete(*trees: Any) -> bool:
    """Whether the values can be read on the host, so that an error can be raised about them."""
    return not any(map(_is_tracer, map(type, jax.tree.leaves(trees))))


def is_eager(*trees: Any) -> bool:
    """Whether what is computed from these values will be concrete too. Inside `jit` it is not, even if they are."""
    return is_concrete(trees) and _probe.bind() is True


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def numpy_for(*trees: Any) -> Any:
    """NumPy if the values are concrete, since it compiles nothing for a new size, and otherwise `jax.numpy`."""
    return np if is_concrete(trees) else jnp


def keeping_concrete(*trees: Any) -> contextlib.AbstractContextManager:
    """A context in which what is computed from these values is concrete if they are, even inside `jit`."""
    is_staged = is_concrete(trees) and not is_eager()
    return jax.ensure_compile_time_eval() if is_staged else contextlib.nullcontext()


def held_still(tree: Any) -> Any:
    """The same values without derivatives. Under `grad` alone this makes them concrete, and a call on them eager."""
    return tree if is_concrete(tree) else jax.lax.stop_gradient(tree)


def known_true(flag: Any) -> bool:
    """Whether a flag is concrete and set. Under a trace nothing is known, and failure goes into the result."""
    return is_concrete(flag) and bool(np.any(on_host(flag)))


def known_false(flag: Any) -> bool:
    """Whether flags are concrete, and none is set."""
    return is_concrete(flag) and not on_host(flag).any()


def on_host(tree: Any) -> Any:
    """Concrete arrays as NumPy's, whose arithmetic compiles nothing. A tree that holds a tracer is left as it is."""
    leaves, structure = jax.tree.flatten(tree)
    if not is_concrete(leaves):
        return tree
    # Ctrl-C interrupts this wait, but not the one in a conversion.
    ready = (leaf.block_until_ready() if hasattr(leaf, "block_until_ready") else leaf for leaf in leaves)
    return jax.tree.unflatten(structure, map(np.asarray, ready))


def on_device(tree: Any) -> Any:
    """The inverse of `on_host`."""
    return jax.device_put(tree) if is_concrete(tree) else tree


def whole_number(value: Any, what: str) -> Any:
    """An `int` if the value is concrete, or else the traced scalar."""
    if isinstance(value, int):
        return int(value)
    if getattr(value, "shape", None) != () or not np.issubdtype(value.dtype, np.integer):
        raise ValueError(f"{what} must be one whole number, not {value!r:.60}")
    if is_concrete(value):
        return int(value)
    return value.astype(np.int32) if value.dtype.itemsize < 4 else value  # Sums of a narrow one would overflow.


def static_count(value: Any, what: str, least: int = 0, limit: float = math.inf) -> int:
    """An argument that sets a shape or a loop on the host, as an `int`."""
    if not is_concrete(value):
        raise ValueError(f"{what} sets the shape of arrays, so it must be static under jit or vmap")
    if (count := whole_number(value, what)) < least:
        raise ValueError(f"{what} must be at least {least}, not {count}")
    if count > limit:
        raise TooLargeError(f"{what} of {count:,} is past the limit of {limit:,}")
    return count


def checked_probabilities(value: Any, name: str, count: int = 1, below: float = 1) -> list[float]:
    """So many numbers above 0. One number stands for all of them."""
    numbers = np.ravel(value)
    is_numeric = value is not None and numbers.dtype.kind in "fiO"
    if not is_numeric or len(numbers) not in (1, count) or not all(0 < x < below for x in numbers):
        how_many = "one number" if count == 1 else f"one or {count} numbers"
        raise ValueError(f"{name} must be {how_many} above 0 and below {below}, not {value!r:.60}")
    return np.resize(numbers.astype(float), count).tolist()


def require_concrete(values: Any, reason: str, advice: str = "call it outside") -> None:
    """The door of a function that works on the host, for this reason."""
    if not is_concrete(values):
        raise ValueError(f"{reason}, so it cannot run under jit or vmap, nor under grad; {advice}")


def head(arrays: Any, size: int) -> Any:
    """`array[:size]` for each array of a pytree, without compiling a program for each new size."""
    if all(len(array) == size for array in jax.tree.leaves(arrays)):
        return arrays
    return on_device(jax.tree.map(lambda array: array[:size], on_host(arrays)))


def padded(array: Any, size: int, fill: Any = 0) -> Any:
    """An array lengthened to so many rows, without compiling a program for each new length."""
    if size == len(array):
        return array
    xp = numpy_for(array)
    array = xp.asarray(array)
    return xp.concatenate([array, np.full((size - len(array), *array.shape[1:]), fill, array.dtype)])


def summed(ids: Any, terms: Any, size: int) -> Any:
    """For each id below `size`, the sum of its terms. Concrete ones are added on the host, in float64."""
    if is_concrete(ids, terms):
        return np.bincount(ids, terms, size)
    return jax.ops.segment_sum(terms, ids, size)


@jax.custom_batching.custom_vmap
def batch_max(value: jax.Array) -> jax.Array:
    """The value itself, or under `vmap` the largest in the batch.

    A loop whose bound differs within a batch copies its whole state at every turn. With this as its bound, it does not.
    """
    return value


@batch_max.def_vmap
def _(size: int, batched: list[bool], value: jax.Array) -> tuple[jax.Array, bool]:
    largest = jnp.max(value, 0, initial=0) if batched[0] else value
    return batch_max(largest), False  # It is called again, for the sake of a `vmap` around this one.


def fast_unless(unsafe: jax.Array, fast: Callable, safe: Callable, *operands: Any) -> Any:
    """`fast(*operands)`, or `safe(*operands)` if any flag is set. Differentiable in both modes.

    A batch under `vmap` decides as one, where a plain `cond` would run both formulas.
    """
    # Without the checkpoint, reverse mode makes room for the safe formula's steps even if it does not run.
    return jax.lax.cond(batch_max(jnp.any(unsafe)), jax.checkpoint(safe), fast, *operands)


def running_sums(x: jax.Array) -> jax.Array:
    """The cumulative sums of a vector of whole numbers.

    On a CPU a scalar loop runs faster than XLA's parallel form, and compiles in half the time.
    """

    def add(total: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
        total += term
        return total, total

    def one_by_one(x: jax.Array) -> jax.Array:
        _, sums = jax.lax.scan(add, jnp.zeros((), x.dtype), x)
        return sums

    return jax.lax.platform_dependent(x, cpu=one_by_one, default=jax.lax.cumsum)


def only_if(needed: jax.Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` if it is needed, else `otherwise`. Not differentiable in reverse mode.

    Under `vmap` a `cond` runs both branches. This loop of at most one turn runs only when some member needs it.
    A concrete flag is decided on the host, so what is not needed is not compiled either.
    """
    if is_concrete(needed):
        return compute() if on_host(needed) else otherwise

    def is_pending(state: tuple[jax.Array, Any]) -> jax.Array:
        return state[0]

    def run_once(_: Any) -> tuple[jax.Array, Any]:
        return jnp.bool(False), compute()

    _, result = jax.lax.while_loop(is_pending, run_once, (needed, otherwise))
    return result
