"""Events: the sets of arcs that can be counted."""

import abc
import dataclasses
from typing import Any, NamedTuple, Protocol, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.events.labels import BACKOFF, Label
from jaxsemiring.numerics.staging import is_concrete, whole_number
from jaxsemiring.strings.alphabet import Alphabet

_Class = TypeVar("_Class", bound=type)


class Labelled(Protocol):
    """What an event looks at: the arcs of a machine, without their weights. They may be JAX's arrays or NumPy's."""

    @property
    def source(self) -> Int[Any, " arcs"]: ...
    @property
    def target(self) -> Int[Any, " arcs"]: ...
    @property
    def label(self) -> Int[Any, " arcs"]: ...
    @property
    def present(self) -> Bool[Any, " arcs"]: ...
    @property
    def alphabet(self) -> Alphabet: ...
    @property
    def num_states(self) -> int: ...


class Moves(NamedTuple):
    """What may happen next in a string, whether or not the machine allows it. The fields broadcast."""

    source: Int[Any, "..."]
    label: Int[Any, "..."]
    """An index into the alphabet, or its length for stopping."""
    arc: Int[Any, "..."]
    """The arc taken, or -1 for stopping and for a symbol that the state forbids."""


class Event(abc.ABC):
    """A set of arcs, which occurs each time a string takes one. Events combine with `|`, `&` and `~`.

    Events are pytrees whose states, indices and masks are leaves, so one compiled program serves a sweep.
    """

    @abc.abstractmethod
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        """Which arcs fit the description, present or not."""

    def mask(self, machine: Labelled) -> Bool[Array, " arcs"]:
        """Which of the machine's arcs are in the event.

        >>> from jaxsemiring import Automaton
        >>> Symbol("b").mask(Automaton.from_arcs([(0, 0, "a", 0.2), (0, 0, "b", 0.3)], {0: 1}, {0: 0.5})).tolist()
        [False, True]
        """
        return self.matches(machine) & machine.present

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        """The event as a predicate on moves. By default it holds of those that take one of its arcs."""
        mask = self.mask(machine)
        return (np if is_concrete(mask, moves) else jnp).append(mask, False)[moves.arc]

    @property
    def names_states(self) -> bool:
        """Whether it takes more than a move's symbol to tell if it is in the event."""
        return True

    def __or__(self, other: "Event") -> "Event":
        return _Either(self, other) if isinstance(other, Event) else NotImplemented

    def __and__(self, other: "Event") -> "Event":
        return _Both(self, other) if isinstance(other, Event) else NotImplemented

    def __invert__(self) -> "Event":
        return _Not(self)


def checked_event(event: Event) -> Event:
    """The argument, if it is an event."""
    if not isinstance(event, Event):
        raise ValueError(f"expected an event such as Symbol('a') or State(3), but got {event!r:.60}")
    return event


def mask_of(event: Event, machine: Labelled) -> Bool[Array, " arcs"]:
    """`event.mask(machine)`, for an argument that may be no event at all."""
    return checked_event(event).mask(machine)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def _pytree(cls: _Class) -> _Class:
    jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, repr=False)(cls))
    return cls


class _OfSymbols(Event):
    names_states = False


@_pytree
class Symbol(_OfSymbols):
    """The arcs that read a symbol: `Symbol("a")` by its name, or `Symbol(index=0)` by its place in the alphabet."""

    name: str | None = dataclasses.field(default=None, metadata={"static": True})
    index: ArrayLike | None = None

    def label(self, machine: Labelled) -> ArrayLike:
        """The symbol's index in the machine's alphabet."""
        if (self.name is None) == (self.index is None):
            raise ValueError("Symbol takes either a name or index=")
        if self.name is None:
            return _checked(self.index, "symbol index", len(machine.alphabet))
        return machine.alphabet.id_of(self.name)

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.label == self.label(machine)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves) & (moves.label == self.label(machine))

    def __repr__(self) -> str:
        return f"Symbol({self.name!r})" if self.index is None else f"Symbol(index={self.index})"


@_pytree
class AnySymbol(_OfSymbols):
    """Every arc but the epsilons and back-off arcs. Its count is a string's length."""

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.label >= 0

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves)

    def __repr__(self) -> str:
        return "AnySymbol()"


@_pytree
class Stop(_OfSymbols):
    """The end of a string, as a part of a KL divergence. It is no arc, and is in no other event, not even `~e`."""

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        raise ValueError(
            "Stop() is not a set of arcs: every string stops exactly once, so there is nothing to count. "
            "It serves only in the divergence and log_ratio of a KL result"
        )

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return ~_reads(machine, moves)

    def __repr__(self) -> str:
        return "Stop()"


@_pytree
class State(Event):
    """`State(state)` is the arcs into a state. Starting there does not count."""

    state: ArrayLike

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.target == _checked(self.state, "state", machine.num_states)

    def __repr__(self) -> str:
        return f"State({self.state})"


@_pytree
class Leaving(Event):
    """`Leaving(state)` is the arcs out of a state. Stopping there does not count."""

    state: ArrayLike

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.source == _checked(self.state, "state", machine.num_states)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves) & (moves.source == _checked(self.state, "state", machine.num_states))

    def __repr__(self) -> str:
        return f"Leaving({self.state})"


@_pytree
class Transition(Event):
    """`Transition(source, target, symbol)` is the arcs between two states that read a symbol.

    None names those that read nothing, and `BACKOFF` only the back-off arc among them.
    """

    source: ArrayLike
    target: ArrayLike
    symbol: str | Label | None = dataclasses.field(metadata={"static": True})

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        between = Leaving(self.source) & State(self.target)
        if self.symbol is BACKOFF:
            return between.matches(machine) & (machine.label == BACKOFF.value)
        reads = ~AnySymbol() if self.symbol is None else Symbol(self.symbol)
        return (between & reads).matches(machine)

    def __repr__(self) -> str:
        return f"Transition({self.source}, {self.target}, {self.symbol!r})"


@jax.tree_util.register_pytree_node_class
class Arcs(Event):
    """Any arcs, given as one truth value for each arc of the machine."""

    def __init__(self, mask: Bool[ArrayLike, " arcs"] | list[bool]) -> None:
        self.flags = np.asarray(mask) if isinstance(mask, list | tuple) else mask

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        flags: Any = np.asarray(self.flags) if is_concrete(self.flags) else self.flags
        if flags.shape[-1:] != machine.source.shape[-1:] or (flags.size and flags.dtype != bool):
            expected = f"{machine.source.shape[-1]} truth values, one for each arc"
            raise ValueError(f"Arcs needs {expected}, but got {flags.dtype} of shape {flags.shape}")
        return flags.astype(bool)

    def tree_flatten(self) -> tuple[tuple[Any], None]:
        return (self.flags,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Any]) -> "Arcs":
        return cls(*leaves)

    def __repr__(self) -> str:
        return "Arcs(...)"


@_pytree
class _Pair(Event):
    first: Event
    second: Event

    @property
    def names_states(self) -> bool:
        return self.first.names_states or self.second.names_states


@_pytree
class _Either(_Pair):
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return self.first.matches(machine) | self.second.matches(machine)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return self.first.includes(machine, moves) | self.second.includes(machine, moves)

    def __repr__(self) -> str:
        return f"({self.first} | {self.second})"


@_pytree
class _Both(_Pair):
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return self.first.matches(machine) & self.second.matches(machine)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return self.first.includes(machine, moves) & self.second.includes(machine, moves)

    def __repr__(self) -> str:
        return f"({self.first} & {self.second})"


@_pytree
class _Not(Event):
    event: Event

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return ~self.event.matches(machine)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves) & ~self.event.includes(machine, moves)

    @property
    def names_states(self) -> bool:
        return self.event.names_states

    def __repr__(self) -> str:
        return f"~{self.event}"


def _reads(machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
    return moves.label != len(machine.alphabet)


def _checked(index: Any, what: str, size: int) -> Any:
    """The index. A traced one that is out of range cannot raise, and matches nothing."""
    index = whole_number(index, f"a {what}")
    if not is_concrete(index):
        return jnp.where(index >= 0, index, size)
    if not 0 <= index < size:
        raise ValueError(f"unknown {what} {index}: they run from 0 to {size - 1}")
    return index
