"""Drawing a corpus from one model, or one from each of many."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxsemiring.counts.constraints import Constraint, Counts, Length, all_parts, member_of
from jaxsemiring.counts.demand import Part, demand_of, longest_string
from jaxsemiring.counts.draws import seed_of
from jaxsemiring.counts.limits import MAX_CORPUS_ARCS, MAX_STRINGS, checked_count
from jaxsemiring.counts.source import Source, single_source, source_of
from jaxsemiring.numerics import batches
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.staging import head, is_concrete, is_eager, on_host
from jaxsemiring.sampling import chunks, driver, walk
from jaxsemiring.sampling.driver import DrawJob
from jaxsemiring.sampling.failures import failure
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

_draw_traced = double(driver.draw_traced)


def sample(
    key: PRNGKeyArray,
    machine: Any,
    num_strings: int,
    given: Constraint | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    capacity: int | None = None,
    max_count: int | None = None,
) -> Corpus:
    """Independent strings from a machine or a grammar, or a corpus from their exact distribution given constraints.

    No string is rejected or cut, however unlikely the constraints are. The call tabulates the distribution of one
    string's counts, divides the totals among the strings, and then draws each string given its share. For a grammar the
    last step is the recursive method of Flajolet, Zimmermann and Van Cutsem (1994).

    If one string may have n occurrences, the table costs O(states^3 + n states^2) for a machine, and O(n^2 rules) for a
    grammar. Each further event multiplies n by its own largest count. The rest is about linear in the corpus.

    Args:
        key: A JAX random key. It decides the corpus; `capacity`, `max_count` and tracing do not.
        machine: An `Automaton` or a `Grammar`, over a probabilistic semiring such as `Real` or `Log`. Its weights are
            divided by their sum.
        num_strings: The size of the corpus. It is static.
        given: Conditions on how often events occur, joined with `&`. `Total(e, 100)` fixes the count in the corpus,
            `Each(e, at_most=3)` that in every string, and `Containing(e, 10)` the number of strings that have any. An
            event `e` is a `Symbol` or `AnySymbol`; for a machine also a `State`, `Leaving`, `Transition` or `Arcs`; and
            for a grammar also a `Rule` or a `Nonterminal`.
        max_length: No string has more symbols. This is a condition too, and never cuts a string.
        lengths: One length for all strings, or one for each. With this or `max_length`, the pathsum may be infinite.
        capacity: Room for the whole corpus: for its arcs, or for its rules and terminals together. An eager call finds
            it itself. A traced one must give it, unless it limits the lengths of a machine that has no epsilons.
        max_count: A static bound on the counts, which a traced count needs.

    Returns:
        A `Corpus`, whose `strings()` are lists of symbols. It also records the arcs or rules that each string took, for
        `occurrences` and `Grammar.trees`. Under `jit` or `vmap` the errors below are in its `status`, and `check()`
        raises them.

    Raises:
        InfeasibleError: No corpus meets the constraints. The message names the nearest totals that are possible.
        DivergenceError: The pathsum is infinite, and the lengths are not limited.
        TooLargeError: The corpus does not fit `capacity`, or the job is past a stated limit.
        ValueError: A weight is invalid, or an event names something that the model lacks.

    Warns:
        UserWarning: The grammar is critical, so that its strings have infinite mean length. Give `max_length`.

    >>> from jaxsemiring import Symbol, Total, named
    >>> corpus = sample(jax.random.key(0), named("parity"), 10, Total(Symbol("1"), 100))
    >>> sum(string.count("1") for string in corpus.strings())
    100
    """
    source, seed = _held_still(single_source(machine, "sample")), seed_of(key)
    num_strings = checked_count(num_strings, "num_strings", MAX_STRINGS)
    parts = all_parts(given, max_length, lengths, batched=False)
    eager = is_eager(seed, source, parts)
    demand = demand_of(parts, source, num_strings, max_count, shared=eager)
    capacity = _capacity(capacity, eager, source, parts, num_strings, max_count)
    job, lanes = DrawJob(seed, source.anonymous(), demand), walk.lanes_for(num_strings, source.nests)
    if not eager:
        drawn = _draw_traced(job, capacity=capacity, lanes=lanes)
    else:
        driver.check_room(source, 1, capacity or 0)
        with jax.enable_x64(True):
            drawn = driver.draw_eagerly(job, capacity, lanes, driver.Alone())
            if (status := Status(int(on_host(drawn.status)))) != Status.OK:
                raise failure(status, source, parts, demand, capacity)
    lengths, path_lengths = head((drawn.lengths, drawn.path_lengths), num_strings)
    return Corpus(drawn.symbols, lengths, source.alphabet, drawn.status, drawn.arcs, path_lengths)


def sample_many(
    key: PRNGKeyArray,
    machines: Any,
    num_strings: int,
    given: Constraint | None = None,
    mesh: Mesh | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    capacity: int | None = None,
    max_count: int | None = None,
    check: bool = True,
) -> Corpus:
    """A batch of corpora, whose member i is `sample(split(key, len(machines))[i], machines[i], ...)`.

    Compiled programs work through the batch in chunks that fit memory. A sweep that gives `max_count` and `capacity`
    reuses them for every count and target. Each member costs what `sample` does.

    Args:
        key: A JAX random key, which is split among the machines, or one key for each machine.
        machines: A batch of machines or of grammars, as from `stack`.
        num_strings: The size of each corpus.
        given: Constraints that all machines share, or a `stack` with some for each.
        mesh: A mesh with one axis, over whose devices the batch is shared out.
        max_length: As in `sample`.
        lengths: As in `sample`, or a matrix with a row for each machine.
        capacity: As in `sample`. Every corpus of the batch has the same room.
        max_count: As in `sample`.
        check: If False, as under `jit`, a machine's failure is in its corpus's `status` and nothing is raised.

    Returns:
        A `Corpus` with a leading axis of machines.

    Raises:
        ValueError: The error of `sample` on the first machine that failed, with its number.

    >>> from jaxsemiring import named, stack
    >>> corpora = sample_many(jax.random.key(0), stack([named("parity")] * 2), 3)
    >>> corpora
    Corpus(2 x 3 strings over 2 symbols)
    """
    if source_of.dispatch(type(machines)) is source_of.dispatch(object) or not _is_batch(machines):
        raise ValueError(f"sample_many takes a batch of machines or grammars, as from stack, but got {machines!r:.60}")
    machines, given, lengths = batches.collected(
        (_held_still(machines), given, lengths), batches.layout_for(1, 1, mesh)
    )
    source = source_of(machines, "sample")
    (size,), num_strings = source.batch, checked_count(num_strings, "num_strings", MAX_STRINGS)
    parts, keys = all_parts(given, max_length, lengths, batched=True), _keys_for(key, size)
    eager = is_eager(keys, source, parts)
    demand = demand_of(parts, source, num_strings, max_count)
    room = _capacity(capacity, eager, source, parts, num_strings, max_count)
    driver.check_room(source, size, room or 0)
    jobs, lanes = DrawJob(seed_of(keys, (size,)), source.anonymous(), demand), walk.lanes_for(num_strings, source.nests)
    layout = batches.layout_for(size, chunks.bytes_each(source, demand, room), mesh)
    if eager:
        drawn = chunks.draw_in_chunks(jobs, room, lanes, layout, num_strings)
    else:
        stage = driver.Stage(_draw_traced, (("capacity", room), ("lanes", lanes)))
        drawn = batches.map_members(stage, (jobs,), None, layout)
        drawn = drawn._replace(lengths=drawn.lengths[:, :num_strings], path_lengths=drawn.path_lengths[:, :num_strings])

    if check and eager and (failed := np.flatnonzero(drawn.status).tolist()):
        index, error = failed[0], Status(int(drawn.status[failed[0]])).error()
        options: Any = {"max_length": max_length, "capacity": capacity, "max_count": max_count}
        own = lengths if lengths is None or np.ndim(lengths) < 2 else np.asarray(lengths)[index]
        try:  # A call on that machine alone knows more about the cause.
            sample(keys[index], machines[index], num_strings, member_of(given, index), lengths=own, **options)
        except ValueError as detailed:
            error = detailed
        others = f" ({len(failed) - 1:,} more failed; check=False keeps the rest)" if failed[1:] else ""
        raise type(error)(f"{source.wording.model} {index}: {error}{others}")
    return Corpus(drawn.symbols, drawn.lengths, source.alphabet, drawn.status, drawn.arcs, drawn.path_lengths)


def _keys_for(key: PRNGKeyArray, size: int) -> PRNGKeyArray:
    shape = jax.random.key_data(key).shape[:-1]
    if shape not in ((), (size,)):
        raise ValueError(f"give one key, or one for each of the {size} machines, not keys of shape {shape}")
    return key if shape else jax.random.split(key, size)


def _is_batch(machines: Any) -> bool:
    batch = source_of(machines, "sample").batch
    return len(batch) == 1 and batch[0] > 0


def _held_still(tree: Any) -> Any:
    """A draw has no derivative. Under `grad` alone this also makes the weights concrete, and the call eager."""
    return tree if is_concrete(tree) else lax.stop_gradient(tree)


def _capacity(
    capacity: int | None, eager: bool, source: Source, parts: Sequence[Part], num_strings: int, max_count: int | None
) -> Any:
    """The room for a corpus's arcs, or None if an eager call is to find it."""
    if capacity is None and not eager:
        if not source.parts_are_symbols or not any(isinstance(part, Length) for part, _ in parts):
            room = f"room for the {source.wording.parts} of the whole corpus"
            raise ValueError(f"under jit or vmap, sample needs capacity=: {room}")
        longest = longest_string(parts)
        capacity = num_strings * (max_count or 0 if longest is None else longest)
    return None if capacity is None else checked_count(capacity, "capacity", MAX_CORPUS_ARCS)
