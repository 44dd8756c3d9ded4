"""Any conditions as one demand: a window of counts for each string, and tallies for the whole corpus."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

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
    batch, levels = machine.source.shape[:-1], max(request.num_strings.bit_length(), 4)
    ends = [(condition.low, condition.high) for condition in request.conditions]
    xp: Any = np if is_concrete(ends) else jnp
    axes = _by_event(request.conditions)
    least = 16 if len(ends) == 1 else 8 if len(axes) <= 3 else 2  # Small counts share one program.

    def meet(conditions: Sequence[Condition]) -> tuple[Any, Any]:
        """The range that all of them allow, with an axis of strings if any has one."""
        lows = [xp.zeros(batch, np.int32), *(condition.low for condition in conditions)]
        highs = [lows[0] + NO_LIMIT, *(condition.high for condition in conditions if condition.high is not None)]
        if any(end.ndim > len(batch) for end in lows + highs):
            widths = [(0, 0)] * len(batch) + [(0, (1 << levels) - request.num_strings)]
            lows, highs = (
                [xp.pad(end, widths) if end.ndim > len(batch) else end[..., None] for end in side]
                for side in (lows, highs)
            )
        return tuple(xp.broadcast_arrays(functools.reduce(xp.maximum, lows), functools.reduce(xp.minimum, highs)))

    def most(counts: Any) -> Any:
        return counts.reshape(*batch, -1).max(-1)

    windows, tallies, sizes, is_open = [], {}, [], []
    for axis, conditions in enumerate(axes):
        eaches, totals, containings = (
            [condition for condition in conditions if isinstance(condition.constraint, kind)]
            for kind in (Each, Total, Containing)
        )
        for alike, once in ((totals, False), (containings, True)):
            if alike:
                (low, high), (bound, unbounded) = meet(alike), _room(alike)
                size = bucket((bound + 1) * (1 + unbounded), least)  # An open tally must hold a sum before it is cut.
                place = next(place for place, condition in enumerate(request.conditions) if condition is alike[0])
                tallies[place] = Tally(low, low if unbounded else high, axis, once, unbounded, size)
        (low, high), (bound, unbounded) = meet(eaches), _room(eaches + totals)
        if unbounded:
            cap = xp.maximum(xp.maximum(most(low), meet(totals)[0]), bool(containings))
            single = not totals and not containings
        else:
            cap = xp.minimum(most(high), meet(totals)[1])
            single = any(each.constraint.count is not None for each in eaches)
        windows.append(Window(conditions[0].mask, low, high, cap, single))
        sizes.append(bucket(bound + 1, least, steps=4 if len(axes) > 1 else 1) if eaches or totals else 2)
        is_open.append(unbounded)

    length = None if machine.has_epsilon else _length_axis(axes, is_open)
    if length is not None:  # No event can occur more often than a string has arcs.
        for axis, unbounded in enumerate(is_open):
            cap = xp.minimum(windows[axis].cap, windows[length].cap + unbounded)
            windows[axis] = dataclasses.replace(windows[axis], cap=cap)
            sizes[axis] = min(sizes[axis], sizes[length] + unbounded)
    above = [most(c.low if c.high is None else c.high) > c.bound for c in request.conditions]
    overflows = functools.reduce(xp.logical_or, above, xp.zeros(batch, bool))
    grid = Grid(tuple(sizes), tuple(is_open), length)
    if grid.modes > 1 << MAX_OPEN_EVENTS:
        raise TooLargeError(
            f"{sum(is_open)} events have no upper limit on a string's count, and each doubles the work; "
            f"the limit is {MAX_OPEN_EVENTS}, so use fewer"
        )
    # Tallies keep the order in which they were written, since the draw depends on it.
    return Demand(tuple(windows), tuple(tally for _, tally in sorted(tallies.items())), overflows, grid, levels)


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
