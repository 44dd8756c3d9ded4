"""A causal Transformer."""

import dataclasses
import functools
import math

import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.neural.attention import masked_attention, packed_attention
from jaxsemiring.neural.config import LayeredConfig, Layout
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.layers import Block, Features, embedding, linear, sinusoids, stacked, through
from jaxsemiring.numerics.staging import bucket

_Cache = tuple[Float[Array, "layers rows width heads size"], Float[Array, "layers rows width heads size"]]


@dataclasses.dataclass(frozen=True)
class TransformerConfig(LayeredConfig):
    """A pre-norm Transformer with ReLU and sinusoidal positions. Dropout is on embeddings and residual branches."""

    num_heads: int = 4
    feed_forward_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % self.num_heads:
            raise ValueError(f"hidden_size={self.hidden_size} must be a multiple of num_heads={self.num_heads}")

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "Transformer":
        return Transformer(self, num_tokens, rngs)

    def layout(self, longest: int) -> Layout:
        # A row at a time: a batch takes as many turns as it fills, and only its last row has room to spare.
        return Layout(1, bucket(longest + 1, 256), packed=True)


class Transformer(nnx.Module):
    def __init__(self, config: TransformerConfig, num_tokens: int, rngs: nnx.Rngs) -> None:
        size, std = config.hidden_size, config.init_std
        block = functools.partial(Block, size, config.num_heads, config.feed_forward_size, config.dropout, std)
        self.config = config
        self.embed = embedding(num_tokens, size, std, rngs)
        self.layers = stacked(block, config.num_layers, rngs)
        self.norm = nnx.LayerNorm(size, rngs=rngs)
        self.output = linear(size, num_tokens, std, rngs)

    def __call__(
        self, tokens: Int[Array, "rows width"], positions: Int[Array, "rows width"], dropout: Dropout
    ) -> Float[Array, "rows width tokens"]:
        attend = functools.partial(packed_attention, positions=positions)
        x = dropout(self._inputs(tokens, positions), self.config.dropout)
        x, _ = through(self.layers, lambda block, index, x, _: (block(x, attend, dropout, index), None), x)
        return self.output(x, self.norm)

    def start(self, rows: int, width: int) -> _Cache:
        """Room for the keys and values of `step`."""
        layers, size, heads = self.config.num_layers, self.config.hidden_size, self.config.num_heads
        empty = jnp.zeros((layers, rows, width, heads, size // heads), jnp.float32)
        return empty, empty

    def step(
        self, cache: _Cache, tokens: Int[Array, " rows"], position: Int[Array, ""]
    ) -> tuple[_Cache, Float[Array, "rows tokens"]]:
        """Read one more token in each row."""
        seen = (jnp.arange(cache[0].shape[2]) <= position)[None, None]

        def apply(block: Block, _: Array, x: Features, past: _Cache) -> tuple[Features, _Cache]:
            query, *new = block.project(x)
            keys, values = (lax.dynamic_update_slice_in_dim(*pair, position, 1) for pair in zip(past, new, strict=True))
            return block.finish(x, masked_attention(query, keys, values, seen), Dropout()), (keys, values)

        x, cache = through(self.layers, apply, self._inputs(tokens[:, None], position[None, None]), cache)
        return cache, self.output(x[:, 0], self.norm)

    def _inputs(self, tokens: Int[Array, "rows width"], positions: Int[Array, "#rows width"]) -> Features:
        size = self.config.hidden_size
        return self.embed(tokens) * math.sqrt(size) + sinusoids(positions, size)
