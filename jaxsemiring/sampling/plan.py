"""Everything before the walk: what each string owes, and the choices that it will have."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics import fine
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.sampling.choices import Choices, choices
from jaxsemiring.sampling.demand import Demand
from jaxsemiring.sampling.fronts import recurrence
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.limits import MAX_CORPUS_ARCS, MAX_PATH_ARCS, MAX_TABLE_ENTRIES
from jaxsemiring.sampling.paths import Paths, normalised, unnormalised
from jaxsemiring.sampling.split import split
from jaxsemiring.sampling.table import CountTable, count_table
from jaxsemiring.sampling.walk import Job
from jaxsemiring.sampling.weighing import Weighed, weigh
from jaxsemiring.sampling.windows import draw_cells


def plan(
    key: PRNGKeyArray, machine: Automaton, demand: Demand, num_strings: Any, limits_length: bool
) -> tuple[Job, Paths, Weighed | None]:
    """The walk's job, and what explains it if it fails. Strings of limited length need no distribution."""
    machine = machine if is_concrete(machine) else lax.stop_gradient(machine)
    solved = None if limits_length else distribution(machine, "sample", key, demand, differentiable=False)
    paths = unnormalised(machine, "sample") if solved is None else normalised(solved)
    if solved is not None and not demand.windows:
        cells = jax.device_put(np.zeros(1 << demand.levels, np.int32))
        return Job(key, choices(paths, _free(solved), 0, 1, True), cells, num_strings, paths.status), paths, None
    weighed = weigh(paths, demand, num_strings)
    table, shares = weighed.table, [] if weighed.laws is None else split(key, weighed.laws, num_strings)
    cells = draw_cells(key, table.law, table.grid, demand, weighed.reach, shares, num_strings)
    return Job(key, _choices_for(cells, paths, table), cells, num_strings, weighed.status), paths, weighed


def _choices_for(cells: Int[Array, " slots"], paths: Paths, table: CountTable) -> Choices:
    """Strings seldom owe much, so thresholds are kept for the first cells only: the more, the larger the corpus."""
    size, width = len(table.law.tail), len(table.events) + paths.num_states
    # For a small corpus they fit in half a MiB. Past that XLA shares each step of the walk among threads, at a loss.
    entries = min(max(224 * max(len(cells), 512), 64 * width), MAX_TABLE_ENTRIES // 4)
    rows = min(size, max(entries // width, 1))
    last: Any = np.max(np.asarray(cells)) if is_concrete(cells) else jnp.max(cells)
    return choices(paths, table, last, rows, complete=rows == size or (is_concrete(last) and bool(last < rows)))


@jax.jit
def _free(solved: Distribution) -> CountTable:
    """The table in which nothing is counted."""
    law = fine.divide(solved.pathsum, solved.pathsum).at(None)
    return CountTable(Grid(), jnp.zeros_like(solved.graph.source), solved.backward.wide.at(None), law)


def require_end(job: Job, paths: Paths, demand: Demand) -> None:
    """Refuse a walk that would not end in reasonable time. It costs a derivative of the table, so ask only in doubt."""
    grid, cells = job.choices.grid, np.asarray(job.cells)[: int(job.num_strings)]
    reach = [int(np.max(counts)) for counts in grid.coordinates(jnp.asarray(cells))[0]]

    def log_law(mantissa: Array) -> Float[Array, " cells"]:
        graph = paths.graph._replace(weights=paths.graph.weights._replace(mantissa=mantissa))
        steps = recurrence(paths._replace(graph=graph), [window.mask for window in demand.windows], grid, True)
        return fine.to_log(count_table(steps, grid, reach, True).law)

    # If every arc grows by a part in a million, a path grows by so many parts as it has arcs, one being its start.
    mantissa = paths.graph.weights.mantissa
    expected = np.asarray(jax.jvp(log_law, (mantissa,), (mantissa,))[1], float)[cells] - 1
    sizes = {"a string": (expected.max(), MAX_PATH_ARCS), "the corpus": (expected.sum(), MAX_CORPUS_ARCS)}
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise TooLargeError(
                f"{what} would have about {size:.3g} arcs, past the limit of {limit:,}; "
                "draw fewer strings, or make the machine likelier to stop"
            )
