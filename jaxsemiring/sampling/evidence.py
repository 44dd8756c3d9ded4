"""The probability of a condition, and its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import distribution
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.constraints import MAX_STRINGS, Total, checked_count, target_of
from jaxsemiring.sampling.powers import Powers, levels_for, powers
from jaxsemiring.sampling.tilt import Tilted, tilt
from jaxsemiring.sampling.totals import totals
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.marginal import Marginal
from jaxsemiring.semirings.wide import WideReal
from jaxsemiring.strings.status import Status


def log_evidence(
    machine: Automaton, num_strings: int, given: Total | None = None, *, max_count: int | None = None
) -> Float[Array, ""]:
    """The log-probability that `num_strings` strings from the machine meet the condition, or -inf if none can.

    It is differentiable in the weights. A traced count needs the static bound `max_count`, and gives NaN above it.
    Costs the count table and O(log num_strings) convolutions.

    >>> from jaxsemiring import Symbol, named
    >>> round(float(log_evidence(named("parity"), 2, Total(Symbol("1"), 2))), 4)
    -1.3863
    """
    solved = distribution(machine, "log_evidence", given)
    num_strings = checked_count(num_strings, "num_strings", MAX_STRINGS)
    if given is None:
        return solved.poison
    target = target_of(given, machine, max_count)
    table, tilted, laws = totals(solved, target, num_strings)
    if is_concrete(table):
        value = _untilted(tilted, laws, target.total)
    else:
        value = _log_power(table.law, num_strings, target.total, levels_for(num_strings), target.size)
    return Semiring.spoil((table.status != Status.OK.value) | (target.total > target.bound), solved.spoil(value))


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _log_power(law: Fine, num_strings: Any, total: Any, levels: int, size: int) -> Float[Array, ""]:
    tilted = tilt(law, num_strings, total, size)
    return _untilted(tilted, powers(tilted.law, num_strings, total, levels), total)


@jax.jit
def _untilted(tilted: Tilted, laws: Powers, total: Array) -> Array:
    value = Semiring.spoil(~laws.trusted, wide.to_log(laws.corpus.at(total)) + tilted.log_ratio)
    return jnp.where(laws.feasible & (total >= 0), value, -jnp.inf)


@_log_power.defjvp
def _(levels: int, size: int, primals: tuple[Fine, Any, Any], tangents: tuple[Fine, Any, Any]) -> tuple[Array, Array]:
    law, num_strings, _ = primals
    relative = tangents[0].mantissa / jnp.where(law.mantissa == 0, 1, law.mantissa)
    posterior = _posterior(*primals, levels, size)[: len(relative)]
    return _log_power(*primals, levels, size), num_strings * jnp.sum(posterior * relative)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _posterior(law: Fine, num_strings: Any, total: Any, levels: int, size: int) -> Float[Array, " size"]:
    """The law of one string's count, given the total."""
    tilted, num_strings = tilt(law, num_strings, total, size).law, jnp.maximum(num_strings, 1)
    return _given_the_others(tilted, powers(tilted, num_strings, total, levels, short=1).corpus, total)


@jax.jit
def _given_the_others(law: Wide, others: Wide, total: Array) -> Array:
    left = total - jnp.arange(len(law.mantissa))
    joint = wide.masked(left >= 0, wide.mul(law, others.at(left)))
    return wide.to_float(wide.divide(joint, wide.total(joint, 0).at(None)))


@_posterior.defjvp
def _(levels: int, size: int, primals: tuple[Fine, Any, Any], tangents: tuple[Fine, Any, Any]) -> tuple[Array, Array]:
    # Only second derivatives come here, and they take the slow product, which JAX can differentiate.
    law, num_strings, total = primals

    @jax.jit
    def posterior(mantissa: Array, others: Array) -> Array:
        series = WideReal().pad(Wide(mantissa, law.exponent), size)
        return _given_the_others(series, Marginal(WideReal(), size - 1).power(series, others), total)

    others = jnp.maximum(num_strings - 1, 0)
    return jax.jvp(lambda mantissa: posterior(mantissa, others), (law.mantissa,), (tangents[0].mantissa,))
