"""Scalar loops that a CPU runs as one native function, and the reads and writes that they may use."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.custom_batching
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Int

from jaxsemiring.numerics import device


def natively(function: Callable) -> Callable:
    """The same function of pytrees, which a CPU compiles whole.

    It may hold no scatter, sort, FFT or matrix product, close over no traced value, and take no empty array.
    XLA otherwise dispatches a kernel for each operation in each turn of a loop, which takes ten times as long as a
    scalar step does. It spares small loops that by itself, with the mark that is set here for loops of any size.
    """
    if not device.is_cpu():
        return function

    @functools.wraps(function)
    def with_witness(*arguments: Any) -> tuple[Any, Any]:
        """XLA aborts if it has optimised away every use of an argument. So an idle result reads each of them."""
        return function(*arguments), sum(leaf.ravel()[0].astype(jnp.float32) for leaf in jax.tree.leaves(arguments))

    @functools.wraps(function)
    @jax.custom_batching.sequential_vmap  # A batched write would be a scatter.
    def marked(*arguments: Any) -> Any:
        arguments = lax.optimization_barrier(arguments)  # XLA would fold a constant into the witness too.
        results = set_xla_metadata(jax.jit(with_witness)(*arguments), xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(results)[0]

    return marked


def get(array: Array, *index: Any) -> Array:
    """`array[index]`, for indices that are not negative. Checking them would slow every step of a loop."""
    if any(map(jnp.ndim, index)):
        return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    rest = array.shape[len(index) :]
    starts = list(map(_unsigned, (*index, *[0] * len(rest))))
    return lax.dynamic_slice(array, starts, (1,) * len(index) + rest, allow_negative_indices=False).reshape(rest)


def put(array: Array, index: Int[Array, ""], value: Array) -> Array:
    """The array with a value at this index. One past its end goes to its last entry."""
    return lax.dynamic_update_index_in_dim(array, value, _unsigned(index), 0, allow_negative_indices=False)


def _unsigned(index: Any) -> Array:
    """XLA clamps such an index at one end only."""
    return lax.convert_element_type(index, jnp.uint32)
