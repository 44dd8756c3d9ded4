"""Between two deterministic machines, the divergence at a position depends only on the pair of their states."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions.graphs import Floats, Ids, Index
from jaxsemiring.evaluation.result import KL, MOST_CELLS, Sums, sampled
from jaxsemiring.evaluation.table import Table, ended, require_possible, walk
from jaxsemiring.evaluation.terms import divergence_terms
from jaxsemiring.strings.corpus import Corpus

_MOVES_AT_ONCE = 1 << 20


class Side:
    """A table on the host, with its moves of nonzero probability by state and label."""

    def __init__(self, table: Table) -> None:
        self.table, self.log_prob = table, np.asarray(table.log_prob, float)
        self.source, self.label, self.target = (np.asarray(ids, int) for ids in (*table.moves[:2], table.target))
        self.live = np.flatnonzero(self.log_prob > -np.inf)
        self.columns = table.end + 1
        self.index = Index(self.source[self.live] * self.columns + self.label[self.live])

    def leaving(self, states: Ids) -> tuple[Ids, Ids]:
        """Every move out of some states, with the place of its state among them."""
        at, found = self.index.find(states * self.columns, self.columns)
        return at, self.live[found]

    def reading(self, states: Ids, labels: Ids) -> Ids:
        moves = self.table.forbidden(labels)
        at, found = self.index.find(states * self.columns + labels)
        moves[at] = self.live[found]
        return moves


class PairSums(NamedTuple):
    sums: Sums
    """Its counts and log-ratios are the expected ones."""
    by_pair: Floats


def pair_sums(p: Side, r: Side, pairs: Ids, visits: Floats) -> PairSums:
    """The sums of so many visits to each pair, `p state * r states + r state`. Costs O(arcs of its p state) a pair."""
    left, right = np.divmod(pairs, r.table.num_states)
    states, rows = np.unique(left, return_inverse=True)
    by_state = len(states) * p.columns <= MOST_CELLS
    rows, height = (rows, len(states)) if by_state else (0 * rows, 1)
    shape = r.table.num_states, r.columns
    law = scipy.sparse.csr_array((np.exp(r.log_prob[r.live]), (r.source[r.live], r.label[r.live])), shape)
    # Where p is 0 a term is r. So begin with all of r, and exchange it for the true term on each of p's moves.
    spare: Float[np.ndarray, " cells"] = (
        scipy.sparse.csr_array((visits, (rows, right)), (height, shape[0])) @ law
    ).toarray()
    spare, spare_by_pair, by_pair = spare.ravel(), law.sum(1)[right], np.zeros(len(pairs))
    size = len(p.target)
    on_moves, counts, log_ratios = np.zeros((3, size))
    cell_of = np.zeros(size, int)
    work = p.index.count(left * p.columns, p.columns).cumsum() // _MOVES_AT_ONCE
    for some in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(work)) + 1):
        at, moves = p.leaving(left[some])
        at = some[at]
        log_p, log_r = p.log_prob[moves], r.log_prob[r.reading(right[at], p.label[moves])]
        terms, cell_of[moves] = divergence_terms(log_p, log_r, np), rows[at] * p.columns + p.label[moves]
        taken = np.maximum(visits[at] * np.exp(log_p), np.finfo(float).tiny)
        np.subtract.at(spare, cell_of[moves], visits[at] * np.exp(log_r))
        spare_by_pair -= np.bincount(at, np.exp(log_r), len(pairs))
        by_pair += np.bincount(at, terms, len(pairs))
        on_moves += np.bincount(moves, visits[at] * terms, size)
        counts += np.bincount(moves, taken, size)
        log_ratios += np.bincount(moves, taken * (log_p - log_r), size)
    divergence = np.maximum(spare, 0, out=spare)
    np.add.at(divergence, cell_of, on_moves)
    sums = Sums(states if by_state else None, divergence.reshape(height, -1), counts, log_ratios)
    return PairSums(sums, by_pair + np.maximum(spare_by_pair, 0))


def by_pairs(machine: Automaton, table: Table, model: Table, test: Corpus) -> KL:
    """`kl`, from a walk of the corpus through each table. Costs O(1) a token."""
    p, r, text = Side(table), Side(model), ended(test, machine.alphabet)
    moves, size = walk(table, text), len(p.target)
    counts = np.bincount(moves, minlength=size)
    require_possible(test, table, moves, counts)
    taken = np.flatnonzero(counts)
    # A step is a move of the machine's, with the state that the model is in. `kinds` gives each token's.
    if _in_step(p, r, taken):
        steps, kinds, repeats = np.arange(size) * model.num_states + p.source, moves, counts
    else:
        kinds = moves * model.num_states + np.roll(r.target.take(walk(model, text)), 1)
        if size * model.num_states <= 4 * len(text):
            steps = np.arange(size * model.num_states)
        else:
            steps, kinds = np.unique(kinds, return_inverse=True)
        repeats = np.bincount(kinds, minlength=len(steps))
    seen, by_step = repeats > 0, np.zeros(len(steps))
    ours, right = np.divmod(steps[seen], model.num_states)
    pairs, pair_of = np.unique(p.source[ours] * model.num_states + right, return_inverse=True)
    sums, by_pair = pair_sums(p, r, pairs, np.bincount(pair_of, repeats[seen]))
    ratios = p.log_prob[ours] - r.log_prob[r.reading(right, p.label[ours])]
    sums = sums._replace(counts=counts, log_ratios=np.bincount(ours, repeats[seen] * ratios, size))
    by_step[seen], tokens = by_pair[pair_of], np.asarray(test.lengths, int) + 1
    return sampled(machine, table, sums, np.add.reduceat(by_step.take(kinds), tokens.cumsum() - tokens))


def _in_step(p: Side, r: Side, moves: Ids) -> bool:
    """Whether these moves keep both machines in states of one number, as after `fit_counts`. That spares a walk."""
    if p.table.num_states != r.table.num_states or int(p.table.start) != int(r.table.start):
        return False
    return np.array_equal(r.target[r.reading(p.source[moves], p.label[moves])], p.target[moves])
