"""The counts of events: in a corpus, in one string's distribution, and the probability of constraints on them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import no_model
from jaxsemiring.events.events import Event, checked_event
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.programs import differentiating, program
from jaxsemiring.numerics.sizes import TABLE_COUNTS, table_room
from jaxsemiring.numerics.staging import head, held_still, is_concrete, is_eager, static_count
from jaxsemiring.sampling.allocation.allocate import DRAW_TOLERANCE, weigh
from jaxsemiring.sampling.allocation.cuts import check_first_table, fitted
from jaxsemiring.sampling.allocation.derivative import change_in_evidence
from jaxsemiring.sampling.allocation.memo import counter_for
from jaxsemiring.sampling.allocation.windows import string_laws
from jaxsemiring.sampling.constraints.conditions import Constraint, Counts, tracked_in
from jaxsemiring.sampling.constraints.demand import Demand, demand_of
from jaxsemiring.sampling.constraints.grid import Grid
from jaxsemiring.sampling.constraints.limits import MAX_COUNT, MAX_STRINGS
from jaxsemiring.sampling.source import Source
from jaxsemiring.semirings.elements import dtype_of
from jaxsemiring.status import Status, answer, first_failure, or_nan
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.tracking.corpora import arc_occurrences, rule_occurrences, symbol_occurrences
from jaxsemiring.verbs.sources import named_source


def occurrences(machine: Automaton | Grammar | None, event: Event, corpus: Corpus) -> Int[Array, " strings"]:
    """How often an event occurs in each string, by the path or derivation that drew it. Costs the size of the corpus.

    Args:
        machine: The `Automaton` or `Grammar` that the corpus was sampled from. Its weights may differ. It may be
            None for an event that the strings alone decide: `Symbol`, `AnySymbol`, `Phrase`, `Pattern`, and their
            combinations. The event's symbols must then be in the corpus's alphabet.
        event: What to count.
        corpus: One corpus. If it was not sampled, it records no paths. It then serves only for an event that the
            strings alone decide.

    Returns:
        A count for each string. Under a trace they are -1 if the corpus was sampled from another model.

    Raises:
        ValueError: The event needs paths that the corpus lacks, or the corpus was sampled from a model with other
            arcs or rules, or with the same in another order.

    >>> from jaxsemiring import Symbol, named
    >>> occurrences(named("parity"), Symbol("1"), Corpus.from_strings([["1", "0"], ["1", "1", "1"]])).tolist()
    [1, 3]
    """
    if machine is None:
        if checked_event(event).names_states:
            raise ValueError(f"the strings alone do not decide {event}; pass the machine or grammar that drew them")
        return symbol_occurrences(event, corpus, checked_corpus(corpus, "occurrences").alphabet)
    if isinstance(machine, Automaton):
        return arc_occurrences(machine, event, corpus)
    if isinstance(machine, Grammar):
        return rule_occurrences(machine, event, corpus)
    raise no_model(machine)


def count_log_probs(machine: Automaton | Grammar, event: Event, max_count: int) -> Float[Array, " max_count+1"]:
    """The log-probability that one string has n occurrences of an event, for n from 0 to `max_count`.

    A machine costs two closures and O(max_count states^2), and a grammar O(max_count^2 rules). It is differentiable in
    the weights.

    Args:
        machine: An `Automaton` or a `Grammar`, over a probabilistic semiring.
        event: What to count, such as `Symbol("a")`.
        max_count: The last count. It is static.

    Returns:
        Logarithms with full relative precision, however small the probability. -inf means impossible.

    Raises:
        DivergenceError: The pathsum is infinite. Under a trace the result is NaN instead.
        InfeasibleError: The model has no string.

    >>> from jaxsemiring import Symbol, named
    >>> jnp.exp(count_log_probs(named("parity"), Symbol("1"), 3)).round(4).tolist()
    [0.0, 0.5, 0.0, 0.25]
    """
    named = named_source(machine, "count_log_probs", tracked=checked_event(event).tracked)
    max_count = static_count(max_count, "max_count", limit=MAX_COUNT)
    source, mask = named.source, named.mask(event)
    room = table_room(max_count + 1, source.cell_size) if is_eager(source, mask) else TABLE_COUNTS(max_count + 1)
    source.check_counts([mask], grid := Grid((room,), (False,)), [max_count])
    logs, status = _count_law(source, mask, np.int32(max_count), grid=grid)
    return answer(status, head(logs, max_count + 1), machine, error=source.error)


@double
def _count_law(source: Source, mask: Array, reach: Array, *, grid: Grid) -> tuple[Array, Array]:
    counter = source.counter([mask], grid, bounded=False)
    return _checked_law(counter.table(grid, [reach]).law, counter.status, dtype_of(source))


@program(light=True, static_argnames="dtype")
def _checked_law(law: Array, status: Array, dtype: Any) -> tuple[Array, Array]:
    return law.astype(dtype), first_failure(status, (~jnp.all(law < jnp.inf), Status.UNCERTIFIED))


def log_evidence(
    machine: Automaton | Grammar,
    num_strings: int,
    given: Constraint | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    max_count: int | None = None,
) -> Float[Array, ""]:
    """The log-probability that independent strings from a machine or a grammar meet all the constraints.

    Costs the count table, as in `sample`, and O(log num_strings) convolutions. It is differentiable in the
    weights.

    Args:
        machine: An `Automaton` or a `Grammar`, over a probabilistic semiring.
        num_strings: The size of the corpus. It is static.
        given: Conditions such as `Total(Symbol("a"), 100)`, joined with `&`.
        max_length: The further condition that no string has more symbols.
        lengths: The further condition that the strings have this length, or these lengths in order.
        max_count: A static bound on the counts, which a traced count needs. A count above it gives NaN.

    Returns:
        The logarithm, in the dtype of the weights, or -inf if no corpus can meet the constraints. Its error is within
        1e-5 + 3e-7 |value| in float32, and 1e-8 + 1e-10 |value| in float64. Under a trace, NaN stands for the errors.

    Raises:
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The model has no string.
        TooLargeError: The job is past a stated limit.

    >>> from jaxsemiring import Symbol, Total, named
    >>> round(float(log_evidence(named("parity"), 2, Total(Symbol("1"), 2))), 4)
    -1.3863
    """
    named = named_source(machine, "log_evidence", tracked=tracked_in(given))
    num_strings = static_count(num_strings, "num_strings", limit=MAX_STRINGS)
    # Under `grad` alone the weights are known too. The value is then an eager call, which shows how far counts reach.
    still = held_still(named)
    eager = is_eager(still.source, parts := still.parts(given, max_length, lengths))
    demand = demand_of(parts, still.source, num_strings, max_count, shared=eager)
    if not eager:
        check_first_table(still.source, demand)
    value, status, reach = _evidence(still.source, dataclasses.replace(demand, bounded=False))
    value = answer(status, value, machine, error=still.source.error)
    if is_concrete(named.source):
        return value
    # Reverse mode pays for all the room that there is, so the derivative gets no more than it needs.
    demand = demand_of(parts, still.source, num_strings, max_count)
    grid = fitted(demand.grid, reach) if eager else demand.grid
    return value + _change(named.source, demand, reach, value, grid=grid)


def _tolerance(source: Source) -> float:
    """The relative error allowed in the evidence: under half of what is promised."""
    return DRAW_TOLERANCE if jnp.finfo(dtype_of(source)).bits <= 32 else 4e-9


@double
def _evidence(source: Source, demand: Demand) -> tuple[Array, Int[Array, ""], list[Array]]:
    """The value, the status, and how far the table had to reach."""
    counter, dtype = counter_for(source, demand), dtype_of(source)
    if not demand.windows:
        return jax.device_put(np.zeros((), dtype)), counter.status, []
    weighed = weigh(counter, demand, source.cell_size, _tolerance(source))
    # Conditions that are impossible are no failure here, unlike a model that has no string.
    status = weighed.status * (weighed.log_evidence != -np.inf)
    return jax.device_put(weighed.log_evidence.astype(dtype)), status, weighed.cut.reach


@double
def _change(source: Source, demand: Demand, reach: list[Array], value: Array, *, grid: Grid) -> Array:
    """Zero, with the derivatives of the evidence, whose `value` is known."""
    if not differentiating() or not demand.windows:
        return jax.device_put(np.zeros((), dtype_of(source)))
    table = source.counter(demand.masks, grid, bounded=False).table(grid, reach)
    laws = string_laws(table.law, grid, demand, reach)
    change = change_in_evidence(laws, demand.tallies, demand.num_strings, demand.levels, _tolerance(source))
    # If the constraints force an arc of -1e30, its logarithm has swallowed those that tell the other arcs apart.
    is_vague = jnp.isfinite(value) & (value < -(2.0**40))
    return or_nan(is_vague, change).astype(dtype_of(source))
