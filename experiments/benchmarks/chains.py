"""A deep machine without cycles, as an argument of `jit` beside an eager call."""

import functools
import itertools
from collections.abc import Iterator

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import Row, race


def traced_chain() -> Iterator[Row]:
    """The states are numbered at random. An eager call finds their order on the host, and a traced one cannot."""
    states = np.random.default_rng(0).permutation(20_000).tolist()
    arcs = [(source, target, "a", 0.5) for source, target in itertools.pairwise(states)]
    for semiring in js.Log(), js.Tropical():
        chain = js.Automaton.from_arcs(arcs, {states[0]: 1.0}, {states[-1]: 1.0}).to(semiring)
        traced, eager = (functools.partial(pathsum, chain) for pathsum in (jax.jit(js.pathsum), js.pathsum))
        np.testing.assert_allclose(np.abs([traced(), eager()]), len(arcs) * np.log(2), rtol=1e-3)
        title = f"`pathsum` over `{semiring!r}` of a chain of 20,000 states, as an argument of `jit`"
        yield Row(title, "An eager call", [race(traced, eager)], within=2)
