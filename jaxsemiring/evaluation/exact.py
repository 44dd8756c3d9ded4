"""The divergence between two deterministic machines, without sampling."""

import jax
import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions.graphs import Floats, Ids, Index, require_room
from jaxsemiring.automata.statistics import expected_visits
from jaxsemiring.automata.sums import checked_machine
from jaxsemiring.evaluation.models import united
from jaxsemiring.evaluation.pairs import Side, pair_sums
from jaxsemiring.evaluation.prediction import predictor
from jaxsemiring.evaluation.result import KL, result
from jaxsemiring.evaluation.table import over
from jaxsemiring.numerics.staging import bucket, is_concrete, padded
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import Alphabet


def exact_kl(machine: Automaton, other: Automaton) -> KL:
    """What `kl` tends to as the test corpus grows, for two deterministic machines. Its `stderr` is 0.

    It costs two closures over the pairs of states that one prefix can reach, and does not run under a trace.

    >>> p = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> q = Automaton.from_arcs([(0, 0, "a", 0.25), (0, 0, "b", 0.25)], {0: 1.0}, {0: 0.5})
    >>> exact_kl(p, q), exact_kl(q, p)
    (KL(total=0.6931..., stderr=0.0), KL(total=inf, stderr=0.0))
    """
    alphabet = united(checked_machine(machine).alphabet, checked_machine(other).alphabet)
    machine, other = over(machine, alphabet), over(other, alphabet)
    first, second = predictor(machine, "exact_kl"), predictor(other, "exact_kl")
    if not is_concrete(first, second):
        raise ValueError("exact_kl searches for pairs of states, so it cannot run under jit, vmap or grad; kl can")
    if not (first.deterministic and second.deterministic):
        raise ValueError(
            f"exact_kl needs two deterministic machines, but the {'second' if first.deterministic else 'first'} has "
            "epsilons, several initial states or a choice of arcs for a symbol; determinize it, or use kl"
        )
    p, r = Side(first.table), Side(second.table)
    pairs, visits = _visits(p, r)
    sums, by_pair = pair_sums(p, r, pairs, visits)
    return result(machine, first.table, sums, (visits * by_pair).sum(), 0.0)


def _visits(p: Side, r: Side) -> tuple[Ids, Floats]:
    """The pairs of states that a string of p's can reach, and how often it does on average."""
    size = r.table.num_states
    frontier = np.array([int(p.table.start) * size + int(r.table.start)])
    seen, layers, found, num_moves = set(frontier.tolist()), [], [], 0
    while len(frontier):
        at, moves = p.leaving(frontier // size)
        require_room(num_moves := num_moves + len(moves))
        target = p.target[moves] * size + r.target[r.reading(frontier[at] % size, p.label[moves])]
        target = np.where(p.label[moves] == p.table.end, -1, target)
        layers.append(frontier)
        found.append((frontier[at], target, p.log_prob[moves]))
        frontier = np.array(sorted(set(target[target >= 0].tolist()) - seen), int)
        seen.update(frontier.tolist())
    pairs, (source, target, logs) = np.concatenate(layers), map(np.concatenate, zip(*found, strict=True))
    number, reads = Index(pairs), target >= 0
    source, target = number.find(source)[1], number.find(target[reads])[1]
    # With the state that a solve adds, the sizes are powers of two, so that programs are reused.
    num_states, num_arcs = bucket(len(pairs) + 1, 8) - 1, bucket(len(target), 32)
    initial, final = np.full((2, num_states), -np.inf)
    initial[0], final[source[~reads]] = 0, logs[~reads]
    ids = [padded(part.astype(np.int32), num_arcs, 0) for part in (source[reads], target, 0 * target)]
    weights = [part.astype(p.table.log_prob.dtype) for part in (padded(logs[reads], num_arcs, 0), initial, final)]
    fields = jax.device_put([*ids, np.arange(num_arcs) < len(target), *weights])
    visits = expected_visits(Automaton(*fields, Alphabet("a"), num_states, False, Log()))  # type: ignore[call-arg]
    # However rarely a pair is reached, an infinite term there makes the sum infinite.
    return pairs, np.maximum(np.asarray(visits, float)[: len(pairs)], np.finfo(float).tiny)
