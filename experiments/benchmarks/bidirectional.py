"""Decompose `p-family` at n = 12, and score ever longer texts with a bimachine. Times are CPU seconds.

python experiments/bidirectional/benchmark.py
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxsemiring as js
from jaxsemiring import bidirectional as bi


def timed(job: Callable[[], Any], repeats: int) -> tuple[Any, float, float]:
    """The result, the time of the first call, and the least of the others."""
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        result = jax.block_until_ready(job())
        times.append(time.process_time() - start)
    return result, times[0], min(times[1:])


def decomposition() -> None:
    machine = js.named("p-family", n=12)
    latent, *times = timed(lambda: bi.decompose(machine, bi.family_encoder(12)), 5)
    print(f"decompose: {latent}, first {times[0]:.2f} s, warm {times[1]:.3f} s")
    sequential, *times = timed(lambda: js.minimize(machine, max_states=100_000), 1)
    print(f"minimize: {sequential}, first {times[0]:.2f} s, warm {times[1]:.2f} s")
    corpus = js.sample(jax.random.key(0), machine, 100)
    np.testing.assert_allclose(latent.log_prob(corpus), js.log_prob(machine, corpus), rtol=1e-6)


def scoring(size: int, length: int) -> None:
    """Nanoseconds a symbol, for random strings of one length."""
    machine = js.named("p-tilde")
    symbols = np.random.default_rng(0).integers(2, size=size, dtype=np.int32)
    arrays = jax.device_put((symbols, np.full(size // length, length, np.int32), np.int32(js.Status.OK)))
    corpus = js.Corpus(*arrays[:2], machine.alphabet, arrays[2])
    ours, _, our_time = timed(partial(bi.bimachine(machine).log_prob, corpus), 5)
    forward, _, forward_time = timed(partial(js.log_prob, machine, corpus), 3)
    np.testing.assert_allclose(ours, forward, rtol=1e-6)
    times = f"bimachine {our_time / size * 1e9:4.0f} ns   log_prob {forward_time / size * 1e9:4.0f} ns"
    print(f"{size:>9,} symbols in strings of {length:>9,}: {times}   ratio {forward_time / our_time:.1f}", flush=True)


if __name__ == "__main__":
    decomposition()
    for size in (1 << 16, 1 << 18, 1 << 20, 1 << 22):
        scoring(size, 64)
        scoring(size, size)
