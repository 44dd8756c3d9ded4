"""The distribution of whole corpora of derivations, by listing them in the user's own rules."""

import collections
import functools

import numpy as np

import jaxsemiring as js
from tests.grammars.cases import totals
from tests.sampling import enumeration


def count_in(event, left, right, nonterminals):
    """An event as a function of one rule, read from its definition."""
    match event:
        case js.Symbol():
            return right.count(event.name)
        case js.AnySymbol():
            return sum(child not in nonterminals for child in right)
        case js.Rule():
            return int((left, tuple(right)) == (event.left, event.right))
        case js.Nonterminal():
            return int(left == event.name)
    return sum(count_in(half, left, right, nonterminals) for half in (event.first, event.second))  # A disjoint union.


def counts_by_rule(rules, events):
    nonterminals = {left for left, _, _ in rules}
    return np.array([[count_in(event, left, right, nonterminals) for event in events] for left, right, _ in rules])


def classes(rules, events, most):
    """The weight of each vector of counts, by plain iteration. `most` stands for that or more."""
    shape = (most + 1,) * len(events)
    vectors = np.indices(shape).reshape(len(events), -1)
    sum_of = np.ravel_multi_index(np.minimum(vectors[:, :, None] + vectors[:, None], most), shape).ravel()
    own = np.eye(vectors.shape[1])[np.ravel_multi_index(np.minimum(counts_by_rule(rules, events), most).T, shape)]

    def times(a, b):
        return np.bincount(sum_of, np.outer(a, b).ravel())

    sums = {left: np.zeros(len(own.T)) for left, _, _ in rules}
    for _ in range(80):
        before, sums = sums, dict.fromkeys(sums, 0)
        for (left, right, weight), start in zip(rules, own, strict=True):
            sums[left] += weight * functools.reduce(times, [before[x] for x in right if x in before], start)
    return {tuple(cell): weight for cell, weight in zip(vectors.T.tolist(), sums[rules[0][0]], strict=True) if weight}


def likely(rules, least):
    """The weight of every leftmost derivation that weighs at least so much, by the numbers of its rules."""
    best, found, unfinished = totals(rules, add=max), {}, [((), [rules[0][0]], 1.0)]
    while unfinished:
        used, waiting, weight = unfinished.pop()
        if not waiting:
            found[used] = weight
        elif weight * np.prod([best[name] for name in waiting]) >= least:
            for number, (left, right, factor) in enumerate(rules):
                if left == waiting[0]:
                    children = [child for child in right if child in best]
                    unfinished.append(((*used, number), children + waiting[1:], weight * factor))
    return found


def allowed(rules, num_strings, parts, most):
    events = list(dict.fromkeys(part.event for part in parts))
    return events, *enumeration.allowed_counts(classes(rules, events, most), events, num_strings, parts)


def log_evidence(rules, num_strings, parts, most=5):
    return np.log(allowed(rules, num_strings, parts, most)[2].sum() / totals(rules)[rules[0][0]] ** num_strings)


def corpus_law(rules, num_strings, parts, most=5, least=3e-4):
    """The probability of every likely corpus of derivations, given the conditions."""
    events, counts, weights = allowed(rules, num_strings, parts, most)
    by_counts, by_rule = collections.defaultdict(list), counts_by_rule(rules, events)
    for used, weight in likely(rules, least).items():
        by_counts[tuple(np.minimum(by_rule[list(used)].sum(0), most).tolist())].append((used, weight))
    return enumeration.law_of_corpora(by_counts, counts, weights)
