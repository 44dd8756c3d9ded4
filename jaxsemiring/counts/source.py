"""What the sampler asks of a source of strings, which is an automaton or a grammar.

A string is made of *parts*: the arcs of a path, or the rules and terminals of a derivation. Events are sets of parts.
A source says which parts an event names, its distribution over counts up to a bound, how much lies past the bound, and
how to draw strings with given counts. The last three take work that can be shared, so they belong to a `Counter`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsemiring.counts.grid import Grid
from jaxsemiring.events.events import Event
from jaxsemiring.numerics.staging import running_sums
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.status import Status


class Table(NamedTuple):
    grid: Grid
    law: Float[Any, " cells"]
    """The log-probability that one string has each cell's counts. It is -inf past the part that was filled."""
    sums: Any
    """Whatever else the source needs to draw such strings."""


NOTHING, STOP, LOST, TOO_DEEP = -1, -2, -3, -4
"""The marks of a step that writes no part.

A string is lost if it has no choice, since its weights are too large. It is too deep if its lane's stack is full.
"""


class Wording(NamedTuple):
    """What messages call a source and its parts."""

    model: str
    part: str
    parts: str


class Step(NamedTuple):
    """What each lane did in one step of the walk."""

    position: Any
    mark: Int[Array, " lanes"]
    """The part that it wrote, in the walker's own numbering, or one of the marks above."""
    decided: Bool[Array, " lanes"] | bool
    """Whether it has used up its random bits. If not, it gets the same ones again."""


class Spelled(NamedTuple):
    """As in a `Corpus`, with a length for each slot."""

    path_lengths: Int[Array, " slots"]
    arcs: Int[Array, " capacity"]
    symbols: Int[Array, " capacity"]
    lengths: Int[Array, " slots"]


class Walker(Protocol):
    """Draws strings with given counts, side by side and one step at a time. It is a pytree."""

    @property
    def needs(self) -> Int[Array, " n"]:
        """Sizes that decide which form of the walk is cheapest. A batch needs the largest of each."""

    def tuned(self, needs: Int[np.ndarray, " n"]) -> Self:
        """The cheapest form, for an eager call."""

    def in_any_form(self, walk: Callable[[Self], Any]) -> Any:
        """The walk of a traced call, which must be ready for any needs."""

    def idle(self, lanes: int, depth: int) -> Any:
        """Any position for so many lanes. If strings nest, each lane has a stack of this depth."""

    def restarted(self, position: Any, starts: Bool[Array, " lanes"], cells: Int[Array, " lanes"]) -> Any:
        """The position in which some lanes start new strings, which owe the counts of these cells."""

    def step(self, position: Any, bits: UInt32[Array, " lanes"]) -> Step: ...

    def spell(self, parts: Int[Array, " capacity"], sizes: Int[Array, " slots"]) -> Spelled:
        """What was written, so many parts for each string, as the arrays of a corpus. `parts` may be used up."""


def compacted(items: Int[Array, " capacity"], lengths: Int[Array, " slots"]) -> tuple[Array, Array]:
    """Sequences that lie end to end, without their entries of -1, and their new lengths."""
    before = jnp.pad(running_sums((items >= 0).astype(jnp.int32)), (1, 0))
    bounds = jnp.pad(running_sums(lengths), (1, 0))
    # An entry of -1 goes to the place of the next one that is kept, and loses to it. That needs no branch.
    kept = jnp.full_like(items, -1).at[before[:-1]].max(items, mode="promise_in_bounds", wrap_negative_indices=False)
    return kept, jnp.diff(before[bounds])


class Counter(Protocol):
    """A source that is ready to count some events. It is a pytree."""

    @property
    def status(self) -> Int[Array, ""]:
        """A failure if the source defines no distribution."""

    @property
    def poison(self) -> Float[Array, ""]:
        """Zero, unless the status is a failure: then it is NaN, and so are its derivatives."""

    def is_critical(self) -> Bool[Any, ""]:
        """Whether the parts that the table does not limit can be infinitely many on average."""

    def table(self, grid: Grid, reach: Sequence[Any]) -> Table:
        """The law over counts, up to `reach` on each axis."""

    def log_beyond(self, table: Table, reach: Sequence[Any], is_cut: Sequence[Any], slopes: Array) -> Float[Array, ""]:
        """A bound on the mean of e^(slopes . counts) over the strings that pass `reach` on an axis that is cut."""

    def walker(self, table: Table, cells: Int[Array, " slots"]) -> Walker:
        """For strings that owe the counts of these cells."""


class Source(Protocol):
    """One model, or a batch of them along the leading axis of every leaf. It is a pytree."""

    @property
    def wording(self) -> Wording: ...

    @property
    def nests(self) -> bool:
        """Whether walking a string takes a stack."""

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

    # These four serve to explain a failure.

    def check(self) -> None:
        """Raise on an invalid weight, and say where it is."""

    def error(self, status: Status, bounded: bool) -> ValueError:
        """What to raise if a counter has this status."""

    def tamed(self) -> Self:
        """The same strings, with weights whose sum is finite."""

    def widest_gap(self, mask: Bool[Any, " parts"], count: int) -> int:
        """A bound on the distance from a count of an event to the next larger one that is possible, if any is."""


@functools.singledispatch
def source_of(model: Any, purpose: str) -> Source:
    """A model as a source. Each kind of model registers itself here, so that the sampler imports none of them."""
    raise no_model(model)


def no_model(given: Any, purpose: str | None = None) -> ValueError:
    """The error for an argument that should have been a machine or a grammar."""
    return no_automaton(given, purpose, "an Automaton or a Grammar")


def no_automaton(given: Any, purpose: str | None = None, expected: str = "an Automaton") -> ValueError:
    """The error for an argument that should have been a machine."""
    message = f"{f'{purpose} takes' if purpose else 'expected'} {expected}, but got {given!r:.60}"
    if hasattr(given, "output_alphabet"):
        message += "; take one side of a transducer with project(t, 'input') or project(t, 'output')"
    return ValueError(message)


def single_source(model: Any, purpose: str) -> Source:
    """`source_of`, for a function that takes no batch."""
    source = source_of(model, purpose)
    if source.batch:
        found = f"one {source.wording.model}, but got a batch of {source.batch[0]}"
        raise ValueError(f"this function takes {found}; index it, or use vmap")
    return source
