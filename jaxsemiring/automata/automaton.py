"""The weighted finite-state automaton, as a pytree."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsemiring.automata.backoff.skeleton import Skeleton, shared_skeleton
from jaxsemiring.automata.literals import as_flags, as_ids, label_of, require_size, state_numbers
from jaxsemiring.automata.weights import Params, invalid_weights
from jaxsemiring.events.labels import BACKOFF, Label
from jaxsemiring.graphs.arrays import MAX_ARCS, only
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics.staging import held_still, is_concrete, keeping_concrete, known_true, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.models import Stackable
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.weights import as_semiring, as_weights, converted, stack_weights
from jaxsemiring.status import or_nan
from jaxsemiring.strings.alphabet import EPSILON, Alphabet

Arc = tuple[int, int, str | Label | None, Any]

_IDS = ("source", "target", "label")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Automaton(Stackable):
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

    noun = "machine"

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
        """A machine from a list of arcs. Costs O(states + arcs).

        Args:
            arcs: Tuples `(source, target, symbol, weight)`, which keep their order. States are whole numbers from 0.
                The symbol is a string, None for epsilon, or `BACKOFF` for a back-off arc. The weight may be traced.
            initial: The initial weight of each state that has one.
            final: The final weight of each state that has one. Such a state never backs off to stop.
            semiring: That of which the weights are elements. By default `Real()`.
            alphabet: The symbols, in order. By default those of the arcs, sorted.
            num_states: By default, one more than the largest state named.

        Returns:
            The machine.

        Raises:
            ValueError: An arc is malformed, a symbol is not in `alphabet`, a weight is outside the semiring or its
                dtype's range, or back-off arcs form a cycle or share a state.
            TooLargeError: The machine is past the limit on states or arcs.

        >>> Automaton.from_arcs([(0, 1, "a", 0.5), (1, 0, "b", 0.25)], initial={0: 1.0}, final={0: 0.5})
        Automaton(2 states, 2 arcs, 2 symbols, Real())
        """
        s = as_semiring(Real() if semiring is None else semiring)
        arcs = list(itertools.islice(arcs, MAX_ARCS + 1))
        require_size(num_arcs=len(arcs))
        for index, arc in enumerate(arcs):
            if len(arc) != 4:
                raise ValueError(f"arc {index} should be (source, target, symbol, weight), but is {arc!r}")
        source, target, symbols, weights = (list[Any]([arc[field] for arc in arcs]) for field in range(4))
        distinct = dict.fromkeys(symbols)
        used = (symbol for symbol in distinct if symbol is not None and symbol is not BACKOFF)
        alphabet = Alphabet.of(used) if alphabet is None else Alphabet(alphabet)
        labels = {symbol: label_of(symbol, alphabet) for symbol in distinct}
        label = np.array([labels[symbol] for symbol in symbols], np.int32)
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
        source, target, label = map(as_ids, _IDS, (source, target, label))
        params = elements.promoted(Params(*(as_weights(s, part) for part in (weights, initial, final))))
        arcs, states = source.shape, s.shape(params.initial)
        if len(arcs) != 1 or len(states) != 1 or not states[0]:
            raise ValueError(
                f"source has an entry for each arc, and initial for each of at least one state, but their shapes are "
                f"{arcs} and {states}; for a batch, use vmap or stack"
            )
        require_size(states[0], arcs[0])
        machine = cls(
            source=source,
            target=target,
            label=label,
            present=as_flags(np.ones(arcs, bool)),
            **params._asdict(),
            alphabet=Alphabet(alphabet),
            num_states=states[0],
            has_epsilon=_has_epsilon(label, if_traced=bool(has_epsilon)),
            semiring=s,
            stops=None if stops is None else as_flags(stops),
        )
        machine._check_shapes()
        machine.check_weights()
        return machine._with_checked_ids()._with_skeleton()

    @property
    def has_backoff(self) -> bool:
        """Whether it has back-off arcs. It is static."""
        return self.stops is not None

    @property
    def batch(self) -> tuple[int, ...]:
        return self.source.shape[:-1]

    @property
    def known_labels(self) -> Int[Any, " arcs"] | None:
        """The arcs' labels, if the host can read them. Those of a back-off machine are static."""
        if is_concrete(self.label):
            return self.label
        return None if self.skeleton is None else self.skeleton.label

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
        """A copy with some fields changed. Changing the weights costs nothing more, and they may be traced.

        Args:
            **changes: New values by field. A traced state or label that is out of range makes its arc's weight NaN.

        Returns:
            The new machine.

        Raises:
            ValueError: A shape does not fit the rest, a state, label or weight is out of range, or back-off arcs
                break a rule.

        >>> Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5}).replace(weights=[0.25]).weights.tolist()
        [0.25]
        """
        s = as_semiring(changes.get("semiring", self.semiring))
        machine = dataclasses.replace(self, **{name: _as_field(name, value, s) for name, value in changes.items()})
        machine._check_shapes()
        if "label" in changes and "has_epsilon" not in changes:
            machine = dataclasses.replace(machine, has_epsilon=_has_epsilon(machine.label, if_traced=True))
        if changes.keys() & {*_IDS, "present", "alphabet", "num_states"}:
            machine = machine._with_checked_ids(self.has_backoff)

        decide_backoff = {"label", "stops"}
        if self.has_backoff:
            decide_backoff |= {"source", "target", "present"}
            if is_concrete(self.source, self.stops):
                decide_backoff.add("final")  # A new final weight may give a state a stop of its own.
        return machine._with_skeleton() if changes.keys() & decide_backoff else machine

    def to(self, semiring: Semiring) -> "Automaton":
        """The same probabilities over another semiring: Tropical is -ln p, and Boolean is p > 0.

        Args:
            semiring: The new one.

        Returns:
            A machine with the same states and arcs.

        Raises:
            ValueError: A weight is invalid, or too small or too large for the new semiring; under a trace it becomes
                NaN. Or one of the semirings has no conversion through logarithms.

        >>> from jaxsemiring import Tropical
        >>> Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5}).to(Tropical()).weights.tolist()
        [0.693...]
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

    def refuse_backoff(self, purpose: str = "this function") -> None:
        """The guard of whatever does not honour back-off arcs."""
        if self.has_backoff:
            raise ValueError(
                f"{purpose} does not take a machine with back-off arcs; "
                "remove_backoff(machine) gives one with epsilons instead, and the same weight for every string"
            )

    def _check_shapes(self) -> None:
        arcs, states = self.source.shape, (*self.source.shape[:-1], self.num_states)
        shapes = dict.fromkeys(("target", "label", "present", "weights"), arcs)
        shapes |= dict.fromkeys(("initial", "final", "stops") if self.has_backoff else ("initial", "final"), states)
        for name, expected in shapes.items():
            value = getattr(self, name)
            found = self.semiring.shape(value) if name in Params._fields else value.shape
            if found != expected:
                raise ValueError(f"{name} should have the shape {expected}, but has {found}")

    def _with_checked_ids(self, backs_off: bool = False) -> "Automaton":
        """A state or a label that is out of range raises. If it is traced, its arc's weight becomes NaN."""
        weights = self.weights
        for name in _IDS:
            ids, present = on_host((getattr(self, name), self.present))
            is_known, is_label = is_concrete(ids, present), name == "label"
            first = EPSILON if is_label and (is_known or self.has_epsilon) else 0
            last = (len(self.alphabet) if is_label else self.num_states) - 1
            is_stray = present & ((ids < first) | (ids > last))
            if is_label and (is_known or backs_off):
                is_stray &= ids != BACKOFF.value
            if not is_known:
                weights = or_nan(is_stray, weights)
            elif is_stray.any():
                arc = np.argwhere(is_stray)[0, -1]
                raise ValueError(
                    f"every {name} must be from {first} to {last}, but that of arc {arc} is {ids[is_stray][0]}"
                )
        return dataclasses.replace(self, weights=weights)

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
            # The old one is kept if it is equal, with all that has been worked out from it.
            skeleton = self.skeleton if Skeleton(*arrays) == self.skeleton else shared_skeleton(*arrays)
        return dataclasses.replace(self, stops=stops, skeleton=skeleton)

    def _own_stops(self) -> Bool[Array, " states"]:
        """The states that had a stop of their own, and those whose final weight is known not to be zero."""
        # Under `grad` alone the values are known, once the derivative is dropped.
        final = held_still(self.final)
        if not is_concrete(final, self.stops):
            if self.stops is None:
                raise ValueError("traced final weights do not tell which states back off to stop; pass stops=")
            return self.stops
        with keeping_concrete(final):
            nonzero = ~np.asarray(self.semiring.is_zero(final))
        return as_flags(nonzero if self.stops is None else nonzero | np.asarray(self.stops))

    def __getitem__(self, index: int | slice) -> "Automaton":
        """A machine of a batch, or a smaller batch."""
        chosen = super().__getitem__(index)
        return chosen._with_skeleton() if self.has_backoff and self.skeleton is None else chosen

    def __repr__(self) -> str:
        *batch, arcs = np.shape(self.source) or (0,)
        sizes = f"{self.num_states} states, {arcs} arcs, {len(self.alphabet)} symbols"
        return f"Automaton({''.join(f'{size} x ' for size in batch)}{sizes}, {self.semiring!r})"


def _has_epsilon(label: Int[Array, "..."], if_traced: bool) -> bool:
    return EPSILON in np.asarray(label) if is_concrete(label) else if_traced


def _as_field(name: str, value: Any, s: Semiring) -> Any:
    """What a user gave for a field, as the machine holds it."""
    if name in Params._fields:
        return as_weights(s, value)
    if name in _IDS:
        return as_ids(name, value, strict=False)
    if name in ("present", "stops") and value is not None:
        return as_flags(value)
    return Alphabet(value) if name == "alphabet" else value
