"""Dropout whose masks belong to the tokens, wherever packing has put them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32


class Dropout(NamedTuple):
    """What a network is given to call in place of `nnx.Dropout`. Outside training it does nothing."""

    seeds: UInt32[Array, "*tokens"] | None = None
    """One for each token, or None outside training. A hash of it fuses with its neighbours, as Threefry does not."""

    @classmethod
    def of(cls, key: PRNGKeyArray, ids: Int[Array, "*tokens"]) -> "Dropout":
        """Masks that depend on the key and on each token's number alone."""
        return cls(random_words(key, ids))

    def __call__(
        self, x: Float[Array, "*tokens features"], rate: float, site: Int[Array, ""] | int = 0
    ) -> Float[Array, "*tokens features"]:
        """Zero some features at random, and scale up the rest (Srivastava et al., 2014).

        Args:
            x: The features of each token.
            rate: The share of them to zero.
            site: A number for this use in the network. Two uses with the same number get the same mask.

        Returns:
            An array like `x`. Outside training, it is `x` itself.
        """
        if self.seeds is None or rate == 0:
            return x
        features = jax.lax.broadcasted_iota(jnp.uint32, x.shape, x.ndim - 1)
        stream = _mix(self.seeds ^ _mix(jnp.asarray(site, jnp.uint32) + 1))[..., None]
        bits = _mix(stream + features * jnp.uint32(0x9E3779B9))
        return jnp.where(bits >= jnp.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def random_words(key: PRNGKeyArray, ids: Int[Array, "*n"]) -> UInt32[Array, "*n"]:
    """A random word for each number, whatever its place in the array."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, ids.ravel())
    return jax.random.key_data(keys)[:, 0].reshape(ids.shape)


def _mix(bits: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """The finaliser of MurmurHash3: each bit of the input flips each bit of the output half of the time."""
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
