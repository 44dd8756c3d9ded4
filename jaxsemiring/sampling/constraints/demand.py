"""The normal form of any constraints: a window of counts for each string, and tallies for the whole corpus."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.errors import TooLargeError
from jaxsemiring.events.events import AnySymbol
from jaxsemiring.numerics.sizes import (
    JOINT_COUNTS,
    MANY_JOINT_COUNTS,
    TABLE_COUNTS,
    Rounding,
    power_of_two,
    shared_counts,
    table_room,
    tally_room,
)
from jaxsemiring.numerics.staging import is_concrete, numpy_for
from jaxsemiring.sampling.constraints.conditions import Containing, Each, Length, Part, Total
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.constraints.limits import MAX_COUNT, MAX_OPEN_EVENTS
from jaxsemiring.sampling.constraints.ranges import Range, ranges_of
from jaxsemiring.sampling.source import Source

NO_LIMIT = 1 << 30
_Sizing = Rounding | Callable[[int], int]


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Window:
    """The counts of one event that a string may have. The ends are the same for all, or have an axis of strings."""

    mask: Bool[Array, " parts"]
    low: Int[Array, "*strings"]
    high: Int[Array, "*strings"]
    cap: Int[Array, ""]
    """The largest count that the table must tell apart."""
    single: bool = _static()
    """Whether one cell stands for the whole window: exactly `low`, or on an open axis at least `low`."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tally:
    """A sum over the strings, which must be from `low` to `high`. An open one stops counting at `low`, its `high`."""

    low: Int[Array, ""]
    high: Int[Array, ""]
    axis: int = _static()
    """The window whose event it counts."""
    once: bool = _static()
    """Whether a string adds at most 1."""
    open: bool = _static()
    size: int = _static()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Demand:
    """What a corpus must meet. For a batch of sources, every array has the batch's axis first."""

    windows: tuple[Window, ...]
    """One for each axis of the grid."""
    tallies: tuple[Tally, ...]
    num_strings: Int[Array, ""]
    overflows: Bool[Array, ""]
    """Whether a traced count is above its bound."""
    grid: Grid
    levels: int = _static()
    """The height of a binary tree with room for more than all the strings."""
    bounded: bool = _static()
    """Whether `max_length` or `lengths` was given, so that the source needs no distribution."""

    @property
    def leaves(self) -> int:
        return 1 << self.levels

    @property
    def alike(self) -> bool:
        """Whether every string is under the same conditions."""
        return all(window.low.ndim == window.cap.ndim for window in self.windows)

    @property
    def masks(self) -> list[Array]:
        return [window.mask for window in self.windows]

    @property
    def caps(self) -> list[Array]:
        return [window.cap for window in self.windows]

    def sizeless(self) -> "Demand":
        """Without what depends on the source's size, so that its programs serve every source."""
        windows = tuple(dataclasses.replace(window, mask=None) for window in self.windows)  # type: ignore[arg-type]
        return dataclasses.replace(self, windows=windows, grid=Grid())


def demand_of(
    parts: Sequence[Part],
    source: Source,
    num_strings: int,
    max_count: int | None = None,
    shared: bool = False,
    closed: bool = False,
) -> Demand:
    """Check the parts and merge them. Those on the same event share an axis of the grid.

    With `shared`, sizes are rounded up generously, so that eager calls seldom compile anything new. With `closed`, a
    tally that has no upper end gets one that it cannot pass.
    """
    ranges = ranges_of(parts, source.batch, num_strings, max_count)
    ranges = [one.closed(num_strings) for one in ranges] if closed else ranges
    axes = _by_event(ranges)
    extents = [_extent(_of(Each | Total, axis)) for axis in axes]
    is_open = tuple(unbounded for _, unbounded in extents)
    if sum(is_open) > MAX_OPEN_EVENTS:
        raise TooLargeError(
            f"{sum(is_open)} events have no upper limit on a string's count, and each doubles the work; "
            f"the limit is {MAX_OPEN_EVENTS}, so use fewer"
        )

    # Room multiplies with each further axis, and with a law for each string. So only a simple demand is generous.
    tally_size: _Sizing
    axis_size: _Sizing
    if shared and len(ranges) <= 1 and all(one.low.ndim == len(source.batch) for one in ranges):
        leaves, tally_size = shared_counts(num_strings + 1), tally_room
        axis_size = functools.partial(table_room, cell_size=source.cell_size)
    else:
        leaves, joint = leaves_for(num_strings), JOINT_COUNTS if len(axes) <= 3 else MANY_JOINT_COUNTS
        tally_size = TABLE_COUNTS if len(ranges) == 1 else joint
        axis_size = TABLE_COUNTS if len(axes) == 1 else joint

    xp = numpy_for([(one.low, one.high) for one in ranges])
    ends = _Ends(xp, source.batch, num_strings, leaves)
    windows = [_window(ends, axis) for axis in axes]
    # `Containing` alone tells only 0 from more.
    sizes = [axis_size(n + 1) if _of(Each | Total, axis) else 2 for axis, (n, _) in zip(axes, extents, strict=True)]

    def limit(axis: int, cap: Any, size: int) -> None:
        windows[axis] = dataclasses.replace(windows[axis], cap=xp.minimum(windows[axis].cap, cap))
        sizes[axis] = min(sizes[axis], size)

    length = _length_axis(axes, is_open)
    for axis, unbounded in enumerate(is_open):
        most = source.most_occurrences(windows[axis].mask, None if length is None else extents[length][0])
        if most is not None and most < MAX_COUNT:
            is_sweep = source.batch and max_count  # Its room must not depend on its target.
            limit(axis, most + unbounded, sizes[axis] if is_sweep else axis_size(most + unbounded + 1))
        if length is not None and source.parts_are_symbols:  # No event can occur more often than a string has symbols.
            limit(axis, windows[length].cap + unbounded, sizes[length] + unbounded)

    # Only a traced count can be above the bound that its room was made for.
    above = (ends.most(one.low if one.high is None else one.high) > one.bound for one in ranges)
    return Demand(
        windows=tuple(windows),
        tallies=_tallies(ends, tally_size, ranges, axes),
        num_strings=np.full(source.batch, num_strings, np.int32),  # type: ignore[arg-type]
        overflows=functools.reduce(xp.logical_or, above, xp.zeros(source.batch, bool)),
        grid=Grid(tuple(sizes), is_open, length if source.parts_are_symbols else None),
        levels=leaves.bit_length() - 1,
        bounded=bool(_of(Length, ranges)),
    )


def leaves_for(num_strings: int) -> int:
    """Those of the lowest binary tree with room for more than so many strings. A split needs two levels."""
    return power_of_two(max(num_strings + 1, 4))


class _Ends(NamedTuple):
    """Arithmetic on the ends of ranges, which is done on the host if they are concrete."""

    xp: Any
    batch: tuple[int, ...]
    num_strings: int
    leaves: int

    def meet(self, ranges: Sequence[Range]) -> tuple[Any, Any]:
        """The range that all of them allow, with an axis of strings if any has a count for each string."""
        xp, rank = self.xp, len(self.batch)
        zero = xp.zeros(self.batch, np.int32)
        lows = [zero, *(one.low for one in ranges)]
        highs = [one.high for one in ranges if one.high is not None] or [zero + NO_LIMIT]

        def by_string(end: Any) -> Any:
            spare = [(0, 0)] * rank + [(0, self.leaves - self.num_strings)]
            return xp.pad(end, spare) if end.ndim > rank else end[..., None]

        if any(end.ndim > rank for end in lows + highs):
            lows, highs = list(map(by_string, lows)), list(map(by_string, highs))
        return tuple(xp.broadcast_arrays(functools.reduce(xp.maximum, lows), functools.reduce(xp.minimum, highs)))

    def most(self, counts: Any) -> Any:
        """The largest over the strings."""
        return counts.reshape(*self.batch, -1).max(-1, initial=0)


def _tallies(
    ends: _Ends, size_for: _Sizing, ranges: Sequence[Range], axes: Sequence[Sequence[Range]]
) -> tuple[Tally, ...]:
    """One for the `Total`s on each event, and one for its `Containing`s. The draw depends on their written order."""
    axis_of = {id(one): number for number, axis in enumerate(axes) for one in axis}
    written = ((axis_of[id(one)], type(one.condition)) for one in _of(Total | Containing, ranges))
    tallies = []
    for axis, kind in dict.fromkeys(written):
        alike = _of(kind, axes[axis])
        low, high = ends.meet(alike)
        bound, is_open = _extent(alike)
        size = size_for(bound + 1)
        tallies.append(Tally(low, low if is_open else high, axis, once=kind is Containing, open=is_open, size=size))
    return tuple(tallies)


def _window(ends: _Ends, ranges: Sequence[Range]) -> Window:
    eaches, totals, xp = _of(Each, ranges), _of(Total, ranges), ends.xp
    (low, high), (total_low, total_high) = ends.meet(eaches), ends.meet(totals)
    total_low, total_high = (xp.minimum(end, NO_LIMIT).astype(np.int32) for end in (total_low, total_high))
    _, is_open = _extent(eaches + totals)
    if is_open:
        cap = xp.maximum(xp.maximum(ends.most(low), total_low), bool(_of(Containing, ranges)))
        return Window(ranges[0].mask, low, high, cap, single=len(eaches) == len(ranges))
    single = any(each.condition.count is not None for each in eaches)
    return Window(ranges[0].mask, low, high, xp.minimum(ends.most(high), total_high), single)


def _of(kind: Any, ranges: Sequence[Range]) -> list[Range]:
    return [one for one in ranges if isinstance(one.condition, kind)]


def _extent(ranges: Sequence[Range]) -> tuple[int, bool]:
    """The largest count that matters to all the ranges together, and whether larger ones are allowed."""
    closed = [one.bound for one in ranges if one.high is not None]
    return (min(closed), False) if closed else (max((one.bound for one in ranges), default=0), True)


def _length_axis(axes: Sequence[Sequence[Range]], is_open: Sequence[bool]) -> int | None:
    for number, ranges in enumerate(axes):
        if not is_open[number] and any(isinstance(one.condition.event, AnySymbol) for one in ranges):
            return number
    return None


def _by_event(ranges: Sequence[Range]) -> list[list[Range]]:
    axes: list[list[Range]] = []
    for one in ranges:
        for axis in axes:
            if _same(axis[0].mask, one.mask) or _same(axis[0].condition.event, one.condition.event):
                axis.append(one)
                break
        else:
            axes.append([one])
    return axes


def _same(first: Any, second: Any) -> bool:
    """Whether two pytrees are known to be equal."""
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        return False
    leaves = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(a is b or (is_concrete(a, b) and np.array_equal(a, b)) for a, b in leaves)
