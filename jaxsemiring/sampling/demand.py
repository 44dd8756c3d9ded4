"""Any conditions as one demand: a window of counts for each string, and tallies for the whole corpus."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.events import AnySymbol
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import bucket, is_concrete
from jaxsemiring.sampling.conditions import Condition, Request
from jaxsemiring.sampling.constraints import Containing, Each, Total
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.limits import MAX_OPEN_EVENTS

NO_LIMIT = 1 << 30


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Window:
    """The counts of one event that a string may have. The ends are the same for all, or have an axis of strings."""

    mask: Bool[Array, " arcs"]
    low: Int[Array, "*slots"]
    high: Int[Array, "*slots"]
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
    windows: tuple[Window, ...]
    tallies: tuple[Tally, ...]
    overflows: Bool[Array, ""]
    """Whether a traced count is above its bound."""
    grid: Grid
    levels: int = _static()
    """The height of a binary tree with room for more than all the strings."""

    @property
    def alike(self) -> bool:
        """Whether every string is under the same conditions."""
        return all(window.low.ndim == window.cap.ndim for window in self.windows)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a law over the tallies."""
        return tuple(tally.size for tally in self.tallies)


def demand_of(request: Request, machine: Automaton) -> Demand:
    """Conditions on the same event share an axis of the grid."""
    axes, conditions = _by_event(request.conditions), request.conditions
    least = 16 if len(conditions) == 1 else 8 if len(axes) <= 3 else 2  # Small counts share one program.
    xp: Any = np if is_concrete([(condition.low, condition.high) for condition in conditions]) else jnp
    ranges = _Ranges(xp, machine.source.shape[:-1], request.num_strings)

    # Tallies keep the order in which they were written, since the draw depends on it.
    axis_of = {id(condition): axis for axis, alike in enumerate(axes) for condition in alike}
    kinds = dict.fromkeys((axis_of[id(condition)], type(condition.constraint)) for condition in conditions)
    tallies = [_tally(ranges, _of(kind, axes[axis]), axis, least) for axis, kind in kinds if kind is not Each]
    windows = [_window(ranges, alike) for alike in axes]
    rooms = [_room(_of(Each | Total, alike)) for alike in axes]
    is_open = tuple(unbounded for _, unbounded in rooms)
    if sum(is_open) > MAX_OPEN_EVENTS:
        raise TooLargeError(
            f"{sum(is_open)} events have no upper limit on a string's count, and each doubles the work; "
            f"the limit is {MAX_OPEN_EVENTS}, so use fewer"
        )
    sizes = [
        bucket(bound + 1, least, steps=4 if len(axes) > 1 else 1) if _of(Each | Total, alike) else 2
        for (bound, _), alike in zip(rooms, axes, strict=True)
    ]
    length = None if machine.has_epsilon else _length_axis(axes, is_open)
    if length is not None:  # No event can occur more often than a string has arcs.
        for axis, unbounded in enumerate(is_open):
            cap = xp.minimum(windows[axis].cap, windows[length].cap + unbounded)
            windows[axis] = dataclasses.replace(windows[axis], cap=cap)
            sizes[axis] = min(sizes[axis], sizes[length] + unbounded)
    above = (ranges.most(c.low if c.high is None else c.high) > c.bound for c in conditions)
    overflows = functools.reduce(xp.logical_or, above, xp.zeros(ranges.batch, bool))
    return Demand(tuple(windows), tuple(tallies), overflows, Grid(tuple(sizes), is_open, length), ranges.levels)


class _Ranges(NamedTuple):
    """Arithmetic on the ends of ranges, which is done on the host if they are concrete."""

    xp: Any
    batch: tuple[int, ...]
    num_strings: int

    @property
    def levels(self) -> int:
        return max(self.num_strings.bit_length(), 4)

    def meet(self, conditions: Sequence[Condition]) -> tuple[Any, Any]:
        """The range that all of them allow, with an axis of strings if any has one."""
        xp, rank = self.xp, len(self.batch)
        lows = [xp.zeros(self.batch, np.int32), *(condition.low for condition in conditions)]
        highs = [lows[0] + NO_LIMIT, *(condition.high for condition in conditions if condition.high is not None)]
        if any(end.ndim > rank for end in lows + highs):
            spare = [(0, 0)] * rank + [(0, (1 << self.levels) - self.num_strings)]
            lows, highs = (
                [xp.pad(e, spare) if e.ndim > rank else e[..., None] for e in ends] for ends in (lows, highs)
            )
        return tuple(xp.broadcast_arrays(functools.reduce(xp.maximum, lows), functools.reduce(xp.minimum, highs)))

    def most(self, counts: Any) -> Any:
        return counts.reshape(*self.batch, -1).max(-1, initial=0)


def _tally(ranges: _Ranges, conditions: Sequence[Condition], axis: int, least: int) -> Tally:
    (low, high), (bound, is_open) = ranges.meet(conditions), _room(conditions)
    size = bucket((bound + 1) * (1 + is_open), least)  # An open tally must hold a sum before it is cut.
    return Tally(low, low if is_open else high, axis, isinstance(conditions[0].constraint, Containing), is_open, size)


def _window(ranges: _Ranges, conditions: Sequence[Condition]) -> Window:
    eaches, totals, xp = _of(Each, conditions), _of(Total, conditions), ranges.xp
    (low, high), (total_low, total_high) = ranges.meet(eaches), ranges.meet(totals)
    if _room(eaches + totals)[1]:
        cap = xp.maximum(xp.maximum(ranges.most(low), total_low), bool(_of(Containing, conditions)))
        return Window(conditions[0].mask, low, high, cap, single=len(eaches) == len(conditions))
    single = any(each.constraint.count is not None for each in eaches)
    return Window(conditions[0].mask, low, high, xp.minimum(ranges.most(high), total_high), single)


def _of(kind: Any, conditions: Sequence[Condition]) -> list[Condition]:
    return [condition for condition in conditions if isinstance(condition.constraint, kind)]


def _room(conditions: Sequence[Condition]) -> tuple[int, bool]:
    """The largest count that matters to all the conditions together, and whether larger ones are allowed."""
    closed = [condition.bound for condition in conditions if condition.high is not None]
    return (min(closed), False) if closed else (max((condition.bound for condition in conditions), default=0), True)


def _length_axis(axes: Sequence[Sequence[Condition]], is_open: Sequence[bool]) -> int | None:
    counts_all = (any(isinstance(c.constraint.event, AnySymbol) for c in conditions) for conditions in axes)
    return next((axis for axis, found in enumerate(counts_all) if found and not is_open[axis]), None)


def _by_event(conditions: Sequence[Condition]) -> list[list[Condition]]:
    axes: list[list[Condition]] = []
    for condition in conditions:
        for axis in axes:
            if _same(axis[0].mask, condition.mask) or _same(axis[0].constraint.event, condition.constraint.event):
                axis.append(condition)
                break
        else:
            axes.append([condition])
    return axes


def _same(first: Any, second: Any) -> bool:
    """Whether two pytrees are known to be equal."""
    if len({jax.tree.structure(first), jax.tree.structure(second)}) > 1:
        return False
    leaves = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(a is b or (is_concrete(a, b) and np.array_equal(a, b)) for a, b in leaves)
