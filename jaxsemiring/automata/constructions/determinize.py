"""The weighted subset construction."""

import collections
import contextlib
import math
from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host, logs
from jaxsemiring.automata.constructions.ambiguity import ambiguous_word
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.pairs import pairs
from jaxsemiring.automata.constructions.remove_epsilon import epsilon_free
from jaxsemiring.automata.constructions.sequentiality import drift_of
from jaxsemiring.errors import NotSequentialError, TooLargeError
from jaxsemiring.graphs.arrays import Floats, Ids, Index, require_room, run_starts
from jaxsemiring.graphs.search import on_cycles
from jaxsemiring.numerics.staging import static_count

MAX_STATES = 10_000

_LARGEST_SQUARE = 1_000_000  # Arcs. Past this, testing for a sequential form is slower than trying to build one.
_MOST_MEMBERS = 50_000_000


def determinize(machine: Automaton, max_states: int = MAX_STATES) -> Automaton:
    """A deterministic machine with the same string weights.

    This is the weighted subset construction of Mohri, "Finite-state transducers in language and speech processing"
    (1997). Each state of the result costs a sort of the arcs of the states that it stands for, and there can be
    exponentially many. It has no derivative.

    Args:
        machine: A machine without back-off arcs, which may be ambiguous. Its semiring must be probabilistic, as `Real`
            and `Log` are, or keep the best probability, as `Tropical`, `Viterbi` and `Boolean` do.
        max_states: The most states that are built before giving up. A machine that is deterministic once its epsilons
            are removed is not held to it.

    Returns:
        A trim machine with one initial state, no epsilons, and at most one arc per state and symbol.

    Raises:
        NotSequentialError: The machine is unambiguous and has no deterministic form. The message has strings that
            show it.
        TooLargeError: The result has more than `max_states` states, and perhaps infinitely many.
        DivergenceError: Some string has an infinite weight.
        ValueError: The semiring does not serve, the machine has back-off arcs, or the call is under `jit`, `vmap` or
            `grad`.

    >>> twice = Automaton.from_arcs([(0, 1, "a", 0.25), (0, 2, "a", 0.5)], {0: 1.0}, {1: 1.0, 2: 1.0})
    >>> determinize(twice).weights.tolist()
    [0.75]
    """
    original = host.to_host(machine, "determinize")
    return host.to_device(host.rounded_like(original, determinized(original, max_states)))


def determinized(machine: HostMachine, max_states: int, purpose: str = "determinize") -> HostMachine:
    """`determinize`, on the host and not yet rounded. A machine that is deterministic already may be of any size."""
    static_count(max_states, "max_states", 1)
    logs.require_constant(machine, purpose)
    add, rounding = logs.addition(machine.semiring, purpose), logs.Tolerance.of(machine)
    machine = epsilon_free(machine)
    has_one_start = host.nonzero(machine).initial.sum() == 1
    if has_one_start and run_starts(machine.source, machine.label).all():  # The arcs are sorted by these two.
        return machine
    _require_sequential(machine, rounding)
    subsets = _Subsets(machine, rounding, max_states)
    return logs.from_logs(_subset_machine(logs.to_logs(machine), add, subsets))


def subset_automaton(machine: HostMachine, max_states: int) -> tuple[HostMachine, list[Ids]]:
    """The deterministic form of a trim, epsilon-free machine's support, and the states that each of its own stands for.

    Its start is 0, and the empty subset is left out.
    """
    support = host.support(machine)
    subsets = _Subsets(support, logs.Tolerance.of(support), max_states)
    result = _subset_machine(logs.to_logs(support), np.maximum, subsets)
    return logs.from_logs(result), [subset.states for subset in subsets.found]


def _require_sequential(machine: HostMachine, rounding: logs.Tolerance) -> None:
    """Refuse an unambiguous machine on which the construction would never end. Others are simply tried."""
    on_cycle = on_cycles(machine.source, machine.target, machine.num_states)
    if not np.any(logs.to_logs(machine).weights[on_cycle]):
        return  # Only the weights on cycles can drift.
    with contextlib.suppress(TooLargeError):
        square = pairs(machine, machine, _LARGEST_SQUARE)
        if ambiguous_word(machine, square) is None:
            _, drift, witness = drift_of(machine, square, rounding.noise)
            if witness is not None:
                u, v, x, y = (f"{word!r:.60}" for word in witness)
                raise NotSequentialError(
                    f"no deterministic machine has these weights: after {u}, each repeat of {v} moves the endings {x} "
                    f"and {y} apart, by {drift:.3g} nats per symbol; use the machine as it is, or try its reverse"
                )


class _Subset(NamedTuple):
    """The states that a prefix leads to, and the logarithm of each one's share of its weight."""

    states: Ids
    residuals: Floats


class _Subsets:
    """Numbers the subsets. Two are one if they have the same states and every residual agrees within a tolerance.

    Residuals are compared as logarithms, so a share that keeps shrinking never passes for one that has settled.
    Taking one subset for another then changes the weight of any ending by no more than the tolerance.
    """

    def __init__(self, machine: HostMachine, rounding: logs.Tolerance, max_states: int) -> None:
        self.rounding, self.max_states, self.members = rounding, max_states, 0
        self.found: list[_Subset] = []
        self.cells: dict[tuple[bytes, int], list[int]] = collections.defaultdict(list)
        self.alone = np.full(machine.num_states, -1)
        self.mix = np.random.default_rng(0).uniform(0.5, 1.5, machine.num_states)

    def number(self, subset: _Subset, tolerance: float) -> int:
        # Subsets that agree have nearly the same weighted mean of residuals, so they are in one cell or its neighbours.
        mix, states = self.mix[subset.states], subset.states.tobytes()
        cell = math.floor(subset.residuals @ mix / mix.sum() / self.rounding.noise)
        for near in (cell, cell - 1, cell + 1):
            for number in self.cells.get((states, near), ()):
                if np.abs(self.found[number].residuals - subset.residuals).max() <= tolerance:
                    return number
        self._make_room(len(mix))
        self.cells[states, cell].append(len(self.found))
        if len(mix) == 1:
            self.alone[subset.states] = len(self.found)
        self.found.append(_Subset(subset.states.copy(), subset.residuals.copy()))
        return len(self.found) - 1

    def numbers(self, members: _Subset, starts: Ids, tolerances: Floats) -> Ids:
        """The numbers of many subsets, laid end to end."""
        ends = np.append(starts[1:], [len(members.states)])
        numbers = np.where(ends - starts == 1, self.alone[members.states[starts]], -1)
        for index in np.flatnonzero(numbers < 0):
            part = slice(starts[index], ends[index])
            numbers[index] = self.number(_Subset(members.states[part], members.residuals[part]), tolerances[index])
        return numbers

    def _make_room(self, members: int) -> None:
        self.members += members
        if len(self.found) == self.max_states:
            raise TooLargeError(
                f"the deterministic machine has more than max_states={self.max_states:,} states, and may have no end "
                "of them; raise max_states, or use the machine as it is"
            )
        if self.members > _MOST_MEMBERS:
            raise TooLargeError(f"the subsets hold more than {_MOST_MEMBERS:,} states in all; use the machine as it is")


def _subset_machine(machine: HostMachine, add: np.ufunc, subsets: _Subsets) -> HostMachine:
    """Mohri's construction, on a machine whose weights are logarithms."""
    starts = np.flatnonzero(np.isfinite(machine.initial))
    start_weight = add.reduce(machine.initial[starts])
    subsets.number(_Subset(starts, machine.initial[starts] - start_weight), tolerance=0)

    by_source = Index(machine.source)
    arcs, final, num_arcs = [], [], 0
    for source, subset in enumerate(subsets.found):  # The list grows as subsets are found.
        final.append(add.reduce(subset.residuals + machine.final[subset.states]))
        target, label, weights = _arcs_from(subset, machine, by_source, add, subsets)
        arcs.append((np.full(len(label), source), target, label, weights))
        num_arcs += len(label)
        require_room(num_arcs)

    initial = np.where(np.arange(len(final)) == 0, start_weight, -np.inf)
    return machine.with_arcs(*algebra.concatenate(arcs)).with_states(initial, np.array(final))


def _arcs_from(
    subset: _Subset, machine: HostMachine, by_source: Index, add: np.ufunc, subsets: _Subsets
) -> tuple[Ids, Ids, Floats]:
    """The target, label and weight of one arc for each symbol that a member of the subset reads."""
    member, arc = by_source.find(subset.states)
    order = np.lexsort((machine.target[arc], machine.label[arc]))
    member, arc = member[order], arc[order]
    label, target, weights = machine.label[arc], machine.target[arc], machine.weights[arc]

    # Arcs with one symbol and one target form a run, whose sum is the weight with which that target is reached.
    runs = np.flatnonzero(run_starts(label, target))
    reached = add.reduceat(subset.residuals[member] + weights, runs)

    # The runs of one symbol are the next subset. The new arc takes their sum, and each keeps its share as a residual.
    is_new_symbol = run_starts(label[runs])
    first_runs = np.flatnonzero(is_new_symbol)
    totals = add.reduceat(reached, first_runs)
    members = _Subset(target[runs], reached - totals[is_new_symbol.cumsum() - 1])

    first_arcs = runs[first_runs]
    largest_logs = np.maximum.reduceat(np.abs(weights), first_arcs)  # A large logarithm has a large rounding error.
    targets = subsets.numbers(members, first_runs, subsets.rounding.near(largest_logs))
    return targets, label[first_arcs], totals
