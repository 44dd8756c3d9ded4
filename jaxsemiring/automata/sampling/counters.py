"""A machine that is ready to count events: by compiled programs, or if it is large and concrete, on the host."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import carried_over, origins
from jaxsemiring.automata.backoff.trees import ranks_of
from jaxsemiring.automata.prepared import Prepared, without_backoff
from jaxsemiring.automata.sampling.choices import Arcs, Choices, choices
from jaxsemiring.automata.sampling.count_table import Recurrence, check_cells, count_table, recurrence
from jaxsemiring.automata.sampling.levels import Levels
from jaxsemiring.automata.sums.distribution import distribution, is_moderate
from jaxsemiring.automata.sums.totals import START, rooted_logs
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.host import Unproven
from jaxsemiring.linalg.solve import solved, system_of
from jaxsemiring.numerics import host, logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import on_host, padded
from jaxsemiring.sampling.constraints.grid import Grid, box
from jaxsemiring.sampling.source import Table
from jaxsemiring.semirings.elements import rounding_of
from jaxsemiring.status import Status
from jaxsemiring.strings.alphabet import EPSILON


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MachineCounter:
    """The `Counter` of a `rooted` machine."""

    steps: Recurrence
    origin: Int[Array, " machine_arcs"]
    label: Int[Array, " machine_arcs"]
    backward: Float[Array, " states"]
    """The sum from each state, or zeros if the weights are not normalised."""
    status: Int[Array, ""]
    rounding: float = dataclasses.field(metadata={"static": True})

    is_critical = np.False_  # A machine whose sum is finite has paths of finite mean length.

    def table(self, grid: Grid, reach: Sequence[Any]) -> Table:
        if not grid.sizes:  # With nothing to count, the one cell holds every path.
            return Table(grid, np.zeros(1), self.backward)
        sums = count_table(self.steps, grid, reach)
        return Table(grid, _law(sums, self.backward), sums)

    def log_beyond(self, table: Table, reach: Sequence[Any], is_cut: Sequence[Any], slopes: Array) -> Float[Array, ""]:
        """Such a string ends in a path whose cell is on a cut face of the table.

        Whatever comes before that is summed by one closure of the tilted machine, which is infinite if the tilt is too
        steep for it.
        """
        graph, faces = _tilted_faces(self.steps.graph, self.steps.events, table, list(reach), list(is_cut), slopes)
        return _law(solved(system_of(graph, len(faces), self.rounding), faces), self.backward)

    def walker(self, table: Table, usual: Int[Any, ""], strings: int) -> Choices:
        graph, final, events, *_ = self.steps
        return choices(Arcs(graph, final, events, self.origin, self.label), self.rounding, table, usual, strings)


@program(light=True)
def _law(sums: Float[Array, "*cells states"], backward: Float[Array, " states"]) -> Float[Array, "*cells"]:
    return logspace.over(sums[..., START], backward[START])


@program(light=True)
def _tilted_faces(
    graph: Graph, events: Array, table: Table, reach: list[Array], is_cut: list[Array], slopes: Array
) -> tuple[Graph, Float[Array, " states"]]:
    grid, axes = table.grid, range(len(reach))
    faces = jnp.full(table.sums.shape[1], -jnp.inf)
    for axis in (axis for axis in axes if not grid.open[axis]):
        widths = [1 if other == axis else size for other, size in enumerate(grid.sizes)]
        starts = [reach[axis] if other == axis else 0 for other in axes]
        *counts, modes = box([*starts, 0], [*widths, grid.modes])
        cells = grid.cell(counts, [modes >> sum(grid.open[:other]) & 1 for other in axes])
        on_face = is_cut[axis] & jnp.all(jnp.stack(counts) <= jnp.stack(reach)[:, None], 0)
        tilt = jnp.where(on_face, jnp.sum(slopes[:, None] * jnp.stack(counts), 0), -jnp.inf)
        faces = logspace.logaddexp(faces, logspace.logsumexp(logspace.times(tilt[:, None], table.sums[cells]), 0))
    by_arc = sum(jnp.where(events >> axis & 1 == 1, slopes[axis], 0) for axis in axes)
    return graph._replace(weights=graph.weights + by_arc), faces


def counter_of(
    machine: Automaton, origin: Any, masks: Sequence[Array], grid: Grid, bounded: bool, discount: float = 0.0
) -> MachineCounter:
    """The masks speak of the machine's arcs. Strings record those, unless an `origin` says which each stands for."""
    # With several axes there are too many cells to pad a small machine generously.
    machine, origin, masks = _plain(machine, origin, masks, snug=len(grid.sizes) > 1)
    if bounded:
        graph, final, status = rooted_logs(machine)
        graph, backward = _discounted(graph, final, discount)
    else:
        given = distribution(Prepared(machine))
        graph, final, backward, status = given.graph, given.final, given.backward, given.status
    masks, origin, label = _by_arc(machine, origin, masks, graph, final)
    rounding = rounding_of(machine.params)
    return MachineCounter(recurrence(graph, final, masks, grid, rounding), origin, label, backward, status, rounding)


def _plain(machine: Automaton, origin: Any, masks: Sequence[Array], snug: bool = False) -> tuple[Automaton, Any, Any]:
    """The machine `without_backoff`, with the origins and the masks of its arcs."""
    if machine.has_backoff:
        own = origins(machine)
        masks = [carried_over(mask, own) for mask in masks]
        origin = own if origin is None else padded(origin, len(origin) + 1, -1)[own]
    return without_backoff(machine, snug), origin, masks


def _by_arc(machine: Automaton, origin: Any, masks: Sequence[Array], graph: Graph, final: Any) -> tuple[Any, Any, Any]:
    """The masks for all the arcs of the `rooted` machine, and the origins and labels of all but its starts."""
    arcs = len(graph.source) - (len(final) - 1)
    masks = [padded(mask, len(graph.source), False) for mask in masks]
    origin = np.arange(arcs, dtype=np.int32) if origin is None else padded(origin, arcs, -1)
    return masks, origin, padded(machine.label, arcs, EPSILON)


@program(light=True)
def _discounted(graph: Graph, final: Array, discount: Array) -> tuple[Graph, Float[Array, " states"]]:
    """The discounted weights, and backward weights as if the sum from every state were 1."""
    is_start = graph.source == len(final) - 1
    return graph._replace(weights=graph.weights - jnp.where(is_start, 0, discount)), jnp.zeros_like(final)


class _Hosted(NamedTuple):
    levels: Levels
    arcs: Arcs
    backward: Callable[[], Float[np.ndarray, " states"]]
    """It waits for these sums, which another core finds beside the table. Like the table, it may raise `Unproven`."""


def _moderate_sums(levels: Levels) -> Float[np.ndarray, " states"]:
    backward = levels.host.system().solve(levels.final)
    if backward[START] == -np.inf or not is_moderate(backward):
        raise Unproven
    return backward


class LargeCounter:
    """The `Counter` of one large concrete machine. What the host cannot prove is left to a `MachineCounter`."""

    is_critical = np.False_

    def __init__(self, machine: Automaton, origin: Any, masks: Sequence[Array], grid: Grid, bounded: bool) -> None:
        self._machine, self._origin, self._masks, self._grid, self._bounded = machine, origin, masks, grid, bounded

    @functools.cached_property
    def _compiled(self) -> MachineCounter:
        return counter_of(self._machine, self._origin, self._masks, self._grid, self._bounded)

    @functools.cached_property
    def _hosted(self) -> _Hosted | None:
        machine, origin, masks = _plain(self._machine, self._origin, self._masks)
        graph, final, status = on_host(rooted_logs(machine))
        if status != Status.OK:
            return None
        masks, origin, label = on_host(_by_arc(machine, origin, masks, graph, final))
        events = sum((mask.astype(np.int32) << axis for axis, mask in enumerate(masks)), np.zeros_like(graph.source))
        try:
            levels = Levels(graph, final, events, self._machine.skeleton)
        except Unproven:
            return None
        backward = functools.partial(np.zeros_like, final) if self._bounded else host.begun(_moderate_sums, levels)
        return _Hosted(levels, Arcs(graph, final, events, origin, label), backward)

    def _either(self, by_host: Callable[[_Hosted], Any], compiled: Callable[[MachineCounter], Any]) -> Any:
        if self._hosted is not None:
            with contextlib.suppress(Unproven):
                return by_host(self._hosted)
            self._hosted = None
        return compiled(self._compiled)

    @property
    def status(self) -> Any:
        def by_host(hosted: _Hosted) -> Any:
            hosted.backward()
            return np.int32(Status.OK)

        return self._either(by_host, lambda other: other.status)

    def table(self, grid: Grid, reach: Sequence[Any]) -> Table:
        skeleton = self._machine.skeleton
        check_cells(grid, self._machine.num_states if skeleton is None else len(ranks_of(skeleton)))

        def by_host(hosted: _Hosted) -> Table:
            if not grid.sizes:
                return Table(grid, np.zeros(1), hosted.backward())
            sums, starts = hosted.levels.sums(grid, reach)
            return Table(grid, starts - hosted.backward()[START], sums)

        return self._either(by_host, lambda other: other.table(grid, reach))

    def log_beyond(self, table: Table, reach: Sequence[Any], is_cut: Sequence[Any], slopes: Array) -> Any:
        if self._hosted is None:
            return self._compiled.log_beyond(table, reach, is_cut, slopes)
        levels, _, backward = self._hosted
        try:
            return levels.log_beyond(table.grid, reach, is_cut, on_host(slopes)) - backward()[START]
        except Unproven:
            return np.float64(np.inf)

    def walker(self, table: Table, usual: Int[Any, ""], strings: int) -> Choices:
        if self._hosted is None:
            return self._compiled.walker(table, usual, strings)
        return choices(self._hosted.arcs, rounding_of(self._machine.params), table, usual, strings)
