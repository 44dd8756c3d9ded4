"""What the sampler asks of a source of strings, such as an automaton.

A string is a sequence of *parts*: for an automaton, the arcs of a path. Events are sets of parts. A source says which
parts an event names, its law over counts up to a bound, how much lies past the bound, and how to draw strings with
given counts. The last three take work that can be shared, so they belong to a `Counter`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsemiring.counts.grid import Grid
from jaxsemiring.events.events import Event
from jaxsemiring.strings.alphabet import Alphabet


class Table(NamedTuple):
    grid: Grid
    law: Float[Array, " cells"]
    """The log-probability that one string has each cell's counts. It is -inf past the part that was filled."""
    sums: Any
    """Whatever else the source needs to draw such strings."""


NOTHING, STOP, LOST = -1, -2, -3
"""The marks of a step that writes no part. A string is lost if it has no choice, since its weights are too large."""


class Step(NamedTuple):
    """What each lane did in one step of the walk."""

    position: Any
    mark: Int[Array, " lanes"]
    """The part that it wrote, in the walker's own numbering, or one of the marks above."""
    decided: Bool[Array, " lanes"] | bool
    """Whether it has used up its random bits. If not, it gets the same ones again."""


class Walker(Protocol):
    """Draws strings with given counts, side by side and one step at a time. It is a pytree."""

    @property
    def needs(self) -> Int[Array, " n"]:
        """Sizes that decide which form of the walk is cheapest. A batch needs the largest of each."""

    def tuned(self, needs: Int[np.ndarray, " n"]) -> Self:
        """The cheapest form, for an eager call."""

    def in_any_form(self, walk: Callable[[Self], Any]) -> Any:
        """The walk of a traced call, which must be ready for any needs."""

    def start(self, cells: Int[Array, " lanes"]) -> Any:
        """The position of strings that have written nothing yet, and owe the counts of these cells."""

    def step(self, position: Any, bits: UInt32[Array, " lanes"]) -> Step: ...

    def spell(self, parts: Int[Array, " capacity"], path_lengths: Int[Array, " slots"]) -> tuple[Array, Array, Array]:
        """What was written as the source's own parts, as symbols, and the number of symbols in each string.

        `parts` may be used up.
        """


class Counter(Protocol):
    """A source that is ready to count some events. It is a pytree."""

    @property
    def status(self) -> Int[Array, ""]:
        """A failure if the source defines no distribution."""

    @property
    def poison(self) -> Float[Array, ""]:
        """Zero, unless the status is a failure: then it is NaN, and so are its derivatives."""

    def table(self, grid: Grid, reach: Sequence[Any]) -> Table:
        """The law over counts, up to `reach` on each axis."""

    def log_beyond(self, table: Table, reach: Sequence[Any], is_cut: Sequence[Any], slopes: Array) -> Float[Array, ""]:
        """A bound on the mean of e^(slopes . counts) over the strings that pass `reach` on an axis that is cut."""

    def walker(self, table: Table, cells: Int[Array, " slots"]) -> Walker:
        """For strings that owe the counts of these cells."""


class Source(Protocol):
    """One model, or a batch of them along the leading axis of every leaf. It is a pytree."""

    @property
    def alphabet(self) -> Alphabet: ...

    @property
    def batch(self) -> tuple[int, ...]:
        """The shape of the batch, which is empty for one model."""

    @property
    def dtype(self) -> Any:
        """That of the numbers that the caller gets."""

    @property
    def parts_are_symbols(self) -> bool:
        """Whether each part is one symbol, so that a string's length bounds all its counts."""

    @property
    def cell_size(self) -> int:
        """The numbers that its table holds for one cell."""

    def bytes_for(self, grid: Grid) -> int:
        """Roughly the memory that counting over this grid takes."""

    def mask(self, event: Event, stacked: bool) -> Bool[Any, "*batch parts"]:
        """The parts that an event names. If it is `stacked`, there is one event for each model of the batch."""

    def anonymous(self) -> Self:
        """The same without an alphabet, so that compiled programs do not depend on one."""

    def counter(self, masks: Sequence[Array], grid: Grid, bounded: bool, differentiable: bool = False) -> Counter:
        """If the strings are `bounded` in length, their weights are not normalised, and may have an infinite sum."""

    def discounted(self, masks: Sequence[Array], grid: Grid, discount: float) -> Counter:
        """The bounded counter in which each part of a string has lost so much of its log-weight."""

    # These three serve to explain a failure.

    def check(self) -> None:
        """Raise on an invalid weight, and say where it is."""

    def tamed(self) -> Self:
        """The same strings, with weights whose sum is finite."""

    def widest_gap(self, mask: Bool[Any, " parts"]) -> int:
        """A bound on the distance from 0 or from one possible count of an event to the next."""


@functools.singledispatch
def source_of(model: Any, purpose: str) -> Source:
    """A model as a source. Each kind of model registers itself here, so that the sampler imports none of them."""
    raise no_automaton(model)


def no_automaton(given: Any, purpose: str | None = None) -> ValueError:
    """The error for an argument that should have been a machine."""
    message = f"{f'{purpose} takes' if purpose else 'expected'} an Automaton, but got {given!r:.60}"
    if hasattr(given, "output_alphabet"):
        message += "; take one side of a transducer with project(t, 'input') or project(t, 'output')"
    return ValueError(message)


def single_source(model: Any, purpose: str) -> Source:
    """`source_of`, for a function that takes no batch."""
    source = source_of(model, purpose)
    if source.batch:
        raise ValueError(
            f"this function takes one machine, but got a batch of {source.batch[0]}; index it, or use vmap"
        )
    return source
