"""Interventions at the sizes of a study, beside drawing as many symbols freely."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, A, Pair, Row, race, timed


def symbols_in(corpus: js.Corpus) -> int:
    return int(np.asarray(corpus.lengths).sum())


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

    def draw_freely(machine: js.Automaton, symbols: int) -> tuple[int, float]:
        strings = max(round(symbols / float(js.expected_length(machine))), 1)
        corpus, seconds = timed(lambda: js.sample(KEY, machine, strings))
        return symbols_in(corpus), seconds

    for _ in range(2):  # The first round compiles.
        symbols, seconds = map(sum, zip(*map(draw, totals), strict=True))
        free_symbols, free_seconds = map(sum, zip(*map(draw_freely, machines, symbols), strict=True))
    pair = Pair(seconds, free_seconds * symbols.sum() / free_symbols)
    yield Row(f"All of section 7: {symbols.sum():,} symbols", "As many, ancestrally", [pair], within=10)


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
