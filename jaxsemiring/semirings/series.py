"""Truncated power series over any semiring, term by term. The count is the last axis of each leaf."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element


def counts_first(a: Element) -> Element:
    """A series as a batch of base elements."""
    return elements.moveaxis(a, -1, 0)


def counts_last(a: Element) -> Element:
    return elements.moveaxis(a, 0, -1)


def multiply(base: Semiring, a: Element, b: Element) -> Element:
    """The product of series with equally many leading axes, in O(counts^2)."""
    a = counts_first(a)
    rank = len(base.shape(a)) - 1
    b = elements.moveaxis(b, -1, rank)

    def times(coefficient: Element, series: Element) -> Element:
        return base.mul(elements.take(coefficient, (slice(None),) * rank + (None,)), series)

    zeros = base.zeros_like(b, jnp.broadcast_shapes((*base.shape(a)[1:], 1), base.shape(b)))
    return elements.moveaxis(_convolve(base, times, a, b, zeros, rank), rank, -1)


def matmul(base: Semiring, a: Element, b: Element) -> Element:
    """The product of matrices of series, as one product in the base for each count."""
    a, b = counts_first(a), elements.moveaxis(b, -1, 1)
    (size, rows, inner), columns = base.shape(a), base.shape(b)[2]

    def times(coefficient: Element, series: Element) -> Element:
        product = base.matmul(coefficient, elements.reshape(series, 3, (inner, size * columns)))
        return elements.reshape(product, 2, (rows, size, columns))

    return elements.moveaxis(_convolve(base, times, a, b, base.zeros_like(a, (rows, size, columns)), 1), 1, -1)


def star(base: Semiring, a: Element) -> Element:
    """x[n] = a[0]* (1[n] + the sum over i >= 1 of a[i] x[n - i]), each x[n] passing on its share as it is found."""
    a = counts_first(a)
    size = base.shape(a)[0]
    loop, later = base.star(elements.take(a, 0)), elements.take(a, slice(1, None))

    def find(owed: Element, _: None) -> tuple[Element, Element]:
        x = base.mul(loop, elements.take(owed, 0))
        owed = base.add(elements.take(owed, slice(1, None)), base.mul(later, elements.take(x, None)))
        return base.pad(owed, size), x

    return counts_last(lax.scan(find, base.masked(jnp.arange(size) == 0, base.ones_like(a)), length=size)[1])


def _convolve(base: Semiring, times: Callable, a: Element, b: Element, zeros: Element, axis: int) -> Element:
    """The sum over i of times(a[i], b shifted by i along `axis`)."""
    size = base.shape(b)[axis]
    delayed = elements.concatenate([base.zeros_like(b), b], axis)

    @jax.checkpoint
    def add_term(total: Element, term: tuple[Array, Element]) -> tuple[Element, None]:
        count, coefficient = term
        return base.add(total, times(coefficient, elements.window(delayed, size - count, size, axis))), None

    return lax.scan(add_term, zeros, (jnp.arange(size), a))[0]
