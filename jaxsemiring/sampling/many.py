"""Drawing a corpus from each of many machines."""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.numerics import batches
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.sampling.chunks import draw_in_chunks
from jaxsemiring.sampling.conditions import Condition, Request, request_of
from jaxsemiring.sampling.constraints import Constraint, Counts, Total, member_of
from jaxsemiring.sampling.sample import sample
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status


def sample_many(
    key: PRNGKeyArray,
    machines: Automaton,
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
    """A batch of corpora from stacked machines, whose member i is `sample(split(key, len(machines))[i], machines[i])`.

    `given` is shared, or is a `stack` with a constraint for each machine. `lengths` is shared, or has a row for each.
    One compiled program works through the batch, in chunks that fit memory and over the devices of `mesh`. A sweep that
    gives `max_count` and `capacity` compiles only once.

    A concrete call raises the first failed machine's error. With `check=False`, as under `jit`, the failure is in that
    corpus's `status` instead.
    """
    if not isinstance(machines, Automaton) or machines.source.ndim != 2 or not len(machines):
        raise ValueError(f"sample_many takes a batch of machines, as from stack([...]), but got {machines!r:.60}")
    machines = machines if is_concrete(machines) else lax.stop_gradient(machines)
    machines, given, lengths = batches.collected((machines, given, lengths), batches.layout_for(1, 1, mesh))
    request = request_of(machines, num_strings, given, max_length, lengths, max_count)
    keys = jax.random.split(key, len(machines))
    corpora = draw_in_chunks(keys, machines, _with_room(request, max_count), capacity, mesh)
    if check and is_concrete(corpora) and (failed := np.flatnonzero(corpora.status).tolist()):
        index, error = failed[0], Status(int(corpora.status[failed[0]])).error()
        options: Any = {"max_length": max_length, "capacity": capacity, "max_count": max_count}
        own = lengths if lengths is None or np.ndim(lengths) < 2 else np.asarray(lengths)[index]
        try:  # A call on that machine alone knows more about the cause.
            sample(keys[index], machines[index], num_strings, member_of(given, index), lengths=own, **options)
        except ValueError as detailed:
            error = detailed
        others = f" ({len(failed) - 1:,} more failed; check=False keeps the rest)" if failed[1:] else ""
        raise type(error)(f"machine {index}: {error}{others}")
    return corpora


def _with_room(request: Request, max_count: int | None) -> Request:
    """Room for `max_count` in every total and in a lone constraint, so that the program does not depend on them."""
    alone = sum(not condition.keyword for condition in request.conditions) == 1

    def roomy(condition: Condition) -> Condition:
        swept = isinstance(condition.constraint, Total) or (alone and not condition.keyword)
        return condition._replace(bound=max_count) if swept and max_count else condition

    return request._replace(conditions=list(map(roomy, request.conditions)))
