"""Array operations on the leading axes of semiring elements, whatever pytree they are."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

Element: TypeAlias = Any
"""An array or a pytree of arrays. The leading axes index elements; a semiring may add trailing axes of its own."""


def take(a: Element, index: Any) -> Element:
    """`a[index]`. The index holds no `...`, which would reach a semiring's own axes."""
    return jax.tree.map(lambda leaf: leaf[index], a)


def put(a: Element, index: Any, values: Element) -> Element:
    """`a` with `values` at `index`. Indices past the end are dropped."""
    return jax.tree.map(lambda leaf, value: leaf.at[index].set(value, mode="drop"), a, values)


def where(condition: Bool[Array, "..."], a: Element, b: Element) -> Element:
    """Choose between elements. The condition's axes line up with the first ones of `a`."""

    def choose(x: Array, y: Array) -> Array:
        trailing_axes = range(jnp.ndim(condition), jnp.ndim(x))
        return jnp.where(jnp.expand_dims(condition, trailing_axes), x, y)

    return jax.tree.map(choose, a, b)


def concatenate(parts: Sequence[Element], axis: int = 0) -> Element:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves, axis), *parts)


def moveaxis(a: Element, source: int, destination: int) -> Element:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), a)


def reshape(a: Element, rank: int, shape: tuple[int, ...]) -> Element:
    """Replace the first `rank` axes by `shape`."""
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[rank:]), a)


def window(a: Element, start: Array | int, size: int, axis: int = 0) -> Element:
    """`size` elements along `axis`, from a start that may be traced."""
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size, axis), a)


def float_dtype(a: Element) -> Any:
    """The dtype of the first floating-point leaf, or None."""
    for leaf in jax.tree.leaves(a):
        if getattr(leaf, "dtype", None) == np.float32:  # The usual case, and JAX's rules are slow.
            return leaf.dtype
        # The `result_type` of a weakly typed array would be the default one.
        dtype = leaf.dtype if getattr(leaf, "weak_type", False) else jnp.result_type(leaf)
        if jnp.issubdtype(dtype, jnp.inexact):
            return dtype
    return None


def dtype_of(model: Any) -> Any:
    """That of the numbers that a caller gets from these weights."""
    return jnp.promote_types(float_dtype(model) or jnp.float32, jnp.float32)


def rounding_of(model: Any) -> float:
    """The relative precision of weights as the user gave them, which decides what is too near divergence."""
    return float(np.finfo(dtype_of(model)).eps)


def promoted(a: Element, *at_least: Any) -> Element:
    """The floating-point leaves in the widest dtype among theirs and those given."""
    dtypes = {getattr(leaf, "dtype", None) for leaf in jax.tree.leaves(a)}
    if dtypes == set(map(jnp.dtype, at_least)) and len(dtypes) == 1:  # The usual case, and JAX's rules are slow.
        return a
    floating = [leaf for leaf in jax.tree.leaves(a) if float_dtype(leaf) is not None]
    # By JAX's rules a weakly typed leaf yields to any other dtype, so one that was given could narrow it.
    widest = jnp.result_type(*(map(float_dtype, floating) if at_least else floating), *at_least) if floating else None

    def widen(leaf: Any) -> Any:
        is_narrower = float_dtype(leaf) is not None and leaf.dtype != widest
        return leaf.astype(widest) if is_narrower else leaf

    return jax.tree.map(widen, a)


def conformed(a: Any, template: Element, semiring: object) -> Element:
    """`a` as arrays with the structure and trailing axes of `template`, broadcast to one leading shape."""
    structure: Any = jax.tree.structure(template)
    try:
        parts = structure.flatten_up_to(a)  # It stops at the template's leaves, so a list there becomes an array.
    except ValueError:
        raise ValueError(f"elements of {semiring!r} have the structure {structure}, unlike {a!r:.80}") from None
    forms = jax.tree.leaves(template)
    leaves = [_as_leaf(part, form, semiring) for part, form in zip(parts, forms, strict=True)]

    shapes = [leaf.shape[: leaf.ndim - form.ndim] for leaf, form in zip(leaves, forms, strict=True)]
    try:
        leading = jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"the parts of an element of {semiring!r} have the unequal shapes {shapes}") from None
    leaves = [jnp.broadcast_to(leaf, leading + form.shape) for leaf, form in zip(leaves, forms, strict=True)]
    return promoted(structure.unflatten(leaves))


def _as_leaf(part: Any, form: jax.ShapeDtypeStruct, semiring: object) -> Array:
    """An array that ends in the form's shape. Floats keep their precision, and other numbers take the form's dtype."""
    array = part if isinstance(part, jax.Array) else jnp.asarray(part)
    if array.shape[array.ndim - form.ndim :] != form.shape:
        raise ValueError(f"elements of {semiring!r} end in the shape {form.shape}, but got shape {array.shape}")
    if form.dtype == bool and array.dtype != bool:
        return array != 0
    return array if float_dtype(array) is not None else array.astype(form.dtype)


def floats(*operands: Any) -> list[Array]:
    """Numbers, lists or arrays as floating-point arrays of one shape and dtype."""
    arrays = [jnp.asarray(operand) for operand in operands]
    dtype = jnp.result_type(*arrays, float)
    return jnp.broadcast_arrays(*(array.astype(dtype) for array in arrays))
