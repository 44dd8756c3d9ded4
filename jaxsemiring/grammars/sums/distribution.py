"""A grammar read as a distribution over derivations: its weights divided by its pathsum.

Weights here are float64 logarithms, so `distribution` runs inside `double`.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsemiring.errors import DivergenceError, InfeasibleError, TooLargeError
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sums.branching import Branching, branching
from jaxsemiring.grammars.sums.equations import Equations, equations_of, rule_weights
from jaxsemiring.grammars.sums.newton import Solution, least_solution
from jaxsemiring.grammars.syntax import START
from jaxsemiring.numerics.double import narrowed
from jaxsemiring.numerics.programs import differentiating, program
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings import real
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.elements import Element, dtype_of, rounding_of
from jaxsemiring.status import Status, answer, first_failure

_LARGEST_LOG = 3e9  # Past this, float64 keeps fewer than six digits of a ratio of two sums.

_ERRORS = {
    Status.INFEASIBLE: (
        InfeasibleError,
        "the grammar has no string: every derivation from its start symbol has weight zero, or never ends",
    ),
    Status.DIVERGENT: (
        DivergenceError,
        "the grammar's pathsum is infinite, so it defines no distribution; "
        "lower the weights of its recursive rules, or make each nonterminal's weights sum to 1",
    ),
    Status.UNCERTIFIED: (
        TooLargeError,
        "the grammar's sums did not converge to a certified value: it has too many nonterminals for a closure, and is "
        "critical or nearly so; use fewer nonterminals, or weights that end derivations sooner",
    ),
    Status.OUT_OF_RANGE: (
        TooLargeError,
        "the grammar's derivations have log-weights too large to compare; use -inf for what is impossible",
    ),
    Status.INVALID: (ValueError, "the grammar has a negative or NaN weight"),
}


class Distribution(NamedTuple):
    """The PCFG with the same distribution. Its derivations always end, and each useful nonterminal sums to 1."""

    equations: Equations
    logs: Float[Array, " rules"]
    """The log-probability of each rule given its parent. A rule that no finite sum can use has -inf."""
    last_step: Float[Array, " size"]
    """As in a `Solution`."""
    status: Int[Array, ""]
    rounding: Any


def checked_grammar(grammar: Grammar, purpose: str, laws: Law = Law.PROBABILISTIC) -> Grammar:
    """The argument, if it is one grammar with valid weights over a semiring with these laws."""
    if not isinstance(grammar, Grammar):
        raise ValueError(f"{purpose} takes a Grammar, but got {grammar!r:.60}")
    grammar.require_single()
    grammar.semiring.require(laws, purpose)
    if is_concrete(grammar):
        grammar.check_weights()
    return grammar


def distribution(grammar: Grammar) -> Distribution:
    """Solve a grammar over a probabilistic semiring, at the cost of `least_solution`."""
    return distribution_of(equations_of(grammar.syntax), *rule_weights(grammar), rounding_of(grammar))


def distribution_of(equations: Equations, logs: Float[Array, " rules"], status: Array, rounding: float) -> Distribution:
    """`distribution`, from log-weights with this status and this relative precision."""
    return _normalised(equations, logs, least_solution(equations, logs, rounding), status, rounding)


def finished(grammar: Grammar, status: Int[Array, ""], result: Element) -> Element:
    """A float64 result as the caller gets it: in the grammar's dtype, or else the failure."""
    return answer(status, narrowed(result, dtype_of(grammar)), grammar.weights, error=error_of)


def error_of(failure: Status) -> ValueError:
    """What a concrete call raises for a grammar with this status."""
    kind, message = _ERRORS[failure]
    return kind(message)


def rule_counts(solved: Distribution) -> Float[Array, " rules"]:
    """How often one derivation uses each rule, on average: infinitely often in and under a critical part."""
    process = branching(solved.equations, solved.logs, solved.last_step, solved.rounding)
    return _rule_counts(solved, process)


@program(light=True)
def _normalised(equations: Equations, logs: Array, solution: Solution, status: Array, rounding: Any) -> Distribution:
    total = solution.logs[START]
    status = first_failure(
        status,
        (total == -jnp.inf, Status.INFEASIBLE),
        (total == jnp.inf, Status.DIVERGENT),
        (jnp.isnan(total), Status.UNCERTIFIED),
        (jnp.abs(total) > _LARGEST_LOG, Status.OUT_OF_RANGE),
    )
    sums = jnp.where(jnp.isfinite(solution.logs), solution.logs, -jnp.inf)
    return Distribution(equations, equations.shares(logs, sums), solution.last_step, status, rounding)


@program(light=True)
def _rule_counts(solved: Distribution, process: Branching) -> Float[Array, " rules"]:
    equations, probabilities = solved.equations, jnp.exp(solved.logs)
    root = jnp.zeros(equations.size).at[START].set(1)

    def less_their_children(visits: Array) -> Array:
        uses = visits[equations.parent] * probabilities
        return visits - jax.ops.segment_sum(uses[equations.owner], equations.child, equations.size)

    solve = functools.partial(process.solve, less_their_children) if differentiating() else process.descendants
    return real.times(solve(root, transpose=True)[equations.parent], probabilities)
