"""A causal Transformer."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array

from jaxsemiring.neural.attention import Heads, masked_attention, packed_attention
from jaxsemiring.neural.config import LayeredConfig
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.layers import CausalStack, Features, Linear, Places, sinusoids
from jaxsemiring.neural.positions import BIASES, Positions, rotated


@dataclasses.dataclass(frozen=True)
class TransformerConfig(LayeredConfig):
    """A causal Transformer (Vaswani et al., 2017) with ReLU, which normalises before each half of a block.

    Args:
        num_layers: How many blocks are stacked.
        hidden_size: The size of the embeddings and of the residual stream. It must be a multiple of `num_heads`.
        dropout: The share of features that training drops from the embeddings, and from each residual branch.
        init_std: The standard deviation of the first values of every matrix and embedding.
        num_heads: The heads of attention in each block.
        feed_forward_size: The units of each block's feed-forward layer.
        positions: With `"relative"`, each head favours its own distance back. That learns local structure from few
            strings, but hardly sees further. With `"mixed"`, the last head is left free to look anywhere. With
            `"sinusoidal"`, a code of each position is added to its embedding, and with `"rotary"` the position turns
            the queries and keys.

    Raises:
        ValueError: A field is out of range.

    >>> TransformerConfig(hidden_size=64).positions
    'mixed'
    """

    num_layers: int = 2
    hidden_size: int = 32
    num_heads: int = 4
    feed_forward_size: int = 128
    positions: Positions = "mixed"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % self.num_heads:
            raise ValueError(f"hidden_size={self.hidden_size} must be a multiple of num_heads={self.num_heads}")
        if self.positions == "rotary" and self.hidden_size % (2 * self.num_heads):
            raise ValueError("rotary positions turn pairs of features, so hidden_size / num_heads must be even")

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "Transformer":
        return Transformer(self, num_tokens, num_tokens, rngs)


class Block(nnx.Module):
    """A Transformer layer that normalises before each half. Its context is the mask of who attends to whom."""

    def __init__(self, config: Any, rngs: nnx.Rngs) -> None:
        size, std = config.hidden_size, config.init_std
        self.config = config
        self.attention_norm = nnx.LayerNorm(size, rngs=rngs)
        self.attention_in = Linear(size, 3 * size, std, rngs)
        self.attention_out = Linear(size, size, std, rngs)
        self.feed_norm = nnx.LayerNorm(size, rngs=rngs)
        self.feed_in = Linear(size, config.feed_forward_size, std, rngs)
        self.feed_out = Linear(config.feed_forward_size, size, std, rngs)

    def __call__(self, x: Features, context: Array, dropout: Dropout, index: Array, cache: Any) -> tuple[Features, Any]:
        """Dropout sites start from 1."""
        heads = self.attention_in(x, self.attention_norm).reshape(*x.shape[:-1], 3, self.config.num_heads, -1)
        attended, cache = self.attend(heads[..., 0, :, :], heads[..., 1, :, :], heads[..., 2, :, :], context, cache)
        x += dropout(self.attention_out(attended.reshape(x.shape)), self.config.dropout, 2 * index + 1)
        fed = self.feed_out(jax.nn.relu(self.feed_in(x, self.feed_norm)))
        return x + dropout(fed, self.config.dropout, 2 * index + 2), cache

    def attend(self, query: Heads, key: Heads, value: Heads, mask: Array, cache: Any) -> tuple[Heads, Any]:
        return masked_attention(query, key, value, mask), cache


class _CausalBlock(Block):
    def attend(self, query: Heads, key: Heads, value: Heads, positions: Places, cache: Any) -> tuple[Heads, Any]:
        """Within the strings of whole rows, or from one token to those in the cache."""
        bias_of = BIASES.get(self.config.positions)
        if self.config.positions == "rotary":
            query, key = rotated(query, positions), rotated(key, positions)
        if cache is None:
            return packed_attention(query, key, value, positions, bias_of), None
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=positions[0, 0], axis=1)
        keys, values = map(write, cache, (key, value))
        distances = positions - jnp.arange(keys.shape[1])[None]
        bias = 0.0 if bias_of is None else bias_of(distances, self.config.num_heads)[None]
        return masked_attention(query, keys, values, (distances >= 0)[None], bias), (keys, values)


class Transformer(CausalStack):
    layer = _CausalBlock

    def start(self, rows: int, width: int) -> tuple[Heads, Heads]:
        """Room for the keys and values of `step`, in each layer."""
        layers, size, heads = self.config.num_layers, self.config.hidden_size, self.config.num_heads
        empty = jnp.zeros((layers, rows, width, heads, size // heads), jnp.float32)
        return empty, empty

    def inputs(self, tokens: Places, positions: Places) -> Features:
        x = self.embedded(tokens)
        return x + sinusoids(positions, x.shape[-1]) if self.config.positions == "sinusoidal" else x
