"""Beside native code on the host: a scalar loop compiled by Numba, and LAPACK."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import scipy.linalg

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Pair, Row, machines, race


def walk(running: np.ndarray, labels: np.ndarray, targets: np.ndarray, symbols: np.ndarray, lengths: np.ndarray) -> int:
    """Draw strings into `symbols` by a linear search of each state's running sums, and return how many were used."""
    used = 0
    for string in range(len(lengths)):
        state, start = 0, used
        while True:
            draw, choice = np.random.random(), 0
            while running[state, choice] <= draw:
                choice += 1
            if labels[state, choice] < 0:
                break
            symbols[used], state, used = labels[state, choice], targets[state, choice], used + 1
        lengths[string] = used - start
    return used


def scalar_loop() -> Iterator[Row]:
    import numba

    compiled = numba.njit(walk)

    def compare(machine: js.Automaton) -> Pair:
        """The loop's tables are made beforehand, and so is the room for its strings."""
        by_state = [np.asarray(part).reshape(machine.num_states, -1) for part in (machine.weights, machine.target)]
        weights = np.column_stack([by_state[0], machine.final]).astype(float)
        order = np.argsort(weights == 0, 1, kind="stable")
        running = np.take_along_axis(weights, order, 1).cumsum(1)
        labels = np.where(order < len(machine.alphabet), order, -1)
        tables = running / np.maximum(running[:, -1:], 1e-30), labels, np.take_along_axis(by_state[1], labels, 1)
        mean = float(js.expected_length(machine))
        room = np.zeros(int(200_000 * mean), np.int32), np.zeros(100_000, np.int32)
        symbols = int(js.sample(KEY, machine, 100_000).lengths.sum()), compiled(*tables, *room)
        np.testing.assert_allclose(np.divide(symbols, 100_000), mean, rtol=0.02)
        return Pair(
            *np.divide(race(lambda: js.sample(KEY, machine, 100_000), lambda: compiled(*tables, *room)), symbols)
        )

    yield Row("100,000 ancestral strings, a symbol", "A scalar loop in Numba", list(map(compare, machines())), within=1)


def closure() -> Iterator[Row]:
    """A dense matrix whose rows sum to 0.9. Both sides are in float32."""
    arcs = np.float32(0.9 * np.random.default_rng(0).dirichlet(np.ones(1000), 1000))
    rest, right = np.eye(1000, dtype=np.float32) - arcs, np.linalg.inv(np.eye(1000) - arcs)

    def inverse() -> np.ndarray:
        return scipy.linalg.inv(rest, check_finite=False)

    np.testing.assert_allclose(inverse(), right, rtol=1e-4)
    for s, matrix, target in ((js.Real(), jnp.asarray(arcs), 2), (js.Log(), jnp.log(arcs), 4)):
        np.testing.assert_allclose(s.to_log(js.closure(s, matrix)), np.log(right), atol=1e-5)
        pair = race(lambda s=s, matrix=matrix: js.closure(s, matrix), inverse, turns=8)
        yield Row(f"`closure` at 1,000 states, `{type(s).__name__}`", "LAPACK's inverse", [pair], within=target)
