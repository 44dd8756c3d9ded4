"""Explaining why no corpus was drawn."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import NOTHING_ACCEPTED
from jaxsemiring.errors import DivergenceError, InfeasibleError, TooLargeError
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.staging import bucket
from jaxsemiring.sampling.conditions import Condition, Request
from jaxsemiring.sampling.constraints import Total
from jaxsemiring.sampling.demand import demand_of
from jaxsemiring.sampling.fronts import recurrence
from jaxsemiring.sampling.grid import Grid
from jaxsemiring.sampling.limits import MAX_WIDE_PRODUCT
from jaxsemiring.sampling.paths import Paths
from jaxsemiring.sampling.table import count_table
from jaxsemiring.sampling.weighing import Weighed, weigh
from jaxsemiring.strings.status import Status


def failure(status: Status, paths: Paths, weighed: Weighed | None, request: Request, machine: Automaton) -> ValueError:
    """What a concrete call raises."""
    if weighed is None:
        return status.error()
    if status == Status.INFEASIBLE:
        return _infeasible(_convergent(paths), weighed, request, machine)
    if status == Status.DIVERGENT:
        return DivergenceError("the machine's epsilon cycles diverge, so even strings of one length have no finite sum")
    return uncertified(weighed) if status == Status.UNCERTIFIED else status.error()


def uncertified(weighed: Weighed) -> ValueError:
    if np.isnan(weighed.table.law.exponent).any():
        return Status.UNCERTIFIED.error()
    return TooLargeError(
        f"even after tilting, these counts are too improbable for {weighed.table.law.tail.dtype}, and the convolution "
        f"that has no such limit takes totals below {MAX_WIDE_PRODUCT:,}; lower them, or turn on jax_enable_x64"
    )


@jax.jit
def _convergent(paths: Paths) -> Paths:
    """The same arcs with weights whose sum is finite. What is possible depends on nothing else."""
    source, _, weights = paths.graph
    present = (weights.mantissa != 0).astype(weights.tail.dtype)
    shares = present / (2 * jax.ops.segment_sum(present, source, paths.num_states) + 1)[source]
    return paths._replace(graph=paths.graph._replace(weights=fine.from_wide(wide.from_float(shares))))


def _infeasible(paths: Paths, weighed: Weighed, request: Request, machine: Automaton) -> InfeasibleError:
    """It names conditions that cannot hold together, though they could without any one of them."""
    num_strings, needed = request.num_strings, list(request.conditions)
    if _count_law(paths, jnp.zeros(len(paths.label), bool), 0).sum() == 0:
        return InfeasibleError(NOTHING_ACCEPTED)
    for condition in request.conditions:
        others = [other for other in needed if other is not condition]
        try:
            fewer = weigh(paths, demand_of(Request(num_strings, others), machine), num_strings) if others else None
        except TooLargeError:
            continue
        if fewer is not None and int(fewer.status) == Status.INFEASIBLE:
            needed, weighed = others, fewer
    message = (
        f"no corpus of {num_strings:,} string{'s' * (num_strings != 1)} has {' together with '.join(map(repr, needed))}"
    )
    return InfeasibleError(message + _hint(paths, weighed, needed, num_strings))


def _hint(paths: Paths, weighed: Weighed, conditions: list[Condition], num_strings: int) -> str:
    first, impossible = conditions[0], np.flatnonzero(np.asarray(weighed.tilted.mass.mantissa) == 0)
    if len(conditions) == 1 and first.high is not None and np.any(first.low > first.high):
        return ": at_least is above at_most"
    if len(conditions) == 1 and not np.any(np.asarray(first.mask)):
        return ": the event matches no arc, so the only feasible total is 0"
    if len(weighed.tilted.mass.mantissa) > 1 and impossible.size:
        return f": string {impossible[0]} cannot" + (f", nor can {impossible.size - 1} more" * (impossible.size > 1))
    if len(conditions) == 1 and isinstance(first.constraint, Total):
        return _nearest_totals(paths, first, num_strings)
    return ""


def _nearest_totals(paths: Paths, total: Condition, num_strings: int) -> str:
    # A path with more occurrences than there are states has a cycle to drop. So no gap between counts is wider.
    counts = _count_law(paths, total.mask, total.bound + min(paths.num_states, int(np.sum(np.asarray(total.mask)))))
    fewest = int(np.argmax(counts))
    totals = np.flatnonzero(_sums(counts[fewest:], num_strings)) + fewest * num_strings
    below, above = totals[totals < total.bound][-1:], totals[totals > total.bound][:1]
    if below.size and above.size:
        return f": the nearest feasible totals are {below[0]} and {above[0]}"
    nearest, end = (below[0], "largest") if below.size else (above[0], "smallest")
    return f": the nearest feasible total is {nearest}, which is the {end}"


def _count_law(paths: Paths, mask: Bool[Array, " arcs"], reach: int) -> Bool[np.ndarray, " counts"]:
    """Which counts one string can have."""
    grid = Grid((bucket(reach + 1, 16),), (False,))
    table = count_table(recurrence(paths, [mask], grid), grid, [reach])
    return np.asarray(table.law.mantissa)[: reach + 1] != 0


def _sums(possible: Bool[np.ndarray, " counts"], terms: int) -> Bool[np.ndarray, " counts"]:
    """Which numbers are sums of so many possible ones."""
    if terms == 0:
        return np.arange(len(possible)) == 0
    half = _sums(possible, terms // 2)
    for factor in (half, possible)[: 1 + terms % 2]:
        length = bucket(2 * len(possible), 2)
        half = np.fft.irfft(np.fft.rfft(half, length) * np.fft.rfft(factor, length))[: len(possible)] > 0.5
    return half
