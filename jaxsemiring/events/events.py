"""Events: what can be counted in a string. It is a set of a machine's arcs, or of a grammar's rules or terminals."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.events.labels import BACKOFF, Label, Terminal
from jaxsemiring.numerics.staging import is_concrete, whole_number
from jaxsemiring.strings.alphabet import Alphabet

_STOP_IS_NOT_COUNTED = (
    "Stop() is not a set of arcs: every string stops exactly once, so there is nothing to count. "
    "It serves only in the divergence and log_ratio of a KL result"
)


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


class Ruled(Protocol):
    """What an event looks at in a grammar. Both methods raise a `ValueError` if the grammar has no such thing."""

    @property
    def alphabet(self) -> Alphabet: ...
    def rule_mask(self, left: str, right: tuple[str | Terminal, ...]) -> Bool[Any, " rules"]: ...
    def nonterminal_mask(self, name: str) -> Bool[Any, " rules"]: ...


class Selection(NamedTuple):
    """An event in a grammar. It occurs at each use of one of these rules, and at each of these terminals.

    A field is None if the event does not speak of that kind. Its complement then does not either.
    """

    rules: Bool[Any, " rules"] | None
    terminals: Bool[Any, " alphabet"] | None


class Moves(NamedTuple):
    """What may happen next in a string, whether or not the machine allows it. The fields broadcast."""

    source: Int[Any, "..."]
    label: Int[Any, "..."]
    """An index into the alphabet, or its length for stopping."""
    arc: Int[Any, "..."]
    """The arc taken, or -1 for stopping and for a symbol that the state forbids."""


class Event(abc.ABC):
    """Something that can be counted in a string. Events combine with `|`, `&` and `~`.

    For a machine an event is a set of arcs, and occurs each time a string takes one. For a grammar it is a set of
    rules or of terminals, and occurs each time a derivation uses one. There `~` stays within the kind: `~Symbol("a")`
    is the other terminals, and `~Nonterminal("S")` is the rules of the other nonterminals.

    Events are pytrees whose states, indices and masks are leaves, so one compiled program serves a sweep.

    >>> Symbol("a") | ~State(3)
    (Symbol('a') | ~State(3))
    """

    @abc.abstractmethod
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        """Which arcs fit the description, present or not."""

    def mask(self, machine: Labelled) -> Bool[Array, " arcs"]:
        """Which of the machine's arcs are in the event.

        Args:
            machine: An `Automaton`.

        Returns:
            A truth value for each arc.

        Raises:
            ValueError: The event names a symbol or a state that the machine lacks, or is an event of grammars.

        >>> from jaxsemiring import Automaton
        >>> Symbol("b").mask(Automaton.from_arcs([(0, 0, "a", 0.2), (0, 0, "b", 0.3)], {0: 1}, {0: 0.5})).tolist()
        [False, True]
        """
        if hasattr(machine, "rule_mask"):
            raise ValueError("a grammar has no arcs to mask; use occurrences or expected_count to count an event in it")
        return self.matches(machine) & machine.present

    def selects(self, grammar: Ruled) -> Selection:
        """Which of a grammar's rules and terminals are in the event. By default it is an event of machines alone."""
        raise ValueError(
            f"{self} is an event of machines, and a grammar has no states or arcs; "
            "use Symbol, AnySymbol, Rule or Nonterminal"
        )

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


def selection_of(event: Event, grammar: Ruled) -> Selection:
    """`event.selects(grammar)`, for an argument that may be no event at all."""
    return checked_event(event).selects(grammar)


class _OfSymbols(Event):
    names_states = False


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Symbol(_OfSymbols):
    """The arcs that read a symbol, or in a grammar the occurrences of a terminal.

    Args:
        name: The symbol.
        index: Its place in the alphabet, instead of a name. It may be traced.

    >>> Symbol("a") | Symbol(index=1)
    (Symbol('a') | Symbol(index=1))
    """

    name: str | None = dataclasses.field(default=None, metadata={"static": True})
    index: ArrayLike | None = None

    def label(self, machine: Labelled | Ruled) -> ArrayLike:
        """The symbol's index in the machine's alphabet."""
        if (self.name is None) == (self.index is None):
            raise ValueError("Symbol takes either a name or index=")
        if self.name is None:
            return _checked(self.index, "symbol index", len(machine.alphabet))
        return machine.alphabet.id_of(self.name)

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.label == self.label(machine)

    def selects(self, grammar: Ruled) -> Selection:
        return Selection(None, self.label(grammar) == np.arange(len(grammar.alphabet)))

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves) & (moves.label == self.label(machine))

    def __repr__(self) -> str:
        return f"Symbol({self.name!r})" if self.index is None else f"Symbol(index={self.index})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class AnySymbol(_OfSymbols):
    """Every arc but the epsilons and back-off arcs, or every terminal of a grammar. Its count is a string's length.

    >>> AnySymbol() & ~Symbol("a")
    (AnySymbol() & ~Symbol('a'))
    """

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.label >= 0

    def selects(self, grammar: Ruled) -> Selection:
        return Selection(None, np.ones(len(grammar.alphabet), bool))

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves)

    def __repr__(self) -> str:
        return "AnySymbol()"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Stop(_OfSymbols):
    """The end of a string, as a part of a KL divergence. It is no arc, and is in no other event, not even `~e`.

    >>> Symbol("a") | Stop()
    (Symbol('a') | Stop())
    """

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        raise ValueError(_STOP_IS_NOT_COUNTED)

    def selects(self, grammar: Ruled) -> Selection:
        raise ValueError(_STOP_IS_NOT_COUNTED)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return ~_reads(machine, moves)

    def __repr__(self) -> str:
        return "Stop()"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class State(Event):
    """The arcs into a state of a machine. Starting there does not count.

    Args:
        state: The state's number. It may be traced.

    >>> State(3) & Symbol("a")
    (State(3) & Symbol('a'))
    """

    state: ArrayLike

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.target == _checked(self.state, "state", machine.num_states)

    def __repr__(self) -> str:
        return f"State({self.state})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Leaving(Event):
    """The arcs out of a state of a machine. Stopping there does not count.

    Args:
        state: The state's number. It may be traced.

    >>> Leaving(0) & State(1)
    (Leaving(0) & State(1))
    """

    state: ArrayLike

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return machine.source == _checked(self.state, "state", machine.num_states)

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return _reads(machine, moves) & (moves.source == _checked(self.state, "state", machine.num_states))

    def __repr__(self) -> str:
        return f"Leaving({self.state})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Transition(Event):
    """The arcs of a machine that lead from one state to another and read a symbol.

    Args:
        source: The state that they leave. It may be traced.
        target: The state that they enter. It may be traced.
        symbol: What they read. None names those that read nothing, and `BACKOFF` only the back-off arc among them.

    >>> Transition(0, 1, "a")
    Transition(0, 1, 'a')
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
    """Any set of a machine's arcs.

    Args:
        mask: One truth value for each arc of the machine, in the order of its arcs. It may be traced.

    >>> from jaxsemiring import Automaton
    >>> machine = Automaton.from_arcs([(0, 0, "a", 0.2), (0, 0, "b", 0.3)], {0: 1}, {0: 0.5})
    >>> (~Arcs([True, False])).mask(machine).tolist()
    [False, True]
    """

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


class _OfRules(Event):
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        raise ValueError(
            f"{self} is an event of grammars, and a machine has no rules; use Symbol, State, Leaving or Transition"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Rule(_OfRules):
    """The uses of one rule of a grammar. If the grammar lists the rule more than once, all its copies count.

    Args:
        left: The nonterminal that the rule expands.
        right: What it expands to, as in `Grammar.from_rules`. It is empty for an empty rule.

    Raises:
        ValueError: The right side is not a list of symbols. A rule that the grammar lacks is an error where it is used.

    >>> Rule("S", ["a", "S", "b"]) | Rule("S", [])
    (Rule('S', ['a', 'S', 'b']) | Rule('S', []))
    """

    left: str = dataclasses.field(metadata={"static": True})
    right: Sequence[str | Terminal] = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        is_list = isinstance(self.right, list | tuple) and all(isinstance(one, str | Terminal) for one in self.right)
        if not isinstance(self.left, str) or not is_list:
            given = f"{self.left!r:.40} and {self.right!r:.40}"
            raise ValueError(f"Rule takes a name and a list of symbols, as in Rule('S', ['a', 'S']), but got {given}")
        object.__setattr__(self, "right", tuple(self.right))  # What is static must have a hash.

    def selects(self, grammar: Ruled) -> Selection:
        return Selection(grammar.rule_mask(self.left, tuple(self.right)), None)

    def __repr__(self) -> str:
        return f"Rule({self.left!r}, {list(self.right)!r})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Nonterminal(_OfRules):
    """The expansions of a nonterminal of a grammar, by any of its rules. The root of a derivation counts too.

    Args:
        name: The nonterminal. One that the grammar lacks is a `ValueError` where the event is used.

    >>> Nonterminal("S") & ~Rule("S", [])
    (Nonterminal('S') & ~Rule('S', []))
    """

    name: str = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ValueError(f"Nonterminal takes a name, as in Nonterminal('S'), but got {self.name!r:.60}")

    def selects(self, grammar: Ruled) -> Selection:
        return Selection(grammar.nonterminal_mask(self.name), None)

    def __repr__(self) -> str:
        return f"Nonterminal({self.name!r})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class _Pair(Event):
    first: Event
    second: Event

    @property
    def names_states(self) -> bool:
        return self.first.names_states or self.second.names_states


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class _Either(_Pair):
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return self.first.matches(machine) | self.second.matches(machine)

    def selects(self, grammar: Ruled) -> Selection:
        kinds = zip(self.first.selects(grammar), self.second.selects(grammar), strict=True)
        return Selection(*(b if a is None else a if b is None else a | b for a, b in kinds))

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return self.first.includes(machine, moves) | self.second.includes(machine, moves)

    def __repr__(self) -> str:
        return f"({self.first} | {self.second})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class _Both(_Pair):
    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return self.first.matches(machine) & self.second.matches(machine)

    def selects(self, grammar: Ruled) -> Selection:
        kinds = zip(self.first.selects(grammar), self.second.selects(grammar), strict=True)
        both = Selection(*(None if a is None or b is None else a & b for a, b in kinds))
        if both.rules is None and both.terminals is None:
            raise ValueError(
                f"{self} can never occur, since one side counts rules and the other terminals; "
                "name the rules that write the terminal instead"
            )
        return both

    def includes(self, machine: Labelled, moves: Moves) -> Bool[Any, "..."]:
        return self.first.includes(machine, moves) & self.second.includes(machine, moves)

    def __repr__(self) -> str:
        return f"({self.first} & {self.second})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class _Not(Event):
    event: Event

    def matches(self, machine: Labelled) -> Bool[Array, " arcs"]:
        return ~self.event.matches(machine)

    def selects(self, grammar: Ruled) -> Selection:
        return Selection(*(None if kind is None else ~kind for kind in self.event.selects(grammar)))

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
