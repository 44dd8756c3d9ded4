"""Truncated power series over any semiring: weights that keep count."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.semirings import elements, fourier
from jaxsemiring.semirings.base import Axis, Law, Semiring, Shape
from jaxsemiring.semirings.elements import Element

Method = Literal["direct", "fft"]


class Marginal(Semiring):
    """For each count 0..order, a weight of the base semiring. Products add counts, and drop those above `order`.

    The count is the last axis of each leaf. `method="direct"` costs O(order^2) a product and is accurate in every
    coefficient. `method="fft"` costs O(order log order), but is accurate only relative to the product of the
    operands' largest coefficients: far tails are noise. It needs a base with subtraction behind it, such as `Real`
    or `Log`; over any other base it is the direct product.

    >>> from jaxsemiring import Real
    >>> Marginal(Real(), order=3).star(jnp.array([0.0, 0.5, 0.0, 0.0])).tolist()
    [1.0, 0.5, 0.25, 0.125]
    """

    def __init__(self, base: Semiring, order: int, method: Method = "direct") -> None:
        if not isinstance(base, Semiring):
            raise ValueError(f"the base must be a semiring such as Real(), not {base!r}")
        if operator.index(order) < 0:
            raise ValueError(f"the order is the largest count kept, and cannot be {order}")
        if method not in ("direct", "fft"):
            raise ValueError(f"the method must be 'direct' or 'fft', not {method!r}")
        self.base, self.order, self.method = base, operator.index(order), method

    @property
    def laws(self) -> Law:
        return self.base.laws & (Law.COMMUTATIVE | Law.IDEMPOTENT)

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Element:
        return self.monomial(self.base.zeros(shape, dtype), 0)

    def ones(self, shape: Shape = (), dtype: Any = None) -> Element:
        return self.monomial(self.base.ones(shape, dtype), 0)

    def monomial(self, weight: Element, count: int | Int[Array, "*shape"]) -> Element:
        """A base weight at one count, and zero at the others."""
        shape = self.base.shape(weight)
        spread = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (self.order + 1, *jnp.shape(leaf))), weight)
        counts = lax.broadcasted_iota(jnp.int32, (self.order + 1, *shape), 0)
        return _counts_last(self.base.masked(counts == jnp.broadcast_to(count, counts.shape), spread))

    def add(self, a: Element, b: Element) -> Element:
        return self._coefficientwise(self.base.add, *self._aligned(a, b))

    def mul(self, a: Element, b: Element) -> Element:
        return _mul(self, *self._aligned(a, b))

    def star(self, a: Element) -> Element:
        return (_star_by_doubling if self._by_fft else _star_by_recurrence)(self, *self._aligned(a))

    def sum(self, a: Element, axis: Axis = None) -> Element:
        return _counts_last(self.base.sum(_counts_first(a), tuple(index + 1 for index in self.axes(a, axis))))

    def segment_sum(self, a: Element, ids: Int[Array, " terms"], size: int) -> Element:
        return self._coefficientwise(lambda terms: self.base.segment_sum(terms, ids, size), a)

    def matmul(self, a: Element, b: Element) -> Element:
        if self._by_fft and self.base.linear:
            contract = functools.partial(jnp.einsum, "ikn,kjn->ijn", precision=lax.Precision.HIGHEST)
            return fourier.multiply(a, b, contract)
        if self._by_fft:
            return super().matmul(a, b)
        (rows, inner), columns = self.shape(a), self.shape(b)[1]
        width = (self.order + 1) * columns

        def times(coefficient: Element, series: Element) -> Element:  # One base product serves all counts.
            product = self.base.matmul(coefficient, elements.reshape(series, 3, (inner, width)))
            return elements.reshape(product, 2, (rows, self.order + 1, columns))

        zeros = self.base.zeros_like(a, (rows, self.order + 1, columns))
        product = _convolve(self.base, times, _counts_first(a), elements.moveaxis(b, -1, 1), zeros, axis=1)
        return elements.moveaxis(product, 1, -1)

    def is_valid(self, a: Element) -> Bool[Array, "*shape"]:
        return jnp.all(self.base.is_valid(_counts_first(a)), 0)

    @property
    def _by_fft(self) -> bool:
        return self.method == "fft" and Law.PROBABILISTIC in self.base.laws

    def _aligned(self, *operands: Element) -> list[Element]:
        """The operands with the same number of leading axes."""
        operands = tuple(map(self.as_element, operands))
        rank = max(len(self.shape(a)) for a in operands)
        return [elements.take(a, (None,) * (rank - len(self.shape(a)))) for a in operands]

    def _coefficientwise(self, operation: Callable[..., Element], *operands: Element) -> Element:
        rank = len(self.shape(operands[0]))
        return elements.moveaxis(operation(*(elements.moveaxis(a, -1, rank) for a in operands)), rank, -1)


def _counts_first(a: Element) -> Element:
    return elements.moveaxis(a, -1, 0)


def _counts_last(a: Element) -> Element:
    return elements.moveaxis(a, 0, -1)


def _convolve(base: Semiring, times: Callable, a: Element, b: Element, zeros: Element, axis: int) -> Element:
    """The sum over i of times(a[i], b shifted by i along `axis`)."""
    size = base.shape(b)[axis]
    delayed = elements.concatenate([base.zeros_like(b), b], axis)

    @jax.checkpoint
    def add_term(total: Element, term: tuple[Array, Element]) -> tuple[Element, None]:
        count, coefficient = term
        return base.add(total, times(coefficient, elements.window(delayed, size - count, size, axis))), None

    return lax.scan(add_term, zeros, (jnp.arange(size), a))[0]


@jax.jit
def _mul(s: Marginal, a: Element, b: Element) -> Element:
    if s._by_fft and s.base.linear:
        return fourier.multiply(a, b)
    if s._by_fft:
        logs = fourier.multiply_logs(*(_counts_last(s.base.to_log(_counts_first(x))) for x in (a, b)))
        return _counts_last(s.base.from_log(_counts_first(logs)))
    rank = len(s.shape(a))

    def times(coefficient: Element, series: Element) -> Element:
        return s.base.mul(elements.take(coefficient, (slice(None),) * rank + (None,)), series)

    a, b = _counts_first(a), elements.moveaxis(b, -1, rank)
    zeros = s.base.zeros_like(times(elements.take(a, 0), b))
    return elements.moveaxis(_convolve(s.base, times, a, b, zeros, rank), rank, -1)


@jax.jit
def _star_by_recurrence(s: Marginal, a: Element) -> Element:
    """x[n] = a[0]* (1[n] + the sum over i >= 1 of a[i] x[n - i]), each x[n] passing on its share as it is found."""
    base, a = s.base, _counts_first(a)
    loop = base.star(elements.take(a, 0))
    later = elements.take(a, slice(1, None))

    def find(owed: Element, _: None) -> tuple[Element, Element]:
        x = base.mul(loop, elements.take(owed, 0))
        owed = base.add(elements.take(owed, slice(1, None)), base.mul(later, elements.take(x, None)))
        return base.pad(owed, s.order + 1), x

    return _counts_last(lax.scan(find, _counts_first(s.monomial(base.ones_like(loop), 0)), length=s.order + 1)[1])


@jax.jit
def _star_by_doubling(s: Marginal, a: Element) -> Element:
    """With u = a[0]* (a - a[0]), a* = (1 + u)(1 + u^2)(1 + u^4)... a[0]*. Inverting a transform would alias."""
    base, a = s.base, _counts_first(a)
    loop = base.star(elements.take(a, 0))
    u = _counts_last(base.masked(jnp.arange(s.order + 1) > 0, base.mul(elements.take(loop, None), a)))

    def double(state: tuple[Element, Element], _: None) -> tuple[tuple[Element, Element], None]:
        total, power = state
        return (s.add(total, s.mul(power, total)), s.mul(power, power)), None

    return lax.scan(double, (s.monomial(loop, 0), u), length=s.order.bit_length())[0][0]
