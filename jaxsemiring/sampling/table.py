"""The count table: for each cell of counts and each state, the sum of the paths from it that have those counts."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxsemiring.automata.sums import START
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.fronts import Recurrence
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.limits import check_table
from jaxsemiring.semirings import elements

_MOST_KEPT = 1 << 21  # The steps of a larger table are computed again for a gradient, to save memory.


class CountTable(NamedTuple):
    grid: Grid
    events: Int[Array, " arcs"]
    backward: Wide
    """[cell, state]"""
    law: Fine
    """[cell]: the probability that a string has those counts."""


def count_table(steps: Recurrence, grid: Grid, reach: Sequence[Any], differentiable: bool = False) -> CountTable:
    """Fill the cells up to `reach` on every axis."""
    counts = " x ".join(f"{size:,}" for size in grid.sizes)
    check_table(grid.fronts * grid.width * steps.paths.num_states, f"{counts} counts in every state")
    check_table(grid.width * len(steps.events) * 16, f"{counts} counts on every arc")
    return CountTable(grid, steps.events, *_filled(steps, grid, list(reach), differentiable))


@functools.partial(jax.jit, static_argnames="differentiable")
def _filled(steps: Recurrence, grid: Grid, reach: list[Array], differentiable: bool) -> tuple[Wide, Fine]:
    paths, dtype, last = steps.paths, steps.paths.final.tail.dtype, batch_max(jnp.int32(grid.front(reach)))
    is_small = grid.fronts * grid.width * (len(steps.events) + paths.num_states**2) <= _MOST_KEPT

    def zeros(*shape: int) -> Fine:
        return fine.from_wide(wide.full(shape, 0, dtype))

    def kept(sums: Fine) -> tuple[Wide, Fine]:
        return sums.wide, sums.at((slice(None), START))

    def advance(recent: Fine, front: Array) -> tuple[Fine, Fine]:
        sums = steps.front(grid, front * grid.width + jnp.arange(grid.width, dtype=jnp.int32), recent)
        return elements.concatenate([recent.at(slice(grid.width, None)), sums]), sums

    def skip(recent: Fine, _: Array) -> tuple[Fine, Fine]:
        return recent, zeros(grid.width, paths.num_states)

    def step(recent: Fine, front: Array) -> tuple[Fine, Any]:
        recent, sums = lax.cond(front <= last, advance if is_small else jax.checkpoint(advance), skip, recent, front)
        return recent, kept(sums)

    def write(front: Array, filled: tuple[Fine, Any]) -> tuple[Fine, Any]:
        recent, sums = advance(filled[0], front)
        return recent, elements.put(filled[1], front, kept(sums))

    recent = zeros(grid.depth * grid.width, paths.num_states)
    if differentiable:  # Reverse mode needs a loop of fixed length, which pays for the fronts that it skips.
        _, table = lax.scan(step, recent, jnp.arange(grid.fronts, dtype=jnp.int32))
    else:
        blank = zeros(grid.fronts, grid.width, paths.num_states).wide, zeros(grid.fronts, grid.width)
        _, table = lax.fori_loop(jnp.int32(0), jnp.minimum(last + 1, grid.fronts), write, (recent, blank))
    backward, totals = elements.reshape(table, 2, (-1,))
    return backward, fine.divide(totals, paths.pathsum.at(None))
