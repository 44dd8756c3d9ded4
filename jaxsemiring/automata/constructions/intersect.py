"""Multiplying two machines' weights, string by string."""

from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import remove_backoff
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.constructions.determinize import determinized
from jaxsemiring.automata.constructions.graphs import Ids, only
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.pairs import STAYS, pairs
from jaxsemiring.automata.constructions.trim import trimmed
from jaxsemiring.errors import TooLargeError
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.strings.alphabet import EPSILON

_MAX_ACCEPTOR_STATES = 100_000


def intersect(first: Automaton, second: Automaton) -> Automaton:
    """The trim machine that gives each string the product of its two weights. `grad` flows through both.

    The semirings must be equal and commutative, or one Boolean. That one then keeps or drops each string, however many
    paths it has for it. Back-off arcs go through `remove_backoff`. Costs O(log arcs) for each reachable pair of arcs,
    of which there are at most arcs x arcs.

    >>> halves = Automaton.from_arcs([(0, 0, "a", 0.5), (0, 0, "b", 0.25)], {0: 1.0}, {0: 1.0})
    >>> intersect(halves, Automaton.from_arcs([(0, 0, "b", 0.5)], {0: 1.0}, {0: 1.0})).weights.tolist()
    [0.125]
    """
    left, right = host.with_one_alphabet([without_backoff(machine, "intersect") for machine in (first, second)])
    if left.semiring == right.semiring:
        left.semiring.require(Law.COMMUTATIVE, "intersect")
        return host.to_device(product(left, right).machine)
    if Boolean() not in (left.semiring, right.semiring):
        raise ValueError(
            f"intersect needs equal semirings, or one Boolean, but got {left.semiring!r} and {right.semiring!r}; "
            "convert with .to()"
        )
    return host.to_device(restricted(left, right) if right.semiring == Boolean() else restricted(right, left))


def without_backoff(machine: Automaton, purpose: str) -> HostMachine:
    """`to_host`, with epsilons in place of any back-off arcs."""
    if isinstance(machine, Automaton) and machine.has_backoff:
        host.require_untraced(machine, purpose)
        machine = remove_backoff(machine)
    return host.to_host(machine, purpose)


def restricted(machine: HostMachine, acceptor: HostMachine, is_unambiguous: bool = False) -> HostMachine:
    """On the host, the machine with only the strings of a Boolean one over the same alphabet."""
    return product(machine, as_filter(acceptor, machine, is_unambiguous)).machine


def as_filter(acceptor: HostMachine, like: HostMachine, is_unambiguous: bool = False) -> HostMachine:
    """A machine over the semiring of another, which weighs each string of a Boolean one exactly one."""
    s, acceptor = like.semiring, trimmed(acceptor)
    # A string must not count once for each of the acceptor's paths.
    if Law.IDEMPOTENT not in s.laws and not is_unambiguous:
        try:
            acceptor = determinized(acceptor, _MAX_ACCEPTOR_STATES)
        except TooLargeError as error:
            raise TooLargeError(f"the acceptor must be determinized so that each string counts once: {error}") from None
    params = {
        name: algebra.masked(s, flags, algebra.ones(s, like.initial, len(flags)))
        for name, flags in acceptor.params._asdict().items()
    }
    return acceptor.replace(semiring=s, **params)


class Product(NamedTuple):
    """A trim machine, and for each of its arcs the arc that each factor takes there, or `STAYS`."""

    machine: HostMachine
    left_arc: Ids
    right_arc: Ids


def product(left: HostMachine, right: HostMachine) -> Product:
    """The machine with a path for each two paths that read the same string. Both have one semiring and alphabet."""
    (left, left_kept), (right, right_kept) = _trimmed(_matchable(left, right)), _trimmed(_matchable(right, left))
    s, both = left.semiring, pairs(left, right)
    # The machine that stays has the index -1, and so takes the weight 1.
    steps = [algebra.concatenate([side.weights, algebra.ones(s, side.initial, 1)]) for side in (left, right)]
    weights = algebra.products(s, steps[0], both.left_arc, steps[1], both.right_arc)
    starts = np.flatnonzero(both.initial)
    initial = algebra.products(s, left.initial, both.left[starts], right.initial, both.right[starts])
    final = algebra.products(s, left.final, both.left, right.final, both.right)
    machine = left.with_arcs(both.source, both.target, both.label, weights)
    machine, kept = _trimmed(machine.with_states(algebra.sums(s, initial, starts, len(both.left)), final))
    left_arc = np.append(left_kept, STAYS)[both.left_arc[kept]]
    right_arc = np.append(right_kept, STAYS)[both.right_arc[kept]]
    return Product(machine, left_arc, right_arc)


def _matchable(machine: HostMachine, other: HostMachine) -> HostMachine:
    """Without the arcs whose symbol the other never reads.

    The epsilons that lead only to those can then be trimmed. In a back-off model they are as many as its words.
    """
    wanted = only(np.append(other.label[other.present], EPSILON), len(machine.alphabet) + 1)
    return machine.replace(present=machine.present & wanted[machine.label])


def _trimmed(machine: HostMachine) -> tuple[HostMachine, Ids]:
    """The trim machine, and the number that each of its arcs had before."""
    numbered = trimmed(machine.replace(label=np.arange(len(machine.label))))
    return numbered.replace(label=machine.label[numbered.label]), numbered.label
