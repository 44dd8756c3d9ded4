"""Sums over all derivations: the pathsum, and what one derivation holds on average."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.events.events import Event
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.refinement import Refinement
from jaxsemiring.grammars.sums.best import best_solution
from jaxsemiring.grammars.sums.distribution import Distribution, checked_grammar, distribution, finished, rule_counts
from jaxsemiring.grammars.sums.equations import Equations, equations_of, rule_weights
from jaxsemiring.grammars.sums.newton import least_solution
from jaxsemiring.grammars.sums.plain import plain_solution
from jaxsemiring.grammars.syntax import START
from jaxsemiring.numerics.double import double, narrowed
from jaxsemiring.numerics.programs import differentiating, program
from jaxsemiring.numerics.staging import held_still, on_host, padded
from jaxsemiring.semirings import real
from jaxsemiring.semirings.base import Law, Scalar, Semiring
from jaxsemiring.semirings.elements import Element, dtype_of, rounding_of
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.ranges import PlainPart, within_range
from jaxsemiring.semirings.tropical import Tropical
from jaxsemiring.status import Status, first_failure


def pathsum(grammar: Grammar) -> Element:
    """The sum of the weights of all derivations, in the grammar's semiring. See `jaxsemiring.pathsum`."""
    return in_range(_pathsum, summable(grammar, "pathsum"), "the pathsum")


def in_range(sums: Callable[[Grammar], Element], grammar: Grammar, what: str) -> Element:
    """`sums(grammar)`, unless plain weights have rounded one of them to zero or infinity."""

    def again(part: PlainPart) -> Array:
        return sums(Grammar(part.in_twin(held_still(grammar.weights)), grammar.syntax, part.twin))

    return within_range(grammar.semiring, sums(grammar), again, what)


def expected_count(grammar: Grammar, event: Event) -> Float[Array, ""]:
    """How often an event occurs in one derivation, on average. See `jaxsemiring.expected_count`."""
    counts = checked_grammar(grammar, "expected_count").counts_of(event)
    return _mean(grammar, padded(counts, len(equations_of(grammar.syntax).parent), 0))


def refined_count(grammar: Grammar, refinement: Refinement, mask: Bool[Any, " parts"]) -> Float[Array, ""]:
    """`expected_count` of some rules and then some terminals of a refinement."""
    syntax, rules = refinement.syntax, len(refinement.rule)
    counts = padded(syntax.counts(mask[:rules], mask[rules:]), len(equations_of(syntax).parent), 0)
    return _mean(checked_grammar(grammar, "expected_count"), counts, refinement=refinement)


def entropy(grammar: Grammar) -> Float[Array, ""]:
    """The entropy of the distribution over derivations, in nats. See `jaxsemiring.entropy`."""
    return _mean(checked_grammar(grammar, "entropy"), None)


def summable(grammar: Grammar, purpose: str) -> Grammar:
    """The argument, if its semiring stands for probabilities, and either adds them or keeps the largest."""
    s = checked_grammar(grammar, purpose, Law.NONE).semiring
    if not (Law.PROBABILISTIC in s.laws or (Law.SELECTIVE in s.laws and s.overrides("to_log"))):
        raise ValueError(
            f"{purpose} of a grammar needs a semiring that adds probabilities or keeps the best of them, such as "
            f"Real(), Log(), Viterbi(), Tropical() or Boolean(), but got {s!r}"
        )
    return grammar


def working_semiring(grammar: Grammar) -> Scalar:
    """`Log` to add derivations, `Tropical` to keep the best, or `Real` to add them with derivatives at zero.

    Weights and sums are plain over `Real`, and logarithms over both of the others.
    """
    if differentiating() and grammar.semiring.linear:
        return real.Real()
    return Tropical() if Law.SELECTIVE in grammar.semiring.laws else Log()


def totals_of(
    s: Scalar, equations: Equations, weights: Float[Array, " rules"], rounding: float, whole: Array | None = None
) -> Float[Array, " size"]:
    """The sum of each nonterminal over a `working_semiring`. All are NaN if iteration gave up."""
    if s.linear:
        return plain_solution(equations, weights, rounding, whole)
    if Law.SELECTIVE in s.laws:
        return best_solution(equations, weights, rounding).logs
    return least_solution(equations, weights, rounding, whole).logs


def as_elements(grammar: Grammar, status: Array, found: Float[Array, "*shape"], totals: Array) -> Element:
    """What was found over the `working_semiring`, by way of these totals, as the caller gets it."""
    is_plain = working_semiring(grammar).linear
    return finished(grammar, *_converted(grammar.semiring, status, found, totals, is_plain, dtype_of(grammar)))


@program(light=True, static_argnums=(4, 5))
def _converted(
    s: Semiring, status: Array, found: Array, totals: Array, is_plain: bool, dtype: Any
) -> tuple[Int[Array, ""], Element]:
    status = first_failure(status, (jnp.isnan(totals).any(), Status.UNCERTIFIED))
    return status, narrowed(found if is_plain else s.from_log(found), dtype)


@double
def _pathsum(grammar: Grammar) -> Element:
    s = working_semiring(grammar)
    weights, status = rule_weights(grammar, s.linear)
    totals = totals_of(s, equations_of(grammar.syntax), weights, rounding_of(grammar))
    return as_elements(grammar, status, on_host(totals)[START], totals)


@double
def _mean(grammar: Grammar, values: Array | None, *, refinement: Refinement | None = None) -> Float[Array, ""]:
    """The mean over derivations of the sum of their rules' values, which by default are their surprisals."""
    solved = distribution(grammar) if refinement is None else refinement.distribution(distribution(grammar))
    return finished(grammar, *_weighted(solved, rule_counts(solved), values, dtype_of(grammar)))


@program(light=True, static_argnames="dtype")
def _weighted(solved: Distribution, counts: Array, values: Array | None, dtype: Any) -> tuple[Array, Array]:
    if values is None:
        values = jnp.where(solved.logs == -jnp.inf, 0, -solved.logs)
    mean = real.times(counts, values.astype(float)).sum()
    return first_failure(solved.status, (jnp.isnan(mean), Status.UNCERTIFIED)), mean.astype(dtype)
