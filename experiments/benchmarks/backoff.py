"""A real n-gram model with back-off arcs: OpenGrm's 5-gram model of *The Importance of Being Earnest*."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Absent, Pair, Row, peak_bytes, race, timed


def _public_file(name: str) -> Path:
    path = Path(os.environ.get("JAXSEMIRING_TEST_DATA", ""), "opengrm", name)
    if not path.exists():
        raise Absent(f"JAXSEMIRING_TEST_DATA names no folder with opengrm/{name}")
    return path


def ngram_scoring() -> Iterator[Row]:
    """Each side gets the sentences in its own form: a `Corpus` for us, and lines of text for KenLM."""
    import kenlm

    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    path = _public_file("earnest.arpa")
    machine, model = js.load(path), kenlm.Model(str(path), config)

    def compare(lines: list[str]) -> Pair:
        corpus = js.Corpus.from_strings(map(str.split, lines))

        def ours():
            return js.string_weight(machine, corpus)

        def theirs():
            return list(map(model.score, lines))

        np.testing.assert_allclose(ours(), np.log(10) * np.array(theirs()), rtol=1e-4)
        return race(ours, theirs)

    rng, play = np.random.default_rng(0), _public_file("earnest.txt").read_text().splitlines()
    lines = [play[index] for index in rng.integers(len(play), size=100_000)]
    job, peer = "`string_weight` of 100,000 sentences of the play under `earnest.arpa`", "KenLM's Python module"
    yield Row(job, peer, [compare(lines)], within=2)
    shuffled = [" ".join(rng.permutation(line.split())) for line in lines]
    yield Row("The same with their words shuffled, so that most back off", peer, [compare(shuffled)], within=2)


def ngram_sampling() -> Iterator[Row]:
    machine, ernest = js.load(_public_file("earnest.arpa")), js.Symbol("ERNEST")

    def sample() -> float:
        corpus, seconds = timed(lambda: js.sample(KEY, machine, 500, js.Total(ernest, 100)))
        assert sum(string.count("ERNEST") for string in corpus) == 100
        return seconds

    sample()
    assert abs(js.pathsum(machine)) < 1e-5
    summing = statistics.median(timed(lambda: js.pathsum(machine))[1] for _ in range(3))
    job = "500 sentences of `earnest.arpa` with `Total(ERNEST, 100)`"
    yield Row(job, "Its `pathsum`", [Pair(sample(), summing)], within=20)
    yield Row("The most memory that the process held", "2 GB", [Pair(peak_bytes(), 2e9)], within=1, unit="B")
