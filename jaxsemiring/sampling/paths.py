"""A machine as the sampler takes it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, exact_arcs
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.strings.status import Status, first_failure


class Paths(NamedTuple):
    """The `rooted` machine in `Fine` weights, and what they are divided by."""

    graph: Graph
    label: Int[Array, " machine_arcs"]
    final: Fine
    pathsum: Fine
    status: Int[Array, ""]

    @property
    def num_states(self) -> int:
        return len(self.final.tail)

    def extend(self, by_arc: Array, fill: int | bool) -> Array:
        """One value for each of the machine's arcs, lengthened to the graph's."""
        return jnp.pad(by_arc, (0, len(self.graph.source) - len(by_arc)), constant_values=fill)


@jax.jit
def normalised(solved: Distribution) -> Paths:
    return Paths(solved.graph, solved.label, solved.final, solved.pathsum, solved.status)


def unnormalised(machine: Automaton, purpose: str) -> Paths:
    """For strings of bounded length, whose weights have a finite sum even if the machine's do not."""
    graph, label, final, invalid = exact_arcs(machine, purpose)
    return Paths(graph, label, final, *_one_and_status(final, invalid))


@jax.jit
def _one_and_status(final: Fine, invalid: Array) -> tuple[Fine, Array]:
    return fine.from_wide(wide.full((), 1, final.tail.dtype)), first_failure(Status.OK.value, (invalid, Status.INVALID))
