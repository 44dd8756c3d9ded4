"""State numbers and weights, as people type them, checked and gathered into arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.constructions.graphs import MAX_ARCS
from jaxsemiring.cautions import warn
from jaxsemiring.errors import TooLargeError
from jaxsemiring.events.labels import BACKOFF, Label
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import EPSILON, Alphabet

MAX_STATES = 10_000_000
_MOST_NUMBERS = 1 << 28


def require_size(num_states: int = 0, num_arcs: int = 0) -> None:
    if num_states > MAX_STATES:
        raise TooLargeError(f"{num_states:,} states are past the limit of {MAX_STATES:,}; they are numbered from 0")
    if num_arcs > MAX_ARCS:
        raise TooLargeError(f"the machine would have more arcs than the limit of {MAX_ARCS:,}; use fewer")


def label_of(symbol: str | Label | None, alphabet: Alphabet) -> int:
    if symbol is None:
        return EPSILON
    return BACKOFF.value if symbol is BACKOFF else alphabet.id_of(symbol)


def as_ids(name: str, given: Any, strict: bool = True) -> Int[Array, "..."]:
    """States or labels as int32. If it is `strict`, they must be given as whole numbers."""
    ids: Any = np.asarray(given) if is_concrete(given) else jnp.asarray(given)
    if strict and ids.size and not np.issubdtype(ids.dtype, np.integer):
        raise ValueError(f"every {name} must be a whole number, but they are of type {ids.dtype}")
    if not is_concrete(ids):
        return ids.astype(jnp.int32)
    if ids.itemsize > 2 and ids.dtype != np.int32:  # What int32 cannot hold must stay out of range.
        ids = ids.astype(float).clip(np.iinfo(np.int32).min, np.iinfo(np.int32).max)
    return _on_device(given, ids, np.int32)


def as_flags(given: Any) -> Bool[Array, "..."]:
    return _on_device(given, np.asarray(given), bool) if is_concrete(given) else jnp.asarray(given, bool)


def _on_device(given: Any, values: np.ndarray, dtype: Any) -> Array:
    if isinstance(given, jax.Array) and given.dtype == dtype:
        return given
    with keeping_concrete(values):
        return jax.device_put(values.astype(dtype))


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
    require_size(num_states)
    return [np.array(group, np.int32) for group in groups], num_states


def stack_weights(
    s: Semiring, groups: Sequence[Sequence[Any]], places: Sequence[np.ndarray], sizes: Sequence[int]
) -> list[Element]:
    """For each group of single elements, a vector of that size with them in those places and zero elsewhere.

    All get one dtype: that of the weights that have one, or else JAX's default.
    """
    if (numbers := sum(sizes) * sum(leaf.size for leaf in jax.tree.leaves(s.template()))) > _MOST_NUMBERS:
        raise TooLargeError(f"the weights would take {numbers:,} numbers, past the limit of {_MOST_NUMBERS:,}")
    structure: Any = jax.tree.structure(s.template())
    try:
        columns = [_columns(structure, group) for group in groups]
    except ValueError:
        raise ValueError(f"each weight must be an element of {s!r}, with the structure {structure}") from None
    typed = {leaf.dtype for group in columns for column in group for leaf in column if hasattr(leaf, "dtype")}
    floating = [jax.dtypes.canonicalize_dtype(dtype) for dtype in typed if jnp.issubdtype(dtype, jnp.floating)]
    with jax.ensure_compile_time_eval():
        zeros = jax.tree.leaves(s.zeros((), jnp.result_type(*floating, jnp.float32) if floating else None))
    return [
        structure.unflatten(_vector(s, zero, column, at, size) for zero, column in zip(zeros, group, strict=True))
        for group, at, size in zip(columns, places, sizes, strict=True)
    ]


def _columns(structure: Any, weights: Sequence[Any]) -> list[list[Any]]:
    """For each leaf of an element, its value in every weight."""
    if jax.tree_util.treedef_is_leaf(structure):
        return [list(weights)]
    rows = [structure.flatten_up_to(weight) for weight in weights]
    return [[row[leaf] for row in rows] for leaf in range(structure.num_leaves)]


def _vector(s: Semiring, zero: jax.Array, values: list[Any], places: np.ndarray, size: int) -> Any:
    vector = np.repeat(np.asarray(zero)[None], size, 0)
    if not values:
        return vector
    concrete = set(map(type, values)) <= {float, int, bool} or is_concrete(values)
    given = (np if concrete else jnp).asarray(values)
    if given.shape[1:] != zero.shape or given.dtype.kind in "OSU":
        raise ValueError(f"each weight must be one element of {s!r}, of shape {zero.shape}, unlike {values[0]!r:.60}")
    if not concrete:
        return jnp.asarray(vector).at[places].set(given.astype(zero.dtype))
    with np.errstate(over="ignore"):
        vector[places] = given
    warn_if_out_of_range(given, zero)
    return vector


def warn_if_out_of_range(given: np.ndarray, zero: Any) -> None:
    """`zero` is the leaf of the semiring's zero that these numbers go into. If it is 0, they are plain weights."""
    zero = np.asarray(zero)
    if zero.dtype.kind != "f" or zero.any():
        return
    magnitudes, info = np.abs(given[np.isfinite(given) & (given != 0)], dtype=float), np.finfo(zero.dtype)
    for lost in magnitudes[(magnitudes < info.tiny) | (magnitudes > info.max)][:1]:
        warn_of_loss(f"{lost:g}", zero.dtype)


def warn_of_loss(weight: str, dtype: Any) -> None:
    warn(f"a weight of {weight} is out of range for {dtype}; use Log() weights")
