"""Gradients in the arcs' weights, beside the value alone."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import A, Pair, Row, machines, race


def _rows(name: str, value: Callable, check: Callable) -> Iterator[Row]:
    def gradient(machine: js.Automaton) -> jax.Array:
        return jax.grad(lambda weights: value(machine.replace(weights=weights)))(machine.weights)

    def compare(ours: Callable, theirs: Callable, machine: js.Automaton) -> Pair:
        check(machine, np.asarray(ours(machine) * machine.weights, float))
        np.testing.assert_allclose(theirs(machine), value(machine), rtol=1e-5)
        return race(lambda: ours(machine), lambda: theirs(machine))

    for job, jobs in {name: (gradient, value), "The same under `jit`": (jax.jit(gradient), jax.jit(value))}.items():
        yield Row(job, "The value alone", [compare(*jobs, machine) for machine in machines()], within=4)


def pathsum_gradient() -> Iterator[Row]:
    def check(machine: js.Automaton, counts: np.ndarray) -> None:
        """A weight times its derivative is the arc's expected count."""
        arcs = np.zeros((machine.num_states,) * 2)
        np.add.at(arcs, (np.asarray(machine.source), np.asarray(machine.target)), machine.weights)
        visits = np.linalg.solve(np.eye(len(arcs)) * (1 + 1e-12) - arcs.T, machine.initial)
        np.testing.assert_allclose(counts, visits[machine.source] * machine.weights, rtol=1e-3, atol=1e-7)

    return _rows("The gradient of `pathsum`", js.pathsum, check)


def evidence_gradient() -> Iterator[Row]:
    def check(machine: js.Automaton, counts: np.ndarray) -> None:
        """A weight times its derivative is the arc's expected count given the condition, minus that without it."""
        natural = 500 * float(js.expected_count(machine, A))
        np.testing.assert_allclose(counts[np.asarray(A.mask(machine))].sum(), 100 - natural, rtol=1e-3)

    return _rows(
        "The gradient of `log_evidence`", lambda machine: js.log_evidence(machine, 500, js.Total(A, 100)), check
    )
