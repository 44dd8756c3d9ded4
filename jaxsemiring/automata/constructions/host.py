"""Machines on the host, the way there and back, and the small steps that constructions share."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.backoff.remove import remove_backoff
from jaxsemiring.automata.constructions import algebra
from jaxsemiring.automata.sums.normalise import push
from jaxsemiring.graphs.arrays import Flags, Ids, grouped
from jaxsemiring.numerics.double import widened
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import EPSILON, UNKNOWN, Alphabet, translation

_IDS = ("source", "target", "label")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class HostMachine:
    """The fields of an `Automaton` as NumPy arrays. Only weights that are being differentiated stay with JAX."""

    source: Ids
    target: Ids
    label: Ids
    present: Flags
    weights: Element
    initial: Element
    final: Element
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    semiring: Semiring = dataclasses.field(metadata={"static": True})
    stops: Flags | None = None

    @property
    def num_states(self) -> int:
        return algebra.length(self.initial)

    @property
    def params(self) -> Params:
        return Params(self.weights, self.initial, self.final)

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_arcs(self, source: Ids, target: Ids, label: Ids, weights: Element) -> Self:
        present = np.ones(len(source), bool)
        return self.replace(source=source, target=target, label=label, present=present, weights=weights)

    def with_states(self, initial: Element, final: Element) -> Self:
        return self.replace(initial=initial, final=final)

    def with_params(self, parts: Iterable[Element]) -> Self:
        return self.replace(**Params(*parts)._asdict())


def acceptor(source: Ids, target: Ids, label: Ids, initial: Flags, final: Flags, alphabet: Alphabet) -> HostMachine:
    """The Boolean machine with these arcs."""
    every = np.ones(len(source), bool)
    arcs: dict[str, Any] = {"source": source, "target": target, "label": label, "present": every, "weights": every}
    return HostMachine(**arcs, initial=initial, final=final, alphabet=alphabet, semiring=Boolean())


def to_host(machine: Automaton, purpose: str, *, backoff: bool = False) -> HostMachine:
    """One valid machine, with all its states and arcs. The absent arcs become loops on state 0.

    It may have back-off arcs only if the caller honours `backoff`.
    """
    require_untraced(checked_machine(machine, purpose, backoff=backoff), purpose)
    present = algebra.values(machine.present)
    params = jax.tree.map(lambda leaf: np.asarray(leaf) if is_concrete(leaf) else leaf, machine.params)
    arcs, initial, final = (algebra.is_valid(machine.semiring, part) for part in params)
    if not (arcs[present].all() and initial.all() and final.all()):
        lax.stop_gradient(machine).check_weights()
    ids = {name: np.where(present, algebra.values(getattr(machine, name)), 0).astype(int) for name in _IDS}
    flags = {"present": present, "stops": algebra.values(machine.stops)}
    return HostMachine(**ids, **params._asdict(), **flags, alphabet=machine.alphabet, semiring=machine.semiring)


def without_backoff(machine: Automaton, purpose: str) -> HostMachine:
    """`to_host`, with epsilons in place of any back-off arcs."""
    require_untraced(checked_machine(machine, purpose, backoff=True), purpose)
    return to_host(remove_backoff(machine), purpose)


def to_device(machine: HostMachine) -> Automaton:
    fields = vars(machine) | {name: getattr(machine, name).astype(np.int32, copy=False) for name in _IDS}
    fields["num_states"] = jax.tree.leaves(machine.initial)[0].shape[machine.source.ndim - 1]
    fields["has_epsilon"] = bool(np.any(machine.present & (machine.label == EPSILON)))
    result = jax.device_put(Automaton(**fields))
    return result.replace(stops=result.stops) if result.has_backoff else result  # That checks the back-off arcs.


def require_untraced(arrays: Any, purpose: str) -> None:
    """Refuse `jit` and `vmap`, but not `grad`, under which the numbers are known."""
    if not is_concrete(lax.stop_gradient(arrays)):
        raise ValueError(f"{purpose} changes a machine's shape, so it cannot run under jit or vmap; call it outside")


def all_to_host(machines: Iterable[Automaton], purpose: str, *, backoff: bool = False) -> list[HostMachine]:
    """At least one machine, over one semiring, all with their united alphabet.

    Back-off arcs stay if the caller honours `backoff`, and otherwise give way to epsilons.
    """
    if not isinstance(machines, Iterable | Automaton) or (isinstance(machines, Automaton) and machines.source.ndim < 2):
        raise ValueError(f"{purpose} takes a list of machines, but got {machines!r:.60}")
    hosted = [to_host(each, purpose, backoff=True) if backoff else without_backoff(each, purpose) for each in machines]
    if not hosted:
        raise ValueError(f"{purpose} needs at least one machine")
    for index, machine in enumerate(hosted):
        if machine.semiring != hosted[0].semiring:
            raise ValueError(
                f"{purpose} needs one semiring, but machine 0 is over {hosted[0].semiring!r} and machine {index} "
                f"over {machine.semiring!r}; convert with .to()"
            )
    return with_one_alphabet(hosted)


def with_one_alphabet(machines: Sequence[HostMachine]) -> list[HostMachine]:
    """The machines over the first of their alphabets that has every symbol, or else over all symbols sorted."""
    alphabets = list(dict.fromkeys(machine.alphabet for machine in machines))
    united = Alphabet.of(symbol for alphabet in alphabets for symbol in alphabet)
    united = next((alphabet for alphabet in alphabets if len(alphabet) == len(united)), united)
    return [with_alphabet(machine, united) for machine in machines]


def with_alphabet(machine: HostMachine, alphabet: Alphabet) -> HostMachine:
    """The machine with its labels matched by name. Arcs whose symbol the alphabet lacks become absent."""
    translated = translation(machine.alphabet, alphabet)[np.maximum(machine.label, EPSILON)]
    label = np.where(machine.label < 0, machine.label, translated).astype(int)
    present = machine.present & (label != UNKNOWN)
    return machine.replace(alphabet=alphabet, label=np.where(present, label, 0), present=present)


def side_by_side(machines: Sequence[HostMachine]) -> HostMachine:
    """One machine with the states and arcs of them all, in order. They have one semiring and one alphabet."""
    offsets = itertools.accumulate((machine.num_states for machine in machines), initial=0)
    moved = [
        machine.replace(source=machine.source + offset, target=machine.target + offset)
        for machine, offset in zip(machines, offsets, strict=False)
    ]
    return algebra.concatenate(moved)


def merged(machine: HostMachine) -> HostMachine:
    """Parallel arcs added into one. The arcs are then sorted by source, label and target."""
    groups, first = grouped(machine.source, machine.label, machine.target)
    weights = algebra.sums(machine.semiring, machine.weights, groups, len(first))
    return machine.with_arcs(machine.source[first], machine.target[first], machine.label[first], weights)


def pushed(machine: HostMachine) -> HostMachine:
    """`push`, which here raises on a machine that defines no distribution even while it is being differentiated."""
    result = push(to_device(machine))
    if not is_concrete(machine) and not algebra.is_valid(machine.semiring, result.initial).all():
        push(to_device(algebra.values(machine)))  # Under a trace the failure is only a NaN. This call names it.
    return to_host(result, "push")


def nonzero(machine: HostMachine) -> Params:
    """Which arcs, initial weights and final weights are there, and not zero."""
    arcs, initial, final = (~algebra.is_zero(machine.semiring, part) for part in machine.params)
    return Params(arcs & machine.present, initial, final)


def support(machine: HostMachine) -> HostMachine:
    """The Boolean machine of the weights that are not zero."""
    return machine.replace(semiring=Boolean()).with_params(nonzero(machine))


def spelled(machine: HostMachine, labels: Ids) -> list[str]:
    return [machine.alphabet[label] for label in labels]


def in_doubles(machine: HostMachine) -> HostMachine:
    """The weights in float64, so that a long computation is rounded only once. Not while being differentiated."""
    return widened(machine) if is_concrete(machine) else machine


def rounded_like(original: HostMachine, machine: HostMachine) -> HostMachine:
    """The machine's weights in the dtypes of the original's. Raises if one is out of their range."""
    s, parts = machine.semiring, []
    dtypes = jax.tree.map(lambda *leaves: jnp.result_type(*leaves), *original.params)
    for exact in machine.params:
        with np.errstate(over="ignore"):
            parts.append(jax.tree.map(lambda leaf, dtype: leaf.astype(dtype), exact, dtypes))
        algebra.require_in_range(s, parts[-1], algebra.is_extreme(s, exact))
    return machine.with_params(parts)


def resolution(machine: HostMachine) -> float:
    """The relative spacing of the coarsest floats among the weights, or of doubles if there are none."""
    dtypes = [dtype for leaf in jax.tree.leaves(machine.params) if (dtype := elements.float_dtype(leaf)) is not None]
    return max(float(jnp.finfo(dtype).eps) for dtype in [*dtypes, float])
