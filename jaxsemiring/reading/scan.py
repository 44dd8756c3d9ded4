"""The one scan over strings that lie end to end. It pads none of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.numerics import device, sizes
from jaxsemiring.numerics.native import get, put
from jaxsemiring.numerics.programs import differentiating
from jaxsemiring.numerics.staging import batch_max, is_eager

_MOST_LANES = 1 << 12
_FREE_LANES = 128  # A step that is as light as a look-up takes little longer on so many than on one.
_STEP_BUDGET = 1 << 18  # Numbers in one step over all lanes, so that it stays in cache.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lanes:
    """How a text is cut into equal stretches, which are read side by side.

    Each begins with a *run-up* as long as a string can be, so that it has read the start of the first that it meets.
    """

    run_up: Int[Any, ""]
    count: int = dataclasses.field(metadata={"static": True})
    most_run_up: int = dataclasses.field(metadata={"static": True})
    """What a derivative takes instead, since reverse mode needs loops of fixed length."""
    axis: int = dataclasses.field(default=-1, metadata={"static": True})
    """Theirs in the state. The last lets a gather over states move whole rows, and the first suits matrix products."""


def lanes_for(size: int, width: int | None, *arguments: Any, numbers: int = 1) -> Lanes:
    """For so many items, in strings of at most `width`, if a lane works on so many numbers in each step."""
    if width is None:
        return Lanes(np.int32(0), 1, 0)
    # On a CPU the run-up is work that is lost, and on an accelerator only the number of steps matters.
    span = sizes.LANE(4 * width if device.is_cpu() else width // 2)
    count = size // (sizes.LANE.least if size <= sizes.TOKENS.least else span)
    count = sizes.power_of_two(count + 1) // 2  # Rounded down. On a CPU, 192 lanes take half as long again as 128.
    if numbers == 1 and size >= sizes.TOKENS.least and width <= sizes.LANE.least:
        count = max(count, _FREE_LANES)
    count = max(min(count, device.room(min(_MOST_LANES, _STEP_BUDGET // numbers))), 1)
    return Lanes(np.int32(width), count, 0 if is_eager(arguments) else sizes.WIDTH(width))


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    start: Any,
    items: Int[Array, " size"],
    is_first: Bool[Array, " size"],
    used: Int[Array, ""],
    lanes: Lanes,
    at: Int[Array, " places"],
) -> Any:
    """Fold `step(state, item) -> (state, output)` over the first `used` items, and give the outputs `at` some places.

    The state goes back to `start` before each first item of a string. Unused room costs nothing but its memory.
    """
    size, count, axis = len(items), lanes.count, lanes.axis
    most_span = -(-size // count)
    span = most_span if differentiating() else jnp.maximum(batch_max(-(-used // count)), 1).astype(jnp.int32)

    def lane_and_row(place: Array) -> tuple[Any, Array]:
        """Of a place that is not negative. With one lane, a division would take longer than a light step."""
        lane = lax.div(jnp.int32(place), jnp.int32(span)) if count > 1 else 0
        return lane, place - lane * span

    def one_lane(state: Any, item: Array, first: Array) -> tuple[Any, Any]:
        return step(jax.tree.map(lambda fresh, old: jnp.where(first, fresh, old), start, state), item)

    # A row for each turn. Gathering them in the loop would take three times as long.
    places = jnp.arange(most_span, dtype=jnp.int32)[:, None] + span * jnp.arange(count, dtype=jnp.int32)[None]
    rows = get(2 * jnp.asarray(items) + is_first, jnp.minimum(places, size - 1))  # The flag rides in the last bit.

    @jax.checkpoint
    def advance(states: Any, turn: Array) -> tuple[Any, Any]:
        # In its run-up a lane reads the rows of those before it. What wraps round is forgotten at the first item.
        lane, row = lane_and_row(turn + span * (count - 1))  # Those of the last lane.
        both = lax.dynamic_slice_in_dim(jnp.tile(get(rows, row), 2), lane + 1, count)
        return jax.vmap(one_lane, (axis, 0, 0), (axis, 0))(states, both >> 1, both & 1 == 1)

    def advance_and_write(turn: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        states, found = advance(carry[0], turn)
        row = jnp.maximum(turn, 0)  # What the run-up writes is written over.
        return states, jax.tree.map(lambda kept, new: put(kept, row, new), carry[1], found)

    states = jax.tree.map(lambda leaf: jnp.repeat(jnp.expand_dims(leaf, axis), count, axis), start)
    if differentiating():
        skipped = min(lanes.most_run_up, most_span * (count - 1))
        _, outputs = lax.scan(advance, states, jnp.arange(-skipped, most_span, dtype=jnp.int32))
    else:
        skipped, run_up = 0, jnp.minimum(batch_max(lanes.run_up), span * (count - 1))
        _, shapes = jax.eval_shape(advance, states, run_up)
        blank = jax.tree.map(lambda leaf: jnp.zeros((most_span, *leaf.shape), leaf.dtype), shapes)
        _, outputs = lax.fori_loop(-run_up, span, advance_and_write, (states, blank))
    lane, row = lane_and_row(jnp.clip(at, 0, span * count - 1).astype(jnp.int32))
    return jax.tree.map(lambda leaf: get(lax.collapse(leaf, 0, 2), (skipped + row) * count + lane), outputs)


def scan_strings(step: Callable, start: Any, labels: Array, lengths: Array, lanes: Lanes, empty: Any) -> Any:
    """The last output of each string, or `empty` for one that has none."""
    ends, lanes = jnp.cumsum(lengths), dataclasses.replace(lanes, run_up=lengths.max(initial=0))
    found = scan(step, start, labels, firsts_of(lengths, len(labels)), jnp.sum(lengths), lanes, ends - 1)
    choose = jax.vmap(jnp.where, (0, 0, None))
    return jax.tree.map(lambda last, nothing: choose(lengths > 0, last, nothing), found, empty)


def scan_tokens(step: Callable, start: Any, tokens: Int[Array, " tokens"], end: int, lanes: Lanes) -> Any:
    """The output at each token, where the token `end` closes a string and -1 is unused room."""
    is_first = jnp.roll(tokens == end, 1).at[0].set(True)
    return scan(step, start, tokens, is_first, jnp.sum(tokens >= 0), lanes, jnp.arange(len(tokens), dtype=jnp.int32))


def firsts_of(lengths: Int[Array, " strings"], size: int) -> Bool[Array, " size"]:
    """Where the strings of these lengths begin."""
    return jnp.zeros(size, bool).at[jnp.cumsum(lengths) - lengths].set(True, mode="drop")
