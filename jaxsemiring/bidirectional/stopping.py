"""Whether a machine that draws each step from its state's choices is sure to stop."""

from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.constructions.graphs import reachable, shortest_path
from jaxsemiring.automata.sums import pathsum
from jaxsemiring.semirings.base import Law
from jaxsemiring.strings.alphabet import EPSILON

_ROUNDING = 1e-4


class Tightness(NamedTuple):
    holds: bool
    mass: float
    """The probability of stopping."""
    witness: list[str] | None
    """A prefix that can lead to a state from which there is no stopping."""


def tightness(machine: Automaton) -> Tightness:
    """Whether a machine whose states' choices sum to 1 puts all its probability on finite strings.

    It does exactly if every state that can be reached can stop, so the verdict costs O(states + arcs) and no leak is
    too small for it. The mass of a machine that leaks costs a closure.

    The result has `holds`, the `mass` on finite strings, and as `witness` a prefix that may never stop.

    >>> arcs = [(0, 1, "a", 0.25), (1, 1, "a", 1.0)]
    >>> tightness(Automaton.from_arcs(arcs, {0: 1.0}, {0: 0.75}))
    Tightness(holds=False, mass=0.75, witness=['a'])
    """
    given = algebra.values(host.to_host(machine, "tightness"))
    s, (live, starts, stops) = given.semiring, host.nonzero(given)
    s.require(Law.PROBABILISTIC, "tightness")
    source, target, label = given.source[live], given.target[live], given.label[live]
    weights, initial, final = (np.exp(algebra.to_log(s, part), dtype=float) for part in given.params)
    reached = reachable(source, target, starts)
    sums = np.append(final + np.bincount(source, weights[live], len(final)), initial.sum())
    for state in np.flatnonzero(np.append(reached, True) & (np.abs(sums - 1) > _ROUNDING))[:1]:
        what = f"the choices of state {state}" if state < len(final) else "the initial weights"
        raise ValueError(f"tightness needs weights that sum to 1, but {what} sum to {sums[state]:.6g}; see pathsum")
    stuck = reached & ~reachable(target, source, stops)
    if not stuck.any():
        return Tightness(True, 1.0, None)
    path = label[shortest_path(source, target, starts, stuck)]
    mass = np.exp(algebra.to_log(s, np.asarray(pathsum(host.to_device(given)))[None]))
    return Tightness(False, float(mass[0]), host.spelled(given, path[path != EPSILON]))
