"""The most probable path, found on the host in float64."""

from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.constructions import algebra, graphs, host
from jaxsemiring.automata.constructions.graphs import Floats, Ids
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.sums import pathsum
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import EPSILON

_TIE = 64 * np.finfo(float).eps  # Equal weights that were multiplied in another order may differ by this share.


class Path(NamedTuple):
    symbols: list[str]
    arcs: list[int]
    """Indices into the machine's arcs, epsilons included."""
    log_prob: float
    """Of this path alone: its weight over the pathsum."""


class _Network(NamedTuple):
    """A machine's useful arcs with costs -ln p. Initial weights are arcs from a root, and final ones arcs to a sink."""

    source: Ids
    target: Ids
    cost: Floats
    origin: Ids
    """Each arc's place in the machine's weights, initial weights and final weights, put end to end."""
    root: int

    @property
    def sink(self) -> int:
        return self.root + 1

    @property
    def size(self) -> int:
        return self.root + 2


def best_path(machine: Automaton) -> Path:
    """The path of the greatest weight. Of equal paths, it is one with the fewest arcs.

    Costs a closure, and Dijkstra's search on the host. Arcs that weigh more than 1 add Bellman and Ford's, which is
    O(states * arcs) at worst.

    Args:
        machine: One machine, over a semiring that converts to `Log`, such as `Real` or `Tropical`. It need not
            define a distribution.

    Returns:
        The tuple `(symbols, arcs, log_prob)`. `arcs` indexes the machine's arcs, epsilons included. `log_prob` is the
            logarithm of the path's weight over the sum of all paths, and so -inf if that sum diverges.

    Raises:
        DivergenceError: A cycle weighs more than 1, so every path has a better one; or a path's weight is infinite.
        InfeasibleError: The machine accepts nothing.
        ValueError: The machine is traced, or has an invalid weight.

    >>> best_path(Automaton.from_arcs([(0, 1, "a", 1.0), (0, 1, "b", 3.0)], {0: 1.0}, {1: 1.0})).symbols
    ['b']
    """
    if not is_concrete(machine):
        raise ValueError(
            "the length of best_path's result depends on the weights, so it cannot run under jit, vmap or grad"
        )
    hosted = host.to_host(machine, "best_path")
    network = _without_gains(_network(hosted), host.resolution(hosted))
    distance = _distances(network._replace(cost=np.maximum(network.cost, 0)))

    # What each arc loses against the best way to its target. The best paths are those that lose nothing.
    regret = network.cost + distance[network.source] - distance[network.target]
    tight = np.flatnonzero(regret <= _TIE * (1 + distance[network.target]))
    tight = tight[::-1]  # Of parallel arcs the search keeps the last, and we want the machine's first.
    ends = (graphs.only(state, network.size) for state in (network.root, network.sink))
    steps = tight[graphs.shortest_path(network.source[tight], network.target[tight], *ends)]

    arcs = network.origin[steps[1:-1]]
    labels = hosted.label[arcs]
    log_prob = 0.0 - float(regret[steps].sum()) - _log_sum(machine, network.origin, -regret)
    return Path(host.spelled(hosted, labels[labels != EPSILON]), arcs.tolist(), log_prob)


def _network(machine: HostMachine) -> _Network:
    logs = (algebra.to_log(machine.semiring, part) for part in host.in_doubles(machine).params)
    cost = -np.concatenate(list(logs), dtype=float)
    root, states = machine.num_states, np.arange(machine.num_states)
    source = np.concatenate([machine.source, np.full_like(states, root), states])
    target = np.concatenate([machine.target, states, np.full_like(states, root + 1)])

    live = (cost < np.inf) & np.pad(machine.present, (0, 2 * len(states)), constant_values=True)
    reached = graphs.reachable(source[live], target[live], graphs.only(root, root + 2))
    finishing = graphs.reachable(target[live], source[live], graphs.only(root + 1, root + 2))
    useful = np.flatnonzero(live & reached[source] & finishing[target])
    if not len(useful):
        raise InfeasibleError("the machine accepts no string, so it has no best path")
    if np.any(cost[useful] == -np.inf):
        raise DivergenceError("the machine gives some path an infinite weight, so none is the best")

    # Every path has one arc from the root and one to the sink, so a shift of either kind changes no ranking.
    source, target, cost = source[useful], target[useful], cost[useful]
    for ends in (source == root, target == root + 1):
        cost[ends] -= cost[ends].min()
    return _Network(source, target, cost, useful, root)


def _without_gains(network: _Network, resolution: float) -> _Network:
    """Johnson's reweighting: no cost is negative beyond rounding, and all paths' costs change by one amount."""
    # Weights such as 0.1 and 10 gain by rounding alone, so a gain counts only if it is still there with some slack.
    for slack in (0, resolution * (1 + np.abs(network.cost))):
        potential = _potential(network._replace(cost=network.cost + slack))
        if potential is not None:
            cost = network.cost + potential[network.source] - potential[network.target]
            return network._replace(cost=cost)
    raise DivergenceError("a cycle weighs more than 1, so each turn round it gives a better path, and none is the best")


def _potential(network: _Network) -> Floats | None:
    """The least cost of a path into each state from anywhere, by Bellman and Ford; None if a cycle's is negative."""
    source, target, cost = network.source, network.target, network.cost
    potential, parent = np.zeros(network.size), np.arange(network.size)
    leaving, arcs = graphs.Index(source), np.flatnonzero(cost < 0)
    for turn in range(1, network.size + 1):
        arcs = arcs[potential[source[arcs]] + cost[arcs] < potential[target[arcs]]]
        if not len(arcs):
            return potential
        offers = potential[source[arcs]] + cost[arcs]
        best = graphs.least_of_each(target[arcs], offers)
        improved = target[arcs[best]]
        potential[improved], parent[improved] = offers[best], source[arcs[best]]
        # Parents form a cycle only if it is negative. Looking now and then finds one long before the last turn.
        if turn.bit_count() == 1 and _has_cycle(parent, np.flatnonzero(potential < 0)):
            return None
        _, arcs = leaving.find(improved)
    return None


def _has_cycle(parent: Ids, children: Ids) -> bool:
    component = graphs.components(parent[children], children, len(parent))
    return bool(np.any(component[children] == component[parent[children]]))


def _distances(network: _Network) -> Floats:
    """The least cost from the root to each state."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    # A sparse matrix would add up parallel arcs. It does keep a cost of zero as an arc.
    cheapest = graphs.least_of_each(network.source * network.size + network.target, network.cost)
    ends = network.source[cheapest].astype(np.int32), network.target[cheapest].astype(np.int32)
    return dijkstra(csr_array((network.cost[cheapest], ends), (network.size, network.size)), indices=network.root)


def _log_sum(machine: Automaton, places: Ids, log_weights: Floats) -> float:
    """The pathsum of the machine with these log-weights in these places, and no others.

    The caller's make the best path weigh 1, so that its probability is not the difference of two large logarithms.
    """
    arcs = len(machine.source)
    logs = np.full(arcs + 2 * machine.num_states, -np.inf)
    logs[places] = np.where(log_weights < -np.finfo(np.float32).max, -np.inf, log_weights)
    params = Params(*np.split(logs, [arcs, arcs + machine.num_states]))
    return float(pathsum(machine.replace(semiring=Log(), **params._asdict())))
