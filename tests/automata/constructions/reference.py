"""Random machines, and float64 answers about them that share no code with the library."""

import itertools

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.semirings.examples import Matrices

# How each semiring writes a probability, and reads one.
ENCODE = {
    js.Real(): lambda p: p,
    js.Log(): np.log,
    js.Tropical(): lambda p: -np.log(p),
    js.Viterbi(): lambda p: p,
    js.Boolean(): lambda p: p > 0,
}
DECODE = {**ENCODE, js.Log(): np.exp, js.Tropical(): lambda cost: np.exp(-cost), js.Boolean(): lambda p: p}
SUMMING = (js.Real(), js.Log())

every_semiring = pytest.mark.parametrize("s", ENCODE, ids=repr)


def words(alphabet="ab", longest=4):
    return [list(word) for size in range(longest + 1) for word in itertools.product(alphabet, repeat=size)]


def build(arcs, initial, final, s=None, alphabet=None, size=None):
    """A machine from probabilities. It has two absent arcs of some weight, which nothing may revive."""
    s = s or js.Real()
    alphabet = js.Automaton.from_arcs([], {}, {}, alphabet=alphabet or sorted({a[2] for a in arcs} - {None})).alphabet
    size = size or 1 + max(*initial, *final, *(state for arc in arcs for state in arc[:2]), 0)
    padded = [*arcs, (0, size - 1, alphabet[0], 0.5), (0, size - 1, None, 0.5)]
    source, target, symbols, weights = zip(*padded, strict=True)
    label = [-1 if symbol is None else alphabet.index(symbol) for symbol in symbols]
    ends = [[given.get(state, 0.0) for state in range(size)] for given in (initial, final)]
    with np.errstate(divide="ignore"):
        params = [ENCODE[s](np.array(part, float)) for part in (weights, *ends)]
    arrays = [*(np.array(ids, np.int32) for ids in (source, target, label)), np.arange(len(padded)) < len(arcs)]
    return js.Automaton(*jax.device_put([*arrays, *params]), alphabet, size, True, s)


def random_machine(seed, s=None, alphabet="ab", size=6, num_arcs=14, acyclic=False, epsilons=True):
    """With cycles, epsilons, parallel arcs, zero arcs, useless states and two starts. Its pathsum is finite."""
    rng = np.random.default_rng(seed)
    source, target = rng.integers(size, size=(2, num_arcs))
    if acyclic:
        source, target = np.sort([rng.choice(size, 2, replace=False) for _ in range(num_arcs)]).T
    weights = rng.uniform(0.1, 1, num_arcs) * (rng.random(num_arcs) > 0.1)
    source[:2], target[:2], weights[:2] = (0, size // 2), (size // 2, size - 1), 0.6  # So it accepts something.
    weights *= 0.9 / np.maximum(np.bincount(source, weights), 1)[source]
    symbols = rng.choice(np.array([*alphabet, *[None] * epsilons], object), num_arcs)
    initial = {state: rng.uniform(0.2, 1) for state in (0, int(rng.integers(size)))}
    final = {state: rng.uniform(0.2, 1) for state in (size - 1, int(rng.integers(size)))}
    return build(list(zip(source, target, symbols, weights, strict=True)), initial, final, s, alphabet, size)


def random_deterministic(seed, size=5):
    """The arcs, initial and final weights of a machine in which every state is useful. It may diverge."""
    rng = np.random.default_rng(seed)
    arcs = [(state, (state + 1) % size, "a", rng.uniform(0.2, 1.5)) for state in range(size)]
    arcs += [
        (state, int(rng.integers(size)), "b", rng.uniform(0.2, 1.5)) for state in range(size) if rng.random() < 0.7
    ]
    return arcs, {0: rng.uniform(0.5, 2)}, {int(state): rng.uniform(0.2, 1) for state in rng.integers(size, size=2)}


def unfolded(arcs, initial, final, seed, copies=3):
    """The same weights from several copies of each state, each rescaled. Every arc leads to a random copy."""
    rng, size = np.random.default_rng(seed), 1 + max(arc[0] for arc in arcs)
    scale, offsets = rng.uniform(0.5, 2, size * copies), range(0, size * copies, size)
    arcs = [(p + at, q + rng.choice(offsets), symbol, weight) for p, q, symbol, weight in arcs for at in offsets]
    return (
        [(p, q, symbol, weight * scale[q] / scale[p]) for p, q, symbol, weight in arcs],
        {state: weight * scale[state] for state, weight in initial.items()},
        {state + at: weight / scale[state + at] for state, weight in final.items() for at in offsets},
    )


def matrices(machine):
    """A matrix of probabilities for each symbol and for None, and the initial and final vectors."""
    weights, initial, final = (DECODE[machine.semiring](np.asarray(part, float)) for part in machine.params)
    dense, keep = np.zeros((len(machine.alphabet) + 1, len(final), len(final))), np.asarray(machine.present)
    places = tuple(np.asarray(ids)[keep] for ids in (machine.label, machine.source, machine.target))
    (np.add if machine.semiring in SUMMING else np.maximum).at(dense, places, weights[keep])
    return dict(zip([*machine.alphabet, None], dense, strict=True)), initial, final


def weigh(machine, strings):
    """Each string's weight as a probability: the sum of its paths, or the best, as the semiring has it."""
    return np.exp(log_weigh(machine, strings))


def log_weigh(machine, strings):
    dense, initial, final = matrices(machine)
    closure = np.eye(len(final))
    if machine.semiring in SUMMING:
        times, closure = np.matmul, np.linalg.inv(closure - dense[None])
        closure *= np.linalg.matrix_power(np.eye(len(final)) + dense[None], len(final)) > 0
    else:

        def times(v, matrix):
            return (v[..., None] * matrix).max(-2)

        for _ in final:
            closure = np.maximum(closure, times(closure, dense[None]))

    def log_weight(string):
        v, log = times(initial, closure), 0.0
        for symbol in string:
            v = times(times(v, dense.get(symbol, 0 * closure)), closure)
            if not v.any():
                return -np.inf
            v, log = v / v.max(), log + np.log(v.max())
        return log + np.log(times(v, final[:, None])[0])

    with np.errstate(divide="ignore"):
        return np.array([log_weight(string) for string in strings])


def total(machine):
    dense, initial, final = matrices(machine)
    return initial @ np.linalg.solve(np.eye(len(final)) - sum(dense.values()), final)


def assert_weights(machine, expected, strings):
    precise = jax.config.read("jax_enable_x64")
    np.testing.assert_allclose(weigh(machine, strings), expected, rtol=1e-10 if precise else 1e-5)


def assert_same_weights(result, machine, strings=None):
    strings = strings or words(machine.alphabet)
    assert (result.semiring, result.weights.dtype) == (machine.semiring, machine.weights.dtype)
    assert_weights(result, weigh(machine, strings), strings)


def is_deterministic(machine):
    choices = list(zip(machine.source.tolist(), machine.label.tolist(), strict=True))
    one_start = np.count_nonzero(DECODE[machine.semiring](np.asarray(machine.initial))) == 1
    return one_start and not machine.has_epsilon and len(set(choices)) == len(choices)


def with_matrices(machine, seed):
    rng = np.random.default_rng(seed)
    params = [np.asarray(part)[:, None, None] * rng.uniform(0, 0.5, (len(part), 2, 2)) for part in machine.params]
    return machine.replace(semiring=Matrices(), **dict(zip(machine.params._fields, params, strict=True)))


def weigh_matrices(machine, strings):
    """Each string's 2 x 2 weight, from block matrices."""
    size, keep = machine.num_states, np.asarray(machine.present)
    weights, initial, final = (np.asarray(part, float) for part in machine.params)
    dense = np.zeros((len(machine.alphabet) + 1, size, size, 2, 2))
    np.add.at(dense, tuple(np.asarray(x)[keep] for x in (machine.label, machine.source, machine.target)), weights[keep])
    dense = dense.transpose(0, 1, 3, 2, 4).reshape(-1, 2 * size, 2 * size)
    closure, found = np.linalg.inv(np.eye(2 * size) - dense[-1]), []
    for string in strings:
        v = np.hstack(initial) @ closure
        for symbol in string:
            v = v @ dense[machine.alphabet.index(symbol)] @ closure
        found.append(v @ np.vstack(final))
    return np.array(found)


class Both(js.Semiring):
    """A Real weight and a Viterbi one: elements that are tuples."""

    laws = js.Law.COMMUTATIVE
    parts = (js.Real(), js.Viterbi())

    def add(self, a, b):
        return tuple(s.add(x, y) for s, x, y in zip(self.parts, a, b, strict=True))

    def mul(self, a, b):
        return tuple(s.mul(x, y) for s, x, y in zip(self.parts, a, b, strict=True))

    def star(self, a):
        return tuple(s.star(x) for s, x in zip(self.parts, a, strict=True))

    def zeros(self, shape=(), dtype=None):
        return tuple(s.zeros(shape, dtype) for s in self.parts)

    def ones(self, shape=(), dtype=None):
        return tuple(s.ones(shape, dtype) for s in self.parts)


def doubled(machine):
    return machine.replace(semiring=Both(), **{name: (x, x) for name, x in machine.params._asdict().items()})


def halves(machine):
    params = machine.params._asdict().items()
    return [machine.replace(semiring=s, **{name: x[i] for name, x in params}) for i, s in enumerate(Both.parts)]
