"""What the constructions on unambiguous machines start from."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Int

from jaxsemiring.automata.ambiguity import unambiguous_square
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host, logs
from jaxsemiring.automata.constructions.determinize import subset_automaton
from jaxsemiring.automata.constructions.graphs import require_room
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.pairs import Pairs
from jaxsemiring.automata.constructions.remove_epsilon import epsilon_free
from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.semirings.base import Law
from jaxsemiring.strings.status import NOTHING_ACCEPTED


class Unambiguous(NamedTuple):
    original: HostMachine
    plain: HostMachine
    """Trim, in float64, and without epsilons or parallel arcs."""
    square: Pairs


def unambiguous(machine: Automaton, purpose: str) -> Unambiguous:
    """A probabilistic machine that accepts something, each string along one path. Costs O(arcs^2) at worst."""
    original = host.to_host(machine, purpose)
    logs.require_constant(original, purpose)
    original.semiring.require(Law.PROBABILISTIC, purpose)
    plain = epsilon_free(original)
    if not host.nonzero(plain).final.any():
        raise InfeasibleError(NOTHING_ACCEPTED)
    return Unambiguous(original, plain, unambiguous_square(plain, purpose))


class Subsets(NamedTuple):
    """A complete deterministic automaton, with start 0, whose states are sets of a machine's."""

    table: Int[np.ndarray, "subsets symbols"]
    members: "scipy.sparse.csc_array"
    """A row for each subset, with ones at its states."""


def subsets(machine: HostMachine, max_states: int, side: str, way_out: str) -> Subsets:
    """The sets of states that prefixes lead to. The empty one is last, if a prefix leads there."""
    try:
        automaton, found = subset_automaton(machine, max_states)
    except TooLargeError:
        raise TooLargeError(
            f"the {side} subset automaton is too large for max_states={max_states:,}; raise that, or {way_out}"
        ) from None
    size = len(found) + (len(automaton.source) < len(found) * len(machine.alphabet))
    require_room(size * len(machine.alphabet))
    table = np.full((size, len(machine.alphabet)), len(found))
    table[automaton.source, automaton.label] = automaton.target
    rows = np.arange(len(found)).repeat([len(states) for states in found])
    entries = np.ones(len(rows), np.int32), (rows, np.concatenate(found))
    return Subsets(table, scipy.sparse.csc_array(entries, shape=(size, machine.num_states)))
