"""The recurrence of the count table: the sums of one front of cells, from those of the fronts just before it.

With A0 the arcs outside an event and A1 those in it, b[0] = A0* final and b[n] = A0* A1 b[n - 1].
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.sums import START
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import prepare
from jaxsemiring.linalg.system import System, solution
from jaxsemiring.numerics import device, fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.paths import Paths
from jaxsemiring.semirings import elements

_MOST_MATRIX_ENTRIES = 1 << 18


class ByArcs(NamedTuple):
    """A pass over the arcs and a refined solve for each cell, in two floats. It can be differentiated."""

    paths: Paths
    events: Int[Array, " arcs"]
    """For each arc of the graph, a bit for each event that it is in."""
    idle: list[tuple[Graph, System]]
    """For each of the grid's `free_sets`, the arcs that leave a string in its cell, and their closure."""

    def front(self, grid: Grid, cells: Int[Array, " width"], recent: Fine) -> Fine:
        source, target, weights = self.paths.graph

        def owed(cell: Array) -> Fine:
            ahead = _ahead(grid, cells, cell, self.events, lambda rows: recent.at((rows, target)))
            sums = fine.segment_dot(weights, ahead, source, self.paths.num_states)
            return elements.where(grid.settled(cell), self.paths.final, sums)

        return self.closed(grid, _each(owed, cells), grid.free(cells))

    def closed(self, grid: Grid, sums: Fine, free: Int[Array, " rows"]) -> Fine:
        """Each row of sums, after any run of arcs that are in no event but the `free` ones."""
        _, target, weights = self.paths.graph

        def with_start(sums: Fine) -> Fine:
            starts = slice(1 - self.paths.num_states, None)
            return elements.put(sums, START, fine.total(fine.mul(weights.at(starts), sums.at(target[starts]))))

        def solved(sums: Fine, idle: tuple[Graph, System]) -> Fine:
            return _each(functools.partial(solution, idle[1], idle[0]), sums)

        def solve_some(sums: Fine, some: tuple[Array, tuple[Graph, System]]) -> tuple[Fine, None]:
            chosen = free == some[0]
            return elements.where(
                chosen, lax.cond(chosen.any(), solved, lambda sums, _: sums, sums, some[1]), sums
            ), None

        if len(self.idle) > 1:
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *self.idle)
            return lax.scan(solve_some, sums, (jnp.array(grid.free_sets), stacked))[0]
        return solved(sums, *self.idle) if self.idle else _each(with_start, sums)


class ByMatrix(NamedTuple):
    """One matrix product for a whole front, tens of times faster. Each counted arc of a path costs it one rounding."""

    paths: Paths
    events: Int[Array, " arcs"]
    transfer: wide.Factor
    """A0* [final, A1, A2, ...], with a block of columns for each set of events, and of rows for each free set."""

    def front(self, grid: Grid, cells: Int[Array, " width"], recent: Fine) -> Fine:
        events = jnp.arange(1, 1 << len(grid.sizes))
        ahead = _ahead(grid, cells, cells[:, None], events[None], recent.at).wide
        stops = wide.from_float(grid.settled(cells).astype(recent.tail.dtype))
        columns = elements.concatenate([stops.at(None), elements.reshape(ahead, 3, (len(cells), -1)).T])
        sums = elements.reshape(wide.apply(self.transfer, columns).T, 2, (len(cells), -1, self.paths.num_states))
        if sums.mantissa.shape[1] == 1:
            return fine.from_wide(sums.at((slice(None), 0)))
        own = jnp.argmax(grid.free(cells)[:, None] == jnp.array(grid.free_sets)[None], 1)
        return fine.from_wide(sums.at((jnp.arange(len(cells)), own)))


Recurrence = ByArcs | ByMatrix


def recurrence(
    paths: Paths, masks: Sequence[Bool[Array, " arcs"]], grid: Grid, differentiable: bool = False, rough: bool = False
) -> Recurrence:
    """What all the tables of these events share. If one rounding an arc is not too `rough`, it may be a matrix.

    Costs a closure, and twice as many for each open axis. If every arc is counted, it needs none.
    """
    events, graphs = _divided(paths, masks, tuple(grid.free_sets if grid.length is None else ()))
    steps = ByArcs(paths, events, [(graph, prepare(graph, paths.num_states, differentiable)) for graph in graphs])
    entries = max(len(graphs), 1) * paths.num_states**2 << len(masks)
    if not rough or entries > _MOST_MATRIX_ENTRIES:
        return steps
    return ByMatrix(paths, events, _transfer(steps, Grid((1,) * len(masks), grid.open, grid.length)))


@functools.partial(jax.jit, static_argnames="free_sets")
def _divided(paths: Paths, masks: Sequence[Array], free_sets: tuple[int, ...]) -> tuple[Array, list[Graph]]:
    bits = (paths.extend(mask, False).astype(jnp.int32) << axis for axis, mask in enumerate(masks))
    events, graph = sum(bits, jnp.zeros_like(paths.graph.source, jnp.int32)), paths.graph
    return events, [graph._replace(weights=fine.masked(events & ~free == 0, graph.weights)) for free in free_sets]


@jax.jit
def _transfer(steps: ByArcs, grid: Grid) -> wide.Factor:
    """Every column that is not zero is a refined solve, so that a slow cycle costs no precision."""
    (source, target, weights), states = steps.paths.graph, steps.paths.num_states
    blocks, free_sets = 1 << len(grid.sizes), jnp.array(grid.free_sets if steps.idle else [0])
    sums = fine.segment_sum(weights, (steps.events * states + target) * states + source, blocks * states**2)
    columns = elements.reshape(sums, 1, (-1, states)).at(slice(states, None))
    columns = elements.concatenate([steps.paths.final.at(None), columns])
    used = jnp.tile(jnp.any(columns.mantissa != 0, 1), len(free_sets))
    at_once = 1 if device.is_cpu() else len(used)  # A CPU is slow at batched sums over arcs.
    (order,) = jnp.nonzero(used, size=len(used) + at_once, fill_value=len(used))

    def solve_some(turn: Array, solved: Wide) -> Wide:
        some = lax.dynamic_slice_in_dim(order, turn * at_once, at_once)
        system, column = jnp.divmod(some, len(columns.tail))
        return elements.put(solved, some, steps.closed(grid, columns.at(column), free_sets[system]).wide)

    blank = wide.full((len(used), states), 0, weights.tail.dtype)
    solved = lax.fori_loop(0, batch_max(-(-used.sum() // at_once)), solve_some, blank)
    rows = elements.moveaxis(elements.reshape(solved, 1, (len(free_sets), -1)), 1, 2)
    return wide.factor(elements.reshape(rows, 2, (-1,)))


def _ahead(grid: Grid, cells: Array, cell: Array, events: Array, recent: Callable[[Array], Fine]) -> Fine:
    """The sums in the cell after an arc in these events, or zero if it does not lead to an earlier one."""
    after, possible = grid.after(cell, events)
    found = recent(after - (cells[0] - grid.depth * grid.width))
    return elements.where(possible & (after < cell), found, fine.masked(jnp.bool(False), found))


def _each(function: Callable, rows: Any) -> Any:
    """`vmap`, but a single row is spared the cost of batched loops."""
    if len(jax.tree.leaves(rows)[0]) > 1:
        return jax.vmap(function)(rows)
    return elements.take(function(elements.take(rows, 0)), None)
