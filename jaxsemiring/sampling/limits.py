"""Refusing a corpus that would not fit, and a walk that would not end."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxsemiring.cautions import warn
from jaxsemiring.counts.demand import Demand
from jaxsemiring.counts.grid import Grid
from jaxsemiring.counts.limits import MAX_BATCH_ARCS, MAX_CORPUS_ARCS, MAX_PATH_ARCS
from jaxsemiring.counts.source import Source
from jaxsemiring.errors import TooLargeError
from jaxsemiring.events.events import AnySymbol
from jaxsemiring.numerics import memory
from jaxsemiring.numerics.staging import bucket
from jaxsemiring.sampling.driver import Outlook

_DISCOUNT = 2.0**-33  # Even the longest path allowed loses only a thousandth by it.
_CRITICAL = "the grammar is critical, or nearly so: its derivations have an infinite mean length, or one of millions"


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
    memory.require(12 * corpora * bucket(capacity, 1, steps=4), what, "draw fewer strings in one call")


def overflow(source: Source, capacity: int | None) -> TooLargeError:
    limit = f"the limit of {MAX_CORPUS_ARCS:,}; use shard=" if capacity is None else f"capacity={capacity:,}; raise it"
    return TooLargeError(f"the corpus has more {source.wording.parts} than {limit}")


def warn_of_critical() -> None:
    warn(f"{_CRITICAL}; the draw is exact, but may take long or not fit, unless you give max_length=")


@dataclasses.dataclass
class Lookout:
    """Watches over the walk of strings that owe these cells."""

    source: Source
    demand: Demand
    outlook: Outlook
    cells: Int[np.ndarray, " strings"]
    expects_an_end: bool = False

    def check(self, longest: int) -> None:
        """Raise unless the walk, in which a string has passed so many parts, will end in reasonable time."""
        model, _, parts = self.source.wording
        # An infinite mean says nothing of this draw, so there the limit is on the string itself.
        if self.outlook.is_critical and longest > MAX_PATH_ARCS:
            raise TooLargeError(f"a string passed {MAX_PATH_ARCS:,} steps, since {_CRITICAL}; use max_length=")
        if self.expects_an_end:
            return
        with jax.enable_x64(True):
            expected = self._expected_parts()
        sizes = ("a string", expected.max(), MAX_PATH_ARCS), ("the corpus", expected.sum(), MAX_CORPUS_ARCS)
        for what, size, limit in sizes:
            if size > limit and self.outlook.is_critical:
                raise TooLargeError(f"{what} would pass {limit:,} {parts}, since {_CRITICAL}; use max_length=")
            if size > limit:
                raise TooLargeError(
                    f"{what} would have about {size:.3g} {parts}, past the limit of {limit:,}; "
                    f"draw fewer strings at a time, as with shard=, or make the {model} likelier to stop"
                )
        self.expects_an_end = True

    def _expected_parts(self) -> np.ndarray:
        """If each part is discounted a little, the weight of a cell falls in proportion to its mean length."""
        masks, grid = self.demand.masks, self.outlook.grid
        reach: list[Any] = self.outlook.reach
        if not masks:  # Counting an event that never occurs gives a table whose one cell holds every string.
            never = self.source.mask(AnySymbol() & ~AnySymbol(), False)
            masks, grid, reach = [never], Grid((1,), (False,)), [np.int32(0)]
        whole, discounted = (
            np.asarray(self.source.discounted(masks, grid, discount).table(grid, reach).law)[self.cells]
            for discount in (0.0, _DISCOUNT)
        )
        with np.errstate(over="ignore"):
            return np.expm1(whole - discounted) / _DISCOUNT  # This is exact for a geometric length, however long.
