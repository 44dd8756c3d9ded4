"""Ten times the work, beside the work itself."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
import scipy.sparse

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, A, Job, Pair, Row, race, working_bytes

FAN_OUT, ALPHABET = 10, "abcdefghij"


def _rows(job: str, peer: str, jobs: Iterator[Job]) -> Iterator[Row]:
    """The jobs come in rising size, each just after it has been run and checked."""
    (small, less), (large, more) = ((each, working_bytes(each)) for each in jobs)
    yield Row(job, peer, [race(large, small)], within=12)
    yield Row("Its working memory", peer, [Pair(more, less)], within=12, unit="B")


def more_strings() -> Iterator[Row]:
    def checked(strings: int) -> Job:
        job = functools.partial(js.sample, KEY, machine, strings, js.Total(A, 4 * strings))
        assert np.count_nonzero(np.asarray(job().symbols) == 0) == 4 * strings
        return job

    machine = js.random_pdfa(KEY)
    return _rows("100,000 strings with `Total(a, 400_000)`", "A tenth of both", map(checked, (10_000, 100_000)))


def sparse_machine(states: int) -> js.Automaton:
    """Nondeterministic, with arcs that sum to 0.95 in each state and final weights of up to 0.1."""
    rng, arcs = np.random.default_rng(0), states * FAN_OUT
    return js.Automaton.from_arcs([], {0: 1.0}, {}, alphabet=ALPHABET, num_states=states).replace(
        source=np.repeat(np.arange(states), FAN_OUT),
        target=rng.integers(states, size=arcs),
        label=rng.integers(len(ALPHABET), size=arcs),
        present=np.ones(arcs, bool),
        weights=0.95 * rng.dirichlet(np.ones(FAN_OUT), states).ravel(),
        final=rng.uniform(0, 0.1, states),
    )


def series(machine: js.Automaton) -> float:
    """The pathsum in float64. The arcs sum to 0.95, so 400 terms leave out a billionth."""
    shape = machine.num_states, machine.num_states
    arcs = scipy.sparse.csr_array((np.asarray(machine.weights, float), (machine.source, machine.target)), shape)
    sums = final = np.asarray(machine.final, float)
    for _ in range(400):
        sums = final + arcs @ sums
    return sums[0]


def more_arcs() -> Iterator[Row]:
    def checked(states: int) -> Job:
        machine = sparse_machine(states)
        np.testing.assert_allclose(js.pathsum(machine), series(machine), rtol=2e-7)
        return functools.partial(js.pathsum, jax.device_put(machine))

    return _rows("`pathsum` over 1,000,000 arcs", "A tenth of the states and arcs", map(checked, (10_000, 100_000)))
