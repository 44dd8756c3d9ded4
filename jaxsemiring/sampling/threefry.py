"""Random bits as a function of a key and two counters, so that no draw depends on how the work is laid out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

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
