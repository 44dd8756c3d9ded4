"""Drawing a corpus."""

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
from jaxsemiring.sampling.powers import levels_for, powers
from jaxsemiring.sampling.split import split
from jaxsemiring.sampling.table import check_table, count_table
from jaxsemiring.sampling.tilt import tilt
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status, first_failure

MAX_CORPUS_ARCS = 1 << 28
MAX_PATH_ARCS = 1 << 23  # On average. A path is walked one arc after another, so this bounds time and not memory.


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
    solved = distribution(lax.stop_gradient(machine), "sample")
    if given is None:
        counts, status = np.zeros(1 << levels_for(num_strings), np.int32), solved.status
        table = choices(solved, None, 0, 1)
    else:
        table, counts, status = _plan(key, machine, solved, num_strings, given, max_count)
    job = walk.Job(key, table, counts, _strings_to_draw(num_strings, status))
    if is_concrete(job):
        _check_expected_size(table, counts, num_strings)
    layout = walk.lanes_for(len(counts)), machine.has_epsilon
    sizes = walk.measure(job, MAX_CORPUS_ARCS if capacity is None else capacity, *layout)
    if is_concrete(sizes):
        if not sizes.fits:
            limit = f"the limit of {MAX_CORPUS_ARCS:,}" if capacity is None else f"capacity={capacity:,}; raise it"
            raise TooLargeError(f"the corpus has more arcs than {limit}")
        capacity = bucket(int(np.sum(np.asarray(sizes.path_lengths))), 1024) if capacity is None else capacity
    elif capacity is None:
        raise ValueError("under jit or vmap, sample needs capacity=: room for the arcs of the whole corpus")
    else:
        status = first_failure(status, (~sizes.fits, Status.OVERFLOW))
    arcs, symbols = walk.record(job, sizes, capacity, *layout)
    lengths, path_lengths = head(sizes.lengths, num_strings), head(sizes.path_lengths, num_strings)
    return Corpus(symbols, lengths, machine.alphabet, status, arcs, path_lengths)


def _plan(
    key: PRNGKeyArray, machine: Automaton, solved: Distribution, num_strings: int, given: Total, max_count: int | None
) -> tuple[Choices, Int[Array, " slots"], Int[Array, ""]]:
    """The walk's choices, each string's count, and the status so far."""
    target = target_of(given, machine, max_count)
    table = count_table(solved, target)
    laws = powers(tilt(table.law, num_strings, target.count).law, num_strings, target.count, levels_for(num_strings))
    if is_concrete(laws.feasible) and not laws.feasible:
        raise infeasible(solved, num_strings, given, target)
    counts = split(key, laws, num_strings, target.count)
    if is_concrete(counts):
        most, status = int(np.max(np.asarray(counts))), solved.status
        rows = bucket(most + 1, 16)
    else:
        most, rows = jnp.max(counts), target.bound + 1
        impossible = ~laws.feasible | (target.count < 0)
        status = first_failure(
            solved.status, (target.count > target.bound, Status.OVERFLOW), (impossible, Status.INFEASIBLE)
        )
    check_table(rows, len(solved.graph.source), "arcs")
    return choices(solved, table, most, rows), counts, status


@jax.jit
def _strings_to_draw(num_strings: Array, status: Array) -> Array:
    return jnp.where(status == Status.OK.value, num_strings, 0).astype(jnp.int32)


def _check_expected_size(table: Choices, counts: Array, num_strings: int) -> None:
    expected = np.asarray(table.expected_arcs, float)[np.asarray(counts)[:num_strings]]
    for what, size, limit in (
        ("a string", expected.max(initial=0), MAX_PATH_ARCS),
        ("the corpus", expected.sum(), MAX_CORPUS_ARCS),
    ):
        if size > limit:
            raise TooLargeError(
                f"{what} would have about {size:.3g} arcs, past the limit of {limit:,}; "
                "draw fewer strings, or make the machine likelier to stop"
            )
