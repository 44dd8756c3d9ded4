"""A Transformer that sees both sides of a masked symbol, on the blocks and the trainer of `neural`."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsemiring import neural
from jaxsemiring.automata.scores import Strings
from jaxsemiring.bidirectional.corpora import as_corpus, require_known, resized, rows_of
from jaxsemiring.bidirectional.masks import checked_flags
from jaxsemiring.neural.attention import masked_attention
from jaxsemiring.neural.layers import Block, embedding, linear, sinusoids, stacked, through
from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import bucket, is_concrete
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import Text, text_of

SMALL = neural.TransformerConfig(num_layers=2, hidden_size=32, feed_forward_size=64, dropout=0.0)

_MASKING_SITE = 1 << 20  # A dropout site that no layer has.
_SCORES_AT_ONCE = 1 << 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MaskedTransformer:
    """A trained masked model. It is a pytree. Nothing makes its conditionals consistent: see `check_consistency`."""

    trained: neural.Model
    """The parameters and the record of training, whose losses count a token that is not masked as 0."""

    @property
    def alphabet(self) -> Alphabet:
        return self.trained.alphabet

    def mask_log_probs(
        self, strings: Strings, masked: Bool[ArrayLike, "strings width"]
    ) -> Float[Array, "strings width symbols"]:
        """What `mask_log_probs(machine, strings, masked)` is for a machine. A string costs O(width^2)."""
        require_known(corpus := as_corpus(strings), self.alphabet)
        masked = checked_flags(masked, len(corpus))
        text, bound = text_of(corpus, self.alphabet, masked.shape[1])
        log_probs = _predict(self.trained, text, resized(masked, (len(text.lengths), bound or 0)))
        return jax.device_put(resized(log_probs, masked.shape))

    def __repr__(self) -> str:
        return f"MaskedTransformer({len(self.alphabet)} symbols)"


def train(key: PRNGKeyArray, corpus: Corpus, sizes: Any, mask_rate: float, **training: Any) -> MaskedTransformer:
    if not isinstance(sizes := SMALL if sizes is None else sizes, neural.TransformerConfig):
        raise ValueError(f"config must be a neural.TransformerConfig, not {sizes!r:.60}")
    if not (is_concrete(mask_rate) and 0 < mask_rate < 1):
        raise ValueError(f"mask_rate must be above 0 and below 1, not {mask_rate}")
    return MaskedTransformer(neural.train(key, _Config(sizes, float(mask_rate)), corpus, **training))


@dataclasses.dataclass(frozen=True)
class _Config(neural.Config):
    sizes: neural.TransformerConfig
    mask_rate: float

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "_Network":
        return _Network(self, num_tokens - 1, rngs)

    def layout(self, longest: int) -> neural.Layout:
        width = bucket(longest + 1, 32)
        return neural.Layout(max(256 // width, 1), width, packed=True)


class _Network(nnx.Module):
    """After the symbols, the tokens are the marker that begins a string, and the mask."""

    def __init__(self, config: _Config, num_symbols: int, rngs: nnx.Rngs) -> None:
        sizes, size, std = config.sizes, config.sizes.hidden_size, config.sizes.init_std
        block = functools.partial(Block, size, sizes.num_heads, sizes.feed_forward_size, sizes.dropout, std)
        self.config, self.num_symbols = config, num_symbols
        self.embed = embedding(num_symbols + 2, size, std, rngs)
        self.layers = stacked(block, sizes.num_layers, rngs)
        self.norm = nnx.LayerNorm(size, rngs=rngs)
        self.output = linear(size, num_symbols, std, rngs)

    def __call__(self, tokens: Array, positions: Array, dropout: neural.Dropout) -> Array:
        """For the trainer, which scores each next token: a guess at those that are masked, and certainty elsewhere.

        So its loss is that of the masked symbols. In validation there is no dropout to draw masks, and they are fixed.
        """
        places = jnp.arange(tokens.size, dtype=jnp.uint32).reshape(tokens.shape)
        source = neural.Dropout(places) if dropout.seeds is None else dropout
        masked = source(jnp.ones((*tokens.shape, 1)), self.config.mask_rate, _MASKING_SITE)[..., 0] == 0
        logits = self.logits(tokens, positions, masked & (positions > 0), dropout)
        return jnp.roll(logits, -1, 1)  # The next string's marker, or the first one's, stands for the end of this one.

    def logits(
        self, tokens: Int[Array, "rows width"], positions: Array, masked: Array, dropout: neural.Dropout
    ) -> Float[Array, "rows width symbols+1"]:
        """Of the token at each place itself."""
        string, size = jnp.where(positions < 0, -1, jnp.cumsum(positions == 0, 1)), self.config.sizes.hidden_size
        together = string[:, :, None] == string[:, None]
        remaining = jnp.triu(together, 1).sum(2, jnp.int32)
        places = jnp.concatenate([sinusoids(positions, size // 2), sinusoids(remaining, size - size // 2)], 2)
        x = self.embed(jnp.where(masked, self.num_symbols + 1, tokens)) * math.sqrt(size) + places
        attend = functools.partial(masked_attention, mask=together)
        x = dropout(x, self.config.sizes.dropout)
        x, _ = through(self.layers, lambda block, index, x, _: (block(x, attend, dropout, index), None), x)
        guess = jnp.pad(self.output(self.norm(x)), ((0, 0), (0, 0), (0, 1)), constant_values=-jnp.inf)
        return jnp.where(masked[..., None], guess, jnp.log(jax.nn.one_hot(tokens, self.num_symbols + 1, dtype=x.dtype)))


@jax.jit
def _predict(model: neural.Model, text: Text, masked: Bool[Array, "strings width"]) -> Array:
    network, marker, width = model.network, len(model.alphabet), masked.shape[1]

    def of_row(row: tuple[Array, Array]) -> Array:
        inside = jnp.append(True, row[0] >= 0)
        tokens, hidden = jnp.where(inside, jnp.append(marker, row[0]), marker), jnp.append(False, row[1]) & inside
        positions = jnp.where(inside, jnp.arange(width + 1, dtype=jnp.int32), -1)
        logits = network.logits(tokens[None], positions[None], hidden[None], neural.Dropout())[0]
        log_probs = jnp.where(inside[:, None], jax.nn.log_softmax(logits), 0)[1:, :-1]
        return jnp.where(jnp.any(row[0] == UNKNOWN), jnp.nan, log_probs)

    together = min(bucket(device.room(_SCORES_AT_ONCE) // (width + 1) ** 2, 1), max(len(masked), 1))
    with jax.default_matmul_precision("highest"):
        log_probs = lax.map(of_row, (rows_of(text, width), masked), batch_size=together)
    return jnp.where(text.failed[:, None, None], jnp.nan, log_probs)
