"""An automaton as a source of strings for the sampler. Its parts are its arcs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import carried_over, expanded
from jaxsemiring.automata.choices import Choices, choices
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.automata.occurrences import arc_occurrences
from jaxsemiring.automata.stack import stack_machines
from jaxsemiring.automata.sums import SHARED_STATES, START, anonymous, event_mask, rooted_logs
from jaxsemiring.automata.table import Recurrence, count_table, recurrence
from jaxsemiring.counts.grid import Grid, box
from jaxsemiring.counts.occurrences import occurrences_in
from jaxsemiring.counts.source import Table, Wording, source_of
from jaxsemiring.counts.stack import STACKERS
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.events.events import Event, mask_of
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import MAX_DENSE_STATES, prepare, rounding_of, solved
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.real import Real
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.strings.status import NOTHING_ACCEPTED, Status, first_failure


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MachineCounter:
    """The `Counter` of a `rooted` machine."""

    steps: Recurrence
    label: Int[Array, " machine_arcs"]
    origin: Int[Array, " machine_arcs"] | None
    backward: Float[Array, " states"]
    """The sum from each state, or zeros if the weights are not normalised."""
    status: Int[Array, ""]
    poison: Float[Array, ""]
    rounding: float = dataclasses.field(metadata={"static": True})
    has_epsilon: bool = dataclasses.field(metadata={"static": True})
    differentiable: bool = dataclasses.field(metadata={"static": True})

    def is_critical(self) -> Bool[Any, ""]:
        return np.False_  # A machine whose sum is finite has paths of finite mean length.

    def table(self, grid: Grid, reach: Sequence[Any]) -> Table:
        if not grid.sizes:  # With nothing to count, the one cell holds every path.
            return Table(grid, np.zeros(1), self.backward)
        sums = count_table(self.steps, grid, reach, self.differentiable)
        return Table(grid, _law(sums, self.backward), sums)

    def log_beyond(self, table: Table, reach: Sequence[Any], is_cut: Sequence[Any], slopes: Array) -> Float[Array, ""]:
        """Such a string ends in a path whose cell is on a cut face of the table.

        Whatever comes before that is summed by one closure of the tilted machine, which is infinite if the tilt is too
        steep for it.
        """
        graph, faces = _tilted_faces(self.steps.graph, self.steps.events, table, list(reach), list(is_cut), slopes)
        return _law(solved(prepare(graph, len(faces), self.rounding), faces), self.backward)

    def walker(self, table: Table, cells: Int[Array, " slots"]) -> Choices:
        graph, final, events, *_ = self.steps
        return choices(
            graph,
            final,
            self.label,
            self.origin,
            events,
            self.rounding,
            table.grid,
            table.sums,
            cells,
            self.has_epsilon,
        )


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MachineSource:
    """The `Source` of a machine, or of a batch of them."""

    machine: Automaton
    """It has no back-off arcs."""
    original: Automaton | None = None
    """The machine as it was given, if that had some. Events speak of its arcs."""
    origin: Int[Array, "*batch arcs"] | None = None
    """Then, the original arc that each one stands for."""

    wording = Wording("machine", "arc", "arcs")
    nests = False

    @property
    def alphabet(self) -> Alphabet:
        return self.machine.alphabet

    @property
    def batch(self) -> tuple[int, ...]:
        return self.machine.source.shape[:-1]

    @property
    def dtype(self) -> Any:
        return elements.float_dtype(anonymous(self.machine).params)

    @property
    def parts_are_symbols(self) -> bool:
        return not self.machine.has_epsilon

    @property
    def cell_size(self) -> int:
        return max(self.machine.num_states + 1, SHARED_STATES)

    def bytes_for(self, grid: Grid) -> int:
        states, arcs = self.machine.num_states + 1, self.machine.source.shape[-1]
        tables = 2 * grid.fronts * grid.width * states + 8 * grid.width * arcs + 64 * arcs
        return 8 * (tables + 4 * len(grid.free_sets) * min(states, MAX_DENSE_STATES) ** 2)

    def mask(self, event: Event, stacked: bool) -> Bool[Any, "*batch arcs"]:
        if self.original is None or self.origin is None:
            return _mask(event, self.machine, stacked)
        return carried_over(_mask(event, self.original, stacked), self.origin)

    def anonymous(self) -> "MachineSource":
        return MachineSource(anonymous(self.machine), None, self.origin)

    def counter(
        self, masks: Sequence[Array], grid: Grid, bounded: bool, differentiable: bool = False
    ) -> MachineCounter:
        if bounded:
            return self.discounted(masks, grid, 0.0)
        return self._counter(distribution(self.machine, differentiable, _is_shared(grid)), masks, grid, differentiable)

    def discounted(self, masks: Sequence[Array], grid: Grid, discount: float) -> MachineCounter:
        weights = _unnormalised(*rooted_logs(self.machine, _is_shared(grid)), discount)
        return self._counter(weights, masks, grid, differentiable=False)

    def _counter(self, given: Distribution, masks: Sequence[Array], grid: Grid, differentiable: bool) -> MachineCounter:
        graph, final, rounding = given.graph, given.final, rounding_of(self.machine.params)
        masks = [padded(mask, len(graph.source), False) for mask in masks]
        arcs = len(graph.source) - (len(final) - 1)  # The rest are the starts.
        return MachineCounter(
            steps=recurrence(graph, final, masks, grid, rounding, differentiable),
            label=padded(self.machine.label, arcs, EPSILON),
            origin=None if self.origin is None else padded(self.origin, arcs, -1),
            backward=given.backward,
            status=given.status,
            poison=given.poison,
            rounding=rounding,
            has_epsilon=self.machine.has_epsilon,
            differentiable=differentiable,
        )

    def check(self) -> None:
        self.machine.check_weights()

    def error(self, status: Status, bounded: bool) -> ValueError:
        if status == Status.INFEASIBLE:
            return InfeasibleError(NOTHING_ACCEPTED)
        if status == Status.DIVERGENT and bounded:
            return DivergenceError(
                "the machine's epsilon cycles diverge, so even strings of one length have no finite sum"
            )
        return status.error()

    def tamed(self) -> "MachineSource":
        return dataclasses.replace(self, machine=_tamed(self.machine, self.dtype))

    def widest_gap(self, mask: Bool[Any, " arcs"], count: int) -> int:
        # A path with more occurrences than there are states, or arcs in the event, has a cycle to drop.
        return min(self.machine.num_states + 1, int(np.sum(np.asarray(mask))))


def _mask(event: Event, machine: Automaton, stacked: bool) -> Bool[Any, "*batch arcs"]:
    if machine.source.ndim == 1:
        return event_mask(event, machine)
    # An event needs no weights. On the host each member's unknown state is an error, where a trace could not tell.
    arcs = dataclasses.replace(machine, weights=None, initial=None, final=None)
    if not is_concrete(event, arcs):
        return jax.vmap(mask_of, (0 if stacked else None, 0))(event, arcs)
    event, arcs = jax.device_get((event, arcs))
    if not stacked:
        return mask_of(event, arcs)

    def own_mask(index: int) -> Any:
        try:
            return mask_of(elements.take(event, index), elements.take(arcs, index))
        except ValueError as error:
            raise ValueError(f"machine {index}: {error}") from None

    return np.stack([own_mask(index) for index in range(len(arcs))])


def _is_shared(grid: Grid) -> bool:
    """Whether to pad a small machine generously. With several axes there are too many cells for that."""
    return len(grid.sizes) <= 1


@program(light=True)
def _unnormalised(graph: Graph, final: Array, invalid: Array, discount: Array) -> Distribution:
    """The discounted weights, as if the sum from every state were 1."""
    is_start, zero = graph.source == len(final) - 1, jnp.zeros(())
    graph = graph._replace(weights=graph.weights - jnp.where(is_start, 0, discount))
    status = first_failure(Status.OK.value, (invalid, Status.INVALID))
    return Distribution(graph, final, jnp.zeros_like(final), zero, status, zero)


@program(light=True, static_argnums=1)
def _tamed(machine: Automaton, dtype: Any) -> Automaton:
    """Each state's arcs share a weight of at most a half."""
    given = machine.graph.weights, machine.initial, machine.final
    arcs, initial, final = ((~machine.semiring.is_zero(part)).astype(dtype) for part in given)
    weights = arcs / (2 * jax.ops.segment_sum(arcs, machine.source, machine.num_states) + 1)[machine.source]
    return dataclasses.replace(machine, semiring=Real(), weights=weights, initial=initial, final=final)


@source_of.register
def _(machine: Automaton, purpose: str) -> MachineSource:
    machine.semiring.require(Law.PROBABILISTIC, purpose)
    if not machine.has_backoff:
        return MachineSource(machine)
    plain, origin = expanded(machine)
    return MachineSource(plain, machine, origin)


occurrences_in.register(Automaton, arc_occurrences)
STACKERS[Automaton] = stack_machines
