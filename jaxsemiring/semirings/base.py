"""What a semiring is, and all that follows from its five operations."""

import abc
import enum
import functools
import math
import operator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics import fine
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element

Shape = tuple[int, ...]
Axis = int | tuple[int, ...] | None

_PRODUCT_BUDGET = 1 << 21  # Numbers that a generic matrix product holds at once.


class Law(enum.Flag):
    """What a semiring may promise beyond the axioms. Combine them with `|`."""

    NONE = 0
    COMMUTATIVE = enum.auto()
    """a * b = b * a."""
    IDEMPOTENT = enum.auto()
    """a + a = a."""
    SELECTIVE = enum.auto()
    """a + b is a or b, so a sum over paths is the weight of a best one."""
    PROBABILISTIC = enum.auto()
    """`to_log` turns add and mul into those of the non-negative reals, so weights define a distribution."""


class Semiring(abc.ABC):
    """A closed semiring. A subclass writes `add`, `mul`, `star`, `zeros` and `ones`, and inherits the rest.

    Elements are arrays or pytrees of arrays, and broadcast over their leading axes. `shape` and `axis` arguments
    count those axes only. The semiring itself is a pytree without leaves: its attributes are static and hashable.
    """

    linear: ClassVar[bool] = False
    """Whether elements are plain real numbers under + and *. Derivatives are then true at zero too."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, lambda self: ((), self._fields()), cls._rebuild)
        if "add" in vars(cls) or "mul" in vars(cls):
            # A parent's laws and fast paths were written for the parent's add and mul.
            for name in _TIED_TO_THE_OPERATIONS:
                if getattr(cls, name) is not getattr(Semiring, name) and name not in vars(cls):
                    setattr(cls, name, vars(Semiring)[name])

    def _fields(self) -> tuple[tuple[str, Any], ...]:
        return tuple(vars(self).items())

    @classmethod
    def _rebuild(cls, fields: tuple[tuple[str, Any], ...], _: Any) -> "Semiring":
        semiring = object.__new__(cls)
        vars(semiring).update(fields)
        return semiring

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), frozenset(self._fields())))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._fields())})"

    @abc.abstractmethod
    def add(self, a: Element, b: Element) -> Element:
        """The weight of taking one path or the other."""

    @abc.abstractmethod
    def mul(self, a: Element, b: Element) -> Element:
        """The weight of taking one path and then the other. Zero times anything is zero."""

    @abc.abstractmethod
    def star(self, a: Element) -> Element:
        """1 + a + a * a + ..., the weight of taking a loop any number of times."""

    @abc.abstractmethod
    def zeros(self, shape: Shape = (), dtype: Any = None) -> Element:
        """The identity of `add`."""

    @abc.abstractmethod
    def ones(self, shape: Shape = (), dtype: Any = None) -> Element:
        """The identity of `mul`."""

    @property
    def laws(self) -> Law:
        """The laws that hold beyond the axioms. A subclass sets this as a class attribute."""
        return Law.NONE

    def require(self, laws: Law, purpose: str) -> None:
        """Refuse to serve an algorithm that needs laws which this semiring does not declare."""
        if missing := laws & ~self.laws:
            hint = "; convert the machine with .to(Real()) or .to(Log())" if Law.PROBABILISTIC in missing else ""
            raise ValueError(f"{purpose} needs a semiring with the law {missing.name}, which {self!r} lacks{hint}")

    # Optional operations.

    def to_log(self, a: Element) -> Float[Array, "*shape"]:
        """The natural logarithm of the probability that an element stands for."""
        raise ValueError(f"weights cannot be converted from {self!r}, which does not define to_log")

    def from_log(self, log: Float[Array, "*shape"]) -> Element:
        """The element that stands for the probability exp(log)."""
        raise ValueError(f"weights cannot be converted to {self!r}, which does not define from_log")

    def to_fine(self, a: Element) -> fine.Fine:
        """The probability that an element stands for, in the form in which sums are refined."""
        return fine.exp(self.to_log(a))

    def from_fine(self, a: fine.Fine) -> Element:
        return self.from_log(fine.to_log(a))

    def closure_tangent(self, matrix: Element, closure: Element, tangent: Element) -> Element:
        """The change in a matrix's closure. If a subclass leaves this out, the elimination itself is differentiated."""
        raise NotImplementedError

    def is_valid(self, a: Element) -> Bool[Array, "*shape"]:
        """Which values can weigh an arc. By default, those without a NaN."""
        return self._all(jax.tree.map(lambda leaf: leaf == leaf, a))

    # What follows from the five operations. A subclass may override these with faster ones.

    def sum(self, a: Element, axis: Axis = None) -> Element:
        """Add along leading axes, by default all of them."""
        for index in sorted(self.axes(a, axis), reverse=True):
            a = elements.moveaxis(a, index, 0)
            while (size := self.shape(a)[0]) != 1:
                a = self.pad(a, max(size + size % 2, 2))
                a = self.add(elements.take(a, slice(0, None, 2)), elements.take(a, slice(1, None, 2)))
            a = elements.take(a, 0)
        return a

    def power(self, a: Element, k: int | Int[Array, ""]) -> Element:
        """a * a * ... * a, k times, in O(log k) products. A traced negative k gives NaN."""
        traced = isinstance(k, jax.core.Tracer)
        if not traced and operator.index(k) < 0:
            raise ValueError(f"a power must not be negative, but k is {k}")
        a = self.mul(self.ones_like(a), a)
        digits = jnp.asarray([k >> place & 1 for place in range(31 if traced else int(k).bit_length())][::-1], bool)

        def square(result: Element, digit: Array) -> tuple[Element, None]:
            result = self.mul(result, result)
            return elements.where(digit, self.mul(result, a), result), None

        return self.spoil(k < 0, lax.scan(square, self.ones_like(a), digits)[0])

    def matmul(self, a: Element, b: Element) -> Element:
        """The product of two matrices, a few rows at a time so that memory stays quadratic."""

        @jax.checkpoint
        def times(rows: Element) -> Element:
            return self.sum(self.mul(elements.take(rows, (slice(None), slice(None), None)), elements.take(b, None)), 1)

        rows, columns = self.shape(a)[0], self.shape(b)[1]
        chunk = max(1, _PRODUCT_BUDGET // max(1, sum(leaf.size for leaf in jax.tree.leaves(b))))
        if rows <= chunk:
            return times(a)
        count = math.ceil(rows / chunk)
        chunk = math.ceil(rows / count)
        product = lax.map(times, elements.reshape(self.pad(a, count * chunk), 1, (count, chunk)))
        return elements.take(elements.reshape(product, 3, (count * chunk, columns)), slice(rows))

    def segment_sum(self, a: Element, ids: Int[Array, " terms"], size: int) -> Element:
        """Add the terms of each id, along the first axis."""
        result = self.zeros_like(a, (size, *self.shape(a)[1:]))
        if not len(ids):
            return result
        order = jnp.argsort(ids)
        ids, places = ids[order], jnp.arange(len(ids))

        def double_reach(sums: Element, reach: Array) -> tuple[Element, None]:
            earlier = jnp.maximum(places - reach, 0)
            joined = (places >= reach) & (ids[earlier] == ids)
            return elements.where(joined, self.add(elements.take(sums, earlier), sums), sums), None

        sums, _ = lax.scan(double_reach, elements.take(a, order), 1 << jnp.arange((len(ids) - 1).bit_length()))
        is_last = jnp.append(ids[1:] != ids[:-1], True)
        return elements.put(result, jnp.where(is_last, ids, size), sums)

    # Shapes and constants.

    def shape(self, a: Element) -> Shape:
        """The leading axes of `a`."""
        found = jnp.shape(jax.tree.leaves(a)[0])
        return found[: len(found) - len(jax.tree.leaves(self.template())[0].shape)]

    def template(self) -> Element:
        """The structure, trailing axes and default dtypes of one element."""
        return _template(jax.tree.structure(self), jax.config.read("jax_enable_x64"))

    def axes(self, a: Element, axis: Axis) -> tuple[int, ...]:
        """An `axis` argument as non-negative leading axes."""
        rank = len(self.shape(a))
        chosen = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        if any(not -rank <= index < rank for index in chosen):
            raise ValueError(f"axis {axis} is out of range for {self!r} elements of shape {self.shape(a)}")
        return tuple(index % rank for index in chosen)

    def as_element(self, a: Any) -> Element:
        """Numbers, lists or arrays as arrays, checked against the structure of this semiring's elements."""

        def convert(own: Any, leaf: Any) -> Array:
            array = jnp.asarray(leaf)
            if array.shape[array.ndim - own.ndim :] != own.shape:
                raise ValueError(f"elements of {self!r} end in the shape {own.shape}, but got shape {array.shape}")
            if own.dtype == bool and array.dtype != bool:
                return array != 0
            return array if elements.float_dtype(array) is not None else array.astype(own.dtype)

        structure = jax.tree.structure(self.template())
        try:
            leaves = structure.flatten_up_to(a)
        except ValueError:
            raise ValueError(f"elements of {self!r} have the structure {structure}, unlike {a!r:.80}") from None
        return structure.unflatten(map(convert, jax.tree.leaves(self.template()), leaves))

    def broadcast(self, a: Element, shape: Shape) -> Element:
        return jax.tree.map(lambda own, leaf: jnp.broadcast_to(leaf, shape + own.shape), self.template(), a)

    def zeros_like(self, a: Element, shape: Shape | None = None) -> Element:
        return self.zeros(self.shape(a) if shape is None else shape, elements.float_dtype(a))

    def ones_like(self, a: Element, shape: Shape | None = None) -> Element:
        return self.ones(self.shape(a) if shape is None else shape, elements.float_dtype(a))

    def is_zero(self, a: Element) -> Bool[Array, "*shape"]:
        return self._all(jax.tree.map(jnp.equal, a, self.zeros_like(a)))

    def masked(self, keep: Bool[Array, "..."], a: Element) -> Element:
        """`a` where it is kept, and zero elsewhere."""
        return elements.where(keep, a, self.zeros_like(a))

    def pad(self, a: Element, size: int, axis: int = 0) -> Element:
        """Append zeros along a leading axis, up to `size`."""
        shape = list(self.shape(a))
        shape[axis] = size - shape[axis]
        return elements.concatenate([a, self.zeros_like(a, tuple(shape))], axis) if shape[axis] else a

    @staticmethod
    def spoil(failed: Any, a: Element) -> Element:
        """NaN in every floating-point leaf if the computation failed: how a traced call reports it."""

        def spoil(leaf: Array) -> Array:  # A product, so that derivatives are NaN as well.
            return leaf * jnp.where(failed, jnp.nan, jnp.ones_like(leaf))

        return jax.tree.map(lambda leaf: leaf if elements.float_dtype(leaf) is None else spoil(leaf), a)

    def _all(self, flags: Element) -> Bool[Array, "*shape"]:
        rank = len(self.shape(flags))
        leaves = [jnp.all(leaf, tuple(range(rank, jnp.ndim(leaf)))) for leaf in jax.tree.leaves(flags)]
        return functools.reduce(operator.and_, leaves)


_TIED_TO_THE_OPERATIONS = ("laws", "linear", "sum", "matmul", "segment_sum", "closure_tangent", "is_valid")


@functools.lru_cache(maxsize=256)
def _template(semiring: Any, x64: bool) -> Element:
    return jax.eval_shape(lambda: semiring.unflatten([]).zeros((), None))


class Scalar(Semiring):
    """A semiring whose elements are single floats."""

    zero: ClassVar[float]
    one: ClassVar[float]

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Float[Array, "*shape"]:
        return jnp.full(shape, self.zero, dtype or jnp.result_type(float))

    def ones(self, shape: Shape = (), dtype: Any = None) -> Float[Array, "*shape"]:
        return jnp.full(shape, self.one, dtype or jnp.result_type(float))

    def shape(self, a: Element) -> Shape:
        return jnp.shape(a)
