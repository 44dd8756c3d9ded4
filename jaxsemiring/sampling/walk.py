"""The walk: a fixed set of lanes, each starting its next string as the last one stops.

Every draw is a function of the key, the string and the step. So the walk can be taken twice, once to measure the
strings and once to write them where they belong, and neither the lanes nor the capacity can change the corpus.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.sampling import draws
from jaxsemiring.sampling.choices import Choices, get
from jaxsemiring.semirings import elements
from jaxsemiring.strings.status import Status, first_failure

ENDLESS = 1 << 30
_IDLE, _LOST = 1 << 29, (1 << 29) + 1  # The strings of a lane that has none left, and of one that had no choice.


class Job(NamedTuple):
    key: PRNGKeyArray
    choices: Choices
    cells: Int[Array, " slots"]
    """What each string owes."""
    num_strings: Int[Array, ""]
    status: Int[Array, ""]
    """Unless it is OK, nothing is walked."""


class Sizes(NamedTuple):
    """All zero unless the status is OK."""

    path_lengths: Int[Array, " slots"]
    lengths: Int[Array, " slots"]
    status: Int[Array, ""]
    gave_up: Bool[Array, ""]
    """Whether it is OVERFLOW only because the walk ran out of patience."""


class _Lanes(NamedTuple):
    string: Int[Array, " lanes"]
    state: Int[Array, " lanes"]
    cell: Int[Array, " lanes"]
    steps: Int[Array, " lanes"]
    """Its start is a string's first step, and each arc another."""
    symbols: Int[Array, " lanes"]


class _Progress(NamedTuple):
    turns: Int[Array, ""]
    steps: Int[Array, ""]
    busy: Int[Array, ""]
    """How many lanes have a string."""


def lanes_for(slots: int) -> int:
    """Enough lanes to outweigh a step's fixed cost, yet few enough that each has several strings and stays busy."""
    return min(slots, max(slots // 16, device.room(128 if slots <= 512 else 512)), device.room(2048))


@functools.partial(jax.jit, static_argnames=("lanes", "has_epsilon"))
def measure(job: Job, capacity: Int[Array, ""], patience: Int[Array, ""], lanes: int, has_epsilon: bool) -> Sizes:
    """The length of every string and path. It stops past `capacity` arcs in all, or `patience` steps in a lane."""

    def note(sizes: tuple[Array, Array], at: _Lanes, _: Array) -> tuple[Array, Array]:
        # Every step overwrites its string's entry, and the stop comes last.
        arcs = sizes[0].at[at.string].set(at.steps - 1, mode="drop")
        return arcs, sizes[1].at[at.string].set(at.symbols, mode="drop") if has_epsilon else sizes[1]

    zeros, budget = jnp.zeros_like(job.cells), capacity + 2 * job.num_strings
    at, (arcs, symbols), end = _walk(job, lanes, budget, patience, note, (zeros, zeros))
    too_long, lost = end.steps > budget, jnp.any(at.string == _LOST)
    status = first_failure(job.status, (lost, Status.OUT_OF_RANGE), (too_long | (end.busy > 0), Status.OVERFLOW))
    keep = (status == Status.OK.value) & (jnp.arange(len(zeros)) < job.num_strings)
    gave_up = (end.busy > 0) & ~lost & ~too_long
    return Sizes(jnp.where(keep, arcs, 0), jnp.where(keep, symbols if has_epsilon else arcs, 0), status, gave_up)


@functools.partial(jax.jit, static_argnames=("capacity", "lanes", "has_epsilon"))
def record(job: Job, sizes: Sizes, capacity: int, lanes: int, has_epsilon: bool) -> tuple[Array, Array]:
    """The arcs and the symbols of all strings, end to end and filled with -1."""
    job, table = job._replace(status=sizes.status), job.choices
    path_starts, starts = (jnp.cumsum(lengths) - lengths for lengths in (sizes.path_lengths, sizes.lengths))

    def write(tape: Array, at: _Lanes, starts: Array, offset: Array, choice: Array, wanted: Array) -> Array:
        place = jnp.where(wanted & (at.string < len(starts)), starts.at[at.string].get(mode="clip") + offset, -1)
        return tape.at[place].set(choice, mode="drop", wrap_negative_indices=False)

    def note(tapes: tuple[Array, Array], at: _Lanes, choice: Array) -> tuple[Array, Array]:
        path = write(tapes[0], at, path_starts, at.steps - 1, choice, get(table.arc, choice) >= 0)
        if not has_epsilon:
            return path, tapes[1]
        return path, write(tapes[1], at, starts, at.symbols, choice, get(table.label, choice) >= 0)

    blank = jnp.full(max(capacity, 1), len(table.arc), jnp.int32)
    _, (path, text), _ = _walk(job, lanes, ENDLESS, ENDLESS, note, (blank, blank if has_epsilon else None))
    arcs, symbols = (
        get(jnp.append(table.arc, -1), path),
        get(jnp.append(table.label, -1), text if has_epsilon else path),
    )
    return arcs[:capacity], symbols[:capacity]


def _walk(
    job: Job, lanes: int, budget: Any, patience: Any, note: Callable, notes: Any
) -> tuple[_Lanes, Any, _Progress]:
    """Call `note` with the lanes and their choices at every step, until the strings, budget or patience run out."""
    seed, table = draws.seed_from(job.key, draws.WALK), job.choices
    start, num_strings = len(table.first) - 2, jnp.where(job.status == Status.OK.value, job.num_strings, 0)

    def begin(string: Array) -> _Lanes:
        string, zeros = jnp.where(string < num_strings, string, _IDLE), jnp.zeros_like(string)
        return _Lanes(string, zeros + start, job.cells.at[string].get(mode="clip"), zeros, zeros)

    def going(progress: _Progress) -> Array:
        return (progress.busy > 0) & (progress.steps <= budget) & (progress.turns < patience)

    def step(carry: tuple[_Lanes, Any, _Progress]) -> tuple[_Lanes, Any, _Progress]:
        at, notes, progress = carry
        busy, draw = at.string < _IDLE, draws.random_bits(seed, at.string, at.steps) >> 1
        choice, lost = table.choose(at.cell, at.state, draw, busy)
        state, cell = get(table.target, choice), table.grid.after(at.cell, get(table.events, choice))[0]
        moved = _Lanes(at.string, state, cell, at.steps + 1, at.symbols + (get(table.label, choice) >= 0))
        after = elements.where(state == start, begin(at.string + lanes), moved)
        after = after._replace(string=jnp.where(busy, jnp.where(lost, _LOST, after.string), at.string))
        further = _Progress(progress.turns + 1, progress.steps + progress.busy, _count(after.string < _IDLE))
        # Under `vmap` a member that has ended steps on with the others, and its progress must stand still.
        return after, note(notes, at, choice), elements.where(going(progress), further, progress)

    at = begin(jnp.arange(lanes, dtype=jnp.int32))
    progress = _Progress(jnp.int32(0), jnp.int32(0), _count(at.string < _IDLE))
    return lax.while_loop(lambda carry: batch_max(going(carry[2])), step, (at, notes, progress))


def _count(flags: Bool[Array, " lanes"]) -> Int[Array, ""]:
    return jnp.sum(flags, dtype=jnp.int32)
