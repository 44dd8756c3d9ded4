"""Dividing a total among strings, down a binary tree."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxsemiring.numerics import wide
from jaxsemiring.sampling.powers import Powers
from jaxsemiring.sampling.threefry import random_bits, seed_from


@jax.jit
def split(key: PRNGKeyArray, laws: Powers, num_strings: Int[Array, ""], total: Int[Array, ""]) -> Int[Array, " slots"]:
    """Each string's count, drawn given their total, and 0 in the slots past the last string.

    Each round draws how every group's total divides between its halves. The totals of a round sum to `total`, so all
    their candidates fit one array, and the cost is O((total + num_strings) log num_strings).
    """
    levels, size = laws.full.mantissa.shape[0] - 1, laws.full.mantissa.shape[1]
    groups = 1 << (levels - 1)
    nothing = wide.from_float(jnp.zeros(size, laws.full.mantissa.dtype).at[0].set(1))

    def halve(totals: Array, level: Array) -> tuple[Array, None]:
        totals = totals[:groups]
        starts = jnp.cumsum(totals + 1) - (totals + 1)
        group = jnp.repeat(jnp.arange(groups), totals + 1, total_repeat_length=size + groups)
        left = jnp.arange(size + groups, dtype=jnp.int32) - starts[group]
        right = totals[group] - left

        kinds = jax.tree.map(lambda *parts: jnp.stack(parts), laws.full.at(level), laws.partial.at(level), nothing)
        left_kind, right_kind = (jnp.sign(2 * group + half - (num_strings >> level)) + 1 for half in (0, 1))
        weight = wide.masked(right >= 0, wide.mul(kinds.at((left_kind, left)), kinds.at((right_kind, right))))
        unit = jax.ops.segment_max(weight.exponent, group, groups)
        noise = _gumbel(random_bits(seed_from(key, level + 1), group, left))
        score = jnp.log(wide.in_units(weight, unit[group])) + noise
        wins = score >= jax.ops.segment_max(score, group, groups)[group]
        # A compiler may compute the score twice and round it differently. The choice is a possible one even then.
        chosen = jax.ops.segment_max(jnp.where(weight.mantissa > 0, left + size * wins, 0), group, groups) % size
        return jnp.column_stack([chosen, totals - chosen]).ravel().astype(jnp.int32), None

    root = jnp.zeros(2 * groups, jnp.int32).at[0].set(jnp.clip(total, 0, size - 1).astype(jnp.int32))
    return lax.scan(halve, root, jnp.arange(levels), reverse=True)[0]


def _gumbel(bits: UInt32[Array, " n"]) -> Float[Array, " n"]:
    """Large values decide rare draws, so they come from the small uniforms, which keep all 32 bits."""
    uniform = jnp.minimum((bits.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return -jnp.log(-jnp.log1p(-uniform))
