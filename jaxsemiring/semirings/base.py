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

from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import known_true, whole_number
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.static import Static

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


class Semiring(Static):
    """A closed semiring. A subclass writes `add`, `mul`, `star`, `zeros` and `ones`, and inherits the rest.

    Elements are arrays or pytrees of arrays, and broadcast over their leading axes. `shape` and `axis` arguments
    count those axes only. The semiring itself is a pytree without leaves: its attributes are static.
    """

    linear: ClassVar[bool] = False
    """Whether elements are plain real numbers under + and *. Derivatives are then true at zero too."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A parent's laws and fast paths were written for the parent's operations.
        for name in _TIED_TO_THE_OPERATIONS:
            author = next(parent for parent in cls.__mro__ if name in vars(parent))
            if any(_replaces(cls, author, operation) for operation in ("add", "mul", "star")):
                setattr(cls, name, vars(Semiring)[name])

    @classmethod
    def overrides(cls, name: str) -> bool:
        """Whether this semiring has its own version of an optional method."""
        return getattr(cls, name) is not getattr(Semiring, name)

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

    def closure_tangent(self, matrix: Element, closure: Element, tangent: Element) -> Element:
        """The change in a matrix's closure. If a subclass leaves this out, the elimination itself is differentiated."""
        raise NotImplementedError

    @property
    def has_closure_tangent(self) -> bool:
        return self.overrides("closure_tangent")

    def blurred(self, a: Element) -> Element:
        """`a` without the detail that this semiring's arithmetic does not keep. `check_laws` compares these."""
        return a

    def is_valid(self, a: Element) -> Bool[Array, "*shape"]:
        """Which values can weigh an arc. By default, those without a NaN."""
        return self._all(jax.tree.map(lambda leaf: leaf == leaf, a))

    # What follows from the five operations. A subclass may override these with faster ones.

    def sum(self, a: Element, axis: Axis = None) -> Element:
        """Add along leading axes, by default all of them."""
        a = self.as_element(a)
        for index in sorted(self.axes(a, axis), reverse=True):
            a = elements.moveaxis(a, index, 0)
            while (size := self.shape(a)[0]) != 1:
                a = self.pad(a, max(size + size % 2, 2))
                a = self.add(elements.take(a, slice(0, None, 2)), elements.take(a, slice(1, None, 2)))
            a = elements.take(a, 0)
        return a

    def power(self, a: Element, k: int | Int[Array, ""]) -> Element:
        """a * a * ... * a, k times, in O(log k) products. A traced negative k gives NaN."""
        a, k = self.as_element(a), whole_number(k, "a power")
        if known_true(k < 0):
            raise ValueError(f"a power must not be negative, but k is {k}")
        if isinstance(k, int):
            digits = jnp.array([digit == "1" for digit in f"{k:b}"])
        else:
            digits = (k >> jnp.arange(jnp.iinfo(k.dtype).bits, dtype=k.dtype)[::-1] & 1) == 1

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
        chunk = max(1, device.room(_PRODUCT_BUDGET) // max(1, sum(leaf.size for leaf in jax.tree.leaves(b))))
        if rows <= chunk:
            return times(a)
        count = math.ceil(rows / chunk)
        chunk = math.ceil(rows / count)
        product = lax.map(times, elements.reshape(self.pad(a, count * chunk), 1, (count, chunk)))
        return elements.take(elements.reshape(product, 3, (count * chunk, columns)), slice(rows))

    def segment_sum(self, a: Element, ids: Int[Array, " terms"], size: int) -> Element:
        """Add the terms of each id, along the first axis. Ids outside `range(size)` are left out."""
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
        return elements.put(result, jnp.where(is_last & (ids >= 0), ids, size), sums)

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
        if len({index % rank for index in chosen}) < len(chosen):
            raise ValueError(f"axis {axis} names an axis twice")
        return tuple(index % rank for index in chosen)

    def as_element(self, a: Any) -> Element:
        """Numbers, lists or arrays as an element whose leaves have one leading shape and one float dtype."""
        return elements.conformed(a, self.template(), self)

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


_TIED_TO_THE_OPERATIONS = (
    *("laws", "linear", "sum", "power", "matmul", "segment_sum"),
    *("closure_tangent", "has_closure_tangent", "is_valid"),
)


def _replaces(child: type, parent: type, operation: str) -> bool:
    written = getattr(parent, operation, None)
    return written not in (None, getattr(Semiring, operation), getattr(child, operation))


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
