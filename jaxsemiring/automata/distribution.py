"""A machine read as a distribution over paths: its weights divided by its pathsum."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sums import START, canonical, rooted
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare
from jaxsemiring.linalg.system import System, is_resolved, solution
from jaxsemiring.numerics import fine
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings.base import Law
from jaxsemiring.strings.status import Status, first_failure

NOTHING_ACCEPTED = "the machine accepts nothing: no path of nonzero weight leads from an initial state to a final one"


class Distribution(NamedTuple):
    """The `rooted` machine in `Fine` weights. Arcs and states that no finite sum can use weigh zero."""

    graph: Graph
    label: Int[Array, " machine_arcs"]
    final: Fine
    backward: Fine
    system: System
    status: Int[Array, ""]
    poison: Float[Array, ""]
    """Zero, unless the status is a failure: then it is NaN, and so are its derivatives in the weights."""

    @property
    def pathsum(self) -> Fine:
        return self.backward.at(START)

    def spoil(self, result: Any) -> Any:
        """How a traced call reports that the machine defines no distribution."""
        return jax.tree.map(lambda leaf: leaf + self.poison, result)

    def local(self) -> tuple[Fine, Fine]:
        """The probability of each arc given its source, and of stopping in each state."""
        (source, target, weights), backward = self.graph, self.backward
        return fine.divide(fine.mul(weights, backward.at(target)), backward.at(source)), fine.divide(
            self.final, backward
        )


def distribution(machine: Automaton, purpose: str, *arguments: Any, differentiable: bool = True) -> Distribution:
    """Solve the machine, at the cost of one closure.

    If it defines no distribution this raises, unless it or the caller's other `arguments` are traced.
    """
    differentiable &= not is_concrete(machine)
    graph, label, final, invalid = exact_arcs(machine, purpose)
    system = prepare(graph, len(final.tail), differentiable)
    weights, final, backward, status, poison = _solved(system, graph, final, invalid)
    result = Distribution(graph._replace(weights=weights), label, final, backward, system, status, poison)
    if is_concrete(result.status, arguments) and (failure := Status(int(status))) != Status.OK:
        raise InfeasibleError(NOTHING_ACCEPTED) if failure == Status.INFEASIBLE else failure.error()
    return result


def exact_arcs(machine: Automaton, purpose: str) -> tuple[Graph, Int[Array, " machine_arcs"], Fine, Bool[Array, ""]]:
    """The graph, labels and final weights of the `rooted` machine, unsolved, and whether a weight is invalid."""
    machine, invalid = canonical(machine)
    machine.semiring.require(Law.PROBABILISTIC, purpose)
    graph, final = _exact(machine)
    return graph, machine.label, final, invalid


@jax.jit
def _exact(machine: Automaton) -> tuple[Graph, Fine]:
    s = machine.semiring
    graph, final = rooted(machine)
    weights, final = (s.to_fine(s.masked(s.is_valid(part), part)) for part in (graph.weights, final))
    return graph._replace(weights=weights), final


@jax.jit
def _solved(system: System, graph: Graph, final: Fine, invalid: Array) -> tuple[Fine, Fine, Fine, Array, Array]:
    backward = solution(system, graph, final)
    total = backward.exponent[START]
    status = first_failure(
        Status.OK.value,
        (invalid, Status.INVALID),
        (total == -jnp.inf, Status.INFEASIBLE),
        (total == jnp.inf, Status.DIVERGENT),
        (jnp.isnan(total), Status.UNCERTIFIED),
        (is_out_of_range(graph, backward.exponent), Status.OUT_OF_RANGE),
    )
    everything = jnp.sum(graph.weights.mantissa) + jnp.sum(final.mantissa)
    poison = (everything - lax.stop_gradient(everything)) * jnp.where(status == Status.OK.value, 0, jnp.nan)
    useful = jnp.isfinite(backward.exponent)
    weights = fine.masked(useful[graph.source] & useful[graph.target], graph.weights)
    return weights, fine.masked(useful, final), fine.masked(useful, backward), status, poison


def is_out_of_range(graph: Graph, exponent: Float[Array, " states"]) -> Bool[Array, ""]:
    """Whether a string may meet a state whose sum is good only as a logarithm. An arc masked with -1e9 is not met."""
    vague = jnp.isfinite(exponent) & ~is_resolved(exponent)
    log2_share = graph.weights.exponent + exponent[graph.target] - exponent[graph.source]
    entered = is_resolved(exponent)[graph.source] & vague[graph.target] & (log2_share > -(2.0**16))
    return vague[START] | entered.any()
