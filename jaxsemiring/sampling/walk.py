"""The walk: a fixed set of lanes, each of which draws its own run of consecutive strings, one after another.

Every draw is a function of the seed, the string and the step, so neither the lanes nor the room can change the corpus.
The lanes move in blocks of a fixed number of steps, so an accelerator waits for the host once a block and not once a
step. After a block, each lane that has a full row of parts hands it to a slab. Only a lane's last row has gaps, so the
room that the walk needs follows from the size of the corpus alone, however unequal its strings are.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jaxsemiring.counts import draws
from jaxsemiring.counts.source import LOST, NOTHING, STOP, TOO_DEEP, Walker
from jaxsemiring.numerics import device
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import batch_max, running_sums
from jaxsemiring.semirings import elements
from jaxsemiring.strings.status import Status, first_failure

BLOCK = 32
"""The steps in a block, and the parts in a row."""

_FEW_LANES = 16
# The strings of a lane that is lost, and of one whose stack is full. They are past every end, so the lane falls idle.
_ASTRAY, _SUNK = 1 << 30, (1 << 30) + 1


class Plan(NamedTuple):
    """All that the walk needs."""

    seed: draws.Seed
    walker: Walker
    cells: Int[Array, " slots"]
    """What each string owes."""
    num_strings: Int[Array, ""]
    status: Int[Array, ""]
    """Unless it is OK, nothing is walked."""


class Lanes(NamedTuple):
    string: Int[Array, " lanes"]
    end: Int[Array, " lanes"]
    """A lane is busy until its string is this one."""
    position: Any
    draws: Int[Array, " lanes"]
    """How many the string has used, or -1 before the first step, which only makes the first bits."""
    bits: UInt32[Array, " lanes"]
    """Those of the next draw. Made a step ahead, they are one vector kernel; otherwise XLA makes them at every use."""
    written: Int[Array, " lanes"]
    """The parts of all the lane's strings so far."""
    handed: Int[Array, " lanes"]
    """How many of those are in slabs."""
    recent: Int[Array, " lanes*2*block"]
    """The two rows that each lane fills in turn."""
    ends: Int[Array, " slots"]
    """What its lane had written when each string stopped."""

    @property
    def busy(self) -> Bool[Array, " lanes"]:
        return self.string < self.end


class Slab(NamedTuple):
    rows: Int[Array, "rows block"]
    """Parts, and -1 in the gaps."""
    lane: Int[Array, " rows"]
    offset: Int[Array, " rows"]
    """The place of each row among its lane's parts."""


class Progress(NamedTuple):
    busy: Bool[Array, ""]
    parts: Int[Array, ""]
    longest: Int[Array, ""]
    """The most draws that an unfinished string has used."""
    too_deep: Bool[Array, ""]
    """Whether some string needs a deeper stack."""


def lanes_for(num_strings: int, nests: bool = False) -> int:
    """Enough lanes to outweigh a step's fixed cost, yet few enough that each has several strings and stays busy.

    Strings that nest are far more unequal, so that many lanes would only wait for the one with the longest.
    """
    if num_strings <= _FEW_LANES:
        return 4 if num_strings <= 4 else _FEW_LANES
    return device.room((128 if num_strings <= 4096 else 512) // (4 if nests else 1))


def rows_for(capacity: int, lanes: int) -> int:
    """The rows of a slab that holds any corpus of this capacity, and the block in which a larger one passes it."""
    return capacity // BLOCK + 2 * lanes


@program(light=True, static_argnames=("lanes", "depth"))
def begin(plan: Plan, *, lanes: int, depth: int) -> Lanes:
    """Share the strings out among the lanes. If strings nest, each lane has a stack of this depth."""
    count = jnp.where(plan.status == Status.OK.value, plan.num_strings, 0)
    bounds = jnp.minimum(jnp.arange(lanes + 1, dtype=jnp.int32) * _run_length(plan, lanes), count)
    zeros = jnp.zeros(lanes, jnp.int32)
    # The first step moves nowhere, and then starts the string. So any position will do.
    return Lanes(
        string=bounds[:-1],
        end=bounds[1:],
        position=plan.walker.idle(lanes, depth),
        draws=zeros - 1,
        bits=zeros.astype(jnp.uint32),
        written=zeros,
        handed=zeros,
        recent=jnp.zeros(lanes * 2 * BLOCK, jnp.int32),
        ends=jnp.zeros_like(plan.cells),
    )


def _run_length(plan: Plan, lanes: int) -> Int[Array, ""]:
    """The strings that each lane draws, but for the last ones."""
    return jnp.maximum(lax.div(plan.num_strings + (lanes - 1), jnp.int32(lanes)), 1)


@program(is_small=lambda plan, lanes, _: len(lanes.end) <= _FEW_LANES, static_argnames="rows", donate_argnames="lanes")
def advance(plan: Plan, lanes: Lanes, most: Int[Array, ""], *, rows: int) -> tuple[Lanes, Slab, Progress]:
    """Walk until every string has stopped or a slab is full. A corpus of more than `most` parts is given up."""
    width = len(lanes.end)

    def is_pending(lanes: Lanes) -> Array:
        unfinished = lanes.busy | (lanes.written > lanes.handed)
        return unfinished.any() & (lanes.written.sum() <= most)

    def going(state: tuple[Lanes, Slab, Array]) -> Array:
        lanes, _, used = state
        # Under `vmap` the batch moves as one, since a loop with a bound for each member copies its state at every turn.
        return batch_max(is_pending(lanes)) & ~batch_max(is_pending(lanes) & (used + width > rows))

    def block(state: tuple[Lanes, Slab, Array]) -> tuple[Lanes, Slab, Array]:
        lanes, slab, used = state
        lanes = lanes._replace(end=jnp.where(is_pending(lanes), lanes.end, 0))
        lanes = lax.fori_loop(0, BLOCK, lambda _, lanes: _step(plan, lanes), lanes)
        return _hand_over(lanes, slab, used)

    blank = Slab(jnp.full((rows, BLOCK), -1, jnp.int32), jnp.zeros(rows, jnp.int32), jnp.zeros(rows, jnp.int32))
    lanes, slab, _ = lax.while_loop(going, block, (lanes, blank, jnp.int32(0)))
    longest = jnp.max(lanes.draws, where=lanes.busy, initial=0)
    parts, too_deep = lanes.written.sum(dtype=jnp.int32), jnp.any(lanes.string == _SUNK)
    return lanes, slab, Progress(is_pending(lanes), parts, longest, too_deep)


def _step(plan: Plan, lanes: Lanes) -> Lanes:
    position, mark, decided = plan.walker.step(lanes.position, lanes.bits)
    walking = lanes.busy & (lanes.draws >= 0)
    mark = jnp.where(walking, mark, NOTHING)
    wrote, stopped = mark >= 0, mark == STOP

    # A step that writes nothing marks the lane's next free place, which a later part overwrites.
    free = jnp.arange(len(mark), dtype=jnp.int32) * (2 * BLOCK) + (lanes.written & (2 * BLOCK - 1))
    recent = lanes.recent.at[free].set(mark, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=True)
    ended = jnp.where(stopped, lanes.string, -1)
    ends = lanes.ends.at[ended].set(lanes.written, mode="drop", wrap_negative_indices=False)

    string = jnp.where(mark <= LOST, _ASTRAY + (mark == TOO_DEEP), lanes.string + stopped)
    starts = stopped | ~walking
    used = jnp.where(starts, 0, lanes.draws + decided)
    return lanes._replace(
        string=string,
        position=plan.walker.restarted(position, starts, plan.cells.at[string].get(mode="clip")),
        draws=used,
        bits=draws.random_words(plan.seed, draws.WALK, string, used)[0],
        written=lanes.written + wrote,
        recent=recent,
        ends=ends,
    )


def _hand_over(lanes: Lanes, slab: Slab, used: Array) -> tuple[Lanes, Slab, Array]:
    """Move a row into the slab from each lane that has a full one, or that has finished."""
    waiting = lanes.written - lanes.handed
    hands = (waiting >= BLOCK) | (~lanes.busy & (waiting > 0))
    count = running_sums(hands.astype(jnp.int32))
    place = jnp.where(hands, used + count - 1, len(slab.rows))
    handed = jnp.where(hands, jnp.minimum(waiting, BLOCK), 0)
    recent = lanes.recent.reshape(-1, 2, BLOCK)
    rows = jnp.where(lanes.handed[:, None] & BLOCK == 0, recent[:, 0], recent[:, 1])
    rows = jnp.where(jnp.arange(BLOCK)[None] < handed[:, None], rows, -1)
    handed_over = Slab(rows, jnp.arange(len(hands), dtype=jnp.int32), lanes.handed)
    lanes = lanes._replace(handed=lanes.handed + handed)
    return lanes, elements.put(slab, place, handed_over), used + count[-1]


@program(light=True)
def outcome(plan: Plan, lanes: Lanes, most: Int[Array, ""]) -> tuple[Int[Array, ""], Array, Array]:
    """The status of a walk that has ended, the parts of each string, and where each lane's parts begin.

    After a failure no string has any, and the lanes begin past any room.
    """
    too_long = (lanes.written.sum() > most) | jnp.any(lanes.string == _SUNK)
    status = first_failure(
        plan.status, (jnp.any(lanes.string == _ASTRAY), Status.OUT_OF_RANGE), (too_long, Status.OVERFLOW)
    )
    is_ok, slots = status == Status.OK.value, jnp.arange(len(lanes.ends), dtype=jnp.int32)
    is_first = lax.rem(slots, _run_length(plan, len(lanes.end))) == 0
    lengths = lanes.ends - jnp.where(is_first, 0, jnp.roll(lanes.ends, 1))
    starts = running_sums(lanes.written) - lanes.written
    return status, jnp.where(is_ok & (slots < plan.num_strings), lengths, 0), jnp.where(is_ok, starts, 1 << 30)


@program(
    is_small=lambda parts, slab, starts: len(starts) <= _FEW_LANES, static_argnames="capacity", donate_argnames="parts"
)
def write(parts: Int[Array, " capacity"] | None, slab: Slab, starts: Int[Array, " lanes"], *, capacity: int) -> Array:
    """Put a slab's rows in their places among the parts of the whole corpus, which begin as -1."""
    parts = jnp.full(capacity, -1, jnp.int32) if parts is None else parts
    places = (starts[slab.lane] + slab.offset)[:, None] + jnp.arange(BLOCK, dtype=jnp.int32)[None]
    return parts.at[jnp.where(slab.rows < 0, capacity, places)].set(slab.rows, mode="drop") if capacity else parts
