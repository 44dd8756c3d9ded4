"""The weighted finite-state automaton, as a pytree."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.automata.backoff.skeleton import Skeleton, shared_skeleton
from jaxsemiring.automata.constructions.graphs import only
from jaxsemiring.automata.literals import MAX_ARCS, as_flags, as_ids, label_of, require_size, state_numbers
from jaxsemiring.automata.weights import Params, invalid_weights
from jaxsemiring.events.labels import BACKOFF, Label
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete, known_true
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.weights import as_semiring, as_weights, converted, stack_weights
from jaxsemiring.strings.alphabet import EPSILON, Alphabet

Arc = tuple[int, int, str | Label | None, Any]

_IDS = ("source", "target", "label")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Automaton:
    """A weighted acceptor. It may be nondeterministic and unnormalised, and have epsilons and several initial states.

    It may also have back-off arcs, as an n-gram model does: see `BACKOFF`.

    >>> Automaton.from_arcs([(0, 1, "a", 0.5), (1, 1, None, 0.2)], initial={0: 1.0}, final={0: 0.5, 1: 0.8})
    Automaton(2 states, 2 arcs, 1 symbols, Real())
    """

    source: Int[Array, " arcs"]
    target: Int[Array, " arcs"]
    label: Int[Array, " arcs"]
    """An index into `alphabet`, -1 for epsilon, or `BACKOFF`."""
    present: Bool[Array, " arcs"]
    """Arcs that are not present are padding, whatever their weight."""
    weights: Element
    initial: Element
    final: Element
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    num_states: int = dataclasses.field(metadata={"static": True})
    has_epsilon: bool = dataclasses.field(metadata={"static": True})
    semiring: Semiring = dataclasses.field(metadata={"static": True})
    stops: Bool[Array, " states"] | None = None
    """The states with a final weight of their own, even one of zero. None unless there are back-off arcs."""
    skeleton: Skeleton | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def from_arcs(
        cls,
        arcs: Iterable[Arc],
        initial: Mapping[int, Any],
        final: Mapping[int, Any],
        *,
        semiring: Semiring | None = None,
        alphabet: Iterable[str] | None = None,
        num_states: int | None = None,
    ) -> "Automaton":
        """A machine from `(source, target, symbol, weight)` tuples, which keep their order. None is epsilon.

        Weights are elements of `semiring`, by default `Real()`. The alphabet defaults to the sorted symbols.
        The symbol `BACKOFF` makes a back-off arc. A state that is a key of `final` never backs off to stop.
        """
        s = as_semiring(Real() if semiring is None else semiring)
        arcs = list(itertools.islice(arcs, MAX_ARCS + 1))
        require_size(num_arcs=len(arcs))
        for index, arc in enumerate(arcs):
            if len(arc) != 4:
                raise ValueError(f"arc {index} should be (source, target, symbol, weight), but is {arc!r}")
        source, target, symbols, weights = (list[Any](arc[field] for arc in arcs) for field in range(4))
        used = (symbol for symbol in symbols if symbol is not None and symbol is not BACKOFF)
        alphabet = Alphabet.of(used) if alphabet is None else Alphabet(alphabet)
        label = np.array([label_of(symbol, alphabet) for symbol in symbols], np.int32)
        states, num_states = state_numbers([source, target, list(initial), list(final)], num_states)
        params = stack_weights(
            s,
            [weights, list(initial.values()), list(final.values())],
            [np.arange(len(arcs)), *states[2:]],
            [len(arcs), num_states, num_states],
        )
        stops = only(states[3], num_states)
        return cls.from_arrays(states[0], states[1], label, *params, alphabet=alphabet, semiring=s, stops=stops)

    @classmethod
    def from_arrays(
        cls,
        source: Int[ArrayLike, " arcs"],
        target: Int[ArrayLike, " arcs"],
        label: Int[ArrayLike, " arcs"],
        weights: Element,
        initial: Element,
        final: Element,
        *,
        alphabet: Iterable[str],
        semiring: Semiring | None = None,
        has_epsilon: bool = False,
        stops: Bool[ArrayLike, " states"] | None = None,
    ) -> "Automaton":
        """A machine from arrays, any of which may be traced. Costs O(states + arcs).

        Args:
            source: The state that each arc leaves.
            target: The state that it enters.
            label: Its index into `alphabet`, -1 for epsilon, or `BACKOFF`.
            weights: An element of the semiring for each arc.
            initial: One for each state. Its length is the number of states.
            final: One for each state.
            alphabet: The symbols.
            semiring: By default `Real()`.
            has_epsilon: Whether traced labels may hold an epsilon. Concrete ones are looked at.
            stops: Where there are back-off arcs, the states that do not back off to stop, even if their final weight is
                zero. A state whose final weight is not zero is always among them.

        Returns:
            The machine. Concrete arcs stay concrete inside `jit`, so sums can still see that they form no cycle.
            A traced state or label that is not allowed makes its arc's weight NaN.

        Raises:
            ValueError: The shapes do not fit, a state or label is out of range, a weight is outside the semiring, or
                back-off arcs form a cycle or share a state.

        >>> Automaton.from_arrays([0, 0], [1, 1], [0, 1], [0.2, 0.8], [1.0, 0.0], [0.0, 1.0], alphabet="ab")
        Automaton(2 states, 2 arcs, 2 symbols, Real())
        """
        s = as_semiring(Real() if semiring is None else semiring)
        ids = [as_ids(name, column) for name, column in zip(_IDS, (source, target, label), strict=True)]
        params = elements.promoted(Params(*(as_weights(s, part) for part in (weights, initial, final))))
        arcs, states = ids[0].shape, s.shape(params.initial)
        if len(arcs) != 1 or len(states) != 1 or not states[0]:
            raise ValueError(
                f"source has an entry for each arc, and initial for each of at least one state, but their shapes are "
                f"{arcs} and {states}; for a batch, use vmap or stack"
            )
        require_size(states[0], arcs[0])
        has_epsilon = EPSILON in np.asarray(ids[2]) if is_concrete(ids[2]) else bool(has_epsilon)
        fields: list[Any] = [
            *ids,
            as_flags(np.ones(arcs, bool)),
            *params,
            Alphabet(alphabet),
            states[0],
            has_epsilon,
            s,
        ]
        machine = cls(*fields, None if stops is None else as_flags(stops))  # type: ignore[misc]
        machine._check_shapes()
        machine._check_indices()
        machine.check_weights()
        return machine._with_strays_spoilt()._with_skeleton()

    @property
    def has_backoff(self) -> bool:
        """Whether it has back-off arcs. It is static."""
        return self.stops is not None

    @property
    def params(self) -> Params:
        """`(weights, initial, final)`, for `grad` and Optax. `replace(**params._asdict())` puts them back."""
        return Params(self.weights, self.initial, self.final)

    @property
    def graph(self) -> Graph:
        """The arcs as a sparse matrix, in which padding weighs zero."""
        self.refuse_backoff()
        return Graph(self.source, self.target, self.semiring.masked(self.present, self.weights))

    def replace(self, **changes: Any) -> "Automaton":
        """A copy with some fields changed.

        Args:
            **changes: New values by field. A weight that is out of its dtype's range gets a warning.

        Returns:
            The new machine.

        Raises:
            ValueError: A shape does not fit the rest, a state or label is out of range, or back-off arcs break a rule.
        """
        s = as_semiring(changes.get("semiring", self.semiring))
        convert: dict[str, Any] = {"alphabet": Alphabet, "present": as_flags}
        convert["stops"] = lambda flags: None if flags is None else as_flags(flags)
        convert |= {name: functools.partial(as_ids, name, strict=False) for name in _IDS}
        convert |= dict.fromkeys(Params._fields, functools.partial(as_weights, s))
        changes = {name: convert[name](value) if name in convert else value for name, value in changes.items()}
        machine = dataclasses.replace(self, **changes)
        machine._check_shapes()
        if changes.keys() & {"source", "target", "label", "alphabet", "num_states"}:
            machine._check_indices()
        if "label" in changes and "has_epsilon" not in changes:
            has_epsilon = not is_concrete(machine.label) or bool(np.any(np.asarray(machine.label) == EPSILON))
            machine = dataclasses.replace(machine, has_epsilon=has_epsilon)
        if changes.keys() & ({*_IDS, "present", "stops"} if self.has_backoff else {"label", "stops"}):
            return machine._with_skeleton()
        # A new final weight may give a state a stop of its own.
        may_add_stops = self.has_backoff and "final" in changes and is_concrete(self.source, self.stops)
        return machine._with_skeleton() if may_add_stops else machine

    def to(self, semiring: Semiring) -> "Automaton":
        """The same probabilities over another semiring: Tropical is -ln p, and Boolean is p > 0.

        Args:
            semiring: The new one. A weight that is too small or too large for it gets a warning, unless it is traced.

        Returns:
            A machine with the same states and arcs.

        Raises:
            ValueError: A weight is invalid, or one of the semirings has no conversion through logarithms.
        """
        if as_semiring(semiring) == self.semiring:
            return self
        self.check_weights()
        params = Params(*converted(self.semiring, semiring, self.params, self.present))
        return dataclasses.replace(self, semiring=semiring, **params._asdict())

    def check_weights(self) -> Bool[Array, "*batch"]:
        """Raise on a weight that the semiring does not allow. Under a trace, return whether there is one."""
        anywhere, invalid = invalid_weights(self.semiring, self.present, self.params)
        if known_true(anywhere):
            places = ("the weight of arc", "the initial weight of state", "the final weight of state")
            for place, flags in zip(places, invalid, strict=True):
                for index in np.argwhere(np.asarray(flags)):
                    raise ValueError(f"{place} {index[-1]} is NaN, negative or otherwise outside {self.semiring!r}")
        return anywhere

    def require_single(self) -> None:
        if self.source.ndim > 1:
            raise ValueError(f"this function takes one machine, but got a batch of {len(self)}; index it, or use vmap")

    def refuse_backoff(self, purpose: str = "this function") -> None:
        """The guard of whatever does not honour back-off arcs."""
        if self.has_backoff:
            raise ValueError(
                f"{purpose} does not take a machine with back-off arcs; "
                "remove_backoff(machine) gives one with epsilons instead, and the same weight for every string"
            )

    def padded(self, num_states: int, num_arcs: int) -> "Automaton":
        """The same machine with useless states and absent arcs at the end, up to these sizes."""
        self.refuse_backoff()
        s, extra = self.semiring, (0, num_arcs - len(self.source))
        arcs: Any = {name: jnp.pad(getattr(self, name), extra) for name in ("source", "target", "label", "present")}
        params = Params(s.pad(self.weights, num_arcs), s.pad(self.initial, num_states), s.pad(self.final, num_states))
        return dataclasses.replace(self, num_states=num_states, **arcs, **params._asdict())

    def _check_shapes(self) -> None:
        arcs, states = self.source.shape, (*self.source.shape[:-1], self.num_states)
        for name in ("target", "label", "present", *Params._fields, *["stops"] * self.has_backoff):
            value = getattr(self, name)
            found = self.semiring.shape(value) if name in Params._fields else value.shape
            if found != (expected := states if name in ("initial", "final", "stops") else arcs):
                raise ValueError(f"{name} should have the shape {expected}, but has {found}")

    def _ranges(self) -> dict[str, range]:
        return {
            "source": range(self.num_states),
            "target": range(self.num_states),
            "label": range(-1, len(self.alphabet)),
        }

    def _check_indices(self) -> None:
        for name, allowed in self._ranges().items():
            if is_concrete(getattr(self, name), self.present):
                ids = np.asarray(getattr(self, name))
                stray = np.asarray(self.present) & ((ids < allowed.start) | (ids >= allowed.stop))
                if np.any(stray := stray & (ids != BACKOFF.value) if name == "label" else stray):
                    place = tuple(np.argwhere(stray)[0])
                    raise ValueError(
                        f"every {name} must be from {allowed.start} to {allowed.stop - 1}, "
                        f"but that of arc {place[-1]} is {ids[place]}"
                    )

    def _with_strays_spoilt(self) -> "Automaton":
        """A traced state or label that is out of range cannot raise, so its arc's weight becomes NaN."""
        ranges = self._ranges() | {"label": range(EPSILON if self.has_epsilon else 0, len(self.alphabet))}
        traced = [(ids, allowed) for name, allowed in ranges.items() if not is_concrete(ids := getattr(self, name))]
        if not traced:
            return self
        stray = functools.reduce(
            operator.or_, ((ids < allowed.start) | (ids >= allowed.stop) for ids, allowed in traced)
        )
        return dataclasses.replace(self, weights=jax.vmap(self.semiring.spoil)(stray, self.weights))

    def _with_skeleton(self) -> "Automaton":
        """The machine with `stops` and `skeleton` to suit its arcs, whose back-off is checked if they are concrete."""
        backs_off = self.has_backoff
        if is_concrete(self.label):
            backs_off = BACKOFF.value in np.asarray(self.label)
        if not backs_off:
            return dataclasses.replace(self, stops=None, skeleton=None)
        stops, arcs = self._own_stops(), (self.source, self.target, self.label, self.present)
        skeleton = None
        if is_concrete(arcs, stops):
            arrays = [np.asarray(array) for array in (*arcs, stops)]
            skeleton = self.skeleton if Skeleton(*arrays) == self.skeleton else shared_skeleton(*arrays)
        return dataclasses.replace(self, stops=stops, skeleton=skeleton)

    def _own_stops(self) -> Bool[Array, " states"]:
        final = self.final if is_concrete(self.final) else jax.lax.stop_gradient(self.final)
        if not is_concrete(final, self.stops):
            if self.stops is None:
                raise ValueError("traced final weights do not tell which states back off to stop; pass stops=")
            return self.stops
        with keeping_concrete(final):
            nonzero = ~np.asarray(self.semiring.is_zero(final))
        return as_flags(nonzero if self.stops is None else nonzero | np.asarray(self.stops))

    def __len__(self) -> int:
        """The number of machines in a batch."""
        if self.source.ndim < 2:
            raise TypeError("only a batch of machines has a length; see num_states")
        return self.source.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> "Automaton":
        """A machine of a batch, or a smaller batch."""
        size = len(self)
        if not isinstance(index, slice | jax.core.Tracer) and not -size <= operator.index(index) < size:
            raise IndexError(f"index {index} is out of range for a batch of {size} machines")
        chosen = jax.tree.map(lambda leaf: leaf[index], self)
        return chosen._with_skeleton() if self.has_backoff and self.skeleton is None else chosen

    def __repr__(self) -> str:
        *batch, arcs = np.shape(self.source) or (0,)
        sizes = f"{self.num_states} states, {arcs} arcs, {len(self.alphabet)} symbols"
        return f"Automaton({''.join(f'{size} x ' for size in batch)}{sizes}, {self.semiring!r})"

    def _repr_svg_(self) -> str | None:
        """The picture that a notebook shows."""
        from jaxsemiring.formats.drawing import preview  # Formats are built on this module.

        return preview(self)
