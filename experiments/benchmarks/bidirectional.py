"""Decomposing `p-family`, and scoring ever longer texts with a bimachine."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Job, Row, race
from jaxsemiring import bidirectional as bi


def decomposition() -> Iterator[Row]:
    machine = js.named("p-family", n=12)
    ours = functools.partial(bi.decompose, machine, bi.family_encoder(12))
    sequential = functools.partial(js.minimize, machine, max_states=100_000)
    corpus = js.sample(KEY, machine, 100)
    for scores in (ours().log_prob(corpus), js.log_prob(sequential(), corpus)):
        np.testing.assert_allclose(scores, js.log_prob(machine, corpus), rtol=1e-5)
    yield Row("`decompose` of `p-family` at n = 12", "`minimize`, left to right", [race(ours, sequential)])


def bimachine() -> Iterator[Row]:
    machine = js.named("p-tilde")

    def checked(size: int, length: int) -> Job:
        symbols = np.random.default_rng(0).integers(2, size=size, dtype=np.int32)
        arrays = jax.device_put((symbols, np.full(size // length, length, np.int32), np.int32(js.Status.OK)))
        corpus = js.Corpus(*arrays[:2], machine.alphabet, arrays[2])
        job = functools.partial(bi.bimachine(machine).log_prob, corpus)
        np.testing.assert_allclose(job(), js.log_prob(machine, corpus), rtol=1e-6)
        return job

    large, small = 1 << 22, 1 << 18
    for strings, lengths in {"in strings of 64": (64, 64), "as one string": (large, small)}.items():
        pair = race(*map(checked, (large, small), lengths))
        yield Row(f"A bimachine scores {large:,} symbols {strings}", "A sixteenth of them", [pair])
