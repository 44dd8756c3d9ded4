"""Beside OpenFst, with `log64` arcs."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pywrapfst as fst

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, A, Absent, Job, Pair, Row, machines, race

ARC_TYPE, TOTAL = "log64", 100
ONE = fst.Weight.one(ARC_TYPE)


def to_openfst(machine: js.Automaton) -> fst.VectorFst:
    logs, result = machine.to(js.Log()), fst.VectorFst(ARC_TYPE)
    source, target, label, weights, initial, final = map(
        np.asarray, (logs.source, logs.target, logs.label + 1, *logs.params)
    )
    if machine.semiring == js.Real():  # A logarithm in float32 would be another machine.
        with np.errstate(divide="ignore"):
            weights, final = np.log(np.asarray(machine.weights, float)), np.log(np.asarray(machine.final, float))
    result.add_states(machine.num_states)
    result.set_start(initial.argmax())
    for arc in np.flatnonzero(machine.present):
        cost = fst.Weight(ARC_TYPE, -float(weights[arc]))
        result.add_arc(source[arc], fst.Arc(label[arc], label[arc], cost, target[arc]))
    for state in np.flatnonzero(final > -np.inf):
        result.set_final(state, fst.Weight(ARC_TYPE, -float(final[state])))
    return result.arcsort()


def counter(num_symbols: int) -> fst.VectorFst:
    """Accepts the strings with at most TOTAL of the first symbol, and is in the state of that count."""
    result = fst.VectorFst(ARC_TYPE)
    result.add_states(TOTAL + 1)
    result.set_start(0)
    for count in range(TOTAL + 1):
        result.set_final(count, ONE)
        for label in range(1 + (count == TOTAL), num_symbols + 1):
            result.add_arc(count, fst.Arc(label, label, ONE, count + (label == 1)))
    return result.arcsort()


def chain(labels: np.ndarray) -> fst.VectorFst:
    result = fst.VectorFst(ARC_TYPE)
    result.add_states(len(labels) + 1)
    for state, label in enumerate(labels.tolist()):
        result.add_arc(state, fst.Arc(label, label, ONE, state + 1))
    return result.set_start(0).set_final(len(labels), ONE).arcsort("olabel")


def count_table(machine: js.Automaton) -> Job:
    """OpenFst's job, once its chance of at most TOTAL has been checked against ours."""
    theirs, counting = to_openfst(machine), counter(len(machine.alphabet))

    def table() -> list[fst.Weight]:
        return fst.shortestdistance(fst.compose(theirs, counting), delta=1e-6, reverse=True)

    at_most = np.logaddexp.reduce(js.count_log_probs(machine, A, TOTAL))
    np.testing.assert_allclose(-float(table()[0]), at_most, atol=5e-3)
    return table


def exact_count() -> Iterator[Row]:
    def compare(machine: js.Automaton, is_prepared: bool) -> Pair:
        draw = js.sampler(machine, 500, js.Total(A, TOTAL))

        def corpus() -> js.Corpus:
            return draw(KEY) if is_prepared else js.sample(KEY, machine, 500, js.Total(A, TOTAL))

        assert np.count_nonzero(np.asarray(corpus().symbols) == 0) == TOTAL
        return race(corpus, count_table(machine))

    jobs = ("500 strings with `Total(a, 100)`, end to end", False, 30), ("A further key, from a `sampler`", True, 100)
    for job, is_prepared, target in jobs:
        yield Row(job, "OpenFst's count table", [compare(each, is_prepared) for each in machines()], faster=target)


def lifted() -> Iterator[Row]:
    def compare(machine: js.Automaton) -> Pair:
        def law() -> np.ndarray:
            return js.pathsum(js.lift(machine, A, TOTAL))

        np.testing.assert_allclose(law(), np.exp(js.count_log_probs(machine, A, TOTAL)), rtol=1e-3, atol=1e-30)
        return race(law, count_table(machine))

    yield Row("`pathsum(lift(...))` at order 100", "OpenFst's count table", list(map(compare, machines())), faster=1)


def ancestral() -> Iterator[Row]:
    def compare(machine: js.Automaton) -> Pair:
        theirs = to_openfst(machine)

        def randgen() -> fst.VectorFst:
            return fst.randgen(theirs, npath=10_000, seed=1, select="log_prob")

        def corpus() -> js.Corpus:
            return js.sample(KEY, machine, 100_000)

        paths = randgen()
        symbols = int(corpus().lengths.sum()), sum(arc.ilabel != 0 for s in paths.states() for arc in paths.arcs(s))
        np.testing.assert_allclose(np.divide(symbols, (100_000, 10_000)), js.expected_length(machine), rtol=0.06)
        return Pair(*np.divide(race(corpus, randgen), symbols))

    yield Row("100,000 ancestral strings, a symbol", "OpenFst's `randgen`", list(map(compare, machines())), faster=30)


def pathsum() -> Iterator[Row]:
    def compare(machine: js.Automaton) -> Pair:
        theirs = to_openfst(machine)

        def distances() -> list[fst.Weight]:
            return fst.shortestdistance(theirs, delta=1e-9, reverse=True)

        arcs = np.zeros((machine.num_states,) * 2)
        np.add.at(arcs, (np.asarray(machine.source), np.asarray(machine.target)), machine.weights)
        right = np.linalg.solve(np.eye(len(arcs)) * (1 + 1e-12) - arcs.T, machine.initial) @ np.asarray(machine.final)
        np.testing.assert_allclose(js.pathsum(machine), right, rtol=2e-7)
        np.testing.assert_allclose(np.exp(-float(distances()[0])), right, rtol=1e-3)  # It stops short of the limit.
        return race(lambda: js.pathsum(machine), distances)

    yield Row("`pathsum`", "OpenFst's shortest distance", list(map(compare, machines())), faster=40)


def _scoring(machine: js.Automaton) -> Pair:
    """OpenFst's strings are made into machines beforehand, and its pathsum is left out."""
    corpus, theirs = js.sample(KEY, machine, 10_000), to_openfst(machine)
    chains = list(map(chain, np.split(np.asarray(corpus.symbols) + 1, np.cumsum(corpus.lengths))[:-1]))

    def costs() -> list[float]:
        return [float(fst.shortestdistance(fst.compose(each, theirs), reverse=True)[0]) for each in chains]

    log_pathsum = float(js.pathsum(machine.to(js.Log())))
    np.testing.assert_allclose(js.log_prob(machine, corpus), -np.array(costs()) - log_pathsum, rtol=1e-5, atol=1e-4)
    return race(lambda: js.log_prob(machine, corpus), costs)


def scoring() -> Iterator[Row]:
    yield Row("`log_prob` of 10,000 strings", "OpenFst, composing each", list(map(_scoring, machines())), faster=20)


def scoring_earnest() -> Iterator[Row]:
    path = Path(os.environ.get("JAXSEMIRING_TEST_DATA", ""), "opengrm", "earnest-seymore.pru.txt")
    if not path.exists():
        raise Absent(f"JAXSEMIRING_TEST_DATA names no folder with opengrm/{path.name}")
    machine = js.load(path, backoff="")  # Both sides take the back-off arcs for epsilons.
    yield Row("The same, on an n-gram model", "OpenFst, composing each", [_scoring(machine)], faster=20)
