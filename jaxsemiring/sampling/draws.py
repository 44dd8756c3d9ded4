"""Random draws as a function of a key and two counters, so that no draw depends on how the work is laid out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxsemiring.numerics import wide
from jaxsemiring.numerics.wide import Wide

WALK, SPLIT, TALLIES, CELLS = 0, 1, 64, 65
"""The streams of a key. A split takes one for each level."""

CERTAIN = 1 << 31
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def seed_from(key: PRNGKeyArray, stream: Int[Array, ""] | int) -> UInt32[Array, "2"]:
    """Two words for one of the independent streams of a key."""
    return jax.random.bits(jax.random.fold_in(key, stream), (2,), jnp.uint32)


def random_bits(seed: UInt32[Array, "2"], first: Int[Array, "*n"], second: Int[Array, "*n"]) -> UInt32[Array, "*n"]:
    """The first word of Threefry-2x32. JAX's own is a loop on the CPU; unrolled, it fuses with its neighbours."""
    keys = seed[0], seed[1], seed[0] ^ seed[1] ^ 0x1BD11BDA
    x, y = first.astype(jnp.uint32) + keys[0], second.astype(jnp.uint32) + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = (y << rotation | y >> (32 - rotation)) ^ x
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return x


def units(weight: Wide, total: Wide) -> UInt32[Array, "*n"]:
    """Probabilities as whole multiples of 1 / CERTAIN. Their sums are then exact, and a zero is never drawn."""
    return jnp.round(jnp.minimum(wide.to_float(wide.divide(weight, total)), 1) * float(CERTAIN)).astype(jnp.uint32)


def thresholds(running: UInt32[Array, "*n"], total: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Running sums of `units`, made to end at CERTAIN unless they are all zero. A draw takes the first above it.

    What rounding leaves over, either way, is shared in proportion. Among many choices it outweighs any one.
    """
    left_over = (jnp.uint32(CERTAIN) - total).astype(jnp.int32).astype(jnp.float32)
    share = running.astype(jnp.float32) / jnp.maximum(total, 1).astype(jnp.float32)
    stretched = running + jnp.round(left_over * share).astype(jnp.int32).astype(jnp.uint32)
    return jnp.where((running == total) & (total > 0), jnp.uint32(CERTAIN), stretched)


def pick(bits: UInt32[Array, ""], weights: Wide) -> Int[Array, ""]:
    """An index, in proportion to the weights."""
    running = jnp.cumsum(units(weights, wide.total(weights, 0).at(None)), dtype=jnp.uint32)
    return jnp.minimum(jnp.searchsorted(thresholds(running, running[-1]), bits >> 1, side="right"), len(running) - 1)


def gumbel(bits: UInt32[Array, " n"]) -> Float[Array, " n"]:
    """Large values decide rare draws, so they come from the small uniforms, which keep all 32 bits."""
    uniform = jnp.minimum((bits.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return -jnp.log(-jnp.log1p(-uniform))
