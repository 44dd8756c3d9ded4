"""The shapes of a semiring's elements, and its constants in any shape. All of it follows from `zeros` and `ones`."""

import abc
import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxsemiring.numerics.programs import program
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.static import Static

Shape = tuple[int, ...]
Axis = int | tuple[int, ...] | None


class Shaped(Static):
    @abc.abstractmethod
    def zeros(self, shape: Shape = (), dtype: Any = None) -> Element: ...
    @abc.abstractmethod
    def ones(self, shape: Shape = (), dtype: Any = None) -> Element: ...

    def shape(self, a: Element) -> Shape:
        """The leading axes of `a`."""
        whole = jnp.shape(jax.tree.leaves(a)[0])
        trailing = jax.tree.leaves(self.template())[0].shape
        return whole[: len(whole) - len(trailing)]

    def template(self) -> Element:
        """The structure, trailing axes and default dtypes of one element."""
        return _template(jax.tree.structure(self), jax.config.read("jax_enable_x64"))

    def axes(self, a: Element, axis: Axis) -> tuple[int, ...]:
        """An `axis` argument as non-negative leading axes."""
        rank = len(self.shape(a))
        if axis is None:
            return tuple(range(rank))
        chosen = axis if isinstance(axis, tuple) else (axis,)
        if any(not -rank <= index < rank for index in chosen):
            raise ValueError(f"axis {axis} is out of range for {self!r} elements of shape {self.shape(a)}")
        axes = tuple(index % rank for index in chosen)
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis {axis} names an axis twice")
        return axes

    def as_element(self, a: Any) -> Element:
        """Numbers, lists or arrays as an element whose leaves have one leading shape and one float dtype."""
        return elements.conformed(a, self.template(), self)

    def broadcast(self, a: Element, shape: Shape) -> Element:
        """`a` with these leading axes."""
        return jax.tree.map(lambda own, leaf: jnp.broadcast_to(leaf, shape + own.shape), self.template(), a)

    def zeros_like(self, a: Element, shape: Shape | None = None) -> Element:
        """Zeros in the dtype of `a`, and by default in its shape."""
        return self.zeros(self.shape(a) if shape is None else shape, elements.float_dtype(a))

    def ones_like(self, a: Element, shape: Shape | None = None) -> Element:
        """Ones in the dtype of `a`, and by default in its shape."""
        return self.ones(self.shape(a) if shape is None else shape, elements.float_dtype(a))

    def is_zero(self, a: Element) -> Bool[Array, "*shape"]:
        return self.throughout(jax.tree.map(jnp.equal, a, self.zeros_like(a)))

    def masked(self, keep: Bool[Array, "..."], a: Element) -> Element:
        """`a` where it is kept, and zero elsewhere."""
        return elements.where(keep, a, self.zeros_like(a))

    def pad(self, a: Element, size: int, axis: int = 0) -> Element:
        """Append zeros along a leading axis, up to `size`."""
        extra = list(self.shape(a))
        extra[axis] = size - extra[axis]
        if not extra[axis]:
            return a
        return elements.concatenate([a, self.zeros_like(a, tuple(extra))], axis)

    def throughout(self, flags: Element) -> Bool[Array, "*shape"]:
        """For each element, whether the flags are set in all its leaves and along all their trailing axes."""
        rank = len(self.shape(flags))
        leaves = [jnp.all(leaf, tuple(range(rank, jnp.ndim(leaf)))) for leaf in jax.tree.leaves(flags)]
        return functools.reduce(operator.and_, leaves)


@functools.lru_cache(maxsize=256)
def _template(structure: Any, x64: bool) -> Element:
    """The setting `x64` changes the default dtype, so it is part of the cache's key."""
    semiring = structure.unflatten([])
    return jax.eval_shape(lambda: semiring.zeros((), None))


@program(light=True, static_argnums=1)
def compiled(s: Shaped, operation: str, *operands: Element) -> Element:
    """An operation of a semiring as one program, where an eager call would compile each of its steps."""
    return getattr(s, operation)(*operands)
