"""An automaton as a source of strings for the sampler. Its parts are its arcs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import skeleton_of
from jaxsemiring.automata.backoff.trees import ranks_of
from jaxsemiring.automata.prepared import anonymous
from jaxsemiring.automata.sampling.count_table import check_cells
from jaxsemiring.automata.sampling.counters import LargeCounter, counter_of
from jaxsemiring.errors import DivergenceError
from jaxsemiring.linalg.solve import MAX_DENSE_STATES
from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_eager
from jaxsemiring.sampling.allocation.cuts import CHEAP_CELL
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.source import Counter, Wording
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.real import Real
from jaxsemiring.status import Status, model_error


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MachineSource:
    """The `Source` of a machine, or of a batch of them."""

    machine: Automaton
    """It has no alphabet, so that compiled programs do not depend on one."""
    origin: Int[Array, "*batch arcs"] | None = None
    """If it is not the user's machine, the user's arc that a string records for each of its own, or -1."""

    wording = Wording("machine", "arc", "arcs")

    @property
    def batch(self) -> tuple[int, ...]:
        return self.machine.batch

    @property
    def parts_are_symbols(self) -> bool:
        return not self.machine.has_epsilon and not self.machine.has_backoff

    @property
    def cell_size(self) -> int:
        return max(self._states + 1, sizes.STATES.least)

    @property
    def _states(self) -> int:
        """With back-off arcs, those of the expansion. A large machine is not expanded for this: its gates must do."""
        if not (machine := self.machine).has_backoff:
            return machine.num_states
        if machine.num_states > CHEAP_CELL:
            return machine.num_states + int(np.count_nonzero(skeleton_of(machine).below >= 0))
        return len(ranks_of(skeleton_of(machine)))

    def bytes_for(self, grid: Grid) -> int:
        """Roughly the memory that counting over this grid takes."""
        states, arcs = self.machine.num_states + 1, self.machine.source.shape[-1]
        tables = 2 * grid.cells * states + 8 * grid.width * arcs + 64 * arcs
        return 8 * (tables + 4 * len(grid.free_sets) * min(states, MAX_DENSE_STATES) ** 2)

    def most_occurrences(self, mask: Bool[Any, "*batch arcs"], longest: int | None) -> None:
        """None is known, beyond what follows from `parts_are_symbols`."""

    def check_counts(self, masks: Sequence[Array], grid: Grid, reach: Sequence[int]) -> None:
        """Its table takes time in proportion to its size."""
        check_cells(grid, self._states + 1)

    def counter(self, masks: Sequence[Array], grid: Grid, bounded: bool, discount: float | None = None) -> Counter:
        if self.cell_size > MAX_DENSE_STATES and discount is None and is_eager(self, masks):
            return LargeCounter(self.machine, self.origin, masks, grid, bounded)
        return counter_of(self.machine, self.origin, masks, grid, bounded, discount or 0.0)

    def with_finite_sum(self) -> "MachineSource":
        return MachineSource(_with_finite_sum(self.machine), self.origin)

    def error(self, status: Status, bounded: bool = False) -> ValueError:
        self.machine.check_weights()
        if status == Status.DIVERGENT and bounded:
            return DivergenceError(
                "the machine's epsilon cycles diverge, so even strings of one length have no finite sum"
            )
        return model_error(status)


def machine_source(machine: Automaton, origin: Any = None) -> MachineSource:
    """One machine may keep its back-off arcs, since a large one is solved sooner with them. A batch may not."""
    skeleton = skeleton_of(machine) if machine.has_backoff else None
    return MachineSource(dataclasses.replace(anonymous(machine), skeleton=skeleton), origin)


@program(light=True)
def _with_finite_sum(machine: Automaton) -> Automaton:
    """Each state's arcs share a weight of at most a half."""
    dtype = elements.float_dtype(machine.params)
    arcs, initial, final = ((~machine.semiring.is_zero(part)).astype(dtype) for part in machine.params)
    arcs *= machine.present
    weights = arcs / (2 * jax.ops.segment_sum(arcs, machine.source, machine.num_states) + 1)[machine.source]
    return dataclasses.replace(machine, semiring=Real(), weights=weights, initial=initial, final=final)
