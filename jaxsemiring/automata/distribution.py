"""A machine read as a distribution over paths: its weights divided by its pathsum.

Weights here are float64 logarithms, so `distribution` runs inside `double`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.sums import START, canonical, rooted_logs
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare, rounding_of
from jaxsemiring.linalg.system import System, in_units, solution
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.semirings.base import Law
from jaxsemiring.strings.status import Status, first_failure, require_distribution


class Distribution(NamedTuple):
    """The `rooted` machine. Arcs and states that no finite sum can use weigh zero."""

    graph: Graph
    final: Float[Array, " states"]
    backward: Float[Array, " states"]
    status: Int[Array, ""]
    poison: Float[Array, ""]
    """Zero, unless the status is a failure: then it is NaN, and so are its derivatives in the weights."""

    def local(self) -> tuple[Float[Array, " arcs"], Float[Array, " states"]]:
        """The log-probability of each arc given its source, and of stopping in each state."""
        return in_units(self.graph, self.backward), logspace.over(self.final, self.backward)

    def pushed(self, machine: Automaton) -> Params:
        """`local`, in the shapes of the machine that was solved."""
        arcs, stops = self.local()
        starts = arcs[1 - len(stops) :]
        return Params(arcs[: len(machine.source)], starts[: machine.num_states], stops[: machine.num_states])

    def answer(self, result: Any, machine: Automaton) -> Any:
        """A result as the caller gets it: in the machine's dtype, and NaN if the machine defines no distribution."""
        dtype = jax.tree.leaves(machine.params)[0].dtype
        return jax.tree.map(lambda leaf: (leaf + self.poison).astype(dtype), result)


def probabilistic(machine: Automaton, purpose: str) -> Automaton:
    """The `canonical` machine, if its weights are probabilities."""
    machine, _ = canonical(machine)
    machine.semiring.require(Law.PROBABILISTIC, purpose)
    return machine


def log_normaliser(machine: Automaton) -> float:
    """The logarithm of a concrete machine's pathsum. Raises if the machine defines no distribution."""
    machine = probabilistic(machine, "the pathsum")
    with jax.enable_x64(True):
        solved = distribution(machine, differentiable=False)
    require_distribution(solved.status)
    return np.asarray(solved.backward)[START].astype(jax.tree.leaves(machine.params)[0].dtype)


def distribution(machine: Automaton, differentiable: bool, shared: bool = True) -> Distribution:
    """Solve a `probabilistic` machine, at the cost of one closure. See `rooted_logs` for `shared`."""
    graph, final, invalid = rooted_logs(machine, shared)
    rounding = rounding_of(machine.params)
    return _solved(prepare(graph, len(final), rounding), graph, final, invalid, rounding, differentiable)


@program(static_argnames="differentiable")
def _solved(
    system: System, graph: Graph, final: Array, invalid: Array, rounding: Array, differentiable: bool
) -> Distribution:
    backward = solution(system, graph, final, differentiable)
    pathsum = backward[START]
    status = first_failure(
        Status.OK.value,
        (invalid, Status.INVALID),
        (pathsum == -jnp.inf, Status.INFEASIBLE),
        (pathsum == jnp.inf, Status.DIVERGENT),
        (jnp.isnan(pathsum), Status.UNCERTIFIED),
        (_is_out_of_range(graph, backward, rounding), Status.OUT_OF_RANGE),
    )
    poison = jnp.where(status == Status.OK.value, 0.0, jnp.nan)
    if differentiable:
        everything = sum(jnp.sum(logs, where=jnp.isfinite(logs)) for logs in (graph.weights, final))
        poison *= everything - lax.stop_gradient(everything)
    useful = jnp.isfinite(backward)
    graph = graph._replace(weights=jnp.where(useful[graph.source] & useful[graph.target], graph.weights, -jnp.inf))
    return Distribution(
        graph, jnp.where(useful, final, -jnp.inf), jnp.where(useful, backward, -jnp.inf), status, poison
    )


def is_resolved(logs: Float[Array, "*shape"], rounding: Any) -> Bool[Array, "*shape"]:
    """Whether logarithms are small enough to be compared: up to 2.9e6 for float32 weights, and 3e9 for float64."""
    return jnp.abs(logs) < jnp.where(rounding > 1e-10, 2.0**22, 2.0**32) * np.log(2)


def _is_out_of_range(graph: Graph, backward: Float[Array, " states"], rounding: Array) -> Bool[Array, ""]:
    """Whether a string may meet a state whose sum is too vague to compare. An arc masked with -1e9 is not met."""
    resolved = is_resolved(backward, rounding)
    vague = jnp.isfinite(backward) & ~resolved
    entered = resolved[graph.source] & vague[graph.target] & (in_units(graph, backward) > -45_000)
    return vague[START] | entered.any()
