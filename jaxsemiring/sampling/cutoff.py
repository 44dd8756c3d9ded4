"""The proof that a count table which was cut short holds all that matters."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsemiring.automata.sums import START
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare
from jaxsemiring.linalg.system import System
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.sampling.demand import Demand
from jaxsemiring.sampling.grid import box
from jaxsemiring.sampling.paths import Paths
from jaxsemiring.sampling.table import CountTable
from jaxsemiring.sampling.tilt import Tilted, scale


def log_chance_beyond(
    paths: Paths, demand: Demand, reach: list[Array], table: CountTable, tilted: Tilted, num_strings: Any
) -> Float[Array, ""]:
    """A bound on the tilted chance that some string lies beyond the table, in units of a negligible chance.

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
