"""Truncated power series over any semiring: weights that keep count."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import fast_unless, static_count
from jaxsemiring.semirings import elements, fourier, series
from jaxsemiring.semirings.base import Law, Semiring, Shape
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.log import rescaled
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.series import counts_first, counts_last
from jaxsemiring.semirings.shapes import Axis

Method = Literal["direct", "fft"]


class Marginal(Semiring):
    """For each count 0..order, a weight of the base semiring. Products add counts, and drop those above `order`.

    This is the marginal semiring of *Facilitating Causal Studies on the Learnability of Formal Languages*. The count is
    the last axis of each leaf. `lift` puts a machine over it.

    Args:
        base: Any semiring, which may be a `Marginal` itself.
        order: The largest count that is kept.
        method: `"direct"` costs O(order^2) per product, and is accurate in every coefficient. `"fft"` costs
            O(order log order), but is accurate only relative to the largest coefficient of each product: far tails are
            noise, and so is whatever is later computed from them alone. It takes the direct route for series that are
            infinite or still rising at `order`, and over a base that is not `Law.PROBABILISTIC`.

    Raises:
        ValueError: The base is not a semiring, the order is negative, or the method is unknown.

    >>> from jaxsemiring import Real
    >>> Marginal(Real(), order=3).star(jnp.array([0.0, 0.5, 0.0, 0.0])).tolist()
    [1.0, 0.5, 0.25, 0.125]
    """

    def __init__(self, base: Semiring, order: int, method: Method = "direct") -> None:
        if not isinstance(base, Semiring):
            raise ValueError(f"the base must be a semiring such as Real(), not {base!r}")
        order = static_count(order, "the order, which is the largest count kept,")
        if method not in ("direct", "fft"):
            raise ValueError(f"the method must be 'direct' or 'fft', not {method!r}")
        self.base, self.order, self.method = base, order, method

    @property
    def laws(self) -> Law:
        # Each count may select a different term, and a series stands for no one probability.
        return self.base.laws & (Law.COMMUTATIVE | Law.IDEMPOTENT)

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Element:
        return self.monomial(self.base.zeros(shape, dtype), 0)

    def ones(self, shape: Shape = (), dtype: Any = None) -> Element:
        return self.monomial(self.base.ones(shape, dtype), 0)

    def monomial(self, weight: Element, count: int | Int[Array, "*shape"]) -> Element:
        """A base weight at one count, and zero at the others."""
        weight = self.base.as_element(weight)
        shape = (self.order + 1, *self.base.shape(weight))
        at_every_count = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (self.order + 1, *jnp.shape(leaf))), weight)
        is_its_count = lax.broadcasted_iota(jnp.int32, shape, 0) == jnp.broadcast_to(count, shape)
        return counts_last(self.base.masked(is_its_count, at_every_count))

    def add(self, a: Element, b: Element) -> Element:
        return self._coefficientwise(self.base.add, *self._aligned(a, b))

    def mul(self, a: Element, b: Element) -> Element:
        return _mul(self, *self._aligned(a, b))

    def star(self, a: Element) -> Element:
        return _star(self, *self._aligned(a))

    def sum(self, a: Element, axis: Axis = None) -> Element:
        a = self.as_element(a)
        after_the_counts = tuple(index + 1 for index in self.axes(a, axis))
        return counts_last(self.base.sum(counts_first(a), after_the_counts))

    def segment_sum(self, a: Element, ids: Int[Array, " terms"], size: int) -> Element:
        return self._coefficientwise(lambda terms: self.base.segment_sum(terms, ids, size), a)

    def matmul(self, a: Element, b: Element) -> Element:
        direct = functools.partial(series.matmul, self.base)
        if not self._by_fft:
            return direct(a, b)
        if not self.base.linear:  # Each term has a scale of its own, so they cannot be added as spectra.
            return super().matmul(a, b)
        # Each entry is transformed once, and the spectra are multiplied as matrices.
        contract = functools.partial(jnp.einsum, "ikn,kjn->ijn", precision=lax.Precision.HIGHEST)
        by_fft = functools.partial(fourier.multiply, combine=contract, terms=len(b))
        return fast_unless(self._unsuited(a, b), by_fft, direct, a, b)

    def is_valid(self, a: Element) -> Bool[Array, "*shape"]:
        return jnp.all(self.base.is_valid(counts_first(a)), 0)

    def blurred(self, a: Element) -> Element:
        coefficients = self.base.blurred(counts_first(a))
        if self._by_fft:  # Added to the largest coefficient, each other one counts only relative to it.
            logs = self.base.to_log(coefficients)
            largest = jnp.max(logs, 0, keepdims=True, where=logs < jnp.inf, initial=-jnp.inf)
            coefficients = self.base.add(coefficients, self.base.from_log(largest))
        return counts_last(coefficients)

    @property
    def _by_fft(self) -> bool:
        return self.method == "fft" and Law.PROBABILISTIC in self.base.laws

    def _unsuited(self, *operands: Element) -> Bool[Array, ""]:
        """Whether the FFT would lose even the largest coefficient of their product."""
        flags = []
        for a in lax.stop_gradient(operands):
            reals = a if self.base.linear else rescaled(self._to_logs(a), -1)[0]
            flags.append(fourier.is_unsuited(reals).any())
        return jnp.stack(flags).any()

    def _to_logs(self, a: Element) -> Float[Array, "*shape counts"]:
        return counts_last(self.base.to_log(counts_first(a)))

    def _from_logs(self, logs: Float[Array, "*shape counts"]) -> Element:
        return counts_last(self.base.from_log(counts_first(logs)))

    def _aligned(self, *operands: Element) -> list[Element]:
        """The operands with the same number of leading axes."""
        operands = elements.promoted(tuple(map(self.as_element, operands)))
        rank = max(len(self.shape(a)) for a in operands)
        new_axes = [(None,) * (rank - len(self.shape(a))) for a in operands]
        return list(map(elements.take, operands, new_axes))

    def _coefficientwise(self, operation: Callable[..., Element], *operands: Element) -> Element:
        """An operation of the base, to which the count is one more leading axis, after the others."""
        count_axis = len(self.shape(operands[0]))
        result = operation(*(elements.moveaxis(a, -1, count_axis) for a in operands))
        return elements.moveaxis(result, count_axis, -1)


# These two hold loops, which an eager call would otherwise trace and compile every time.


@program(hot=True)
def _mul(s: Marginal, a: Element, b: Element) -> Element:
    direct = functools.partial(series.multiply, s.base)
    if not s._by_fft:
        return direct(a, b)

    def by_fft(a: Element, b: Element) -> Element:
        if s.base.linear:
            return fourier.multiply(a, b)
        return s._from_logs(fourier.multiply_logs(s._to_logs(a), s._to_logs(b)))

    return fast_unless(s._unsuited(a, b), by_fft, direct, a, b)


@program(hot=True)
def _star(s: Marginal, a: Element) -> Element:
    base = s.base
    direct = functools.partial(series.star, base)
    if not s._by_fft:
        return direct(a)

    # With u = a[0]* (a - a[0]), a* = u* a[0]*. The constant term is summed in the base, where it is exact.
    coefficients = counts_first(a)
    loop = base.star(elements.take(coefficients, slice(1)))
    is_counted = jnp.arange(s.order + 1) > 0
    u = counts_last(base.masked(is_counted, base.mul(loop, coefficients)))
    real_u = u if base.linear else Real().from_log(s._to_logs(u))

    def by_fft(_: Element) -> Element:
        real_turns = fourier.star(real_u)
        turns = real_turns if base.linear else s._from_logs(Real().to_log(real_turns))
        return counts_last(base.mul(counts_first(turns), loop))

    return fast_unless(fourier.star_grows(real_u), by_fft, direct, a)
