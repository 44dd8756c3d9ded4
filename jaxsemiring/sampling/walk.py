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

from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.sampling.choices import Choices
from jaxsemiring.sampling.threefry import random_bits, seed_from


class Job(NamedTuple):
    key: PRNGKeyArray
    choices: Choices
    counts: Int[Array, " slots"]
    """The occurrences that each string owes."""
    num_strings: Int[Array, ""]


class Sizes(NamedTuple):
    """All zero if the corpus does not fit."""

    path_lengths: Int[Array, " slots"]
    lengths: Int[Array, " slots"]
    fits: Bool[Array, ""]


class _Lanes(NamedTuple):
    string: Int[Array, " lanes"]
    state: Int[Array, " lanes"]
    owed: Int[Array, " lanes"]
    steps: Int[Array, " lanes"]
    """Its start is a string's first step, and each arc another."""
    symbols: Int[Array, " lanes"]


def lanes_for(slots: int) -> int:
    """Enough lanes to outweigh a step's fixed cost, yet few enough that each has several strings and stays busy."""
    return min(slots, max(slots // 16, 512), 2048) if jax.default_backend() == "cpu" else min(slots, 1 << 16)


@functools.partial(jax.jit, static_argnames=("lanes", "has_epsilon"))
def measure(job: Job, capacity: Int[Array, ""], lanes: int, has_epsilon: bool) -> Sizes:
    """The length of every string and path. It gives up once they have more than `capacity` arcs in all."""

    def note(sizes: tuple[Array, Array], at: _Lanes, _: Array) -> tuple[Array, Array]:
        # Every step overwrites its string's entry, and the stop comes last.
        arcs = sizes[0].at[at.string].set(at.steps - 1, mode="drop")
        return arcs, sizes[1].at[at.string].set(at.symbols, mode="drop") if has_epsilon else sizes[1]

    zeros, budget = jnp.zeros_like(job.counts), capacity + 2 * job.num_strings
    (arcs, symbols), steps = _walk(job, lanes, budget, note, (zeros, zeros))
    keep = (steps <= budget) & (jnp.arange(len(zeros)) < job.num_strings)
    return Sizes(jnp.where(keep, arcs, 0), jnp.where(keep, symbols if has_epsilon else arcs, 0), steps <= budget)


@functools.partial(jax.jit, static_argnames=("capacity", "lanes", "has_epsilon"))
def record(job: Job, sizes: Sizes, capacity: int, lanes: int, has_epsilon: bool) -> tuple[Array, Array]:
    """The arcs and the symbols of all strings, end to end and filled with -1."""
    job, table = job._replace(num_strings=jnp.where(sizes.fits, job.num_strings, 0)), job.choices
    path_starts, starts = (jnp.cumsum(lengths) - lengths for lengths in (sizes.path_lengths, sizes.lengths))

    def write(tape: Array, at: _Lanes, starts: Array, offset: Array, choice: Array, wanted: Array) -> Array:
        place = jnp.where(wanted & (at.string < job.num_strings), starts.at[at.string].get(mode="clip") + offset, -1)
        return tape.at[place].set(choice, mode="drop", wrap_negative_indices=False)

    def note(tapes: tuple[Array, Array], at: _Lanes, choice: Array) -> tuple[Array, Array]:
        path = write(tapes[0], at, path_starts, at.steps - 1, choice, _get(table.arc, choice) >= 0)
        if not has_epsilon:
            return path, tapes[1]
        return path, write(tapes[1], at, starts, at.symbols, choice, _get(table.label, choice) >= 0)

    blank = jnp.full(max(capacity, 1), len(table.arc), jnp.int32)
    (path, text), _ = _walk(job, lanes, capacity + 2 * job.num_strings, note, (blank, blank if has_epsilon else None))
    arcs, symbols = (
        _get(jnp.append(table.arc, -1), path),
        _get(jnp.append(table.label, -1), text if has_epsilon else path),
    )
    return arcs[:capacity], symbols[:capacity]


def _get(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _walk(job: Job, lanes: int, budget: Array, note: Callable, notes: Any) -> tuple[Any, Array]:
    """Call `note` with the lanes and their choices at every step, until the strings or the budget of steps run out."""
    seed, table = seed_from(job.key, 0), job.choices
    start, thresholds = len(table.first) - 2, table.thresholds.ravel()
    depth = 32 - lax.clz(batch_max(jnp.maximum(jnp.max(jnp.diff(table.first)) - 1, 0)))

    def owed_by(string: Array) -> Array:
        return jnp.where(string < job.num_strings, job.counts.at[string].get(mode="clip"), job.counts[0])

    def choose(at: _Lanes) -> Array:
        """Bisect for the state's first choice whose threshold is above the draw."""
        draw = random_bits(seed, at.string, at.steps) >> 1
        row, last = at.owed * len(table.target), _get(table.first, at.state + 1) - 1

        def narrow(turn: Array, low: Array) -> Array:
            probe = jnp.minimum(low + (1 << (depth - 1 - turn)) - 1, last)
            return jnp.where(_get(thresholds, row + probe) <= draw, probe + 1, low)

        return lax.fori_loop(jnp.int32(0), depth, narrow, _get(table.first, at.state))

    def step(carry: tuple[_Lanes, Any, Array]) -> tuple[_Lanes, Any, Array]:
        at, notes, steps = carry
        choice = choose(at)
        state = _get(table.target, choice)
        stops, busy = state == start, at.string < job.num_strings
        string = jnp.where(stops & busy, at.string + lanes, at.string)
        after = _Lanes(
            string,
            state,
            jnp.where(stops, owed_by(string), at.owed - _get(table.counted, choice)),
            jnp.where(stops, 0, at.steps + 1),
            jnp.where(stops, 0, at.symbols + (_get(table.label, choice) >= 0)),
        )
        return after, note(notes, at, choice), jnp.where(steps > budget, steps, steps + jnp.sum(busy, dtype=jnp.int32))

    def unfinished(carry: tuple[_Lanes, Any, Array]) -> Array:
        return batch_max(jnp.any(carry[0].string < job.num_strings) & (carry[2] <= budget))

    strings, zeros = jnp.arange(lanes, dtype=jnp.int32), jnp.zeros(lanes, jnp.int32)
    at = _Lanes(strings, zeros + start, owed_by(strings), zeros, zeros)
    return lax.while_loop(unfinished, step, (at, notes, jnp.int32(0)))[1:]
