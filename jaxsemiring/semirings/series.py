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
    """The inverse of `counts_first`."""
    return elements.moveaxis(a, 0, -1)


def multiply(base: Semiring, a: Element, b: Element) -> Element:
    """The product of series with equally many leading axes, in O(counts^2)."""
    a = counts_first(a)
    leading = base.shape(a)[1:]
    # To the base, the count must be a leading axis. As the last of those, it broadcasts against one coefficient.
    count_axis = len(leading)
    b = elements.moveaxis(b, -1, count_axis)
    with_count_axis = (slice(None),) * count_axis + (None,)

    def times(coefficient: Element, series: Element) -> Element:
        return base.mul(elements.take(coefficient, with_count_axis), series)

    zeros = base.zeros_like(b, jnp.broadcast_shapes((*leading, 1), base.shape(b)))
    product = _convolve(base, times, a, b, zeros, count_axis)
    return elements.moveaxis(product, count_axis, -1)


def matmul(base: Semiring, a: Element, b: Element) -> Element:
    """The product of matrices of series, as one product in the base for each count."""
    a = counts_first(a)
    b = elements.moveaxis(b, -1, 1)
    counts, rows, inner = base.shape(a)
    columns = base.shape(b)[2]

    def times(coefficient: Element, series: Element) -> Element:
        side_by_side = elements.reshape(series, 3, (inner, counts * columns))
        return elements.reshape(base.matmul(coefficient, side_by_side), 2, (rows, counts, columns))

    zeros = base.zeros_like(a, (rows, counts, columns))
    product = _convolve(base, times, a, b, zeros, 1)
    return elements.moveaxis(product, 1, -1)


def star(base: Semiring, a: Element) -> Element:
    """The x with x = 1 + a x, a coefficient at a time, in O(counts^2).

    That is x[n] = a[0]* (1[n] + the sum over i >= 1 of a[i] x[n - i]). Each x[n] adds its terms to the later sums as
    soon as it is found, so every step has the same shape.
    """
    a = counts_first(a)
    counts = base.shape(a)[0]
    loop = base.star(elements.take(a, 0))
    rest = elements.take(a, slice(1, None))

    def next_coefficient(sums: Element, _: None) -> tuple[Element, Element]:
        coefficient = base.mul(loop, elements.take(sums, 0))
        its_terms = base.mul(rest, elements.take(coefficient, None))
        later_sums = base.add(elements.take(sums, slice(1, None)), its_terms)
        return base.pad(later_sums, counts), coefficient

    one = base.masked(jnp.arange(counts) == 0, base.ones_like(a))
    _, coefficients = lax.scan(next_coefficient, one, length=counts)
    return counts_last(coefficients)


def _convolve(base: Semiring, times: Callable, a: Element, b: Element, zeros: Element, axis: int) -> Element:
    """The sum over i of times(a[i], b shifted by i along `axis`)."""
    counts = base.shape(b)[axis]
    # With zeros in front, every shift is a slice of the same size.
    delayed = elements.concatenate([base.zeros_like(b), b], axis)

    @jax.checkpoint  # Reverse mode then keeps one running total for each count, and no more.
    def add_term(total: Element, term: tuple[Array, Element]) -> tuple[Element, None]:
        count, coefficient = term
        shifted = elements.window(delayed, counts - count, counts, axis)
        return base.add(total, times(coefficient, shifted)), None

    total, _ = lax.scan(add_term, zeros, (jnp.arange(counts), a))
    return total
