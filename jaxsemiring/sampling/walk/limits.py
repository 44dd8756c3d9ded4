"""Refusing a corpus that would not fit, and a walk that would not end."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsemiring.cautions import warn
from jaxsemiring.errors import TooLargeError
from jaxsemiring.events.events import AnySymbol, Event
from jaxsemiring.numerics import memory
from jaxsemiring.numerics.double import eager_float64
from jaxsemiring.numerics.sizes import MANY_DRAWN_PARTS
from jaxsemiring.numerics.staging import on_host, static_count
from jaxsemiring.sampling.constraints.conditions import Length, Part, longest_string
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.constraints.limits import MAX_BATCH_ARCS, MAX_CORPUS_ARCS, MAX_PATH_ARCS
from jaxsemiring.sampling.driver import Plan
from jaxsemiring.sampling.source import Source

_CRITICAL = "the grammar is critical, or nearly so: its derivations have an infinite mean length, or one of millions"
_DISCOUNT = 2.0**-33  # Even the longest path allowed loses only a thousandth by it.


def capacity_of(
    capacity: int | None, eager: bool, source: Source, parts: Sequence[Part], num_strings: int, max_count: int | None
) -> Any:
    """The room for a corpus's parts, or None if an eager call is to find it."""
    if capacity is None and eager:
        return None
    if capacity is None:
        if not source.parts_are_symbols or not any(isinstance(part.condition, Length) for part in parts):
            room = f"room for the {source.wording.parts} of the whole corpus"
            raise ValueError(f"under jit or vmap, sample needs capacity=: {room}")
        longest = longest_string(parts)
        capacity = num_strings * (max_count or 0 if longest is None else longest)
    check_room(source, math.prod(source.batch), capacity := static_count(capacity, "capacity", limit=MAX_CORPUS_ARCS))
    return capacity


def check_room(source: Source, corpora: int, capacity: int) -> None:
    """Refuse corpora that are past the limit, or do not fit the memory."""
    model, _, parts = source.wording
    room = f"room for {capacity:,} {parts}"
    what = f"{corpora:,} corpora with {room} each" if corpora > 1 else room
    if corpora * capacity > MAX_BATCH_ARCS:
        raise TooLargeError(
            f"{what} are past the limit of {MAX_BATCH_ARCS:,} in all; draw from fewer {model}s in one call"
        )
    # The arcs and the symbols, and the pieces that they are joined from.
    memory.require(12 * MANY_DRAWN_PARTS(corpora * capacity), what, "draw fewer strings in one call", on="both")


def warn_if_critical(plan: Plan) -> None:
    if on_host(plan.counter.is_critical):
        warn(f"{_CRITICAL}; the draw is exact, but may take long or not fit, unless you give max_length=")


@dataclasses.dataclass
class Lookout:
    """Watches over the eager walk of strings that owe these cells."""

    source: Source
    mask_of: Callable[[Event], Any]
    plan: Plan
    cells: Int[np.ndarray, " strings"]
    capacity: int | None
    expects_an_end: bool = False

    def check_size(self, parts: int) -> None:
        """Raise unless there is room for so many."""
        if parts > (MAX_CORPUS_ARCS if self.capacity is None else self.capacity):
            limit = f"the limit of {MAX_CORPUS_ARCS:,}; use shard="
            limit = limit if self.capacity is None else f"capacity={self.capacity:,}; raise it"
            raise TooLargeError(f"the corpus has more {self.source.wording.parts} than {limit}")
        check_room(self.source, 1, parts)

    def check_end(self, longest: int) -> None:
        """Raise unless the walk, in which a string has passed so many parts, will end in reasonable time."""
        model, _, parts = self.source.wording
        with eager_float64():
            is_critical = on_host(self.plan.counter.is_critical)
            # An infinite mean says nothing of this draw, so there the limit is on the string itself.
            if is_critical and longest > MAX_PATH_ARCS:
                raise TooLargeError(f"a string passed {MAX_PATH_ARCS:,} steps, since {_CRITICAL}; use max_length=")
            if self.expects_an_end:
                return
            expected = self._expected_parts()[self.cells]
        sizes = ("a string", expected.max(), MAX_PATH_ARCS), ("the corpus", expected.sum(), MAX_CORPUS_ARCS)
        for what, size, limit in sizes:
            if size > limit and is_critical:
                raise TooLargeError(f"{what} would pass {limit:,} {parts}, since {_CRITICAL}; use max_length=")
            if size > limit:
                raise TooLargeError(
                    f"{what} would have about {size:.3g} {parts}, past the limit of {limit:,}; "
                    f"draw fewer strings at a time, as with shard=, or make the {model} likelier to stop"
                )
        self.expects_an_end = True

    def _expected_parts(self) -> Float[np.ndarray, " cells"]:
        """The mean size of each cell's strings. If each part is discounted a little, its weight falls in proportion."""
        reach: list[Any]
        if (cut := self.plan.cut) is not None:
            masks, grid, reach = self.plan.demand.masks, cut.table.grid, cut.reach
        else:  # Counting an event that never occurs gives a table whose one cell holds every string.
            masks, grid, reach = [self.mask_of(AnySymbol() & ~AnySymbol())], Grid((1,), (False,)), [np.int32(0)]
        counters = (self.source.counter(masks, grid, bounded=True, discount=discount) for discount in (0.0, _DISCOUNT))
        whole, discounted = (np.asarray(counter.table(grid, reach).law) for counter in counters)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.expm1(whole - discounted) / _DISCOUNT  # This is exact for a geometric length, however long.
