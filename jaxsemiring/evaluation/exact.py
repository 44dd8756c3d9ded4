"""The divergence between two deterministic machines, without sampling."""

import functools
from typing import Any

import numpy as np

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.reading.one_path import OnePath
from jaxsemiring.automata.reading.routes import language_model
from jaxsemiring.automata.sums.statistics import expected_visits
from jaxsemiring.errors import TooLargeError
from jaxsemiring.evaluation.grammars import Share, weighted
from jaxsemiring.evaluation.models import over
from jaxsemiring.evaluation.moves import Split
from jaxsemiring.evaluation.pairs import add_pairs, moves_in
from jaxsemiring.evaluation.patterns import memberships, stops_after, with_stops
from jaxsemiring.evaluation.result import KL, result
from jaxsemiring.evaluation.terms import Contexts, Ledger, height_for
from jaxsemiring.events.events import Event
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.graphs.arrays import Floats, Ids, Index, require_room
from jaxsemiring.numerics.staging import on_host, require_concrete
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import united
from jaxsemiring.tracking.machines import machine_product
from jaxsemiring.tracking.tracker import tracker_of

_TINY = np.finfo(float).tiny
_MOST_BACKOFF_CELLS = 1 << 22


def exact_kl(machine: Automaton, other: Automaton) -> KL:
    """What `kl` tends to as the test corpus grows, for two deterministic machines. Its `stderr` is 0.

    It costs two closures over the pairs of states that one prefix can reach, and does not run under a trace.

    Args:
        machine: The true distribution. It has one initial state, no epsilons, and at most one arc of nonzero
            probability for each state and symbol. It may have back-off arcs.
        other: The model, likewise. Symbols are matched by name.

    Returns:
        The divergence in nats per string, with its parts.

    Raises:
        ValueError: A machine is nondeterministic or traced.
        DivergenceError: A machine's pathsum is infinite.
        InfeasibleError: A machine accepts nothing.
        TooLargeError: There are too many pairs of states, or the first machine has back-off arcs and more than about
            4 million states times symbols.

    >>> p = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> q = Automaton.from_arcs([(0, 0, "a", 0.25), (0, 0, "b", 0.25)], {0: 1.0}, {0: 0.5})
    >>> exact_kl(p, q), exact_kl(q, p)
    (KL(total=0.6931..., stderr=0.0), KL(total=inf, stderr=0.0))
    """
    if isinstance(machine, Grammar) or isinstance(other, Grammar):
        raise ValueError("exact_kl takes two deterministic machines; for a grammar, use kl on a sample")
    alphabet = united(checked_machine(machine, backoff=True).alphabet, checked_machine(other, backoff=True).alphabet)
    if machine.has_backoff and (cells := machine.num_states * len(machine.alphabet)) > _MOST_BACKOFF_CELLS:
        raise TooLargeError(
            f"exact_kl would write out the first machine's back-off arcs as up to {cells:,} arcs, which is more than "
            f"{_MOST_BACKOFF_CELLS:,}; use kl on a sample, which follows them"
        )
    machine, other = over(machine, alphabet), over(other, alphabet)
    (p, _), (r, _) = language_model(machine, "exact_kl"), language_model(other, "exact_kl")
    require_concrete((p, r), "exact_kl searches for pairs of states", "kl can")
    if not (isinstance(p, OnePath) and isinstance(r, OnePath)):
        raise ValueError(
            f"exact_kl needs two deterministic machines, but the {'second' if isinstance(p, OnePath) else 'first'} has "
            "epsilons, several initial states or a choice of arcs for a symbol; determinize it, or use kl"
        )
    split = Split.of(p)
    pairs, chain = _pair_machine(p, r, height := height_for(split), alphabet)
    visits = np.asarray(expected_visits(chain), float)

    def expected_counts(some: slice) -> Floats:
        return _expected_counts(visits[some], moves_in(p, pairs[some] // (r.dead + 1), height).weight)

    ledger, terms = add_pairs(p, r, pairs, expected_counts)
    total = (np.maximum(visits, _TINY) * terms.divergence).sum()
    again = functools.partial(_on_patterns, machine, p, r, pairs, chain)
    return result(machine, split, ledger.sums, ledger.states, total, 0.0, again)


def _expected_counts(visits: Floats, log_p: np.ndarray) -> Floats:
    """Of each symbol in some contexts. However rarely something happens, an infinite term there makes the sum so."""
    return np.where(log_p > -np.inf, np.maximum(visits[:, None] * np.exp(log_p.astype(float)), _TINY), 0)


def _on_patterns(
    machine: Automaton, p: OnePath, r: OnePath, pairs: Ids, chain: Automaton, event: Event, _: Any
) -> Share:
    """The share of an event with patterns. A context is then a pair of states together with the tracker's."""
    require_concrete(event, "in exact_kl the share of a pattern needs a search")
    tracker, split = tracker_of(event.tracked, machine.alphabet), Split.of(p)
    product = machine_product(chain, tracker._replace(last_mark=tracker.mark))  # It has no need to guess.
    visits = np.maximum(np.asarray(expected_visits(product.machine), float), _TINY)
    ours, theirs = np.array(np.divmod(pairs[product.state], r.dead + 1), np.int32)
    ledger, sums = Ledger(Split(None, np.False_, split.columns), 0 * ours, detailed=True), np.zeros(3)
    for first in range(0, len(visits), height := height_for(split)):
        states, seen = ours[some := slice(first, first + height)], visits[some]
        log_p, log_r = moves_in(p, states, height).weight, moves_in(r, theirs[some], height).weight
        going, last = memberships(event, machine, split, tracker, states, product.tracked[some])
        is_possible, labels = log_p > -np.inf, np.indices(log_p.shape, np.int32)[1]
        chances = with_stops(going, last, is_possible, functools.partial(stops_after, p, states))
        counts = _expected_counts(seen, log_p)
        terms = ledger.add(Contexts(0 * states, labels, is_possible.astype(float), log_r, log_p)).by_symbol
        with np.errstate(invalid="ignore"):
            ratios = log_p.astype(float) - log_r
        sums += weighted(seen[:, None] * chances, terms), weighted(counts * chances, ratios), weighted(counts, chances)
    return Share(*sums)


def _pair_machine(p: OnePath, r: OnePath, height: int, alphabet: Alphabet) -> tuple[Ids, Automaton]:
    """The pairs of states that a string of p's can reach, and p as a machine that has those for states."""
    size = r.dead + 1
    queue = [int(np.argmax(on_host(p.machine.initial))) * size + int(np.argmax(on_host(r.machine.initial)))]
    seen, found, done, num_moves = set(queue), [], 0, 0
    while done < len(queue):
        frontier = np.array(queue[done : done + height])
        ours, theirs = moves_in(p, frontier // size, height), moves_in(r, frontier % size, height)
        cells = at, label = np.nonzero(ours.weight > -np.inf)
        require_room(num_moves := num_moves + len(at))
        their_target = np.where(theirs.weight[cells] > -np.inf, theirs.target[cells], r.dead)
        target = np.where(label == p.end, -1, ours.target[cells].astype(int) * size + their_target)
        found.append((frontier[at], target, label.astype(np.int32), ours.weight[cells]))
        new = sorted(set(target[target >= 0].tolist()) - seen)
        seen.update(new)
        queue += new
        done += len(frontier)
    pairs, (source, target, label, logs) = np.array(queue), map(np.concatenate, zip(*found, strict=True))
    number, reads = Index(pairs), target >= 0
    source, target = (number.find(ends)[1].astype(np.int32) for ends in (source, target[reads]))
    initial, final = np.full((2, len(pairs)), -np.inf, logs.dtype)
    initial[0], final[source[~reads]] = 0, logs[~reads]
    fields: list[Any] = [source[reads], target, label[reads], target >= 0, logs[reads], initial, final]
    return pairs, Automaton(*fields, alphabet, len(pairs), False, Log())  # type: ignore[call-arg]
