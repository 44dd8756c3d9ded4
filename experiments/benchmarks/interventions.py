"""Time interventions at the sizes of a study, each job in a process of its own so that its peak memory is its own.

python experiments/interventions.py [section7 | large | lengths | controlled]
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable

import jax
import numpy as np

import jaxsemiring as js

A, KEY = js.Symbol("a"), jax.random.key(0)


def timed(job: Callable[[], js.Corpus]) -> tuple[js.Corpus, float]:
    start = time.perf_counter()
    corpus = jax.block_until_ready(job())
    return corpus, time.perf_counter() - start


def warm(job: Callable[[], js.Corpus], repeats: int = 3) -> tuple[js.Corpus, float, float]:
    """The corpus, the first call's time, and the median of later ones."""
    corpus, first = timed(job)
    return corpus, first, float(np.median([timed(job)[1] for _ in range(repeats)]))


def symbols_in(corpus: js.Corpus) -> int:
    return int(np.asarray(corpus.lengths).sum())


def section7() -> None:
    """500 strings from 400 machines of 50 states, at 12 totals, beside as many symbols drawn freely from each."""
    machines = jax.vmap(lambda key: js.random_pdfa(key, 50, accept_prob=0.2))(jax.random.split(KEY, 400))
    totals = np.linspace(0, 4000, 12).round().astype(int).tolist()

    def draw(total: int) -> js.Corpus:
        return js.sample_many(KEY, machines, 500, js.Total(A, total), max_count=4000, check=False)

    first = sum(timed(lambda total=total: draw(total))[1] for total in totals)
    seconds, symbols, failed = 0.0, np.zeros(400), 0
    for total in totals:
        corpora, taken = timed(lambda total=total: draw(total))
        drawn = np.asarray(corpora.status) == js.Status.OK
        assert [np.count_nonzero(row == 0) for row in np.asarray(corpora.symbols)] == list(total * drawn)
        seconds, symbols, failed = seconds + taken, symbols + np.asarray(corpora.lengths).sum(1), failed + sum(~drawn)
        del corpora
    print(f"conditioned: {symbols.sum():,.0f} symbols in {seconds:.1f} s, and {first:.0f} s at first")
    print(f"{failed} of the corpora are infeasible; peak so far {peak_mib():,.0f} MiB")

    each = [machines[index] for index in range(400)]
    strings = [max(round(size / float(js.expected_length(m))), 1) for m, size in zip(each, symbols, strict=True)]
    for _ in range(2):  # The first round compiles.
        rounds = (timed(lambda m=m, size=size: js.sample(KEY, m, size)) for m, size in zip(each, strings, strict=True))
        free_symbols, free_seconds = np.sum([(symbols_in(corpus), taken) for corpus, taken in rounds], 0)
    batch, _, batch_seconds = warm(lambda: js.sample_many(KEY, machines, 500))
    peers = {"one call a machine": (free_symbols, free_seconds), "sample_many": (symbols_in(batch), batch_seconds)}
    for name, (size, taken) in peers.items():
        ratio = seconds / symbols.sum() / (taken / size)
        print(f"ancestral by {name}: {size:,.0f} symbols in {taken:.1f} s; ratio for a symbol {ratio:.1f}")


def large() -> None:
    """100,000 strings with a total of 400,000."""
    machine = js.random_pdfa(KEY)
    corpus, first, later = warm(lambda: js.sample(KEY, machine, 100_000, js.Total(A, 400_000)))
    assert js.occurrences(machine, A, corpus).sum() == 400_000
    print(f"{symbols_in(corpus):,} symbols in {later:.1f} s, and {first:.0f} s at first")


def lengths() -> None:
    """100,000 strings of length 40 from a PDFA of 100 states, beside as many symbols drawn freely."""
    machine, wanted = js.random_pdfa(KEY), np.full(100_000, 40)
    corpus, first, later = warm(lambda: js.sample(KEY, machine, len(wanted), lengths=wanted))
    assert np.array_equal(corpus.lengths, wanted)
    free, _, free_time = warm(lambda: js.sample(KEY, machine, round(wanted.sum() / float(js.expected_length(machine)))))
    rate, free_rate = wanted.sum() / later / 1e6, symbols_in(free) / free_time / 1e6
    print(f"{rate:.1f} M symbols/s, and {first:.0f} s at first; ancestral {free_rate:.1f} M symbols/s")


def controlled() -> None:
    """500 strings with a total of 1,000 and the lengths of a free corpus, from a machine of section 7."""
    machine = js.random_pdfa(KEY, 50, accept_prob=0.2)
    wanted = js.sample(KEY, machine, 500).lengths
    corpus, first, later = warm(lambda: js.sample(KEY, machine, 500, js.Total(A, 1000), lengths=wanted))
    assert np.array_equal(corpus.lengths, wanted)
    assert js.occurrences(machine, A, corpus).sum() == 1000
    print(f"{later * 1e3:.0f} ms, and {first:.0f} s at first; the longest string has {wanted.max()} symbols")


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (section7, large, lengths, controlled)}
    for name in sys.argv[1:]:
        print(jobs[name].__doc__)
        jobs[name]()
        print(f"peak {peak_mib():,.0f} MiB\n", flush=True)
    for name in () if sys.argv[1:] else jobs:
        subprocess.run([sys.executable, __file__, name], check=True)
