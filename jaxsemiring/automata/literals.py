"""State numbers and weights, as people type them, checked and gathered into arrays."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element

MAX_STATES = 10_000_000


def state_numbers(groups: Sequence[Sequence[Any]], num_states: int | None) -> tuple[list[Int[np.ndarray, " _"]], int]:
    """Each group of states as an array, and the number of states, which defaults to the fewest that hold them."""
    largest = 0
    for group in groups:
        for state in group:
            if not hasattr(state, "__index__") or state < 0:
                raise ValueError(f"states are whole numbers from 0, but one is {state!r}")
        largest = max(largest, int(max(group, default=0)))
    num_states = largest + 1 if num_states is None else num_states
    if num_states <= largest:
        raise ValueError(f"num_states={num_states} leaves no room for state {largest}")
    if num_states > MAX_STATES:
        raise TooLargeError(f"state {num_states - 1:,} is past the limit of {MAX_STATES:,}; number the states from 0")
    return [np.array(group, np.int32) for group in groups], num_states


def stack_weights(
    s: Semiring, groups: Sequence[Sequence[Any]], places: Sequence[np.ndarray], sizes: Sequence[int]
) -> list[Element]:
    """For each group of single elements, a vector of that size with them in those places and zero elsewhere.

    All get one dtype: that of the weights that have one, or else JAX's default.
    """
    structure: Any = jax.tree.structure(s.template())
    try:
        rows = [[structure.flatten_up_to(weight) for weight in group] for group in groups]
    except ValueError:
        raise ValueError(f"each weight must be an element of {s!r}, with the structure {structure}") from None
    typed = {leaf.dtype for group in rows for row in group for leaf in row if hasattr(leaf, "dtype")}
    floating = [jax.dtypes.canonicalize_dtype(dtype) for dtype in typed if jnp.issubdtype(dtype, jnp.floating)]
    with jax.ensure_compile_time_eval():
        zeros = jax.tree.leaves(s.zeros((), jnp.result_type(*floating, jnp.float32) if floating else None))
    return [
        structure.unflatten(_vector(s, zero, [row[i] for row in group], at, size) for i, zero in enumerate(zeros))
        for group, at, size in zip(rows, places, sizes, strict=True)
    ]


def _vector(s: Semiring, zero: jax.Array, values: list[Any], places: np.ndarray, size: int) -> Any:
    vector = np.repeat(np.asarray(zero)[None], size, 0)
    if not values:
        return vector
    concrete = is_concrete(values)
    given = (np if concrete else jnp).asarray(values)
    if given.shape[1:] != zero.shape or given.dtype.kind in "OSU":
        raise ValueError(f"each weight must be one element of {s!r}, of shape {zero.shape}, unlike {values[0]!r:.60}")
    if not concrete:
        return jnp.asarray(vector).at[places].set(given.astype(zero.dtype))
    with np.errstate(over="ignore"):
        vector[places] = given
    if s.linear:
        magnitudes, info = np.abs(given[np.isfinite(given) & (given != 0)], dtype=float), np.finfo(zero.dtype)
        for lost in magnitudes[(magnitudes < info.tiny) | (magnitudes > info.max)][:1]:
            warnings.warn(f"a weight of {lost:g} is out of range for {zero.dtype}; use Log() weights", stacklevel=5)
    return vector
