"""Explaining why no corpus was drawn. It solves smaller problems to find the cause, so it runs inside `double`."""

import contextlib
import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import table_room
from jaxsemiring.numerics.staging import on_host
from jaxsemiring.sampling.allocation.allocate import Weighed, weigh
from jaxsemiring.sampling.allocation.convolution import support
from jaxsemiring.sampling.allocation.dealing import Dealer
from jaxsemiring.sampling.allocation.memo import counter_for
from jaxsemiring.sampling.allocation.tree import Combiner, grow
from jaxsemiring.sampling.constraints.conditions import Counting, Part, Total
from jaxsemiring.sampling.constraints.demand import Demand, Tally, demand_of
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.driver import Plan
from jaxsemiring.sampling.source import Source
from jaxsemiring.status import Status


def failure(source: Source, parts: Sequence[Part], plan: Plan) -> ValueError:
    """What an eager call raises for a plan that has failed."""
    status, num_strings = Status(int(plan.status)), int(plan.demand.num_strings)
    if isinstance(plan.weighed, Dealer) and status == Status.INFEASIBLE:
        return _no_corpus(parts, num_strings, f": {plan.weighed.obstacle}")
    if isinstance(plan.weighed, Dealer) and plan.weighed.classes is not None:
        return TooLargeError("totals this large must be spread more thinly; draw more strings, or fix fewer totals")
    if status == Status.INFEASIBLE:
        return _infeasible(source.with_finite_sum(), parts, num_strings)
    return source.error(status, plan.demand.bounded)


def _infeasible(source: Source, parts: Sequence[Part], num_strings: int) -> ValueError:
    """It names parts that cannot hold together, though they could without any one of them."""
    if source.counter([], Grid(), bounded=False).status == Status.INFEASIBLE:
        return source.error(Status.INFEASIBLE)

    def weighed(some: Sequence[Part]) -> tuple[Weighed, Demand]:
        demand = demand_of(some, source, num_strings, shared=True)
        return weigh(counter_for(source, dataclasses.replace(demand, bounded=False)), demand, source.cell_size), demand

    needed = list(parts)
    for part in parts:
        others = [other for other in needed if other is not part]
        try:
            if others and weighed(others)[0].status == Status.INFEASIBLE:
                needed = others
        except TooLargeError:
            continue
    return _no_corpus(needed, num_strings, _hint(source, [part.condition for part in needed], *weighed(needed)))


def _no_corpus(parts: Sequence[Part], num_strings: int, hint: str) -> InfeasibleError:
    named = " together with ".join(repr(part.condition) for part in parts)
    return InfeasibleError(f"no corpus of {num_strings:,} string{'s' * (num_strings != 1)} has {named}{hint}")


def _hint(source: Source, parts: Sequence[Counting], weighed: Weighed, demand: Demand) -> str:
    (low, high), alone = parts[0].ends(), len(parts) == 1
    impossible = np.flatnonzero(np.asarray(weighed.cut.tilted.mass) == -np.inf)
    if alone and high is not None and np.any(np.asarray(low) > np.asarray(high)):
        return ": at_least is above at_most"
    if alone and not np.any(np.asarray(demand.masks[0])):
        return f": the event matches no {source.wording.part}, so the only feasible total is 0"
    if not demand.alike and impossible.size:
        return f": string {impossible[0]} cannot" + (f", nor can {impossible.size - 1} more" * (impossible.size > 1))
    if alone and isinstance(parts[0], Total):
        with contextlib.suppress(TooLargeError):  # The cause matters more than the hint.
            return _nearest_totals(source, demand, int(low if high is None else high))
    return ""


def _nearest_totals(source: Source, demand: Demand, total: int) -> str:
    """The end of a message about a total that no corpus has. Rules can double a count, so the next may be far off."""
    counter = source.counter(demand.masks, Grid((1,), (False,)), bounded=False)
    strings, level, gap = demand.num_strings, jax.device_put(np.zeros(1)), 16
    while True:
        reach, size = [np.int32(total + gap)], table_room(total + gap + 1, source.cell_size)
        table = counter.table(Grid((size,), (False,)), reach)
        law = np.asarray(table.law)[: total + gap + 1]
        counts = np.flatnonzero(law > -np.inf)
        if counts.size:  # Each string has the fewest, and the sums are of what it has more.
            more = np.full(size, -np.inf)
            more[counts - counts[0]] = 0
            sums = _possible_sums(more, strings, demand.levels)
            totals = np.flatnonzero(np.asarray(sums)[: len(law) - counts[0]]) + counts[0] * strings
            below, above = totals[totals < total][-1:], totals[totals > total][:1]
            if below.size and above.size:
                return f": the nearest feasible totals are {below[0]} and {above[0]}"
            if above.size:
                return f": the nearest feasible total is {above[0]}, which is the smallest"
            is_last = counts[-1] * strings < total
            if is_last and (not strings or on_host(counter.log_beyond(table, reach, [np.True_], level)) == -np.inf):
                return f": the nearest feasible total is {below[0]}, which is the largest"
        gap *= 4


@program(static_argnames="levels")
def _possible_sums(law: Float[Array, " counts"], terms: Array, levels: int) -> Bool[Array, " counts"]:
    """Which numbers are sums of so many possible ones."""
    combiner = Combiner([Tally(terms, terms, axis=0, once=False, open=False, size=len(law))], jnp.zeros(1))
    return grow(combiner, support, law[None], terms, levels).corpus > -np.inf
