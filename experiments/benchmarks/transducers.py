"""Composition, beside OpenFst's with its default `standard` arcs, which are its fastest."""

import functools
from collections.abc import Iterator

import numpy as np
import pywrapfst as fst

import jaxsemiring as js
from experiments.benchmarks.measure import Pair, Row, race


def random_transducer(seed: int, states: int, fan_out: int, symbols: int, epsilons: float) -> js.Transducer:
    """Over `Tropical`. Each label is epsilon with the given chance, and a tenth of the states are final."""
    rng, arcs = np.random.default_rng(seed), states * fan_out
    names = np.array([*map(str, range(symbols)), None])
    reads, writes = rng.choice(names, (2, arcs), p=[*[(1 - epsilons) / symbols] * symbols, epsilons])
    columns = np.arange(arcs) // fan_out, rng.integers(states, size=arcs), reads, writes, rng.random(arcs)
    final = dict.fromkeys(range(0, states, 10), 0.5)
    return js.Transducer.from_arcs(zip(*columns, strict=True), {0: 0.0}, final, semiring=js.Tropical())


def to_openfst(machine: js.Transducer) -> fst.VectorFst:
    result = fst.VectorFst()
    result.add_states(machine.num_states)
    result.set_start(0)
    reads, writes = (
        [*(1 + int(name) for name in each), 0] for each in (machine.input_alphabet, machine.output_alphabet)
    )
    columns = machine.source, machine.target, machine.input_label, machine.output_label, machine.weights
    for source, target, read, written, cost in zip(*(column.tolist() for column in columns), strict=True):
        result.add_arc(source, fst.Arc(reads[read], writes[written], cost, target))
    for state, cost in enumerate(machine.final.tolist()):
        result.set_final(state, cost)
    return result


def compose() -> Iterator[Row]:
    def compare(**shape: float) -> Pair:
        first, second = (random_transducer(seed, **shape) for seed in range(2))
        # OpenFst's arcs are sorted beforehand. Both sides trim their result.
        sorted_arcs = to_openfst(first).arcsort("olabel"), to_openfst(second).arcsort("ilabel")
        ours, theirs = functools.partial(js.compose, first, second), functools.partial(fst.compose, *sorted_arcs)
        found, right = ours(), theirs()
        assert len(found.source) == sum(map(right.num_arcs, right.states())) > 900_000
        assert found.num_states == right.num_states()
        return race(ours, theirs)

    shapes = {
        "`compose`, to a million arcs": {"states": 320, "fan_out": 10, "symbols": 10, "epsilons": 0},
        "The same, with epsilons on both sides": {"states": 275, "fan_out": 10, "symbols": 10, "epsilons": 0.1},
        "The same, with 1,000 symbols": {"states": 160, "fan_out": 200, "symbols": 1000, "epsilons": 0},
        "The same, with 3 arcs per state": {"states": 715, "fan_out": 3, "symbols": 3, "epsilons": 0},
    }
    for job, shape in shapes.items():
        yield Row(job, "OpenFst's `compose`", [compare(**shape)], within=2)
