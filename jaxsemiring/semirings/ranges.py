"""Refusing a result that plain floats have rounded to zero or infinity."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import (
    held_still,
    is_concrete,
    keeping_concrete,
    known_false,
    numpy_for,
    on_host,
    only_if,
)
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.expectation import Expectation
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.product import Product
from jaxsemiring.semirings.tropical import Tropical
from jaxsemiring.semirings.viterbi import Viterbi
from jaxsemiring.status import or_nan


class PlainPart(NamedTuple):
    """A part of a semiring's elements that holds a weight as it is, and so has a narrow range."""

    place: tuple[int, ...]
    """The indices that lead to it in an element."""
    twin: Semiring
    """The semiring that does the same sums in logarithms."""

    def of(self, a: Element) -> Float[Array, "*shape"]:
        return functools.reduce(operator.getitem, self.place, a)

    def in_twin(self, a: Element) -> Float[Array, "*shape"]:
        with keeping_concrete(a):
            return _from_plain(self.twin, self.of(a))


@program(light=True)
def _from_plain(twin: Semiring, weights: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return twin.from_log(logspace.log(weights))


def plain_parts(s: Semiring) -> list[PlainPart]:
    """Those of an element of this semiring."""
    if s.linear:
        return [PlainPart((), Log())]
    if type(s) is Viterbi:
        return [PlainPart((), Tropical())]
    if type(s) is Expectation:
        return [PlainPart((0,), Log())]
    if type(s) is Product:
        halves = enumerate((s.first, s.second))
        return [PlainPart((index, *part.place), part.twin) for index, half in halves for part in plain_parts(half)]
    return []


def within_range(
    s: Semiring,
    results: Element,
    again: Callable[[PlainPart], Array],
    what: str,
    is_true: Bool[Any, "*#shape"] = np.False_,
) -> Element:
    """One result or a vector of them, once it is known that each zero or infinity among them is a true one.

    `again` computes the same results over a part's twin, without derivatives. It runs only if there is such a value
    that `is_true` does not vouch for. One that is not true raises, or under a trace becomes NaN.
    """
    for part in plain_parts(s):
        values = on_host(held_still(part.of(results)))
        if known_false(is_doubtful := is_extreme(values) & ~on_host(is_true)):
            continue
        if not is_concrete(logs := _logs_of_lost(values, is_doubtful, part, again)):
            results = or_nan(jnp.isfinite(logs), results)
        elif len(lost := logs[np.isfinite(logs)]):
            raise ValueError(
                f"{what} is {shown(float(lost[0]))}, which {s!r} cannot compute in {values.dtype}; "
                "convert with .to(Log()) for the logarithm of a sum, or .to(Tropical()) for the cost of a best path"
            )
    return results


def _logs_of_lost(
    values: Float[Any, "*shape"], is_doubtful: Bool[Any, "*shape"], part: PlainPart, again: Callable[[PlainPart], Array]
) -> Float[Any, "*shape"]:
    """The true logarithm of each doubtful value, and -inf for the others."""

    def true_logs() -> Array:
        found = on_host(again(part)).astype(values.dtype)  # On the host, since `to_log` would compile for its size.
        return -found if isinstance(part.twin, Tropical) else found

    logs = only_if(is_doubtful.any(), true_logs, np.zeros(values.shape, values.dtype))
    return numpy_for(is_doubtful, logs).where(is_doubtful, logs, -np.inf)


def is_extreme(weights: Float[Any, "*shape"]) -> Bool[Any, "*shape"]:
    """Which plain weights are infinite, or too small to be told from zero."""
    return (weights < jnp.finfo(weights.dtype).tiny) | (weights == np.inf)


def shown(log: float, digits: int = 6) -> str:
    """The weight with this logarithm, for display. It may be past the range of floats."""
    return f"exp({log:.{digits}g})" if 700 < abs(log) < math.inf else f"{math.exp(log):.{digits}g}"
