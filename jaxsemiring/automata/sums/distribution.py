"""A machine read as a distribution over paths: its weights divided by its pathsum.

Weights here are float64 logarithms, so `distribution` runs inside `double`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.prepared import Prepared, answer_for, prepare
from jaxsemiring.automata.sums.large import host_sums
from jaxsemiring.automata.sums.totals import START, rooted_logs
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import system_of
from jaxsemiring.linalg.system import System, correction, in_units, solution
from jaxsemiring.numerics import logspace, sizes
from jaxsemiring.numerics.double import eager_float64, narrowed
from jaxsemiring.numerics.programs import program, up_to
from jaxsemiring.numerics.staging import known_false, only_if
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import rounding_of
from jaxsemiring.status import Status, first_failure

_LARGE = 64  # A logarithm below this is rounded by less than 1e-14.
_NEVER = -45_000  # A choice with a lower log-probability than this counts as masked, and is taken never to be made.


class Distribution(NamedTuple):
    """The `rooted` machine, perhaps reweighted. Arcs and states that no finite sum can use weigh zero."""

    graph: Graph
    final: Float[Array, " states"]
    backward: Float[Array, " states"]
    log_pathsum: Float[Array, ""]
    """That of the machine as it was given."""
    status: Int[Array, ""]

    def local(self) -> tuple[Float[Array, " arcs"], Float[Array, " states"]]:
        """The log-probability of each arc given its source, and of stopping in each state."""
        return in_units(self.graph, self.backward), logspace.over(self.final, self.backward)

    def pushed(self, machine: Automaton) -> Params:
        """`local`, in the shapes of the machine that was solved."""
        arcs, stops = self.local()
        starts = arcs[1 - len(stops) :]
        return Params(arcs[: len(machine.source)], starts[: machine.num_states], stops[: machine.num_states])


def as_given(result: Any, machine: Automaton) -> Any:
    """In the dtype of the machine's weights."""
    return narrowed(result, elements.float_dtype(machine.params))


def log_normaliser(machine: Automaton) -> Any:
    """The logarithm of a concrete machine's pathsum. Raises if the machine defines no distribution."""
    prepared = prepare(machine, "the pathsum")
    with eager_float64():
        solved = distribution(prepared)
    return answer_for(machine, solved.status, as_given(np.asarray(solved.log_pathsum), prepared.machine)[()])


def distribution(prepared: Prepared, reweight: bool = True) -> Distribution:
    """Solve a machine, at the cost of one pathsum. It may `reweight` it, where that keeps the logarithms small."""
    graph, final, status = rooted_logs(prepared.machine)
    rounding = rounding_of(prepared.machine.params)
    if (backward := host_sums(graph, final, prepared)) is not None and is_moderate(backward):
        return _concluded(graph, final, backward, status, rounding)[0]
    system = system_of(graph, len(final), rounding, order=prepared.order, only_solves=True)
    solved, is_large = _solved(system, graph, final, status, rounding)
    if not reweight or known_false(is_large):
        return solved
    # Any shift leaves the distribution as it is, so the choice of one has no derivative.
    still, zeros = lax.stop_gradient(solved), np.zeros(len(final))
    shift, missing = only_if(is_large, lambda: _centring(system, still, rounding), (zeros, zeros))
    return _centred(solved, shift, missing)


def is_moderate(backward: Float[np.ndarray, " states"]) -> bool:
    """Whether these sums need no reweighting."""
    return np.max(np.abs(backward), where=backward > -np.inf, initial=0) <= _LARGE


@program
def _centring(system: System, solved: Distribution, rounding: Array) -> tuple[Array, Array]:
    """For each state, a whole number to take out of its logarithm, and what is then seen to be missing from it."""
    shift = jnp.where(logspace.is_resolved(solved.backward, rounding), jnp.round(solved.backward), 0)
    return shift, correction(system, solved.graph, solved.final, solved.backward, shift)


@program(light=True)
def _centred(solved: Distribution, shift: Array, missing: Array) -> Distribution:
    """The same distribution with sums near 1. A corpus would multiply the rounding of large logarithms by its size."""
    return solved._replace(
        graph=solved.graph._replace(weights=in_units(solved.graph, shift)),
        final=solved.final - shift,
        backward=(solved.backward - shift) + missing,
    )


@program(light=up_to(sizes.STATES.least**2))
def _solved(
    system: System, graph: Graph, final: Array, status: Array, rounding: Array
) -> tuple[Distribution, Bool[Array, ""]]:
    return _concluded(graph, final, solution(system, graph, final), status, rounding)


@program
def _concluded(
    graph: Graph, final: Array, backward: Array, status: Array, rounding: Array
) -> tuple[Distribution, Bool[Array, ""]]:
    """The distribution, and whether its logarithms are large."""
    pathsum = backward[START]
    status = first_failure(
        status,
        (pathsum == -jnp.inf, Status.INFEASIBLE),
        (pathsum == jnp.inf, Status.DIVERGENT),
        (jnp.isnan(pathsum), Status.UNCERTIFIED),
        (_is_out_of_range(graph, backward, rounding), Status.OUT_OF_RANGE),
    )
    # If the pathsum is finite, no string enters a state whose sum is not. Without them, nothing later meets inf - inf.
    useful = jnp.isfinite(backward)
    graph = graph._replace(weights=jnp.where(useful[graph.source] & useful[graph.target], graph.weights, -jnp.inf))
    final, backward = jnp.where(useful, final, -jnp.inf), jnp.where(useful, backward, -jnp.inf)
    is_large = jnp.any(logspace.is_resolved(backward, rounding) & (jnp.abs(backward) > _LARGE))
    return Distribution(graph, final, backward, backward[START], status), is_large


def _is_out_of_range(graph: Graph, backward: Float[Array, " states"], rounding: Array) -> Bool[Array, ""]:
    """Whether a string may meet a state whose sum is too vague to compare. An arc masked with -1e9 is not met."""
    resolved = logspace.is_resolved(backward, rounding)
    vague = jnp.isfinite(backward) & ~resolved
    entered = resolved[graph.source] & vague[graph.target] & (in_units(graph, backward) > _NEVER)
    return vague[START] | entered.any()
