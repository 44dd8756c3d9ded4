"""Conditions on a corpus, as users write them."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.events.events import AnySymbol, Event, checked_event
from jaxsemiring.numerics.staging import is_concrete, static_count
from jaxsemiring.sampling.constraints.limits import MAX_COUNT

Counts = ArrayLike | list[int] | tuple[int, ...]


class Constraint:
    """A condition on a corpus. Constraints combine with `&`, and are pytrees whose counts are leaves.

    `Total`, `Each` and `Containing` take an event and a `count`, or else `at_least=`, `at_most=` or both.

    >>> from jaxsemiring import Symbol
    >>> isinstance(Total(Symbol("a"), 100) & Containing(Symbol("a"), 10), Constraint)
    True
    """

    def __and__(self, other: "Constraint") -> "Constraint":
        return All((self, other)) if isinstance(other, Constraint) else NotImplemented

    def __bool__(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, repr=False)
class Counting(Constraint):
    """A count of an event is `count`, or else from `at_least` to `at_most`, either of which may be left out."""

    event: Event
    count: Counts | None = None
    at_least: Counts | None = dataclasses.field(default=None, kw_only=True)
    at_most: Counts | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name, value in self._given().items():
            if isinstance(value, list | tuple | range):
                xp: Any = np if is_concrete(value) else jax.numpy
                object.__setattr__(self, name, xp.asarray(value, None if value else int))

    def ends(self) -> tuple[Any, Any]:
        """The least count allowed, and the most, which is None if there is no limit."""
        if not self._given() or (self.count is not None and len(self._given()) > 1):
            raise ValueError(f"{self}: give either a count, or at_least= and at_most= (one or both)")
        if self.count is not None:
            return self.count, self.count
        return 0 if self.at_least is None else self.at_least, self.at_most

    def _given(self) -> dict[str, Any]:
        return {name: value for name in ("count", "at_least", "at_most") if (value := getattr(self, name)) is not None}

    def __repr__(self) -> str:
        with np.printoptions(threshold=8):
            counts = "".join(f", {name}={value}" for name, value in self._given().items())
        return f"{type(self).__name__}({self.event}{counts.replace('count=', '')})"


@jax.tree_util.register_dataclass
class Total(Counting):
    """The event occurs so many times in the whole corpus.

    Args:
        event: What to count, such as `Symbol("a")`.
        count: The exact total. It may be traced. Give either this or a range.
        at_least: The smallest total that is allowed.
        at_most: The largest. Either end of the range may be left out.

    >>> from jaxsemiring import State, Symbol
    >>> Total(Symbol("a"), 100) & Total(State(3), at_least=5, at_most=9)
    Total(Symbol('a'), 100) & Total(State(3), at_least=5, at_most=9)
    """


@jax.tree_util.register_dataclass
class Each(Counting):
    """The event occurs so many times in every string.

    Args:
        event: What to count, such as `Symbol("a")`.
        count: The exact count, or a list with one per string. It may be traced. Give either this or a range.
        at_least: The smallest count that is allowed, or a list of those.
        at_most: The largest, or a list of those. Either end of the range may be left out.

    >>> from jaxsemiring import Symbol
    >>> Each(Symbol("a"), at_most=3) & Each(Symbol("b"), [0, 2, 1])
    Each(Symbol('a'), at_most=3) & Each(Symbol('b'), [0 2 1])
    """


@jax.tree_util.register_dataclass
class Length(Each):
    """`max_length=` or `lengths=`, as a constraint that is shown as the keyword was written."""

    def __repr__(self) -> str:
        return f"max_length={self.at_most}" if self.count is None else "lengths="


@jax.tree_util.register_dataclass
class Containing(Counting):
    """So many of the strings have the event at least once.

    Args:
        event: What to look for, such as `Symbol("a")`.
        count: The exact number of such strings. It may be traced. Give either this or a range.
        at_least: The smallest number that is allowed.
        at_most: The largest. Either end of the range may be left out.

    >>> from jaxsemiring import Symbol
    >>> Total(Symbol("a"), 100) & Containing(Symbol("a"), 10)
    Total(Symbol('a'), 100) & Containing(Symbol('a'), 10)
    """


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class All(Constraint):
    parts: tuple[Constraint, ...]

    def __repr__(self) -> str:
        return " & ".join(map(repr, self.parts))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Stacked(Constraint):
    """A constraint for each machine of a batch, along the leading axis of every leaf."""

    constraint: Constraint
    members: Int[Array | np.ndarray, "*batch"]
    """Their numbers. Like every leaf, this loses its axis under `vmap`, and then it is one member's constraint."""

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int) -> Constraint:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for a stack of {len(self)} constraints")
        return jax.tree.map(lambda leaf: leaf[index], self.constraint)

    def __repr__(self) -> str:
        return f"stack of {len(self)} constraints" if np.ndim(self.members) else repr(self.constraint)


def parts_of(given: Constraint | None, members: int | None = None) -> Iterator[tuple[Counting, int | None]]:
    """The constraints that are joined by `&`, each with the size of its stack if it is in one."""
    match given:
        case Counting():
            yield given, members
        case All():
            for part in given.parts:
                yield from parts_of(part, members)
        case Stacked():
            yield from parts_of(given.constraint, len(given) if np.ndim(given.members) else members)
        case None:
            return
        case _:
            raise ValueError(f"given= takes a condition such as Total(Symbol('a'), 100), but got {given!r:.60}")


def tracked_in(given: Constraint | None) -> tuple[Event, ...]:
    """The `tracked` events of all the constraints, each once."""
    return tuple(dict.fromkeys(event for part, _ in parts_of(given) for event in checked_event(part.event).tracked))


class Part(NamedTuple):
    """A single constraint on some model."""

    condition: Counting
    mask: Bool[Any, "*batch parts"]
    """The arcs, or the rules and terminals, that its event names."""
    stacked: bool
    """Whether each model of a batch has counts of its own."""


def all_parts(
    given: Constraint | None,
    max_length: int | None,
    lengths: Counts | None,
    batch: tuple[int, ...],
    mask_of: Callable[[Event, bool], Any],
) -> list[Part]:
    """The parts of `given`, then the keywords on length. For a batch, `lengths` may have a row for each member."""
    conditions = list(parts_of(given))
    if max_length is not None:
        conditions.append((Length(AnySymbol(), at_most=static_count(max_length, "max_length", limit=MAX_COUNT)), None))
    if lengths is not None:
        shape = np.shape((exact := Length(AnySymbol(), lengths)).ends()[0])
        conditions.append((exact, shape[0] if batch and len(shape) == 2 else None))
    parts = []
    for condition, members in conditions:
        is_length, stacked = isinstance(condition, Length), members is not None
        if stacked and batch != (members,):
            found = f"there are {batch[0]}" if batch else "this takes one; index the stack, or use sample_many"
            raise ValueError(f"{condition if is_length else 'given='} is for {members} machines, but {found}")
        parts.append(Part(condition, mask_of(condition.event, stacked and not is_length), stacked))
    return parts


def longest_string(parts: Sequence[Part]) -> int | None:
    """The static bound that `max_length` and `lengths` put on every string, if there is one."""
    highs = [part.condition.ends()[1] for part in parts if isinstance(part.condition, Length)]
    return min((int(np.max(np.asarray(high), initial=0)) for high in highs if is_concrete(high)), default=None)


def member_of(given: Constraint | None, index: int) -> Constraint | None:
    """What one machine of a batch is given."""

    def is_stack(node: Any) -> bool:
        return isinstance(node, Stacked)

    return jax.tree.map(lambda node: node[index] if is_stack(node) else node, given, is_leaf=is_stack)
