"""What a network predicts on a text."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxsemiring.neural.config import Config, Layout, Params, network
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.packing import Examples, Rows, fold_rows
from jaxsemiring.numerics.staging import batch_max

_STRINGS_AT_ONCE = 128
_NO_DROPOUT = Dropout()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Predictor:
    """A network with its parameters. Of the alphabet it knows only the size, so that others share its programs."""

    params: Params
    config: Config = dataclasses.field(metadata={"static": True})
    marker: int = dataclasses.field(metadata={"static": True})

    @property
    def module(self) -> Any:
        return network(self.config, self.marker + 1, self.params)

    def log_probs(self, rows: Rows, dropout: Dropout = _NO_DROPOUT) -> Float[Array, "rows width tokens"]:
        logits = self.module(rows.tokens, rows.positions, dropout)
        if logits.shape != (expected := (*rows.tokens.shape, self.marker + 1)):
            raise ValueError(
                f"the network must return logits of shape {expected}, a row for each token, not {logits.shape}"
            )
        return jax.nn.log_softmax(self.config.restricted_logits(logits, rows.tokens).astype(jnp.float32))

    def hidden_states(self, rows: Rows) -> Float[Array, "rows width layers features"]:
        if not hasattr(module := self.module, "hidden_states"):
            raise ValueError(
                f"{type(self.config).__name__}'s network offers no hidden states; give it a method "
                "hidden_states(tokens, positions) that returns an array [layer, row, place, feature]"
            )
        states = module.hidden_states(rows.tokens, rows.positions)
        if len(shape := getattr(states, "shape", ())) != 4 or shape[1:3] != rows.tokens.shape:
            raise ValueError(
                f"the network's hidden_states must return one array [layer, row, place, feature], "
                f"but for tokens of shape {rows.tokens.shape} it gave {shape or type(states).__name__}"
            )
        return jnp.moveaxis(states, 0, 2).astype(jnp.float32)

    def summed_loss(self, rows: Rows, dropout: Dropout = _NO_DROPOUT) -> Float[Array, ""]:
        """The negative log-probability of the strings in the rows."""
        is_target = rows.targets[..., None] == jnp.arange(self.marker + 1)[None, None]
        counted = is_target & (rows.positions >= 0)[..., None]
        return -jnp.where(counted, self.log_probs(rows, dropout), 0).sum()

    def mean_loss(self, text: Examples, layout: Layout) -> Float[Array, ""]:
        """Nats per token, without dropout. A text of no strings gives NaN, at no cost."""

        def add(total: Array, rows: Rows) -> Array:
            return total + self.summed_loss(rows)

        def batch(index: Array, total: Array) -> Array:
            chosen = index * _STRINGS_AT_ONCE + jnp.arange(_STRINGS_AT_ONCE, dtype=jnp.int32)
            return fold_rows(add, total, text, chosen, layout, self.marker)

        batches = batch_max(-(-text.num_strings // _STRINGS_AT_ONCE))
        with jax.default_matmul_precision("highest"):
            return lax.fori_loop(jnp.int32(0), batches, batch, jnp.float32(0)) / text.sizes.sum()
