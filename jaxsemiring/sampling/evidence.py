"""The probability of conditions, and its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import distribution
from jaxsemiring.automata.events import Event, mask_of
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import bucket, head, is_concrete
from jaxsemiring.sampling import convolution
from jaxsemiring.sampling.conditions import request_of
from jaxsemiring.sampling.constraints import Constraint, Counts
from jaxsemiring.sampling.demand import Demand, Tally, demand_of
from jaxsemiring.sampling.feasibility import uncertified
from jaxsemiring.sampling.fronts import recurrence
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.limits import checked_count
from jaxsemiring.sampling.paths import Paths, normalised
from jaxsemiring.sampling.powers import Powers, by_product, powers
from jaxsemiring.sampling.table import count_table
from jaxsemiring.sampling.tilt import Tilted, tilt
from jaxsemiring.sampling.weighing import weigh
from jaxsemiring.sampling.windows import string_laws
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.strings.status import Status

_MOST_ROUNDINGS = 100_000  # Of 1e-7 each in float32, and all the same way at worst: half of the 0.02 that is promised.


def count_log_probs(machine: Automaton, event: Event, max_count: int) -> Float[Array, " max_count+1"]:
    """The log-probability that one string has n occurrences of the event, for n = 0..max_count.

    Each entry has full relative precision however small it is, and -inf means impossible. Costs two closures and
    O(max_count * states^2).

    >>> from jaxsemiring import Symbol, named
    >>> jnp.exp(count_log_probs(named("parity"), Symbol("1"), 3)).round(4).tolist()
    [0.0, 0.5, 0.0, 0.25]
    """
    solved, max_count = distribution(machine, "count_log_probs", event), checked_count(max_count, "max_count")
    grid, differentiable = Grid((bucket(max_count + 1, 16),), (False,)), solved.system.differentiable
    steps = recurrence(normalised(solved), [mask_of(event, machine)], grid, differentiable)
    logs, lost = _logs(count_table(steps, grid, [max_count], differentiable).law, solved.poison)
    if is_concrete(lost) and lost:
        raise Status.UNCERTIFIED.error()
    return head(logs, max_count + 1)


@jax.jit
def _logs(law: Fine, poison: Array) -> tuple[Array, Array]:
    lost = ~jnp.all(law.exponent < jnp.inf)
    return Semiring.spoil(lost, fine.to_log(law)) + poison, lost


def log_evidence(
    machine: Automaton,
    num_strings: int,
    given: Constraint | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    max_count: int | None = None,
) -> Float[Array, ""]:
    """The log-probability that `num_strings` strings from the machine meet all the conditions, or -inf if none can.

    It is differentiable in the weights. A traced count needs the static bound `max_count`, and gives NaN above it.
    Costs the count table and O(log num_strings) convolutions.

    >>> from jaxsemiring import Symbol, Total, named
    >>> round(float(log_evidence(named("parity"), 2, Total(Symbol("1"), 2))), 4)
    -1.3863
    """
    solved = distribution(machine, "log_evidence", given, lengths)
    request = request_of(machine, num_strings, given, max_length, lengths, max_count)
    if not request.conditions:
        return solved.poison
    paths, demand, num_strings = normalised(solved), demand_of(request, machine), request.num_strings
    grid, reach = demand.grid, [window.cap for window in demand.windows]
    # Under `grad` alone the weights are known too, and show how much of the table is needed.
    if not solved.system.differentiable or is_concrete(paths.status, demand):
        weighed = weigh(
            paths if is_concrete(paths) else lax.stop_gradient(paths),
            demand,
            num_strings,
            _may_be_rough(demand, num_strings),
        )
        if is_concrete(weighed.status) and int(weighed.status) == Status.UNCERTIFIED:
            raise uncertified(weighed)
        if not solved.system.differentiable:
            return _value(weighed.tilted, weighed.laws, weighed.status, solved.poison)
        grid, reach = weighed.table.grid, weighed.reach
    return _differentiable(paths, demand, grid, reach, num_strings, solved.poison)


@jax.jit
def _differentiable(
    paths: Paths, demand: Demand, grid: Grid, reach: list[Array], num_strings: Any, poison: Array
) -> Float[Array, ""]:
    steps = recurrence(paths, [window.mask for window in demand.windows], grid, differentiable=True)
    laws = string_laws(count_table(steps, grid, reach, differentiable=True).law, grid, demand, reach, num_strings)
    value = _log_power(laws, demand.tallies, num_strings, demand.levels)
    return Semiring.spoil(demand.overflows, value + poison)


def _may_be_rough(demand: Demand, num_strings: int) -> bool:
    """Whether the table is large, and one rounding for each counted arc of the corpus keeps the promised accuracy."""
    if len(demand.windows) < 2 or not is_concrete(demand):
        return False
    most = [np.broadcast_to(np.minimum(w.high, w.cap), 1 << demand.levels)[:num_strings].sum() for w in demand.windows]
    for tally in demand.tallies:
        most[tally.axis] = most[tally.axis] if tally.once or tally.open else min(most[tally.axis], tally.high)
    return sum(most) <= _MOST_ROUNDINGS


@jax.jit
def _value(tilted: Tilted, laws: Powers | None, status: Array, poison: Array) -> Float[Array, ""]:
    value = tilted.log_ratio + (0 if laws is None else Semiring.spoil(~laws.trusted, laws.log_probability))
    impossible = jnp.any(tilted.mass.mantissa == 0) | (laws is not None and ~laws.feasible)
    failed = (status != Status.OK.value) & (status != Status.INFEASIBLE.value)
    return (
        Semiring.spoil(failed | ~jnp.all(tilted.mass.exponent < jnp.inf), jnp.where(impossible, -jnp.inf, value))
        + poison
    )


def _power(laws: Fine, tallies: tuple[Tally, ...], num_strings: Any, levels: int, posterior: bool) -> tuple[Array, Any]:
    tilted = tilt(laws, tallies, num_strings)
    groups = powers(tilted, tallies, num_strings, levels, posterior=posterior) if tallies else None
    value = _value(tilted, groups, Status.OK.value, 0)
    return value, jnp.ones_like(laws.tail) if groups is None else groups.posterior


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _log_power(laws: Fine, tallies: tuple[Tally, ...], num_strings: Any, levels: int) -> Float[Array, ""]:
    return _power(laws, tallies, num_strings, levels, posterior=False)[0]


@_log_power.defjvp
def _(levels: int, primals: tuple[Fine, Any, Any], tangents: tuple[Fine, Any, Any]) -> tuple[Array, Array]:
    value, posterior = _with_posterior(*primals, levels)
    return value, _slope(value, posterior, primals[0], tangents[0].mantissa, primals[2])


@jax.jit
def _slope(value: Array, posterior: Array, laws: Fine, tangent: Array, num_strings: Array) -> Array:
    """Each string's law changes the evidence in proportion to its posterior. What is impossible stays so."""
    relative = tangent / jnp.where(laws.mantissa == 0, 1, laws.mantissa)
    posterior = jnp.where(value > -jnp.inf, posterior, jnp.where(jnp.isnan(value), jnp.nan, 0))
    return jnp.sum(posterior * relative) * (num_strings if len(posterior) == 1 else 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _with_posterior(laws: Fine, tallies: tuple[Tally, ...], num_strings: Any, levels: int) -> tuple[Array, Array]:
    return _power(laws, tallies, num_strings, levels, posterior=True)


@_with_posterior.defjvp
def _(levels: int, primals: tuple[Fine, Any, Any], tangents: tuple[Fine, Any, Any]) -> tuple[Any, Any]:
    # Only second derivatives come here. They take the slow product, which needs no tilt and can be differentiated.
    laws, tallies, num_strings = primals

    def posterior(mantissa: Array) -> Array:
        if not tallies:
            return jnp.ones_like(mantissa)
        one = wide.full((), 1, mantissa.dtype)
        level = Tilted(
            laws.wide._replace(mantissa=mantissa), jnp.zeros(len(tallies), mantissa.dtype), one, one.exponent
        )
        return by_product(level, tallies, num_strings, levels, True, convolution.in_wide_floats).posterior

    shares, change = jax.jvp(posterior, (laws.mantissa,), (tangents[0].mantissa,))
    value = _log_power(*primals, levels)
    return (value, shares), (_slope(value, shares, laws, tangents[0].mantissa, num_strings), change)
