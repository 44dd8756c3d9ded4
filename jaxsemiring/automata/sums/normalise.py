"""New weights on the same arcs, under which every state's choices sum to 1."""

import dataclasses
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.prepared import Prepared, answer_for, own_weights, prepare, rounded, validity
from jaxsemiring.automata.sums.distribution import Distribution, as_given, distribution
from jaxsemiring.automata.sums.totals import in_logs
from jaxsemiring.automata.weights import choosers, split_choices
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.linalg.graph import Graph, reaching
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.ranges import is_extreme
from jaxsemiring.semirings.weights import from_real, probabilistic, shares
from jaxsemiring.status import Status, first_failure, or_nan


def push(machine: Automaton) -> Automaton:
    """The same distribution, with every useful state's arcs and final weight summing to 1, and so a pathsum of 1.

    This is weight pushing (Mohri 1997), and costs one pathsum.

    Args:
        machine: One machine, over a probabilistic semiring such as `Real` or `Log`.

    Returns:
        A machine with the same arcs and semiring. With back-off arcs, what sums to 1 is all that a state may read next,
            and its stop. Under a trace, NaN weights stand for the errors below.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.
        ValueError: A weight is invalid, a new one is too small for `Real`, or the semiring is not probabilistic.

    >>> push(Automaton.from_arcs([(0, 0, "a", 0.25)], {0: 2.0}, {0: 3.0})).final.tolist()
    [0.75]
    """
    params, status = pushed_weights(machine, checked_machine(machine, backoff=True).semiring, "push")
    params = answer_for(machine, status, params)
    if machine.semiring.linear and is_concrete(params) and any(np.isnan(part).any() for part in on_host(params)):
        raise ValueError(f"a pushed weight is out of range for {machine.semiring!r}; convert with .to(Log())")
    return dataclasses.replace(machine, **params._asdict())


def pushed_weights(machine: Automaton, s: Semiring, purpose: str) -> tuple[Params, Int[Array, ""]]:
    """The weights of `push(machine)` as elements of `s`, and the machine's status."""
    params, status = _push(prepare(machine, purpose), rounded(machine) if machine.has_backoff else None, s)
    return own_weights(machine, params), status


@double
def _push(prepared: Prepared, with_backoff: Automaton | None, s: Semiring) -> tuple[Params, Int[Array, ""]]:
    solved = distribution(prepared, reweight=with_backoff is None)
    if with_backoff is None:
        return _pushed(prepared.machine, solved, s), solved.status
    return _pushed_with_backoff(with_backoff, solved, s), solved.status


@program(light=True)
def _pushed(machine: Automaton, solved: Distribution, s: Semiring) -> Params:
    return _from_logs(s, solved.pushed(machine), machine)


@program(light=True)
def _pushed_with_backoff(own: Automaton, solved: Distribution, s: Semiring) -> Params:
    """Each state's weights in units of its sum. Along a chain of back-off arcs those units cancel."""
    logs, sums = in_logs(own), solved.backward[: own.num_states]
    # A state whose own sum is infinite may still be backed off to, for the symbols that are harmless.
    unit = jnp.where(sums == -jnp.inf, 0, sums)
    ahead = jnp.where(own.label == BACKOFF.value, unit[own.target], sums[own.target])
    pushed = Params(
        weights=logspace.times(logs.weights, ahead - unit[own.source]),
        initial=logspace.times(logs.initial, logspace.over(sums, solved.log_pathsum)),
        final=logs.final - unit,
    )
    # An infinite weight leads where no string goes, or the pathsum would be infinite too.
    finite = (jnp.where(jnp.isinf(part), -jnp.inf, part) for part in pushed)
    return _from_logs(s, finite, own)


def _from_logs(s: Semiring, logs: Iterable[Array], machine: Automaton) -> Params:
    """Float64 logarithms as weights. A plain one that the machine's dtype cannot hold becomes NaN."""

    def weights(log: Array) -> Element:
        found = s.from_log(log)
        if not s.linear:
            return found
        return or_nan(jnp.isfinite(log) & is_extreme(as_given(found, machine)), found)

    return as_given(Params(*map(weights, logs)), machine)


def uniform(machine: Automaton, s: Semiring | None = None) -> Automaton:
    """`jaxsemiring.uniform`, for an automaton. The result is over `s`, if that is given."""
    checked_machine(machine, "uniform")
    s = s or probabilistic(machine.semiring)
    params, status = _uniform(rounded(machine), s)
    return dataclasses.replace(
        machine, semiring=s, **answer_for(machine, status, own_weights(machine, params))._asdict()
    )


@program(light=True)
def _uniform(machine: Automaton, s: Semiring) -> tuple[Params, Int[Array, ""]]:
    useful = useful_parts(machine)
    dtype = elements.float_dtype(machine.params) or jnp.result_type(float)
    even = shares(jnp.concatenate(useful).astype(dtype), choosers(machine), machine.num_states + 1)
    status = first_failure(validity(machine), (~useful.initial.any(), Status.INFEASIBLE))
    return Params(*(from_real(s, part) for part in split_choices(even, machine))), status


def useful_parts(machine: Automaton) -> Params:
    """Which arcs, initial weights and final weights lie on some path of nonzero weight."""
    s = machine.semiring
    arcs = Graph(machine.source, machine.target, machine.present & ~s.is_zero(machine.weights))
    initial, final = ~s.is_zero(machine.initial), ~s.is_zero(machine.final)
    useful: Bool[Array, " states"] = reaching(arcs, final) & reaching(arcs.reversed(), initial)
    return Params(arcs.weights & useful[arcs.source] & useful[arcs.target], initial & useful, final & useful)
