"""Random unambiguous machines, and enumerated answers about them."""

import itertools

import numpy as np

import jaxsemiring as js
from tests.automata.constructions import reference as ref

WORDS = ref.words(longest=5)
RATES = np.array([0.49, 0.25, 0.40, 0.48])  # For a P-tilde with long strings.


def unambiguous(seed, s=None):
    """A random automaton that reads from the left times one that reads from the right, with its own weight on each arc.

    It is unnormalised, and has an epsilon, parallel arcs, useless states and several starts.
    """
    rng = np.random.default_rng(seed)
    left, right = rng.integers(2, size=(2, 2)), rng.integers(3, size=(3, 2))
    arcs = [
        (3 * p + right[r, label], 3 * left[p, label] + r, "ab"[label], rng.uniform(0.05, 0.4))
        for p, r, label in itertools.product(range(2), range(3), range(2))
        if rng.random() < 0.9
    ]
    (source, target, symbol, weight), *rest = arcs
    arcs = [(source, 6, None, 0.5), (6, target, symbol, weight), (source, target, symbol, weight / 2), *rest]
    initial, final = ({state: rng.uniform(0.2, 1) for state in states} for states in ((0, 1, 2), (0, 3)))
    return ref.build(arcs, initial, final, s, "ab", 7)


def probabilities(machine, words=WORDS):
    return ref.weigh(machine, words) / ref.total(machine)


def law(machine, words):
    return dict(zip(map(tuple, words), probabilities(machine, words), strict=True))


def encoder(*rows, alphabet="01", start=0):
    """From each state's targets."""
    arcs = [
        (state, to, symbol, True) for state, row in enumerate(rows) for symbol, to in zip(alphabet, row, strict=False)
    ]
    return js.Automaton.from_arcs(arcs, {start: True}, {start: True}, semiring=js.Boolean(), alphabet=alphabet)


def words(*texts):
    return [list(text) for text in texts]
