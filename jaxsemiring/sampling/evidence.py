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
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.constraints import MAX_STRINGS, Total, checked_count, target_of
from jaxsemiring.sampling.powers import Powers, levels_for, powers
from jaxsemiring.sampling.table import count_table
from jaxsemiring.sampling.tilt import Tilted, tilt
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
        return Semiring.spoil(solved.failed, jnp.zeros((), solved.final.tail.dtype))
    target = target_of(given, machine, max_count)
    table = count_table(solved, target)
    value = _log_power(table.law, num_strings, target.total, levels_for(num_strings))
    return Semiring.spoil((table.status != Status.OK.value) | (target.total > target.bound), value)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _log_power(law: Fine, num_strings: Any, total: Any, levels: int) -> Float[Array, ""]:
    tilted = tilt(law, num_strings, total)
    return _untilted(tilted, powers(tilted.law, num_strings, total, levels), total)


@jax.jit
def _untilted(tilted: Tilted, laws: Powers, total: Array) -> Array:
    value = Semiring.spoil(~laws.trusted, wide.to_log(laws.corpus.at(total)) + tilted.log_ratio)
    return jnp.where(laws.feasible & (total >= 0), value, -jnp.inf)


@_log_power.defjvp
def _(levels: int, primals: tuple[Fine, Any, Any], tangents: tuple[Fine, Any, Any]) -> tuple[Array, Array]:
    law, num_strings, _ = primals
    relative = tangents[0].mantissa / jnp.where(law.mantissa == 0, 1, law.mantissa)
    return _log_power(*primals, levels), num_strings * jnp.sum(_posterior(*primals, levels) * relative)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _posterior(law: Fine, num_strings: Any, total: Any, levels: int) -> Float[Array, " counts"]:
    """The law of one string's count, given the total."""
    tilted, num_strings = tilt(law, num_strings, total).law, jnp.maximum(num_strings, 1)
    return _given_the_others(tilted, powers(tilted, num_strings, total, levels, short=1).corpus, total)


@jax.jit
def _given_the_others(law: Wide, others: Wide, total: Array) -> Array:
    left = total - jnp.arange(len(law.mantissa))
    joint = wide.masked(left >= 0, wide.mul(law, others.at(left)))
    return wide.to_float(wide.divide(joint, wide.total(joint, 0).at(None)))


@_posterior.defjvp
def _(levels: int, primals: tuple[Fine, Any, Any], tangents: tuple[Fine, Any, Any]) -> tuple[Array, Array]:
    # Only second derivatives come here, and they take the slow product, which JAX can differentiate.
    law, num_strings, total = primals

    @jax.jit
    def posterior(mantissa: Array, others: Array) -> Array:
        series = Wide(mantissa, law.exponent)
        return _given_the_others(series, Marginal(WideReal(), len(mantissa) - 1).power(series, others), total)

    others = jnp.maximum(num_strings - 1, 0)
    return jax.jvp(lambda mantissa: posterior(mantissa, others), (law.mantissa,), (tangents[0].mantissa,))
