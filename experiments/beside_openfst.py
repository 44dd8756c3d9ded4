"""Time sampling beside OpenFst in the same run, on five random PDFAs of 100 states and 10 symbols.

    python experiments/beside_openfst.py [earnest-seymore.pru.txt]

With the path of OpenGrm's pruned model of "The Importance of Being Earnest", it also measures one whole command on it.
"""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
import pywrapfst as fst

import jaxsemiring as js

ARC_TYPE, DELTA, TOTAL = "log64", 1e-6, 100


def seconds(job: Callable[[int], object], repeats: int) -> float:
    """The median time of a job that takes a seed, after one run to warm it."""
    times = []
    for seed in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(job(seed))
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def to_openfst(machine: js.Automaton) -> fst.VectorFst:
    result = fst.VectorFst(ARC_TYPE)
    result.add_states(machine.num_states)
    result.set_start(0)
    source, target, label, weights, final = map(
        np.asarray, (machine.source, machine.target, machine.label + 1, machine.weights, machine.final)
    )
    for arc in np.flatnonzero(machine.present):
        cost = fst.Weight(ARC_TYPE, -np.log(float(weights[arc])))
        result.add_arc(source[arc], fst.Arc(label[arc], label[arc], cost, target[arc]))
    for state in np.flatnonzero(final):
        result.set_final(state, fst.Weight(ARC_TYPE, -np.log(float(final[state]))))
    return result


def counter(num_symbols: int) -> fst.VectorFst:
    """Accepts the strings with at most TOTAL of the first symbol, and is in the state of that count."""
    result, one = fst.VectorFst(ARC_TYPE), fst.Weight.one(ARC_TYPE)
    result.add_states(TOTAL + 1)
    result.set_start(0)
    for count in range(TOTAL + 1):
        result.set_final(count, one)
        for label in range(1 + (count == TOTAL), num_symbols + 1):
            result.add_arc(count, fst.Arc(label, label, one, count + (label == 1)))
    return result.arcsort()


def exact_count(machine: js.Automaton) -> dict[str, float]:
    theirs, counting, a = to_openfst(machine), counter(len(machine.alphabet)), js.Symbol("a")
    keys = [jax.random.key(seed) for seed in range(101)]

    def table(_: int) -> list[fst.Weight]:
        return fst.shortestdistance(fst.compose(theirs, counting), delta=DELTA, reverse=True)

    def corpus(seed: int) -> js.Corpus:
        return js.sample(keys[seed], machine, 500, js.Total(a, TOTAL))

    # Both sides must be right before their times mean anything.
    at_most = np.logaddexp.reduce(js.count_log_probs(machine, a, TOTAL))
    np.testing.assert_allclose(-float(table(0)[0]), at_most, atol=5e-3)
    assert js.occurrences(machine, a, corpus(0)).sum() == TOTAL

    their_time, our_time = seconds(table, 5), seconds(corpus, 100)
    return {
        "Total(a, 100): OpenFst's table, ms": their_time * 1e3,
        "Total(a, 100): 500 strings, ms": our_time * 1e3,
        "Total(a, 100): ratio": their_time / our_time,
    }


def ancestral(machine: js.Automaton) -> dict[str, float]:
    theirs = to_openfst(machine)

    def randgen(_: int) -> fst.VectorFst:
        return fst.randgen(theirs, npath=10_000, seed=1, select="log_prob")

    def corpus(_: int) -> js.Corpus:
        return js.sample(jax.random.key(1), machine, 100_000)

    paths = randgen(0)
    their_symbols = sum(arc.ilabel != 0 for state in paths.states() for arc in paths.arcs(state))
    our_symbols = int(corpus(0).lengths.sum())
    np.testing.assert_allclose([their_symbols / 10_000, our_symbols / 100_000], js.expected_length(machine), rtol=0.06)

    their_rate, our_rate = their_symbols / seconds(randgen, 3), our_symbols / seconds(corpus, 5)
    return {
        "ancestral: randgen, M symbols/s": their_rate / 1e6,
        "ancestral: sample, M symbols/s": our_rate / 1e6,
        "ancestral: ratio": our_rate / their_rate,
    }


def whole_command(path: str) -> None:
    start = time.perf_counter()
    arguments = ["sample", path, "--strings", "500", "--symbol", "ERNEST", "--count", "2000", "--seed", "0"]
    corpus = subprocess.check_output([sys.executable, "-m", "jaxsemiring", *arguments], text=True)
    assert (len(corpus.splitlines()), corpus.split().count("ERNEST")) == (500, 2000)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"2,000 ERNEST in 500 sentences, whole process: {time.perf_counter() - start:.1f} s, {peak:.0f} MiB")


if __name__ == "__main__":
    for model in sys.argv[1:]:
        whole_command(model)
    for compare in (exact_count, ancestral):
        rows = [compare(js.random_pdfa(jax.random.key(seed))) for seed in range(5)]
        for name in rows[0]:
            values = [row[name] for row in rows]
            print(f"{name:<36} median {np.median(values):7.1f}   from {min(values):7.1f} to {max(values):7.1f}")
