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
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.sums import START
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare
from jaxsemiring.linalg.system import System
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import bucket, is_concrete, only_if
from jaxsemiring.sampling.demand import Demand
from jaxsemiring.sampling.fronts import recurrence
from jaxsemiring.sampling.grid import Grid, box
from jaxsemiring.sampling.paths import Paths
from jaxsemiring.sampling.powers import Powers, check_tallies, powers
from jaxsemiring.sampling.table import CountTable, count_table
from jaxsemiring.sampling.tilt import Tilted, scale, tilt
from jaxsemiring.sampling.windows import string_laws
from jaxsemiring.strings.status import Status, first_failure

_SHARED_SIZE = 4096  # Shorter tables of one event are laid out in full, so that they share one program.
_LEAST_TO_CUT = 64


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
    cuttable = [demand.alike and size > _LEAST_TO_CUT and not is_open[axis] for axis, size in enumerate(sizes)]

    def attempt(guess: Sequence[Any]) -> Weighed:
        reach = [xp.where(cut & (2 * n < cap), n, cap) for cut, n, cap in zip(cuttable, guess, caps, strict=True)]
        grid = _fitted(demand.grid, reach) if concrete else demand.grid
        table = count_table(steps, grid, reach)
        laws, status = _laws_and_status(paths.status, table.law, grid, demand, reach, num_strings)
        tilted = tilt(laws, demand.tallies, num_strings)
        is_cut: Any = functools.reduce(xp.logical_or, [n < cap for n, cap in zip(reach, caps, strict=True)])
        log_margin: Any = -np.inf
        if any(cuttable):
            beyond = functools.partial(_log_margin, paths, demand, reach, table, tilted, num_strings)
            log_margin = only_if(is_cut, beyond, xp.asarray(log_margin, paths.final.tail.dtype))
        groups = powers(tilted, demand.tallies, num_strings, demand.levels, log_margin < 0) if demand.tallies else None
        return Weighed(reach, table, tilted, groups, *_verdict(status, groups, is_cut, log_margin))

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
def _verdict(status: Array, laws: Powers | None, is_cut: Array, log_margin: Array) -> tuple[Array, Array]:
    """The status, and whether a longer table could change nothing."""
    if laws is not None:
        status = first_failure(status, (~laws.feasible, Status.INFEASIBLE), (~laws.trusted, Status.UNCERTIFIED))
    proven = (status == Status.OK.value) & (log_margin < (0 if laws is None else laws.log_probability))
    hopeless = jnp.isin(status, jnp.array([Status.INVALID, Status.DIVERGENT, Status.OVERFLOW]))
    return status, ~is_cut | proven | hopeless


def _log_margin(
    paths: Paths, demand: Demand, reach: list[Array], table: CountTable, tilted: Tilted, num_strings: Any
) -> Float[Array, ""]:
    """A bound on the tilted chance that some string lies beyond the table, over a chance that is negligible.

    Such a string ends in a path whose cell is on a cut face of the table. Whatever comes before that is summed by one
    closure of the tilted machine, which is infinite if the tilt is too steep for it.
    """
    graph, faces, log_rest = _tilted_faces(paths, demand, reach, table, tilted, num_strings)
    return _log_start(prepare(graph, paths.num_states, differentiable=False), faces, log_rest)


@jax.jit
def _tilted_faces(
    paths: Paths, demand: Demand, reach: list[Array], table: CountTable, tilted: Tilted, num_strings: Array
) -> tuple[Graph, Fine, Array]:
    grid, dtype = table.grid, tilted.slopes.dtype
    negligible = 1e-10 if dtype == jnp.float32 else 1e-16
    slopes = jnp.zeros(len(reach), dtype)
    log_rest = jnp.log(num_strings / negligible) - wide.to_log(tilted.mass)[0] - fine.to_log(paths.pathsum)
    for tally, slope in zip(demand.tallies, tilted.slopes, strict=True):
        if tally.once:
            log_rest += jnp.maximum(slope, 0) * math.log(2)
        else:
            slopes = slopes.at[tally.axis].set(jnp.maximum(slope, 0) if tally.open else slope)

    faces = wide.full((paths.num_states,), 0, dtype)
    for axis in (axis for axis, is_open in enumerate(grid.open) if not is_open):
        widths = [1 if other == axis else size for other, size in enumerate(grid.sizes)]
        starts = [reach[axis] if other == axis else 0 for other in range(len(reach))]
        *counts, modes = box([*starts, 0], [*widths, grid.modes])
        cells = grid.cell(counts, [modes >> sum(grid.open[:other]) & 1 for other in range(len(reach))])
        on_face = jnp.all(jnp.stack(counts) <= jnp.stack(reach)[:, None], 0) & (reach[axis] < demand.windows[axis].cap)
        weights = wide.masked(on_face, scale(slopes, jnp.array(counts, dtype)).wide)
        faces = wide.add(faces, wide.total(wide.mul(weights.at((..., None)), table.backward.at(cells)), 0))
    in_events = (table.events[None] >> jnp.arange(len(reach))[:, None] & 1).astype(dtype)
    graph = paths.graph._replace(weights=fine.mul(paths.graph.weights, scale(slopes, in_events)))
    return graph, fine.from_wide(faces), log_rest.astype(dtype)


@jax.jit
def _log_start(system: System, faces: Fine, log_rest: Array) -> Array:
    return fine.to_log(system.solve(faces).at(START)) + log_rest
