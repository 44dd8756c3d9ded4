"""The cells of the count table: what a string may still owe of each event."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Grid:
    """An axis for each event. On it a string owes exactly n occurrences, or if the axis is open, perhaps at least n.

    Cells are numbered front by front. A front holds those that owe the same sum, so each needs only earlier fronts.
    """

    sizes: tuple[int, ...] = ()
    open: tuple[bool, ...] = ()
    length: int | None = None
    """The axis that counts every arc, if there is one. Then its count alone makes the front."""

    @functools.cached_property
    def lead(self) -> int | None:
        """The axis that a cell's place within its front does not spell out."""
        longest = max(range(len(self.sizes)), key=self.sizes.__getitem__, default=None)
        return longest if self.length is None else self.length

    @property
    def modes(self) -> int:
        return 1 << sum(self.open)

    @property
    def width(self) -> int:
        """The cells in a front."""
        return self.modes * math.prod(size for axis, size in enumerate(self.sizes) if axis != self.lead)

    @property
    def depth(self) -> int:
        """The most fronts that one arc can go back."""
        return max(self.front([1] * len(self.sizes)), 1)

    @property
    def fronts(self) -> int:
        return self.front([size - 1 for size in self.sizes]) + 1

    def front(self, owed: Sequence[Any]) -> Any:
        return sum(owed) if self.length is None else owed[self.length]

    def cell(self, owed: Sequence[Any], at_least: Sequence[Any]) -> Any:
        cell = self.front(owed)
        for axis, size in enumerate(self.sizes):
            cell = cell if axis == self.lead else cell * size + owed[axis]
            cell = cell * 2 + at_least[axis] if self.open[axis] else cell
        return cell

    def coordinates(self, cell: Int[Array, "*cells"]) -> tuple[list[Any], list[Any]]:
        """The inverse of `cell`. The first fronts have spare cells, which owe less than nothing on the lead axis."""
        owed: list[Any] = [0] * len(self.sizes)
        at_least: list[Any] = [False] * len(self.sizes)
        for axis, size in reversed(list(enumerate(self.sizes))):
            if self.open[axis]:
                cell, at_least[axis] = cell >> 1, cell & 1 == 1
            if axis != self.lead:
                cell, owed[axis] = jax.lax.div(cell, jnp.int32(size)), jax.lax.rem(cell, jnp.int32(size))
        if self.lead is not None:
            owed[self.lead] = cell - self.front(owed)
        return owed, at_least

    def after(self, cell: Int[Array, "*n"], events: Int[Array, "*n"]) -> tuple[Int[Array, "*n"], Bool[Array, "*n"]]:
        """The cell after an arc that has a bit set for each of its events, and whether the arc may be taken."""
        owed, at_least = self.coordinates(cell)
        possible = jnp.ones(jnp.broadcast_shapes(cell.shape, events.shape), bool)
        for axis, count in enumerate(owed):
            counted = events >> axis & 1 == 1
            possible &= ~counted | (count > 0) | at_least[axis]
            owed[axis] = count - (counted & (count > 0))
        return jnp.broadcast_to(jnp.int32(self.cell(owed, at_least)), possible.shape), possible

    def settled(self, cell: Int[Array, "*cells"]) -> Bool[Array, "*cells"]:
        """Whether nothing is owed, so that the string may stop."""
        return functools.reduce(jnp.logical_and, [count == 0 for count in self.coordinates(cell)[0]], cell >= 0)

    def free(self, cell: Int[Array, "*cells"]) -> Int[Array, "*cells"]:
        """A bit for each event that no longer matters, since at least 0 are owed."""
        axes = enumerate(zip(*self.coordinates(cell), strict=True))
        return sum((jnp.int32(at_least & (count == 0)) << axis for axis, (count, at_least) in axes), 0 * cell)

    @property
    def event_sets(self) -> tuple[int, ...]:
        """The sets of events that a counted arc can be in, with a bit for each event."""
        return tuple(bits for bits in range(1, 1 << len(self.sizes)) if self.length is None or bits >> self.length & 1)

    @property
    def free_sets(self) -> list[int]:
        """Every value that `free` takes."""
        closed = sum(1 << axis for axis, is_open in enumerate(self.open) if not is_open)
        return [bits for bits in range(1 << len(self.sizes)) if not bits & closed]


def box(starts: Sequence[Any], widths: Sequence[int]) -> list[Int[Array, " cells"]]:
    """The coordinates of every point of a box, axis by axis."""
    return [start + offsets.ravel() for start, offsets in zip(starts, jnp.indices(widths, jnp.int32), strict=True)]
