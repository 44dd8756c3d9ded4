"""Run the main functions on a machine of 100,000 states and 1,000,000 arcs, beside SciPy, and print the peak memory.

python experiments/large_machine.py
"""

import resource
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jaxsemiring as js

STATES, FAN_OUT, ALPHABET = 100_000, 10, "abcdefghij"


def timed(name: str, job: Callable[[], Any]) -> Any:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(job())
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:<40} first {times[0]:5.1f} s   warm {times[1]:5.2f} s   peak so far {peak:5.0f} MiB", flush=True)
    return result


def random_machine() -> js.Automaton:
    """Nondeterministic, with arcs that sum to 0.95 in each state and final weights of up to 0.1."""
    rng = np.random.default_rng(0)
    machine = js.Automaton.from_arcs([], {0: 1.0}, {}, alphabet=ALPHABET, num_states=STATES)
    return machine.replace(
        source=np.repeat(np.arange(STATES), FAN_OUT),
        target=rng.integers(STATES, size=STATES * FAN_OUT),
        label=rng.integers(len(ALPHABET), size=STATES * FAN_OUT),
        present=np.ones(STATES * FAN_OUT, bool),
        weights=0.95 * rng.dirichlet(np.ones(FAN_OUT), STATES).ravel(),
        final=rng.uniform(0, 0.1, STATES),
    )


def series(machine: js.Automaton) -> float:
    """The pathsum in float64. The arcs sum to 0.95, so 400 terms leave out a billionth."""
    arcs = scipy.sparse.csr_array((np.asarray(machine.weights, float), (machine.source, machine.target)), (STATES,) * 2)
    sums = final = np.asarray(machine.final, float)
    for _ in range(400):
        sums = final + arcs @ sums
    return sums[0]


if __name__ == "__main__":
    machine, key, a = random_machine(), jax.random.key(0), js.Symbol("a")
    right = timed("SciPy's series", lambda: series(machine))
    np.testing.assert_allclose(timed("pathsum", lambda: js.pathsum(machine)), right, rtol=2e-7)
    slopes = timed(
        "its gradient", lambda: jax.grad(lambda final: js.pathsum(machine.replace(final=final)))(machine.final)
    )
    np.testing.assert_allclose(np.asarray(slopes, float) @ np.asarray(machine.final, float), right, rtol=1e-6)
    corpus = timed("sample 50 strings with Total(a, 60)", lambda: js.sample(key, machine, 50, js.Total(a, 60)))
    assert js.occurrences(machine, a, corpus).sum() == 60
    scores = timed(f"log_prob of their {corpus.lengths.sum()} symbols", lambda: js.log_prob(machine, corpus))
    assert np.isfinite(scores).all()
