"""Checking the counts of constraints, and finding the static bounds that they need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import is_concrete, numpy_for, static_count
from jaxsemiring.sampling.constraints.conditions import Containing, Counting, Each, Length, Part, Total, longest_string
from jaxsemiring.sampling.constraints.limits import MAX_COUNT, MAX_TOTAL


class Range(NamedTuple):
    """A part that has been checked, and is yet to be merged with the others on its event."""

    condition: Counting
    mask: Bool[Any, "*batch parts"]
    low: Int[Any, "..."]
    high: Int[Any, "..."] | None
    bound: int
    """The largest count that there is room for: `high`, or `low` if there is no other end."""

    def closed(self, num_strings: int) -> "Range":
        """If it is a sum over the strings, with an upper end that it cannot pass."""
        if self.high is not None or isinstance(self.condition, Each):
            return self
        most = MAX_TOTAL if isinstance(self.condition, Total) else num_strings + 1
        return self._replace(high=np.int64(most), bound=most)


def ranges_of(parts: Sequence[Part], batch: tuple[int, ...], num_strings: int, max_count: int | None) -> list[Range]:
    max_count = None if max_count is None else static_count(max_count, "max_count", limit=MAX_TOTAL)
    written, ranges = sum(not isinstance(part.condition, Length) for part in parts), []
    for part in parts:
        condition, is_length = part.condition, isinstance(part.condition, Length)
        # Counts above the ceiling are impossible anyway, so they need no room.
        ceiling = num_strings if isinstance(condition, Containing) else None
        if is_length and condition.count is not None:
            ceiling = longest_string([other for other in parts if other.condition.count is None])
        low, high = (
            end if end is None else _counts(end, part, batch, num_strings, ceiling) for end in condition.ends()
        )
        bound = _bound(is_length, low if high is None else high, ceiling, max_count)
        # A sweep over a batch gets room for `max_count` in what it varies, so that its program does not depend on that.
        if batch and max_count and not is_length and (written == 1 or isinstance(condition, Total)):
            bound = max_count
        ranges.append(Range(condition, part.mask, low, high, bound))
    return ranges


def _counts(value: Any, part: Part, batch: tuple[int, ...], strings: int, ceiling: int | None) -> Any:
    """One end of a range with the batch's axis. It is int32, unless it is concrete and too large for that."""
    name = repr(part.condition) if isinstance(part.condition, Length) else type(part.condition).__name__
    is_each = isinstance(part.condition, Each)
    limit = MAX_COUNT if is_each else MAX_TOTAL
    xp = numpy_for(value)
    counts = xp.asarray(static_count(value, "a count", limit=limit) if isinstance(value, int) else value)
    own = counts.shape[part.stacked :]
    if not np.issubdtype(counts.dtype, np.integer) or (own and not is_each):
        raise ValueError(f"a count of {name} must be one whole number, not {value!r:.60}")
    if own not in ((), (strings,)):
        found = " x ".join(map(str, own))
        raise ValueError(f"{name} needs one count for each of the {strings:,} strings, but has {found}")
    if xp is np:
        for extreme in (counts.min(initial=0), counts.max(initial=0)):
            static_count(int(extreme), "a count", limit=limit)
        if ceiling is None and counts.max(initial=0) > MAX_COUNT:
            return np.broadcast_to(counts.astype(np.int64), batch + own)
    counts = counts if counts.dtype.itemsize >= 4 else counts.astype(np.int32)
    counts = xp.minimum(counts, (MAX_COUNT if ceiling is None else ceiling) + 1)
    return xp.broadcast_to(counts.astype(np.int32), batch + own)


def _bound(is_length: bool, counts: Any, ceiling: int | None, max_count: int | None) -> int:
    if is_concrete(counts):
        bound = int(counts.max(initial=0))
        if max_count is not None and bound > max_count and not is_length:
            raise TooLargeError(f"the count {bound:,} is above max_count={max_count:,}; raise it, or leave it out")
        return bound
    if ceiling is not None:
        return ceiling + 1 if is_length or max_count is None else min(ceiling + 1, max_count)
    if max_count is None:
        advice = "max_length= or max_count=" if is_length else "max_count="
        raise ValueError(f"under jit or vmap a traced count needs a static bound: pass {advice}")
    return max_count
