"""From a source's law over counts to the evidence, and to the counts that each string owes."""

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

from jaxsemiring.counts.demand import Demand, Tally, table_room
from jaxsemiring.counts.draws import Seed
from jaxsemiring.counts.grid import Grid, Shares
from jaxsemiring.counts.powers import Powers, check_tallies, powers
from jaxsemiring.counts.source import Counter, Table
from jaxsemiring.counts.split import split
from jaxsemiring.counts.tilt import Tilted, tilt
from jaxsemiring.counts.tree import Combiner
from jaxsemiring.counts.windows import draw_cells, string_laws
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import bucket, is_concrete, on_host, only_if
from jaxsemiring.strings.status import Status, first_failure

DRAW_TOLERANCE = 5e-6
"""The most by which the law of the counts that are drawn may differ from the exact one, in total variation."""

_LEAST_TO_CUT = 128  # So many cells are filled in less time than it takes to prove a cut harmless.
_CHEAP_CELL = 4096  # A larger cell costs as much as that proof does, since each is solved by iteration.
_BEYOND = 2e-5  # The share of the tolerance that a cut may use.


class Weighed(NamedTuple):
    reach: list[Int[Array, ""]]
    """The largest count of each event that was kept."""
    table: Table
    tilted: Tilted
    powers: Powers | None
    """None if there are no tallies, so that the strings are independent."""
    log_evidence: Float[Array, ""]
    """-inf if the conditions are impossible, and NaN after any other failure."""
    status: Int[Array, ""]
    enough: Bool[Array, ""]
    """Whether a longer table could change nothing."""


def weigh(counter: Counter, demand: Demand, cell_size: int, tolerance: float = DRAW_TOLERANCE) -> Weighed:
    """All that a draw and the evidence rest on, from no more of the table than can matter. Not differentiable.

    One string seldom comes near what the conditions allow it. So this tries short tables first, and stops at one for
    which the chance that any string has a larger count, given the conditions, is proven to be far below `tolerance`.
    """
    check_tallies(demand.tallies)
    eager = is_concrete(counter, demand)
    xp: Any = np if eager else jnp
    cuttable, worth_cutting = _cuttable(demand, cell_size)

    def attempt(guess: Sequence[Any]) -> Weighed:
        # A cut that would keep half of an axis saves too little to pay for its proof.
        is_cut = [worth_cutting & cut & (2 * n < cap) for cut, n, cap in zip(cuttable, guess, demand.caps, strict=True)]
        reach = [xp.where(cut, n, cap).astype(np.int32) for cut, n, cap in zip(is_cut, guess, demand.caps, strict=True)]
        any_cut = functools.reduce(xp.logical_or, is_cut)
        table = counter.table(fitted(demand.grid, reach, cell_size) if eager else demand.grid, reach)
        tilted, status = _tilted(counter.status, table.law, table.grid, _sizeless(demand), reach)

        def log_chance_beyond() -> Array:
            slopes, log_rest = _by_axis(demand.tallies, tilted, demand.num_strings, tolerance, len(reach))
            with np.errstate(invalid="ignore"):
                return on_host(counter.log_beyond(table, reach, is_cut, slopes)) + on_host(log_rest)

        log_beyond: Any = np.float64(-np.inf)
        if any(cuttable):
            log_beyond = only_if(any_cut, log_chance_beyond, log_beyond)
        found = None
        if demand.tallies:
            # Slow products are wasted on a table that is too short, and on a source that has failed.
            promising = (log_beyond < 0) & (on_host(status) == Status.OK.value)
            combiner = Combiner(demand.tallies, tilted.slopes)
            found = powers(combiner, tilted.laws, demand.num_strings, demand.levels, tolerance, promising)
        outcome = (0.0, True) if found is None else (found.log_probability, found.trusted)
        verdict = _verdict(counter.status, status, tilted.log_ratio, *outcome, any_cut, log_beyond)
        return Weighed(reach, table, tilted, found, *verdict)

    def widen(last: Weighed) -> Weighed:
        return attempt([4 * n for n in last.reach])

    guess = _first_guess(demand, xp)
    if eager or not any(cuttable):
        result = attempt(guess)
        while eager and not on_host(result.enough):
            result = widen(result)
        return result
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, guess))  # So that the attempt is compiled only once.
    return lax.while_loop(lambda last: ~last.enough, widen, blank._replace(reach=[n // 4 for n in guess]))


def _cuttable(demand: Demand, cell_size: int) -> tuple[list[bool], Bool[Any, ""]]:
    """The axes that are long enough to cut, and whether the counts, which may be traced, are large enough too.

    An open axis is never cut, since its last cell stands for all larger counts.
    """
    sizes, is_open = demand.grid.sizes, demand.grid.open
    least = _LEAST_TO_CUT if cell_size <= _CHEAP_CELL else 0
    may_cut = demand.alike and math.prod(sizes) > least
    cuttable = [may_cut and size > 64 and not unbounded for size, unbounded in zip(sizes, is_open, strict=True)]
    return cuttable, math.prod(cap + 1.0 for cap in demand.caps) > least


def allocate(seed: Seed, weighed: Weighed, demand: Demand) -> tuple[Int[Array, " slots"], Int[Array, ""]]:
    """The cell of counts that each string owes, drawn given the conditions, and the status."""
    shares, stuck, table = [], False, weighed.table
    if weighed.powers is not None:
        shares, stuck = split(seed, Combiner(demand.tallies, weighed.tilted.slopes), weighed.powers, demand.num_strings)
    return _cells(seed, table.law, table.grid, _sizeless(demand), weighed.reach, shares, weighed.status, stuck)


@program
def _cells(
    seed: Seed, law: Array, grid: Grid, demand: Demand, reach: list[Array], shares: Shares, status: Array, stuck: Array
) -> tuple[Array, Array]:
    return draw_cells(seed, law, grid, demand, reach, shares), first_failure(status, (stuck, Status.UNCERTIFIED))


def _sizeless(demand: Demand) -> Demand:
    """The demand without what depends on the source's size, so that its programs serve every source."""
    windows = tuple(dataclasses.replace(window, mask=None) for window in demand.windows)  # type: ignore[arg-type]
    return dataclasses.replace(demand, windows=windows, grid=Grid())


def _first_guess(demand: Demand, xp: Any) -> list[Any]:
    """Multiples of 4. A count whose mean is m seldom passes 48 m; one that only an `Each` limits has no known mean."""
    guess = [4 * xp.maximum(256, xp.max(window.low)) for window in demand.windows]
    for tally in demand.tallies:
        if not tally.once:
            guess[tally.axis] = 4 * (6 + 12 * tally.high // xp.maximum(demand.num_strings, 1))
    return [xp.asarray(n, np.int32) for n in guess]


def fitted(grid: Grid, reach: Sequence[Any], cell_size: int | None = None) -> Grid:
    """The grid without the room that a cut table does not need. Given `cell_size`, a lone axis stays generous."""
    sizes = [int(n) + 1 for n in reach]
    rooms = [table_room(size, cell_size) if cell_size and len(sizes) == 1 else bucket(size, 32, 2) for size in sizes]
    return dataclasses.replace(grid, sizes=tuple(map(min, grid.sizes, rooms)))


@program
def _tilted(status: Array, law: Array, grid: Grid, demand: Demand, reach: list[Array]) -> tuple[Tilted, Array]:
    laws = string_laws(law, grid, demand, reach)
    possible = jnp.any(laws > -jnp.inf, range(1, laws.ndim))
    status = first_failure(
        status,
        (demand.overflows, Status.OVERFLOW),
        (jnp.isnan(law).any(), Status.UNCERTIFIED),
        (jnp.any(laws == jnp.inf), Status.DIVERGENT),
        (~possible.all(), Status.INFEASIBLE),
    )
    return tilt(laws, demand.tallies, demand.num_strings), status


@program(light=True, static_argnames="axes")
def _by_axis(
    tallies: Sequence[Tally], tilted: Tilted, num_strings: Array, tolerance: Array, axes: int
) -> tuple[Float[Array, " axes"], Float[Array, ""]]:
    """Slopes on the grid's axes that tilt a string at least as much as the tallies' do, and a logarithm to add.

    The sum bounds the tilted chance that some string lies beyond the table, in units of a negligible chance.
    """
    slopes = [jnp.zeros(())] * axes
    log_rest = jnp.log(num_strings / (_BEYOND * tolerance)) - tilted.mass[0]
    for tally, slope in zip(tallies, tilted.slopes, strict=True):
        if tally.once:
            log_rest += jnp.maximum(slope, 0)
        else:
            slopes[tally.axis] = jnp.maximum(slope, 0) if tally.open else slope
    return jnp.stack(slopes), log_rest


@program(light=True)
def _verdict(
    source_status: Array,
    status: Array,
    log_ratio: Array,
    log_probability: Array,
    trusted: Array,
    is_cut: Array,
    log_beyond: Array,
) -> tuple[Array, Array, Array]:
    """The last three fields of `Weighed`."""
    status = first_failure(status, (~trusted, Status.UNCERTIFIED), (log_probability == -jnp.inf, Status.INFEASIBLE))
    is_ok, source_failed = status == Status.OK.value, source_status != Status.OK.value
    impossible = (status == Status.INFEASIBLE.value) & ~source_failed
    log_evidence = jnp.where(is_ok, log_ratio + log_probability, jnp.where(impossible, -jnp.inf, jnp.nan))
    proven = is_ok & (log_beyond < log_probability)
    hopeless = source_failed | (status == Status.DIVERGENT.value) | (status == Status.OVERFLOW.value)
    return log_evidence, status, ~is_cut | proven | hopeless
