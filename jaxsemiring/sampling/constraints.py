"""Conditions on a corpus."""

import dataclasses
from typing import NamedTuple

import jax
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.events import Event, mask_of
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import bucket, is_concrete, whole_number

MAX_COUNT = (1 << 22) - 1
MAX_STRINGS = 1 << 24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Total:
    """The event occurs exactly `count` times in the whole corpus."""

    event: Event
    count: ArrayLike

    def __repr__(self) -> str:
        return f"Total({self.event}, {self.count})"


class Target(NamedTuple):
    """A `Total` on one machine."""

    mask: Bool[Array, " arcs"]
    total: int | Int[Array, ""]
    bound: int
    """The count, or `max_count` if it is traced."""

    @property
    def size(self) -> int:
        """The length of the arrays that are indexed by count."""
        return bucket(self.bound + 1, 16)


def target_of(given: Total, machine: Automaton, max_count: int | None) -> Target:
    if not isinstance(given, Total):
        raise ValueError(f"given= takes a condition such as Total(Symbol('a'), 100), but got {given!r:.60}")
    mask, count = mask_of(given.event, machine), whole_number(given.count, "a count")
    if max_count is not None:
        max_count = checked_count(max_count, "max_count")
    if not is_concrete(count):
        if max_count is None:
            raise ValueError("under jit or vmap a traced count needs a static bound: pass max_count=")
        return Target(mask, count, max_count)
    if max_count is not None and count > max_count:
        raise TooLargeError(f"the count {count:,} is above max_count={max_count:,}; raise it, or leave it out")
    return Target(mask, count, checked_count(count, "a count"))


def checked_count(count: int, what: str, limit: int = MAX_COUNT) -> int:
    """A static size, from 0 to its limit."""
    count = whole_number(count, what)
    if not is_concrete(count):
        raise ValueError(f"{what} sets the shape of arrays, so it must be static under jit or vmap")
    if count < 0:
        raise ValueError(f"{what} cannot be negative, but is {count}")
    if count > limit:
        raise TooLargeError(f"{what} of {count:,} is past the limit of {limit:,}")
    return count
