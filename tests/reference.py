"""Slow, plain float64 answers to test against. Nothing here calls the library's algorithms."""

import collections
import itertools
from typing import NamedTuple

import numpy as np
import scipy.stats
from scipy.special import logsumexp

import jaxsemiring as js


class Plain(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    label: np.ndarray
    weights: np.ndarray
    initial: np.ndarray
    final: np.ndarray

    def matrix(self, mask=True):
        matrix = np.zeros((len(self.final),) * 2)
        np.add.at(matrix, (self.source, self.target), self.weights * mask)
        return matrix

    def closure(self, mask=True):
        """By repeated squaring, which never subtracts, so that zeros and tiny entries are exact."""
        power = self.matrix(mask)
        total = np.eye(len(power))
        for _ in range(40):
            total, power = total + power @ total, power @ power
        return total

    def backward(self):
        return self.closure() @ self.final

    def forward(self):
        return self.initial @ self.closure()

    def pathsum(self):
        return self.initial @ self.backward()


def plain(machine):
    weights, initial, final = (np.asarray(part, np.float64) for part in machine.params)
    if machine.semiring == js.Log():
        weights, initial, final = np.exp(weights), np.exp(initial), np.exp(final)
    arcs = map(np.asarray, (machine.source, machine.target, machine.label))
    return Plain(*arcs, np.where(machine.present, weights, 0), initial, final)


def string_weight(machine, string):
    m = plain(machine)
    epsilons = m.closure(m.label == -1)
    vector = m.initial @ epsilons
    for symbol in string:
        vector = vector @ m.matrix(m.label == machine.alphabet.index(symbol)) @ epsilons
    return vector @ m.final


def count_log_probs(machine, mask, max_count):
    m, mask = plain(machine), np.asarray(mask)
    with np.errstate(divide="ignore"):
        outside = m.closure(~mask)
        step, level, initial = np.log(outside @ m.matrix(mask)), np.log(outside @ m.final), np.log(m.initial)
    levels = []
    for _ in range(max_count + 1):
        levels.append(level)
        level = np.logaddexp.reduce(step + level, axis=1)
    return logsumexp(initial + np.array(levels), axis=1) - np.log(m.pathsum())


def log_convolve(a, b):
    return np.array([np.logaddexp.reduce(a[: n + 1] + b[n::-1]) for n in range(len(a))])


def log_power(law, k):
    if k == 0:
        return np.where(np.arange(len(law)) == 0, 0.0, -np.inf)
    half = log_power(law, k // 2)
    square = log_convolve(half, half) if k > 1 else half
    return log_convolve(square, law) if k % 2 else square


def log_evidence(machine, mask, num_strings, total):
    return log_power(count_log_probs(machine, mask, total), num_strings)[total]


def promised_error(value, dtype):
    return 1e-5 + 3e-7 * abs(value) if dtype == "float32" else 1e-8 + 1e-10 * abs(value)


def paths(machine, least):
    """Every path whose weight stays above `least` all the way, with its probability."""
    m, found = plain(machine), collections.defaultdict(float)
    prefixes = [((), state, weight) for state, weight in enumerate(m.initial)]
    while prefixes:
        arcs, state, weight = prefixes.pop()
        if weight > least:
            found[arcs] += weight * m.final[state]
            leaving = np.flatnonzero(m.source == state).tolist()
            prefixes += [((*arcs, arc), m.target[arc], weight * m.weights[arc]) for arc in leaving]
    return {arcs: weight / m.pathsum() for arcs, weight in found.items() if weight > 0} if found else {}


def corpus_law(machine, mask, num_strings, total, least):
    """The probability of every corpus of likely paths, given its total, or given nothing if that is None."""
    by_count = collections.defaultdict(list)
    for arcs, probability in paths(machine, least).items():
        by_count[0 if total is None else int(np.asarray(mask)[list(arcs)].sum())].append((arcs, probability))
    evidence = 1 if total is None else np.exp(log_evidence(machine, mask, num_strings, total))
    law = {}
    for counts in itertools.product(list(by_count), repeat=num_strings):
        if sum(counts) == (total or 0):
            for corpus in itertools.product(*(by_count[count] for count in counts)):
                law[tuple(arcs for arcs, _ in corpus)] = np.prod([p for _, p in corpus]) / evidence
    return law


def fit(outcomes, law):
    """The p-value of a chi-squared test. Outcomes that are rare, or not in `law`, share one cell."""
    seen, draws = collections.Counter(outcomes), len(outcomes)
    cells = [outcome for outcome, probability in law.items() if probability * draws >= 10]
    observed, expected = [seen[cell] for cell in cells], [law[cell] * draws for cell in cells]
    assert len(cells) >= 2
    assert sum(expected) > draws / 2, "the test would have little power"
    observed, expected = (
        np.append(observed, draws - sum(observed)),
        np.append(expected, max(draws - sum(expected), 0.1)),
    )
    return scipy.stats.chi2.sf(np.sum((observed - expected) ** 2 / expected), len(cells))


def gradient(function, point, step=1e-6):
    """Central differences, with the function's own axes first."""
    point = np.asarray(point, np.float64)
    steps = step * np.eye(len(point))
    return np.stack(
        [(np.asarray(function(point + h)) - np.asarray(function(point - h))) / (2 * step) for h in steps], -1
    )
