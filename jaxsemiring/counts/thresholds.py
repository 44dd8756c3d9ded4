"""Drawing one of several choices by inversion: the first at which the running sum passes a uniform number.

Choices lie end to end in groups, such as the arcs out of each state or the rules of each nonterminal. A choice's
*threshold* is the running sum of the probabilities in its group, as a whole number out of 2^31.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsemiring.counts import draws
from jaxsemiring.numerics.staging import running_sums

_CERTAIN = 2.0**31  # A draw has 31 bits, so that the last threshold of a group still fits 32.
AT_ONCE = 16  # The choices that a lane looks at in one go. Most groups have no more.


class Groups(NamedTuple):
    """Choices sorted by their group. Those of weight zero go last, and belong to none."""

    order: Int[Array, " choices"]
    """Where each came from. There are `AT_ONCE` more than were given, so that no lane looks past the end."""
    group: Int[Array, " choices"]
    first: Int[Array, " groups+1"]
    """Where each group begins."""

    def sorted(self, values: Array, elsewhere: Any) -> Array:
        """Values that were given for the first choices, in the new order."""
        return values.at[self.order].get(mode="fill", fill_value=elsewhere)

    def thresholds(self, log_probs: Float[Array, " choices"]) -> UInt32[Array, " choices"]:
        """A group whose choices are all impossible gets thresholds of 0, which every draw passes."""
        # Whole numbers add exactly, so a choice of weight zero is never drawn. If their sum wraps, differences hold.
        running = jnp.pad(running_sums(draws.units(log_probs, jnp.zeros(()))), (1, 0))
        before = get(running, self.first[self.group])
        total = get(running, self.first[self.group + 1]) - before
        shares = (running[1:] - before).astype(float) / jnp.maximum(total, 1).astype(float)
        return jnp.round(jnp.minimum(shares, 1) * _CERTAIN).astype(jnp.uint32)


def grouped(group: Int[Array, " given"], log_weights: Float[Array, " given"], groups: int) -> Groups:
    """Sort choices by their group, keeping their order within it."""
    keys = jnp.where(log_weights == -jnp.inf, groups, group)
    keys = jnp.pad(keys, (0, AT_ONCE), constant_values=groups)
    keys, order = lax.sort_key_val(keys, jnp.arange(len(keys), dtype=jnp.int32))
    widths = jnp.zeros(groups, jnp.int32).at[keys].add(1, mode="drop")
    return Groups(order, jnp.minimum(keys, groups - 1), jnp.pad(running_sums(widths), (1, 0)))


def halvings_for(widest: int) -> int:
    """The steps of bisection that bring a group down to `AT_ONCE` choices. It is even, so that programs are shared."""
    halvings = (max(widest - 1, 0) // AT_ONCE).bit_length()
    return halvings + halvings % 2


def search(
    thresholds: UInt32[Array, "rows choices"],
    row: Int[Array, " lanes"],
    first: Int[Array, " lanes"],
    end: Int[Array, " lanes"],
    draw: UInt32[Array, " lanes"],
    halvings: int,
) -> Int[Array, " lanes"]:
    """Each lane's choice, from `first` up to `end`. It is `end` itself if none of them is possible."""
    flat, offset = thresholds.ravel(), jnp.minimum(row, len(thresholds) - 1) * thresholds.shape[1]

    def halve(turn: Array, low: Array) -> Array:
        probe = jnp.minimum(low + (AT_ONCE << (halvings - 1 - turn)), end)
        return jnp.where(get(flat, offset + probe - 1) <= draw, probe, low)

    # Bisection narrows a wide group down to a few choices, whose thresholds are all compared at once.
    low = lax.fori_loop(jnp.int32(0), halvings, halve, first) if halvings else first
    cut = functools.partial(lax.dynamic_slice, flat, slice_sizes=(AT_ONCE,), allow_negative_indices=False)
    nearest = jax.vmap(cut)((offset + low,))
    in_group = jnp.arange(AT_ONCE, dtype=jnp.int32)[None] < (end - low)[:, None]
    return low + jnp.sum((nearest <= draw[:, None]) & in_group, 1, dtype=jnp.int32)


class Scan(NamedTuple):
    """How each lane's draw fared against a few more of its choices."""

    found: Bool[Array, " lanes"]
    place: Int[Array, " lanes"]
    """The first of those choices that the draw does not pass, if it was found."""
    decided: Bool[Array, " lanes"]
    """Whether the draw is used up. If not, the lane goes on to its next choices."""
    running: Float[Array, " lanes"]
    """The probability of the choices that an undecided draw has passed, or else 0."""
    lost: Bool[Array, " lanes"]
    """Whether the choices have run out far short of probability 1."""


def scanned(
    shares: Float[Array, "lanes few"],
    running: Float[Array, " lanes"],
    draw: UInt32[Array, " lanes"],
    is_last: Bool[Array, " lanes"],
) -> Scan:
    """Inversion without thresholds, for choices that are too many to tabulate. `shares` are the next probabilities."""
    few = shares.shape[1]
    sums = running[:, None] + jnp.matmul(shares, np.triu(np.ones((few, few))), precision="highest")
    hits = (sums * _CERTAIN >= draw[:, None] + 0.5) & (shares > 0)
    place = jnp.where(hits, jnp.arange(few, dtype=jnp.int32)[None], few).min(1)
    found = place < few
    # If rounding has left the sum short of the draw, a new draw begins again. That renormalises the choices.
    exhausted = is_last & ~found
    decided, total = found | exhausted, sums[:, -1]
    return Scan(found, place, decided, jnp.where(decided, 0, total), exhausted & ~(total > 0.5))


def get(array: Array, index: Any) -> Array:
    """`array[index]`, without the checks of its bounds that would slow every step of a walk."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
