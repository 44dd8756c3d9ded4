"""Truncated power series over any semiring: weights that keep count."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics.staging import fast_unless, whole_number
from jaxsemiring.semirings import elements, fourier, series
from jaxsemiring.semirings.base import Axis, Law, Semiring, Shape
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.log import rescaled
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.series import counts_first, counts_last

Method = Literal["direct", "fft"]


class Marginal(Semiring):
    """For each count 0..order, a weight of the base semiring. Products add counts, and drop those above `order`.

    The count is the last axis of each leaf. `method="direct"` costs O(order^2) a product and is accurate in every
    coefficient. `method="fft"` costs O(order log order), but is accurate only relative to the largest coefficient
    of each product: far tails are noise, and so is whatever is later computed from them alone. It takes the direct
    route for series that are infinite or still rising at `order`, and over a base that is not `Law.PROBABILISTIC`.

    >>> from jaxsemiring import Real
    >>> Marginal(Real(), order=3).star(jnp.array([0.0, 0.5, 0.0, 0.0])).tolist()
    [1.0, 0.5, 0.25, 0.125]
    """

    def __init__(self, base: Semiring, order: int, method: Method = "direct") -> None:
        if not isinstance(base, Semiring):
            raise ValueError(f"the base must be a semiring such as Real(), not {base!r}")
        if (order := whole_number(order, "the order")) < 0:
            raise ValueError(f"the order is the largest count kept, and cannot be {order}")
        if method not in ("direct", "fft"):
            raise ValueError(f"the method must be 'direct' or 'fft', not {method!r}")
        self.base, self.order, self.method = base, order, method

    @property
    def laws(self) -> Law:
        return self.base.laws & (Law.COMMUTATIVE | Law.IDEMPOTENT)

    def zeros(self, shape: Shape = (), dtype: Any = None) -> Element:
        return self.monomial(self.base.zeros(shape, dtype), 0)

    def ones(self, shape: Shape = (), dtype: Any = None) -> Element:
        return self.monomial(self.base.ones(shape, dtype), 0)

    def monomial(self, weight: Element, count: int | Int[Array, "*shape"]) -> Element:
        """A base weight at one count, and zero at the others."""
        weight = self.base.as_element(weight)
        shape = self.base.shape(weight)
        spread = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (self.order + 1, *jnp.shape(leaf))), weight)
        counts = lax.broadcasted_iota(jnp.int32, (self.order + 1, *shape), 0)
        return counts_last(self.base.masked(counts == jnp.broadcast_to(count, counts.shape), spread))

    def add(self, a: Element, b: Element) -> Element:
        return self._coefficientwise(self.base.add, *self._aligned(a, b))

    def mul(self, a: Element, b: Element) -> Element:
        return _mul(self, *self._aligned(a, b))

    def star(self, a: Element) -> Element:
        return _star(self, *self._aligned(a))

    def sum(self, a: Element, axis: Axis = None) -> Element:
        a = self.as_element(a)
        return counts_last(self.base.sum(counts_first(a), tuple(index + 1 for index in self.axes(a, axis))))

    def segment_sum(self, a: Element, ids: Int[Array, " terms"], size: int) -> Element:
        return self._coefficientwise(lambda terms: self.base.segment_sum(terms, ids, size), a)

    def matmul(self, a: Element, b: Element) -> Element:
        if not self._by_fft:
            return series.matmul(self.base, a, b)
        if not self.base.linear:
            return super().matmul(a, b)
        contract = functools.partial(jnp.einsum, "ikn,kjn->ijn", precision=lax.Precision.HIGHEST)
        by_fft = functools.partial(fourier.multiply, product=contract, terms=len(b))
        return fast_unless(self._unsuited(a, b), by_fft, functools.partial(series.matmul, self.base), a, b)

    def is_valid(self, a: Element) -> Bool[Array, "*shape"]:
        return jnp.all(self.base.is_valid(counts_first(a)), 0)

    def blurred(self, a: Element) -> Element:
        coefficients = self.base.blurred(counts_first(a))
        if self._by_fft:
            logs = self.base.to_log(coefficients)
            largest = jnp.max(logs, 0, keepdims=True, where=logs < jnp.inf, initial=-jnp.inf)
            coefficients = self.base.add(coefficients, self.base.from_log(largest))
        return counts_last(coefficients)

    @property
    def _by_fft(self) -> bool:
        return self.method == "fft" and Law.PROBABILISTIC in self.base.laws

    def _unsuited(self, *operands: Element) -> Bool[Array, ""]:
        """Whether the FFT would lose even the largest coefficient of their product."""
        reals = (a if self.base.linear else rescaled(self._to_logs(a), -1)[0] for a in lax.stop_gradient(operands))
        return jnp.stack([fourier.is_unsuited(a).any() for a in reals]).any()

    def _to_logs(self, a: Element) -> Float[Array, "*shape counts"]:
        return counts_last(self.base.to_log(counts_first(a)))

    def _from_logs(self, logs: Float[Array, "*shape counts"]) -> Element:
        return counts_last(self.base.from_log(counts_first(logs)))

    def _aligned(self, *operands: Element) -> list[Element]:
        """The operands with the same number of leading axes."""
        operands = elements.promoted(tuple(map(self.as_element, operands)))
        rank = max(len(self.shape(a)) for a in operands)
        return [elements.take(a, (None,) * (rank - len(self.shape(a)))) for a in operands]

    def _coefficientwise(self, operation: Callable[..., Element], *operands: Element) -> Element:
        rank = len(self.shape(operands[0]))
        return elements.moveaxis(operation(*(elements.moveaxis(a, -1, rank) for a in operands)), rank, -1)


@jax.jit
def _mul(s: Marginal, a: Element, b: Element) -> Element:
    def by_fft(a: Element, b: Element) -> Element:
        if s.base.linear:
            return fourier.multiply(a, b)
        return s._from_logs(fourier.multiply_logs(s._to_logs(a), s._to_logs(b)))

    direct = functools.partial(series.multiply, s.base)
    return fast_unless(s._unsuited(a, b), by_fft, direct, a, b) if s._by_fft else direct(a, b)


@jax.jit
def _star(s: Marginal, a: Element) -> Element:
    base, direct = s.base, functools.partial(series.star, s.base)
    if not s._by_fft:
        return direct(a)
    # With u = a[0]* (a - a[0]), a* = u* a[0]*. The constant term is summed in the base, where it is exact.
    loop = base.star(elements.take(counts_first(a), slice(1)))
    u = counts_last(base.masked(jnp.arange(s.order + 1) > 0, base.mul(loop, counts_first(a))))
    u = u if base.linear else Real().from_log(s._to_logs(u))

    def by_fft(_: Element) -> Element:
        turns = fourier.star(u) if base.linear else s._from_logs(Real().to_log(fourier.star(u)))
        return counts_last(base.mul(counts_first(turns), loop))

    return fast_unless(fourier.star_grows(u), by_fft, direct, a)
