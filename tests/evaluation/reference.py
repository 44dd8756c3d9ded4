"""Plain float64 predictions and divergences, and the inputs that the tests share so that they share programs."""

import functools

import numpy as np
from scipy.special import kl_div

import jaxsemiring as js
from tests import reference
from tests.machines import machine

ARCS = [(0, 1, "a", 0.9), (0, 2, "b", 0.6), (1, 1, "a", 0.3), (1, 0, "b", 0.2), (2, 0, "a", 0.7), (2, 1, "b", 0.0)]
OTHER = [(0, 1, "a", 0.5), (0, 0, "b", 0.3), (1, 0, "a", 0.2), (1, 1, "b", 0.4)]


def truth():
    """Deterministic and unnormalised. State 0 cannot stop, and state 2 forbids b."""
    return machine(ARCS, {1: 0.8, 2: 0.1}, {0: 2.0})


def other():
    return machine(OTHER, {0: 0.1, 1: 0.5})


def drawn(m, count, seed=0):
    """A corpus with its arcs, by a plain walk."""
    p, rng, paths = reference.plain(m), np.random.default_rng(seed), []
    backward = p.backward()
    for _ in range(count):
        state, path = rng.choice(len(backward), p=p.initial * backward / (p.initial @ backward)), []
        while True:
            weights = np.append(p.weights * backward[p.target] * (p.source == state), p.final[state])
            if (arc := rng.choice(len(weights), p=weights / weights.sum())) == len(p.source):
                break
            state, path = p.target[arc], [*path, arc]
        paths.append(path)
    text = js.Corpus.from_strings([[m.alphabet[i] for i in p.label[path] if i >= 0] for path in paths], m.alphabet)
    arcs, lengths = np.concatenate(paths).astype(np.int32), np.array(list(map(len, paths)), np.int32)
    return js.Corpus(text.symbols, text.lengths, text.alphabet, text.status, arcs, lengths)


def beliefs(m, string):
    """For each prefix, the weight of each state and the law of what comes next."""
    p = reference.plain(m)
    backward, epsilons = p.backward(), p.closure(p.label == -1)
    steps, vector = [p.matrix(p.label == label) for label in range(len(m.alphabet))], p.initial @ epsilons
    for symbol in [*string, None]:
        law = np.array([*(vector @ step @ backward for step in steps), vector @ p.final])
        yield vector, law / (law.sum() or 1)
        if symbol is not None:
            vector = vector @ steps[m.alphabet.index(symbol)] @ epsilons / (law.sum() or 1)


def next_log_probs(m, corpus):
    strings = corpus.strings()
    logs = np.zeros((len(strings), max(map(len, strings)) + 1, len(m.alphabet) + 1))
    with np.errstate(divide="ignore"):
        for row, string in zip(logs, strings, strict=True):
            row[: len(string) + 1] = np.log([law for _, law in beliefs(m, string)])
    return logs


def as_function(m):
    return functools.partial(next_log_probs, m)


def kl(m, corpus, model, holds=lambda state, symbol, target: True):
    """Each string's divergence on the moves that a predicate holds of, and the log-ratios of those taken."""
    p, by_string, ratios = reference.plain(m), [], []
    arcs = zip(p.source, p.label, p.target, p.weights, strict=True)
    targets = {(state, m.alphabet[label]): target for state, label, target, weight in arcs if weight and label >= 0}
    for string in corpus.strings():
        by_string.append(0.0)
        for (vector, ours), (_, theirs), read in zip(
            beliefs(m, string), beliefs(model, string), [*string, None], strict=True
        ):
            state = vector.argmax()
            for symbol, x, y in zip([*m.alphabet, None], ours, theirs, strict=True):
                if holds(state, symbol, targets.get((state, symbol))):
                    by_string[-1] += kl_div(x, y)
                    ratios += [np.log(x / y)] if symbol == read else []
    return np.array(by_string), np.array(ratios)
