"""Random transducers, and float64 answers about them that share no code with the library."""

import itertools

import numpy as np

import jaxsemiring as js
from tests.automata.constructions.reference import DECODE, ENCODE, SUMMING, words


def build(arcs, initial, final, s=None, inputs=None, outputs=None):
    """A transducer from probabilities. It has an absent arc of some weight, which nothing may revive."""
    s = s or js.Real()
    arcs = [*arcs, (0, max(final, default=0), None, None, 0.5)]
    with np.errstate(divide="ignore"):
        encode = lambda p: ENCODE[s](np.float64(p)).item()  # noqa: E731
        ends = ({state: encode(p) for state, p in part.items()} for part in (initial, final))
        encoded = [(*arc[:4], encode(arc[4])) for arc in arcs]
        made = js.Transducer.from_arcs(encoded, *ends, semiring=s, input_alphabet=inputs, output_alphabet=outputs)
    return made.replace(present=np.arange(len(arcs)) < len(arcs) - 1)


def random_transducer(seed, s=None, inputs="ab", outputs="ab", size=4, num_arcs=20, acyclic=False):
    """With epsilons on either side and on both, zero arcs and two starts. Every sum over its paths is finite."""
    rng = np.random.default_rng(seed)
    source, target = rng.integers(size, size=(2, num_arcs))
    if acyclic:
        source, target = np.sort([rng.choice(size, 2, replace=False) for _ in range(num_arcs)]).T
    weights = rng.uniform(0.1, 1, num_arcs) * (rng.random(num_arcs) > 0.1)
    weights *= 0.9 / np.maximum(np.bincount(source, weights), 1)[source]
    reads, writes = (rng.choice(np.array([*symbols, None], object), num_arcs) for symbols in (inputs, outputs))
    initial, final = ({q: rng.uniform(0.2, 1) for q in (end, int(rng.integers(size)))} for end in (0, size - 1))
    return build(zip(source, target, reads, writes, weights, strict=True), initial, final, s, inputs, outputs)


def arcs_of(machine):
    """The present arcs as `from_arcs` takes them, and the initial and final vectors, all as probabilities."""
    weights, initial, final = (DECODE[machine.semiring](np.asarray(part, float)) for part in machine.params)
    reads = np.array([*machine.input_alphabet, None], object)[np.asarray(machine.input_label)]
    writes = np.array([*machine.output_alphabet, None], object)[np.asarray(machine.output_label)]
    arcs = zip(machine.source.tolist(), machine.target.tolist(), reads, writes, weights, strict=True)
    return list(itertools.compress(arcs, machine.present.tolist())), initial, final


def relation(machine, inputs="ab", outputs="ab", longest=2):
    """The weight of each pair of short strings, by a dynamic program over their prefixes."""
    arcs, initial, final = arcs_of(machine)
    add = np.add if machine.semiring in SUMMING else np.maximum
    dense = {key: np.zeros((len(final),) * 2) for key in itertools.product([*inputs, None], [*outputs, None])}
    for source, target, read, written, weight in arcs:
        if (matrix := dense.get((read, written))) is not None:
            matrix[source, target] = add(matrix[source, target], weight)

    def times(v, matrix):
        return add.reduce(v[..., None] * matrix, axis=-2)

    closure = np.eye(len(final))
    for _ in range(400 if add is np.add else len(final)):
        closure = add(np.eye(len(final)), times(closure, dense[None, None]))
    rows, columns = ([tuple(word) for word in words(symbols, longest)] for symbols in (inputs, outputs))
    forward = {}
    for x, y in itertools.product(rows, columns):
        v = initial * (x == y == ())
        for read, written in itertools.product({None, *x[-1:]}, {None, *y[-1:]}):
            if read or written:
                v = add(v, times(forward[x[:-1] if read else x, y[:-1] if written else y], dense[read, written]))
        forward[x, y] = times(v, closure)
    return np.array([[add.reduce(forward[x, y] * final) for y in columns] for x in rows])
