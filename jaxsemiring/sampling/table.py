"""The count table: for each state, the sum of the paths from it with exactly n occurrences of an event."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.automata.events import Event, mask_of
from jaxsemiring.automata.sums import START
from jaxsemiring.errors import TooLargeError
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import MAX_DENSE_STATES, prepare
from jaxsemiring.linalg.system import System, solution
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import head, is_concrete
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.constraints import Target, checked_count
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.strings.status import Status, first_failure

MAX_TABLE_ENTRIES = 1 << 28


class CountTable(NamedTuple):
    counted: Bool[Array, " arcs"]
    """The arcs of the distribution's graph that are in the event."""
    system: System
    """The arcs that are not."""
    backward: Wide
    """[count, state]"""
    law: Fine
    """[count]: the probability that a string has so many occurrences."""
    status: Int[Array, ""]


def count_log_probs(machine: Automaton, event: Event, max_count: int) -> Float[Array, " max_count+1"]:
    """The log-probability that one string has n occurrences of the event, for n = 0..max_count.

    Each entry has full relative precision however small it is, and -inf means impossible. Costs two closures and
    O(max_count * states^2).

    >>> from jaxsemiring import Symbol, named
    >>> jnp.exp(count_log_probs(named("parity"), Symbol("1"), 3)).round(4).tolist()
    [0.0, 0.5, 0.0, 0.25]
    """
    solved, max_count = distribution(machine, "count_log_probs", event), checked_count(max_count, "max_count")
    table = count_table(solved, Target(mask_of(event, machine), max_count, max_count))
    return head(solved.spoil(_logs(table.law, table.status)), max_count + 1)


@jax.jit
def _logs(law: Fine, status: Array) -> Array:
    return Semiring.spoil(status != Status.OK.value, fine.to_log(law))


def no_event(solved: Distribution) -> CountTable:
    """The table in which nothing is counted, so that every path has count 0."""
    law = fine.divide(solved.pathsum, solved.pathsum).at(None)
    nothing = jnp.zeros_like(solved.graph.source, bool)
    return CountTable(nothing, solved.system, solved.backward.wide.at(None), law, solved.status)


def count_table(solved: Distribution, target: Target) -> CountTable:
    return count_tables(solved, target.mask)(target.bound, target.size)


def count_tables(solved: Distribution, mask: Bool[Array, " arcs"]) -> Callable[[int, int], CountTable]:
    """The function that fills a table up to a bound, in arrays of a size. All its tables share one closure.

    With A0 the arcs outside the event and A1 those in it, b[0] = A0* final and b[n] = A0* A1 b[n - 1].
    """
    states = len(solved.final.tail)
    counted, outside = _divided(solved, mask)
    system = prepare(outside, states, solved.system.differentiable)

    def table_up_to(bound: int, size: int) -> CountTable:
        check_table(size, states, "states")
        table = CountTable(counted, system, *_filled(solved, counted, outside, system, bound, size))
        if states > MAX_DENSE_STATES and is_concrete(table.status) and int(table.status) == Status.UNCERTIFIED:
            raise Status.UNCERTIFIED.error()
        return table

    return table_up_to


def check_table(counts: int, columns: int, what: str) -> None:
    if counts * columns > MAX_TABLE_ENTRIES:
        raise TooLargeError(
            f"a table of {counts:,} counts by {columns:,} {what} is past the limit of {MAX_TABLE_ENTRIES:,} entries; "
            "lower the count, or use a smaller machine"
        )


@jax.jit
def _divided(solved: Distribution, mask: Array) -> tuple[Array, Graph]:
    counted = solved.extend(mask, False)
    return counted, solved.graph._replace(weights=fine.masked(~counted, solved.graph.weights))


@functools.partial(jax.jit, static_argnames="size")
def _filled(
    solved: Distribution, counted: Array, outside: Graph, system: System, bound: int, size: int
) -> tuple[Wide, Fine, Array]:
    source, target, weights = solved.graph
    inside, states = fine.masked(counted, weights), len(solved.final.tail)

    @jax.checkpoint
    def level(owed: Fine) -> tuple[Fine, Fine]:
        sums = solution(system, outside, owed)
        return fine.segment_dot(inside, sums.at(target), source, states), sums

    def skip(owed: Fine) -> tuple[Fine, Fine]:
        return owed, fine.masked(jnp.zeros(states, bool), owed)

    def step(owed: Fine, count: Array) -> tuple[Fine, Any]:
        owed, sums = lax.cond(count <= bound, level, skip, owed)
        return owed, (sums.wide, sums.at(START))

    def write(count: Array, filled: tuple[Fine, Any]) -> tuple[Fine, Any]:
        owed, sums = level(filled[0])
        return owed, elements.put(filled[1], count, (sums.wide, sums.at(START)))

    if system.differentiable:  # Reverse mode needs a loop of fixed length, which pays for the levels that it skips.
        _, (backward, totals) = lax.scan(step, solved.final, jnp.arange(size))
    else:
        dtype = solved.poison.dtype
        blank = wide.full((size, states), 0, dtype), fine.from_wide(wide.full((size,), 0, dtype))
        _, (backward, totals) = lax.fori_loop(0, bound + 1, write, (solved.final, blank))
    status = first_failure(solved.status, (~jnp.all(totals.exponent < jnp.inf), Status.UNCERTIFIED))
    return backward, fine.divide(totals, solved.backward.at(slice(START, None))), status
