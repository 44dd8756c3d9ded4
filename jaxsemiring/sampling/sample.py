"""Drawing a corpus."""

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.sums import checked_machine
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import bucket, head, is_concrete
from jaxsemiring.sampling import walk
from jaxsemiring.sampling.conditions import Request, request_of
from jaxsemiring.sampling.constraints import Constraint, Counts
from jaxsemiring.sampling.demand import demand_of
from jaxsemiring.sampling.feasibility import failure
from jaxsemiring.sampling.limits import MAX_CORPUS_ARCS, checked_count
from jaxsemiring.sampling.plan import plan, require_end
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

PATIENCE = 1 << 14  # Steps in a lane, after which a concrete call makes sure that the walk will end.
LEAST_CAPACITY = 1 << 14  # Filling so much costs far less than compiling for a smaller size.


def sample(
    key: PRNGKeyArray,
    machine: Automaton,
    num_strings: int,
    given: Constraint | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    capacity: int | None = None,
    max_count: int | None = None,
) -> Corpus:
    """Independent strings from the machine, or a corpus from their exact law given conditions.

    `max_length` and `lengths` (one for each string) are conditions too, and never cut a string. With either, the
    machine's pathsum may be infinite.

    `capacity` is room for the arcs of the whole corpus, and never changes the draw. A concrete call finds it itself,
    and a traced one must give it, unless the lengths imply it. A traced count also needs the static bound
    `max_count`. What a concrete call raises, a traced one reports in the corpus's `status`.

    >>> from jaxsemiring import Symbol, Total, named
    >>> import jax
    >>> corpus = sample(jax.random.key(0), named("parity"), 10, Total(Symbol("1"), 100))
    >>> sum(string.count("1") for string in corpus.strings())
    100
    """
    request = request_of(checked_machine(machine), num_strings, given, max_length, lengths, max_count)
    demand, num_strings = demand_of(request, machine), request.num_strings
    job, paths, weighed = plan(key, machine, demand, num_strings, request.limits_length)
    capacity = capacity_for(request, machine, capacity, concrete := is_concrete(job))
    if concrete and int(job.status) != Status.OK:
        raise failure(Status(int(job.status)), paths, weighed, request, machine)
    lanes, budget = walk.lanes_for(len(job.cells)), MAX_CORPUS_ARCS if capacity is None else capacity
    sizes = walk.measure(job, budget, PATIENCE if concrete else walk.ENDLESS, lanes, machine.has_epsilon)
    if concrete and sizes.gave_up:
        require_end(job, paths, demand)
        sizes = walk.measure(job, budget, walk.ENDLESS, lanes, machine.has_epsilon)
    if concrete and (status := Status(int(sizes.status))) != Status.OK:
        limit = f"the limit of {MAX_CORPUS_ARCS:,}" if capacity is None else f"capacity={capacity:,}; raise it"
        raise TooLargeError(f"the corpus has more arcs than {limit}") if status == Status.OVERFLOW else status.error()
    if capacity is None:
        capacity = bucket(int(np.sum(np.asarray(sizes.path_lengths))), LEAST_CAPACITY)
    arcs, symbols = walk.record(job, sizes, capacity, lanes, machine.has_epsilon)
    lengths, path_lengths = head(sizes.lengths, num_strings), head(sizes.path_lengths, num_strings)
    return Corpus(symbols, lengths, machine.alphabet, sizes.status, arcs, path_lengths)


def capacity_for(request: Request, machine: Automaton, capacity: int | None, concrete: bool) -> int | None:
    """The room for a corpus's arcs, or None if a concrete call is to find it."""
    if capacity is None and not concrete:
        longest = [condition.bound for condition in request.conditions if condition.keyword]
        if machine.has_epsilon or not longest:
            raise ValueError("under jit or vmap, sample needs capacity=: room for the arcs of the whole corpus")
        capacity = min(longest) * request.num_strings
    return None if capacity is None else checked_count(capacity, "capacity", MAX_CORPUS_ARCS)
