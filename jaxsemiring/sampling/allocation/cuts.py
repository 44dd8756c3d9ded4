"""Filling less of the count table than the conditions allow, with a bound on the chance that the rest matters."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program, up_to
from jaxsemiring.numerics.sizes import CUT_COUNTS, table_room
from jaxsemiring.numerics.staging import is_concrete, on_host, only_if
from jaxsemiring.sampling.allocation.tilt import Tilted, tilt
from jaxsemiring.sampling.allocation.windows import string_laws
from jaxsemiring.sampling.constraints.demand import Demand, Tally
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.source import Counter, Source, Table
from jaxsemiring.status import Status, first_failure

CHEAP_CELL = 4096
"""A larger cell costs as much as the bound does, since each is solved by iteration."""

_LEAST_TO_CUT = 128  # So many cheap cells are filled in less time than it takes to prove a cut harmless.
_BEYOND = 2e-5  # The share of the tolerance that a cut may use.


class Cut(NamedTuple):
    reach: list[Int[Array, ""]]
    """The largest count of each event that was kept."""
    table: Table
    tilted: Tilted
    status: Int[Array, ""]
    log_beyond: Float[Array, ""]
    """Bounds the tilted chance that some string lies beyond the table, in units of a negligible chance."""


def cut_table(
    counter: Counter, demand: Demand, cell_size: int, tolerance: float, guess: Sequence[Any], copies: Int[Any, "*rows"]
) -> Cut:
    """The table up to the guess, if that pays. The corpus has `copies` of each of the demand's strings."""
    eager = is_concrete(counter, demand)
    xp: Any = np if eager else jnp
    may_cut = cuttable(demand, cell_size, is_grouped=copies.ndim > 0)
    is_cut, reach = _reach(demand, cell_size, may_cut, guess, xp)
    table = counter.table(fitted(demand.grid, reach, cell_size) if eager else demand.grid, reach)
    tilted, status, slopes, log_rest = _tilted(
        counter.status, table.law, table.grid, demand.sizeless(), reach, copies, tolerance
    )

    def bound() -> Any:
        log_sum = on_host(counter.log_beyond(table, reach, is_cut, slopes))
        return xp.where(log_sum == -np.inf, 0, on_host(log_rest)) + log_sum

    nothing: Any = np.float64(-np.inf)
    log_beyond = only_if(functools.reduce(xp.logical_or, is_cut), bound, nothing) if any(may_cut) else nothing
    return Cut(reach, table, tilted, status, log_beyond)


def _reach(
    demand: Demand, cell_size: int, may_cut: Sequence[bool], guess: Sequence[Any], xp: Any
) -> tuple[list[Any], list[Any]]:
    """Which axes are cut at the guess, and the largest count that is kept on each."""
    is_worth_it = math.prod(cap + 1.0 for cap in demand.caps) > _LEAST_TO_CUT * (cell_size <= CHEAP_CELL)
    # A cut that would keep half of an axis saves too little to pay for its proof.
    is_cut = [is_worth_it & may & (2.0 * n < cap) for may, n, cap in zip(may_cut, guess, demand.caps, strict=True)]
    return is_cut, [xp.where(*choice).astype(np.int32) for choice in zip(is_cut, guess, demand.caps, strict=True)]


def check_first_table(source: Source, demand: Demand) -> None:
    """Refuse a demand before it enters a program, where counts are values and nothing can be raised about them."""
    if demand.windows and is_concrete(demand.sizeless()):
        _, reach = _reach(demand, source.cell_size, cuttable(demand, source.cell_size), first_guess(demand, np), np)
        # In a batch, this is the least that every member needs.
        source.check_counts(demand.masks, demand.grid, [int(counts.min()) for counts in reach])


def cuttable(demand: Demand, cell_size: int, is_grouped: bool = False) -> list[bool]:
    """The axes that are long enough. An open one is never cut, since its last cell stands for all larger counts."""
    sizes, is_open = demand.grid.sizes, demand.grid.open
    is_dear = cell_size > CHEAP_CELL
    # With a law for each single string, a second attempt would cost more than the table does.
    may_cut = (demand.alike or is_grouped) and (is_dear or math.prod(sizes) > _LEAST_TO_CUT)
    return [may_cut and (is_dear or size > 64) and not opens for size, opens in zip(sizes, is_open, strict=True)]


def first_guess(demand: Demand, xp: Any) -> list[Any]:
    """How far to fill an axis that may be cut, in multiples of 4.

    A count whose mean is m seldom passes 48 m; one that only an `Each` limits has no known mean.
    """
    guess = [4 * xp.maximum(256, xp.max(window.low)) for window in demand.windows]
    for tally in demand.tallies:
        if not tally.once:
            guess[tally.axis] = 4 * (6 + 12 * tally.high // xp.maximum(demand.num_strings, 1))
    return [xp.asarray(n, np.int32) for n in guess]


def close_guess(demand: Demand, log_odds: float) -> list[int]:
    """The counts that no string passes, but with these odds against, if their laws are geometric."""
    strings = max(int(demand.num_strings), 1)
    guess = [4 * max(256, int(np.max(window.low))) for window in demand.windows]
    for tally in (tally for tally in demand.tallies if not tally.once):
        decay = math.log1p(strings / max(int(tally.low), 1))
        least = int(np.max(demand.windows[tally.axis].low))
        guess[tally.axis] = least + math.ceil((math.log(strings) + log_odds) / decay)
    return guess


def fitted(grid: Grid, reach: Sequence[Any], cell_size: int | None = None) -> Grid:
    """The grid without the room that a cut table does not need. Given `cell_size`, a lone axis stays generous."""
    sizes = [int(n) + 1 for n in reach]
    rooms = [table_room(size, cell_size) if cell_size and len(sizes) == 1 else CUT_COUNTS(size) for size in sizes]
    if cell_size and cell_size > CHEAP_CELL and len(sizes) > 1:
        rooms = sizes
    return dataclasses.replace(grid, sizes=tuple(map(min, grid.sizes, rooms)))


@program(light=up_to(512))
def _tilted(
    status: Array, law: Array, grid: Grid, demand: Demand, reach: list[Array], copies: Array, tolerance: Array
) -> tuple[Tilted, Array, Array, Array]:
    laws = string_laws(law, grid, demand, reach)
    possible = jnp.any(laws > -jnp.inf, range(1, laws.ndim))
    status = first_failure(
        status,
        (demand.overflows, Status.OVERFLOW),
        (jnp.isnan(law).any(), Status.UNCERTIFIED),
        (jnp.any(laws == jnp.inf), Status.DIVERGENT),
        (~possible.all(), Status.INFEASIBLE),
    )
    tilted = tilt(laws, demand.tallies, copies)
    return tilted, status, *_by_axis(demand.tallies, tilted, copies, tolerance, len(reach))


def _by_axis(
    tallies: Sequence[Tally], tilted: Tilted, copies: Array, tolerance: Array, axes: int
) -> tuple[Float[Array, " axes"], Float[Array, ""]]:
    """Slopes on the grid's axes that tilt a string at least as much as the tallies' do, and a logarithm to add."""
    slopes = [jnp.zeros(())] * axes
    log_rest = logspace.logsumexp(jnp.log(copies / (_BEYOND * tolerance)) - tilted.mass, 0)
    for tally, slope in zip(tallies, tilted.slopes, strict=True):
        if tally.once:
            log_rest += jnp.maximum(slope, 0)
        else:
            slopes[tally.axis] = jnp.maximum(slope, 0) if tally.open else slope
    return jnp.stack(slopes), log_rest


def is_hopeless(source_status: Int[Any, ""], status: Int[Any, ""]) -> Bool[Any, ""]:
    """Whether a longer table would fail too."""
    has_failed = source_status != Status.OK.value
    return has_failed | (status == Status.DIVERGENT.value) | (status == Status.OVERFLOW.value)
