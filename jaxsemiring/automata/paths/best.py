"""The most probable paths of a machine, or of one string."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import origins, remove_backoff
from jaxsemiring.automata.backoff.trees import NONE
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.constructions.host import HostMachine, acceptor
from jaxsemiring.automata.constructions.pairs import pairs
from jaxsemiring.automata.sums.totals import pathsum
from jaxsemiring.automata.weights import split_choices
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.graphs.arrays import Floats, Ids, only
from jaxsemiring.graphs.ranking import Network, Regrets, ranked_paths, regrets
from jaxsemiring.numerics.staging import is_eager, static_count
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.strings.sentences import as_corpus
from jaxsemiring.strings.text import text_of


class Path(NamedTuple):
    symbols: list[str]
    arcs: list[int]
    """Indices into the machine's arcs, epsilons and back-off arcs included."""
    log_prob: float
    """Of this path alone: its weight over the pathsum."""


def best_path(machine: Automaton) -> Path:
    """The path of the greatest weight. Of equal paths, it is one with the fewest arcs.

    Costs a pathsum, and Dijkstra's search on the host. Arcs that weigh more than 1 add Bellman and Ford's, which is
    O(states * arcs) at worst.

    Args:
        machine: One machine, over a semiring that converts to `Log`, such as `Real` or `Tropical`. It need not
            define a distribution.

    Returns:
        The tuple `(symbols, arcs, log_prob)`. `arcs` indexes the machine's arcs, epsilons and back-off arcs included.
            `log_prob` is the logarithm of the path's weight over the sum of all paths, and so -inf if that diverges.

    Raises:
        DivergenceError: A cycle weighs more than 1, so every path has a better one; or a path's weight is infinite.
        InfeasibleError: The machine accepts nothing.
        ValueError: The machine is traced, or has an invalid weight.

    >>> best_path(Automaton.from_arcs([(0, 1, "a", 1.0), (0, 1, "b", 3.0)], {0: 1.0}, {1: 1.0})).symbols
    ['b']
    """
    paths = _best_paths(machine, 1, None, None, "best_path")
    if not paths:
        raise InfeasibleError("the machine accepts no string, so it has no best path")
    return paths[0]


def best_paths(
    machine: Automaton, k: int, string: Iterable[str] | None = None, *, unknown: str | None = None
) -> list[Path]:
    """The k paths of the greatest weight, best first. Of equal paths, the one with fewer arcs comes first.

    With a `string` and k = 1 this is Viterbi decoding. It costs as much as `best_path`, and then O(length * log k) per
    path (after Eppstein 1998). A string adds a search of the states that each of its prefixes can reach.

    Args:
        machine: One machine, over a semiring that converts to `Log`, such as `Real` or `Tropical`. It may have cycles,
            and need not define a distribution.
        k: The most paths to give.
        string: A list of symbols, to rank only the paths that read it.
        unknown: The symbol to read for each one of `string` that the alphabet lacks, as in `string_weight`.

    Returns:
        A list of tuples `(symbols, arcs, log_prob)`, as from `best_path`. It is shorter than k if there are fewer
            paths, and may be empty. Two paths may read the same string. `log_prob` is over the pathsum of the whole
            machine, also if a string is given.

    Raises:
        DivergenceError: One of the paths to rank has a cycle that weighs more than 1, or an infinite weight.
        ValueError: The machine is traced or has an invalid weight, or `k` is negative.

    >>> machine = Automaton.from_arcs([(0, 0, "a", 0.5), (0, 0, "b", 0.3)], {0: 1.0}, {0: 0.2})
    >>> [path.symbols for path in best_paths(machine, 4)]
    [[], ['a'], ['b'], ['a', 'a']]
    """
    return _best_paths(machine, k, string, unknown, "best_paths")


def _best_paths(
    machine: Automaton, k: int, string: Iterable[str] | None, unknown: str | None, purpose: str
) -> list[Path]:
    if not is_eager(machine, k):
        raise ValueError(
            f"the length of {purpose}'s result depends on the weights, so it cannot run under jit, vmap or grad"
        )
    k = static_count(k, "k, the most paths to give,")
    plain = remove_backoff(machine)
    hosted = host.to_host(plain, purpose)

    # From here on, an arc is known by its place among the weights, initial weights and final weights, end to end.
    ends = (0, 2 * plain.num_states)
    own_arc = np.pad(origins(machine), ends, constant_values=NONE)
    label = np.pad(hosted.label, ends, constant_values=EPSILON)
    whole = _network(hosted, own_arc)
    wanted = whole
    if string is not None:
        corpus = as_corpus([string], machine.alphabet, unknown, machine.known_labels)
        text, _ = text_of(corpus, machine.alphabet, None)
        wanted = _reading(whole, label[whole.origin], np.asarray(text.labels)[: text.lengths[0]], machine.alphabet)
    if not k or not len(wanted.source):
        return []

    lost = regrets(wanted, host.resolution(hosted))
    log_weights, log_total = _normalised(plain, hosted, whole, lost if wanted is whole else None)
    paths = []
    for steps in itertools.islice(ranked_paths(wanted, lost), k):
        places = wanted.origin[steps]
        labels, arcs = label[places], own_arc[places]
        log_prob = float(log_weights[places].sum()) - log_total
        paths.append(Path(host.spelled(hosted, labels[labels != EPSILON]), arcs[arcs != NONE].tolist(), log_prob))
    return paths


def _network(machine: HostMachine, own_arc: Ids) -> Network:
    """The machine's useful arcs. Its initial weights are arcs from a root, and its final ones arcs to a sink."""
    arcs, initial, final = (algebra.to_log(machine.semiring, part) for part in host.in_doubles(machine).params)
    states, root, sink = np.arange(machine.num_states), machine.num_states, machine.num_states + 1
    return Network(
        source=np.concatenate([machine.source, np.full_like(states, root), states]),
        target=np.concatenate([machine.target, states, np.full_like(states, sink)]),
        cost=-np.concatenate([np.where(machine.present, arcs, -np.inf), initial, final], dtype=float),
        length=(own_arc != NONE).astype(int),
        origin=np.arange(len(own_arc)),
        root=root,
        sink=sink,
        size=sink + 1,
    ).trimmed()


def _reading(network: Network, label: Ids, string: Ids, alphabet: Alphabet) -> Network:
    """The network of the paths that read a string. Its states are pairs of a state and a place in the string."""
    nothing = network.only(np.arange(0))
    if np.any(string < 0) or not len(network.source):
        return nothing

    places, end, size = np.arange(len(string)), len(string), network.size
    both = pairs(
        acceptor(network.source, network.target, label, only(network.root, size), only(network.sink, size), alphabet),
        acceptor(places, places + 1, string.astype(int), only(0, end + 1), only(end, end + 1), alphabet),
    )
    if not both.final.any():
        return nothing
    root, sink, size = int(both.initial.argmax()), int(both.final.argmax()), len(both.final)
    paired = network.only(both.left_arc)._replace(
        source=both.source, target=both.target, root=root, sink=sink, size=size
    )
    return paired.only(np.argsort(both.left_arc, kind="stable")).trimmed()  # Ties go to the machine's first arc.


def _normalised(machine: Automaton, hosted: HostMachine, whole: Network, lost: Regrets | None) -> tuple[Floats, float]:
    """Log-weights, by place, under which a best path weighs 1, and the logarithm of their pathsum.

    A path's log-probability is then not the difference of two large numbers. `lost` is the regrets, if they are known.
    """
    logs = np.full(len(machine.source) + 2 * machine.num_states, -np.inf)
    try:
        lost = regrets(whole, host.resolution(hosted)) if lost is None else lost
    except DivergenceError:  # One string may have a best path although the machine has none.
        return logs, np.inf
    logs[whole.origin] = 0.0 - lost.of_arc
    in_range = np.where(logs < -np.finfo(np.float32).max, -np.inf, logs)
    return logs, float(pathsum(machine.replace(semiring=Log(), **split_choices(in_range, machine)._asdict())))
