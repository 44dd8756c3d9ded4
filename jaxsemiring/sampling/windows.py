"""Between one string's cells and the corpus's tallies: its law over the tallies, and its cell once they are drawn."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxsemiring.numerics import device, fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import bucket
from jaxsemiring.sampling import draws
from jaxsemiring.sampling.demand import Demand
from jaxsemiring.sampling.grid import Grid, box
from jaxsemiring.sampling.limits import check_table
from jaxsemiring.semirings import elements

_AT_ONCE = 1 << 20  # Cells, over all the strings that are worked on side by side.


@jax.jit
def string_laws(law: Fine, grid: Grid, demand: Demand, reach: Sequence[Array], num_strings: Int[Array, ""]) -> Fine:
    """[string, *tallies]: the probability that a string is within its windows, and adds so much to each tally.

    Strings that are alike share one row. Otherwise the rows past the last string add nothing, with certainty.
    """
    shape = tuple(2 if t.once else min(t.size, bucket(grid.sizes[t.axis], 2)) for t in demand.tallies)
    widths = [1 if window.single else size for window, size in zip(demand.windows, grid.sizes, strict=True)]
    rows = 1 if demand.alike else 1 << demand.levels
    check_table(rows * math.prod(shape), f"a law for each of {rows:,} strings")

    def law_of(string: Array) -> Fine:
        lows, highs = _ends(demand, reach, string)
        counts = box(lows, widths)
        tops = [window.single | (count == window.cap) for window, count in zip(demand.windows, counts, strict=True)]
        weights = fine.masked(_within(counts, highs), law.at(grid.cell(counts, tops)))
        place = jnp.zeros_like(counts[0])
        for tally, size in zip(demand.tallies, shape, strict=True):
            count = jnp.minimum(counts[tally.axis], 1) if tally.once else counts[tally.axis]
            place = place * size + jnp.clip(count, 0, jnp.maximum(tally.low, 0) if tally.open else size - 1)
        sums = fine.segment_sum(weights, place, math.prod(shape))
        nothing = fine.from_wide(wide.from_float(jnp.zeros_like(sums.tail).at[0].set(1)))
        return elements.where(string < num_strings, sums, nothing)

    return elements.reshape(_by_string(law_of, jnp.arange(rows), widths), 2, (rows, *shape))


@jax.jit
def draw_cells(
    key: PRNGKeyArray,
    law: Fine,
    grid: Grid,
    demand: Demand,
    reach: Sequence[Array],
    shares: Sequence[tuple[Int[Array, " slots"], Bool[Array, " slots"]]],
    num_strings: Int[Array, ""],
) -> Int[Array, " slots"]:
    """Each string's cell, given its share of each tally: exactly so much, or at least so much."""
    fixed = {tally.axis for tally in demand.tallies if not tally.once and not tally.open}
    fixed |= {axis for axis, window in enumerate(demand.windows) if window.single or grid.open[axis]}
    widths = [1 if axis in fixed else size for axis, size in enumerate(grid.sizes)]
    seed = draws.seed_from(key, draws.CELLS)

    def cell_of(string: Array) -> Array:
        (lows, highs), at_least = _ends(demand, reach, string), [jnp.bool(True)] * len(widths)
        for tally, (share, or_more) in zip(demand.tallies, shares, strict=True):
            share, or_more = share[string], or_more[string] | tally.once & (share[string] == 1)
            lows[tally.axis] = jnp.maximum(lows[tally.axis], share)
            highs[tally.axis] = jnp.where(or_more, highs[tally.axis], jnp.minimum(highs[tally.axis], share))
            at_least[tally.axis] &= or_more
        counts = box(lows, widths)
        cells = jnp.where(_within(counts, highs), grid.cell(counts, at_least), -1)
        if len(cells) == 1:
            return cells[0]
        return cells[
            draws.pick(draws.random_bits(seed, string, 0 * string), wide.masked(cells >= 0, law.wide.at(cells)))
        ]

    strings = jnp.arange(1 << demand.levels, dtype=jnp.int32)
    return jnp.where(strings < num_strings, jnp.clip(_by_string(cell_of, strings, widths), 0, len(law.tail) - 1), 0)


def _ends(demand: Demand, reach: Sequence[Array], string: Array) -> tuple[list[Array], list[Array]]:
    def own(end: Array) -> Array:
        return end[string] if end.ndim else end

    highs = [jnp.minimum(own(window.high), most) for window, most in zip(demand.windows, reach, strict=True)]
    return [own(window.low) for window in demand.windows], highs


def _within(counts: Sequence[Array], highs: Sequence[Array]) -> Bool[Array, " cells"]:
    return jnp.stack([count <= high for count, high in zip(counts, highs, strict=True)]).all(0)


def _by_string(function: Any, strings: Array, widths: Sequence[int]) -> Any:
    batch = max(device.room(_AT_ONCE) // bucket(math.prod(widths), 1), 1)
    return jax.vmap(function)(strings) if batch >= len(strings) else lax.map(function, strings, batch_size=batch)
