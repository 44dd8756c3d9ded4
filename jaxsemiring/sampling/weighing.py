"""Everything that a draw and the evidence rest on, from no more of the count table than can matter to them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import bucket, is_concrete, only_if
from jaxsemiring.sampling.cutoff import log_chance_beyond
from jaxsemiring.sampling.demand import Demand
from jaxsemiring.sampling.fronts import ByMatrix, recurrence
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.paths import Paths
from jaxsemiring.sampling.powers import Powers, check_tallies, powers
from jaxsemiring.sampling.table import CountTable, count_table
from jaxsemiring.sampling.tilt import Tilted, tilt
from jaxsemiring.sampling.windows import string_laws
from jaxsemiring.strings.status import Status, first_failure

_SHARED_SIZE = 4096  # Shorter tables of one event are laid out in full, so that they share one program.
_LEAST_TO_CUT = 64
_FEW_CELLS = 128  # A matrix fills so many in less time than the closure takes that proves a cut harmless.


class Weighed(NamedTuple):
    reach: list[Int[Array, ""]]
    """The largest count of each event that was kept."""
    table: CountTable
    tilted: Tilted
    laws: Powers | None
    """None if there are no tallies, so that the strings are independent."""
    status: Int[Array, ""]
    enough: Bool[Array, ""] | bool


def weigh(paths: Paths, demand: Demand, num_strings: Any, rough: bool = True) -> Weighed:
    """Not differentiable. A `rough` table is as exact as a walk needs, but its errors add up over a corpus's evidence.

    One string seldom comes near what the conditions allow it. So this tries short tables first, and stops at one for
    which the chance that any string has a larger count, given the conditions, is proven to be far below rounding.
    """
    check_tallies(demand.shape)
    steps = recurrence(paths, [window.mask for window in demand.windows], demand.grid, rough=rough)
    caps, concrete = [window.cap for window in demand.windows], is_concrete(paths, demand, num_strings)
    xp: Any = np if concrete else jnp
    sizes, is_open = demand.grid.sizes, demand.grid.open
    may_cut = demand.alike and not (isinstance(steps, ByMatrix) and math.prod(sizes) <= _FEW_CELLS)
    cuttable = [may_cut and size > _LEAST_TO_CUT and not is_open[axis] for axis, size in enumerate(sizes)]

    def attempt(guess: Sequence[Any]) -> Weighed:
        reach = [xp.where(cut & (2 * n < cap), n, cap) for cut, n, cap in zip(cuttable, guess, caps, strict=True)]
        grid = _fitted(demand.grid, reach) if concrete else demand.grid
        table = count_table(steps, grid, reach)
        laws, status = _laws_and_status(paths.status, table.law, grid, demand, reach, num_strings)
        tilted = tilt(laws, demand.tallies, num_strings)
        is_cut: Any = functools.reduce(xp.logical_or, [n < cap for n, cap in zip(reach, caps, strict=True)])
        log_beyond: Any = -np.inf
        if any(cuttable):
            beyond = functools.partial(log_chance_beyond, paths, demand, reach, table, tilted, num_strings)
            log_beyond = only_if(is_cut, beyond, xp.asarray(log_beyond, paths.final.tail.dtype))
        groups = powers(tilted, demand.tallies, num_strings, demand.levels, log_beyond < 0) if demand.tallies else None
        return Weighed(reach, table, tilted, groups, *_verdict(status, groups, is_cut, log_beyond))

    def widen(last: Weighed) -> Weighed:
        return attempt([4 * n for n in last.reach])

    guess = _first_guess(demand, num_strings, xp)
    if concrete or not any(cuttable):
        result = attempt(guess)
        while concrete and not result.enough:
            result = widen(result)
        return result
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, guess))  # So that the attempt is compiled only once.
    return lax.while_loop(lambda last: ~last.enough, widen, blank._replace(reach=[n // 4 for n in guess]))


def _first_guess(demand: Demand, num_strings: Any, xp: Any) -> list[Any]:
    """Multiples of 4. A count whose mean is m seldom passes 48 m; one that only an `Each` limits has no known mean."""
    guess = [4 * xp.maximum(256, xp.max(window.low)) for window in demand.windows]
    for tally in demand.tallies:
        if not tally.once:
            guess[tally.axis] = xp.int32(4 * (6 + 12 * tally.high // xp.maximum(num_strings, 1)))
    return guess


def _fitted(grid: Grid, reach: Sequence[Any]) -> Grid:
    least, steps = (_SHARED_SIZE, 1) if len(reach) == 1 else (32, 2)
    sizes = (min(size, bucket(int(n) + 1, least, steps)) for size, n in zip(grid.sizes, reach, strict=True))
    return dataclasses.replace(grid, sizes=tuple(sizes))


@jax.jit
def _laws_and_status(
    status: Array, law: Fine, grid: Grid, demand: Demand, reach: list[Array], num_strings: Array
) -> tuple[Fine, Array]:
    laws = string_laws(law, grid, demand, reach, num_strings)
    possible = jnp.any(laws.mantissa != 0, range(1, laws.mantissa.ndim))
    return laws, first_failure(
        status,
        (demand.overflows, Status.OVERFLOW),
        (jnp.isnan(law.exponent).any(), Status.UNCERTIFIED),
        (jnp.any(laws.exponent == jnp.inf), Status.DIVERGENT),
        (~possible.all(), Status.INFEASIBLE),
    )


@jax.jit
def _verdict(status: Array, laws: Powers | None, is_cut: Array, log_beyond: Array) -> tuple[Array, Array]:
    """The status, and whether a longer table could change nothing."""
    if laws is not None:
        status = first_failure(status, (~laws.feasible, Status.INFEASIBLE), (~laws.trusted, Status.UNCERTIFIED))
    proven = (status == Status.OK.value) & (log_beyond < (0 if laws is None else laws.log_probability))
    hopeless = jnp.isin(status, jnp.array([Status.INVALID, Status.DIVERGENT, Status.OVERFLOW]))
    return status, ~is_cut | proven | hopeless
