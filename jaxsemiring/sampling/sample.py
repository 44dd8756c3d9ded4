"""Drawing a corpus."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import bucket, head, is_concrete
from jaxsemiring.sampling import walk
from jaxsemiring.sampling.choices import Choices, choices
from jaxsemiring.sampling.constraints import MAX_STRINGS, Total, checked_count, target_of
from jaxsemiring.sampling.feasibility import infeasible
from jaxsemiring.sampling.powers import levels_for
from jaxsemiring.sampling.split import split
from jaxsemiring.sampling.table import check_table
from jaxsemiring.sampling.totals import totals
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status, first_failure

MAX_CORPUS_ARCS = 1 << 28
MAX_PATH_ARCS = 1 << 23  # On average. A path is walked one arc after another, so this bounds time and not memory.
_CHEAP_SIZE = 1 << 16  # Filling so much costs far less than compiling for a smaller size.


def sample(
    key: PRNGKeyArray,
    machine: Automaton,
    num_strings: int,
    given: Total | None = None,
    *,
    capacity: int | None = None,
    max_count: int | None = None,
) -> Corpus:
    """Independent strings from the machine, or a corpus from their exact law given a condition.

    `capacity` is room for the arcs of the whole corpus, and never changes the draw. A concrete call finds it itself,
    and a traced one must give it. A traced count also needs the static bound `max_count`. What a concrete call
    raises, a traced one reports in the corpus's `status`.

    >>> from jaxsemiring import Symbol, named
    >>> corpus = sample(jax.random.key(0), named("parity"), 10, Total(Symbol("1"), 100))
    >>> sum(string.count("1") for string in corpus.strings())
    100
    """
    num_strings = checked_count(num_strings, "num_strings", MAX_STRINGS)
    if capacity is not None:
        capacity = checked_count(capacity, "capacity", MAX_CORPUS_ARCS)
    machine = machine if is_concrete(machine) else lax.stop_gradient(machine)
    solved = distribution(machine, "sample", key, given, differentiable=False)
    if given is None:
        plan = _free(solved, num_strings)
    else:
        plan = _conditioned(key, machine, solved, num_strings, given, max_count)
    job = walk.Job(key, plan.choices, plan.counts, _strings_to_draw(num_strings, plan.status))
    if is_concrete(job):
        _check_plan(plan, num_strings)
    lanes = walk.lanes_for(len(plan.counts))
    sizes = walk.measure(job, MAX_CORPUS_ARCS if capacity is None else capacity, lanes, machine.has_epsilon)
    arcs, symbols = walk.record(job, sizes, _room_for(sizes, capacity), lanes, machine.has_epsilon)
    status = plan.status if is_concrete(sizes) else first_failure(plan.status, (~sizes.fits, Status.OVERFLOW))
    lengths, path_lengths = head(sizes.lengths, num_strings), head(sizes.path_lengths, num_strings)
    return Corpus(symbols, lengths, machine.alphabet, status, arcs, path_lengths)


class _Plan(NamedTuple):
    choices: Choices
    counts: Int[Array, " slots"]
    status: Int[Array, ""]


def _free(solved: Distribution, num_strings: int) -> _Plan:
    counts = jax.device_put(np.zeros(1 << levels_for(num_strings), np.int32))
    return _Plan(choices(solved, None, 0, 1), counts, solved.status)


def _conditioned(
    key: PRNGKeyArray, machine: Automaton, solved: Distribution, num_strings: int, given: Total, max_count: int | None
) -> _Plan:
    target = target_of(given, machine, max_count)
    table, _, laws = totals(solved, target, num_strings)
    if is_concrete(key, laws.feasible) and not laws.feasible:
        raise infeasible(solved, num_strings, given, target)
    counts, status, arcs = split(key, laws, num_strings, target.total), table.status, len(solved.graph.source)
    # The walk needs choices only up to the largest count drawn, which is usually far below the total.
    most: Any
    if is_concrete(counts):
        most = int(np.max(np.asarray(counts)))
        rows = min(target.size, bucket(most + 1, _CHEAP_SIZE // arcs))
    else:
        most, rows = jnp.max(counts), target.bound + 1
        status = first_failure(
            status,
            (target.total > target.bound, Status.OVERFLOW),
            (~laws.feasible | (target.total < 0), Status.INFEASIBLE),
            (~laws.trusted, Status.UNCERTIFIED),
        )
    check_table(rows, arcs, "arcs")
    options = choices(solved, table, most, rows)
    return _Plan(options, counts, _unless_out_of_range(status, options.expected_arcs, counts, num_strings))


@jax.jit
def _unless_out_of_range(status: Array, expected_arcs: Array, counts: Array, num_strings: int) -> Array:
    drawn = jnp.isnan(expected_arcs)[counts] & (jnp.arange(len(counts)) < num_strings)
    return first_failure(status, (drawn.any(), Status.OUT_OF_RANGE))


def _room_for(sizes: walk.Sizes, capacity: int | None) -> int:
    if not is_concrete(sizes):
        if capacity is None:
            raise ValueError("under jit or vmap, sample needs capacity=: room for the arcs of the whole corpus")
    elif not sizes.fits:
        limit = f"the limit of {MAX_CORPUS_ARCS:,}" if capacity is None else f"capacity={capacity:,}; raise it"
        raise TooLargeError(f"the corpus has more arcs than {limit}")
    return bucket(int(np.sum(np.asarray(sizes.path_lengths))), _CHEAP_SIZE // 4) if capacity is None else capacity


@jax.jit
def _strings_to_draw(num_strings: Array, status: Array) -> Array:
    return jnp.where(status == Status.OK.value, num_strings, 0).astype(jnp.int32)


def _check_plan(plan: _Plan, num_strings: int) -> None:
    """Refuse at once a walk that would not end in reasonable time."""
    if (status := Status(int(plan.status))) != Status.OK:
        raise status.error()
    expected = np.asarray(plan.choices.expected_arcs, float)[np.asarray(plan.counts)[:num_strings]]
    sizes = {"a string": (expected.max(initial=0), MAX_PATH_ARCS), "the corpus": (expected.sum(), MAX_CORPUS_ARCS)}
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise TooLargeError(
                f"{what} would have about {size:.3g} arcs, past the limit of {limit:,}; "
                "draw fewer strings, or make the machine likelier to stop"
            )
