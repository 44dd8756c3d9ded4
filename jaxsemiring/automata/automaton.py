"""The weighted finite-state automaton, as a pytree."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.literals import (
    MAX_ARCS,
    require_size,
    stack_weights,
    state_numbers,
    warn_if_out_of_range,
    warn_of_loss,
)
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, known_true
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.real import Real
from jaxsemiring.strings.alphabet import EPSILON, Alphabet

Arc = tuple[int, int, str | None, Any]


class Params(NamedTuple):
    """A machine's weights."""

    weights: Element
    initial: Element
    final: Element


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Automaton:
    """A weighted acceptor. It may be nondeterministic and unnormalised, and have epsilons and several initial states.

    >>> Automaton.from_arcs([(0, 1, "a", 0.5), (1, 1, None, 0.2)], initial={0: 1.0}, final={0: 0.5, 1: 0.8})
    Automaton(2 states, 2 arcs, 1 symbols, Real())
    """

    source: Int[Array, " arcs"]
    target: Int[Array, " arcs"]
    label: Int[Array, " arcs"]
    """An index into `alphabet`, or -1 for epsilon."""
    present: Bool[Array, " arcs"]
    """Arcs that are not present are padding, whatever their weight."""
    weights: Element
    initial: Element
    final: Element
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    num_states: int = dataclasses.field(metadata={"static": True})
    has_epsilon: bool = dataclasses.field(metadata={"static": True})
    semiring: Semiring = dataclasses.field(metadata={"static": True})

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
        """
        s = _as_semiring(Real() if semiring is None else semiring)
        arcs = list(itertools.islice(arcs, MAX_ARCS + 1))
        require_size(num_arcs=len(arcs))
        for index, arc in enumerate(arcs):
            if len(arc) != 4:
                raise ValueError(f"arc {index} should be (source, target, symbol, weight), but is {arc!r}")
        source, target, symbols, weights = (list[Any](arc[field] for arc in arcs) for field in range(4))
        used = (symbol for symbol in symbols if symbol is not None)
        alphabet = Alphabet.of(used) if alphabet is None else Alphabet(alphabet)
        label = np.array([EPSILON if symbol is None else alphabet.id_of(symbol) for symbol in symbols], np.int32)
        states, num_states = state_numbers([source, target, list(initial), list(final)], num_states)
        params = stack_weights(
            s,
            [weights, list(initial.values()), list(final.values())],
            [np.arange(len(arcs)), *states[2:]],
            [len(arcs), num_states, num_states],
        )
        fields = jax.device_put([*states[:2], label, np.ones(len(arcs), bool), *params])
        fields += [alphabet, num_states, EPSILON in label, s]
        machine = cls(*fields)
        machine.check_weights()
        return machine

    @property
    def params(self) -> Params:
        """`(weights, initial, final)`, for `grad` and Optax. `replace(**params._asdict())` puts them back."""
        return Params(self.weights, self.initial, self.final)

    @property
    def graph(self) -> Graph:
        """The arcs as a sparse matrix, in which padding weighs zero."""
        return Graph(self.source, self.target, self.semiring.masked(self.present, self.weights))

    def replace(self, **changes: Any) -> "Automaton":
        """A copy with some fields changed.

        Args:
            **changes: New values by field. A weight that is out of its dtype's range gets a warning.

        Returns:
            The new machine.

        Raises:
            ValueError: A shape does not fit the rest, or a state or label is out of range.
        """
        s = _as_semiring(changes.get("semiring", self.semiring))
        convert = {"alphabet": Alphabet, "present": lambda flags: jnp.asarray(flags, bool)}
        convert |= dict.fromkeys(("source", "target", "label"), lambda ids: jnp.asarray(ids, jnp.int32))
        convert |= dict.fromkeys(Params._fields, functools.partial(_as_weights, s))
        changes = {name: convert[name](value) if name in convert else value for name, value in changes.items()}
        machine = dataclasses.replace(self, **changes)
        machine._check_shapes()
        if changes.keys() & {"source", "target", "label", "alphabet", "num_states"}:
            machine._check_indices()
        if "label" in changes and "has_epsilon" not in changes:
            has_epsilon = not is_concrete(machine.label) or bool(np.any(np.asarray(machine.label) == EPSILON))
            machine = dataclasses.replace(machine, has_epsilon=has_epsilon)
        return machine

    def to(self, semiring: Semiring) -> "Automaton":
        """The same probabilities over another semiring: Tropical is -ln p, and Boolean is p > 0.

        Args:
            semiring: The new one. A weight that is too small or too large for it gets a warning, unless it is traced.

        Returns:
            A machine with the same states and arcs.

        Raises:
            ValueError: A weight is invalid, or one of the semirings has no conversion through logarithms.
        """
        if _as_semiring(semiring) == self.semiring:
            return self
        self.check_weights()
        converted, lost = _convert(self.semiring, semiring, self.present, self.params)
        if is_concrete(lost) and (log := float(lost)):
            weight = f"{math.exp(log):g}" if abs(log) < 700 else f"exp({log:g})"
            warn_of_loss(weight, elements.float_dtype(converted))
        return dataclasses.replace(self, semiring=semiring, **converted._asdict())

    def check_weights(self) -> Bool[Array, "*batch"]:
        """Raise on a weight that the semiring does not allow. Under a trace, return whether there is one."""
        anywhere, invalid = _invalid_weights(self.semiring, self.present, self.params)
        if known_true(anywhere):
            places = ("the weight of arc", "the initial weight of state", "the final weight of state")
            for place, flags in zip(places, invalid, strict=True):
                for index in np.argwhere(np.asarray(flags)):
                    raise ValueError(f"{place} {index[-1]} is NaN, negative or otherwise outside {self.semiring!r}")
        return anywhere

    def require_single(self) -> None:
        if self.source.ndim > 1:
            raise ValueError(f"this function takes one machine, but got a batch of {len(self)}; index it, or use vmap")

    def padded(self, num_states: int, num_arcs: int) -> "Automaton":
        """The same machine with useless states and absent arcs at the end, up to these sizes."""
        s, extra = self.semiring, (0, num_arcs - len(self.source))
        arcs: Any = {name: jnp.pad(getattr(self, name), extra) for name in ("source", "target", "label", "present")}
        params = Params(s.pad(self.weights, num_arcs), s.pad(self.initial, num_states), s.pad(self.final, num_states))
        return dataclasses.replace(self, num_states=num_states, **arcs, **params._asdict())

    def _check_shapes(self) -> None:
        arcs, states = self.source.shape, (*self.source.shape[:-1], self.num_states)
        for name in ("target", "label", "present", *Params._fields):
            value = getattr(self, name)
            found = self.semiring.shape(value) if name in Params._fields else value.shape
            if found != (expected := states if name in ("initial", "final") else arcs):
                raise ValueError(f"{name} should have the shape {expected}, but has {found}")

    def _check_indices(self) -> None:
        states = range(self.num_states)
        for name, allowed in {"source": states, "target": states, "label": range(-1, len(self.alphabet))}.items():
            if is_concrete(getattr(self, name), self.present):
                ids = np.asarray(getattr(self, name))[np.asarray(self.present)]
                if np.any((ids < allowed.start) | (ids >= allowed.stop)):
                    raise ValueError(f"every {name} must be from {allowed.start} to {allowed.stop - 1}")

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
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __repr__(self) -> str:
        *batch, arcs = np.shape(self.source) or (0,)
        sizes = f"{self.num_states} states, {arcs} arcs, {len(self.alphabet)} symbols"
        return f"Automaton({''.join(f'{size} x ' for size in batch)}{sizes}, {self.semiring!r})"

    def _repr_svg_(self) -> str | None:
        """The picture that a notebook shows."""
        from jaxsemiring.formats.drawing import preview  # Formats are built on this module.

        return preview(self)


def _as_semiring(semiring: Any) -> Semiring:
    if not isinstance(semiring, Semiring):
        raise ValueError(f"expected a semiring such as Real() or Log(), but got {semiring!r}")
    return semiring


def _as_weights(s: Semiring, given: Any) -> Element:
    weights = s.as_element(given)
    if isinstance(given, np.ndarray | list | tuple) and isinstance(weights, jax.Array) and is_concrete(given):
        with jax.ensure_compile_time_eval():
            warn_if_out_of_range(np.asarray(given, float), s.zeros((), weights.dtype))
    return weights


@program(light=True)
def _convert(old: Semiring, new: Semiring, present: Array, params: Params) -> tuple[Params, Float[Array, ""]]:
    """The converted weights, and the logarithm of one that they cannot hold, or 0 if there is none."""
    logs = [old.to_log(part) for part in params]
    converted = Params(*map(new.from_log, logs))
    lost = jnp.zeros((), logs[0].dtype)
    always = jnp.bool(True)
    for log, weights, is_present in zip(logs, converted, (present, always, always), strict=True):
        is_lost = is_present & jnp.isfinite(log) & _is_out_of_range(new, weights, log.ndim)
        lost = jnp.where(is_lost.any(), jnp.max(log, where=is_lost, initial=-jnp.inf), lost)
    return converted, jax.lax.stop_gradient(lost)


def _is_out_of_range(s: Semiring, weights: Element, ndim: int) -> Bool[Array, "*shape"]:
    """Which elements have underflowed or overflowed in a part that holds a plain weight, as Real and Viterbi do."""
    flags = jnp.zeros(s.shape(weights), bool)
    parts = map(jax.tree.leaves, (weights, s.zeros_like(weights), s.ones_like(weights)))
    for leaf, zero, one in zip(*parts, strict=True):
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            is_extreme = (leaf < jnp.finfo(leaf.dtype).tiny) | (leaf == jnp.inf)
            flags |= (is_extreme & (zero == 0) & (one == 1)).any(range(ndim, leaf.ndim))
    return flags


@program(light=True)
def _invalid_weights(s: Semiring, present: Array, params: Params) -> tuple[Array, Params]:
    flags = Params(present & ~s.is_valid(params.weights), ~s.is_valid(params.initial), ~s.is_valid(params.final))
    return flags.weights.any(-1) | flags.initial.any(-1) | flags.final.any(-1), flags
