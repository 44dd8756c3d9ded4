"""Interventions at the sizes of a study, beside drawing as many symbols freely."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, A, Pair, Row, race, timed
from experiments.benchmarks.processes import RELEASE, python, release


def symbols_in(corpus: js.Corpus) -> int:
    return int(np.asarray(corpus.lengths).sum())


SECTION7 = "jax.vmap(lambda key: js.random_pdfa(key, 50, accept_prob=0.2))(jax.random.split(jax.random.key(0), 400))"
FREE_DRAWS = f"""
import json, sys, time
import jax, jaxsemiring as js
machines = list({SECTION7})
strings = [max(round(n / float(js.expected_length(m))), 1) for m, n in zip(machines, json.loads(sys.argv[1]))]
for _ in range(2):  # The first round compiles.
    start = time.perf_counter()
    corpora = (js.sample(jax.random.key(0), m, n) for m, n in zip(machines, strings))
    symbols = sum(int(jax.device_get(corpus.lengths).sum()) for corpus in corpora)
    seconds = time.perf_counter() - start
print(seconds / symbols)
"""


def section7() -> Iterator[Row]:
    """500 strings from 400 machines of 50 states, at 12 totals, beside as many symbols drawn freely from each."""
    machines = jax.vmap(lambda key: js.random_pdfa(key, 50, accept_prob=0.2))(jax.random.split(KEY, 400))
    totals = np.linspace(0, 4000, 12).round().astype(int).tolist()

    def draw(total: int) -> tuple[np.ndarray, float]:
        corpora, seconds = timed(
            lambda: js.sample_many(KEY, machines, 500, js.Total(A, total), max_count=4000, check=False)
        )
        drawn = np.asarray(corpora.status) == js.Status.OK
        assert [np.count_nonzero(row == 0) for row in np.asarray(corpora.symbols)] == list(total * drawn)
        return np.asarray(corpora.lengths).sum(1), seconds

    with release() as old:
        for _ in range(2):  # The first round compiles.
            symbols, seconds = map(sum, zip(*map(draw, totals), strict=True))
        per_symbol = float(python(old, "-c", FREE_DRAWS, str(symbols.tolist())).output)
    pair = Pair(seconds, per_symbol * symbols.sum())
    yield Row(f"All of section 7: {symbols.sum():,} symbols", f"As many, ancestrally, by {RELEASE}", [pair], within=4)


def length_40() -> Iterator[Row]:
    machine, wanted = js.random_pdfa(KEY), np.full(100_000, 40)
    ours = functools.partial(js.sample, KEY, machine, len(wanted), lengths=wanted)
    free = functools.partial(js.sample, KEY, machine, round(wanted.sum() / float(js.expected_length(machine))))
    assert np.array_equal(ours().lengths, wanted)
    symbols = wanted.sum(), symbols_in(free())
    yield Row("100,000 strings of length 40, a symbol", "Ancestrally", [Pair(*np.divide(race(ours, free), symbols))])


def controlled() -> Iterator[Row]:
    """The lengths are those of a free corpus, from a machine of section 7."""
    machine = js.random_pdfa(KEY, 50, accept_prob=0.2)
    wanted = js.sample(KEY, machine, 500).lengths
    plain = functools.partial(js.sample, KEY, machine, 500, js.Total(A, 1000))
    ours = functools.partial(plain, lengths=wanted)
    assert np.array_equal(ours().lengths, wanted)
    assert js.occurrences(machine, A, ours()).sum() == js.occurrences(machine, A, plain()).sum() == 1000
    yield Row("500 strings with `Total(a, 1000)` and `lengths=`", "The total alone", [race(ours, plain)])
