"""The states and arcs of two machines that read one string together."""

from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.constructions.graphs import MAX_ARCS, Flags, Ids, Index, require_room
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.strings.alphabet import EPSILON

STAYS = -1
"""In place of an arc, for the machine that waits while the other takes an epsilon."""


class Pairs(NamedTuple):
    """The reachable pairs of states, in breadth-first order, and the pairs of arcs between them."""

    left: Ids
    right: Ids
    initial: Flags
    final: Flags
    source: Ids
    target: Ids
    label: Ids
    left_arc: Ids
    right_arc: Ids


def pairs(left: HostMachine, right: HostMachine, most_arcs: int = MAX_ARCS) -> Pairs:
    """Each two paths that read the same string, as exactly one path. Both machines are trim, over one alphabet.

    Between two symbols the left machine takes all its epsilons first. So a pair also records whether the right one
    has begun, which bars the left one until the next symbol. Costs O(log arcs) for each arc found.
    """
    sides = _Side(left), _Side(right)
    shape = (left.num_states, right.num_states, 2)
    require_room(len(sides[0].starts) * len(sides[1].starts), most_arcs)
    starts = np.ravel_multi_index((sides[0].starts[:, None], sides[1].starts[None], 0), shape).ravel()
    frontier, seen, layers, found, num_arcs = starts, set(starts.tolist()), [], [], 0
    while len(frontier):
        p, q, barred = np.unravel_index(frontier, shape)
        at, label, left_arc, right_arc = _moves(*sides, p, q, barred)
        require_room(num_arcs := num_arcs + len(at), most_arcs)
        p, q = sides[0].after(p[at], left_arc), sides[1].after(q[at], right_arc)
        target = np.ravel_multi_index((p, q, (left_arc == STAYS) & sides[0].has_epsilon[p]), shape)
        layers.append(frontier)
        found.append((frontier[at], target, label, left_arc, right_arc))
        frontier = np.array(sorted(set(target.tolist()) - seen), int)
        seen.update(frontier.tolist())
    codes, (source, target, *arcs) = np.concatenate(layers), algebra.concatenate(found)
    number, (p, q, _) = Index(codes), np.unravel_index(codes, shape)
    initial, final = np.arange(len(codes)) < len(starts), sides[0].final[p] & sides[1].final[q]
    return Pairs(p, q, initial, final, number.find(source)[1], number.find(target)[1], *arcs)


class _Side:
    """One machine's arcs, by source and label."""

    def __init__(self, machine: HostMachine) -> None:
        _, initial, self.final = host.nonzero(machine)
        self.starts, self.num_symbols = np.flatnonzero(initial), len(machine.alphabet)
        self.label, self.target = machine.label, np.append(machine.target, 0)
        self.arcs = Index(self.key(machine.source, self.label))
        states = np.arange(machine.num_states)
        self.has_epsilon = self.arcs.count(self.key(states, EPSILON)) > 0
        self.degree = self.arcs.count(self.key(states, 0), self.num_symbols)

    def key(self, states: Ids, label: Ids | int) -> Ids:
        return states * (self.num_symbols + 1) + label

    def after(self, states: Ids, arcs: Ids) -> Ids:
        return np.where(arcs == STAYS, states, self.target[arcs])

    def epsilons(self, states: Ids, allowed: Flags) -> tuple[Ids, Ids]:
        at = np.flatnonzero(allowed)
        which, arcs = self.arcs.find(self.key(states[at], EPSILON))
        return at[which], arcs

    def matches(self, other: "_Side", states: Ids, other_states: Ids, chosen: Flags) -> tuple[Ids, Ids, Ids]:
        """For the chosen pairs, each arc that reads a symbol here with each that reads it in the other machine."""
        at = np.flatnonzero(chosen)
        which, own = self.arcs.find(self.key(states[at], 0), self.num_symbols)
        matched, theirs = other.arcs.find(other.key(other_states[at[which]], self.label[own]))
        return at[which[matched]], own[matched], theirs


def _moves(left: _Side, right: _Side, p: Ids, q: Ids, barred: Ids) -> tuple[Ids, Ids, Ids, Ids]:
    """The moves out of some pairs: the index of the pair, the label, and the arc that each machine takes."""
    # Going through the state with fewer arcs keeps a back-off state, which has one for every symbol, cheap.
    left_leads = left.degree[p] <= right.degree[q]
    at, left_arc, right_arc = left.matches(right, p, q, left_leads)
    moves = [(at, left.label[left_arc], left_arc, right_arc)]
    at, right_arc, left_arc = right.matches(left, q, p, ~left_leads)
    moves.append((at, left.label[left_arc], left_arc, right_arc))
    at, left_arc = left.epsilons(p, left.has_epsilon[p] & (barred == 0))
    moves.append((at, left.label[left_arc], left_arc, np.full(len(at), STAYS)))
    at, right_arc = right.epsilons(q, right.has_epsilon[q])
    moves.append((at, right.label[right_arc], np.full(len(at), STAYS), right_arc))
    return algebra.concatenate(moves)
