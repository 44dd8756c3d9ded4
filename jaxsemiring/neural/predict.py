"""What a network predicts on a text."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxsemiring.neural.config import Config, Layout, Params, network
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.packing import Carry, Rows, Text, fold_rows
from jaxsemiring.numerics.staging import batch_max

_STRINGS_AT_ONCE = 128


def log_probs(
    config: Config, marker: int, params: Params, rows: Rows, dropout: Dropout
) -> Float[Array, "rows width tokens"]:
    logits = network(config, marker + 1, params)(rows.tokens, rows.positions, dropout)
    if logits.shape != (expected := (*rows.tokens.shape, marker + 1)):
        raise ValueError(
            f"the network must return logits of shape {expected}, a row for each token, not {logits.shape}"
        )
    return jax.nn.log_softmax(logits.astype(jnp.float32))


def summed_loss(config: Config, marker: int, params: Params, rows: Rows, dropout: Dropout) -> Float[Array, ""]:
    """The negative log-probability of the strings in the rows."""
    is_target = rows.targets[..., None] == jnp.arange(marker + 1)[None, None]
    counted = is_target & (rows.positions >= 0)[..., None]
    return -jnp.where(counted, log_probs(config, marker, params, rows, dropout), 0).sum()


def mean_loss(config: Config, layout: Layout, marker: int, params: Params, text: Text) -> Float[Array, ""]:
    """Nats a token, without dropout."""

    def add(total: Array, rows: Rows) -> Array:
        return total + summed_loss(config, marker, params, rows, Dropout())

    return _fold_text(add, jnp.float32(0), text, layout, marker) / text.sizes.sum()


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def flat_log_probs(
    config: Config, layout: Layout, marker: int, params: Params, text: Text
) -> Float[Array, "places tokens"]:
    """A row for each symbol and each end of a string, in the order of the text."""

    def write(table: Array, rows: Rows) -> Array:
        values = log_probs(config, marker, params, rows, Dropout())
        return table.at[rows.ids].set(values, mode="drop", wrap_negative_indices=False)

    table = jnp.zeros((len(text.symbols) + len(text.lengths), marker + 1), jnp.float32)
    return _fold_text(write, table, text, layout, marker)


def _fold_text(visit: Callable[[Carry, Rows], Carry], carry: Carry, text: Text, layout: Layout, marker: int) -> Carry:
    def batch(index: Array, carry: Carry) -> Any:
        chosen = index * _STRINGS_AT_ONCE + jnp.arange(_STRINGS_AT_ONCE, dtype=jnp.int32)
        return fold_rows(visit, carry, text, chosen, layout, marker)

    with jax.default_matmul_precision("highest"):
        return lax.fori_loop(jnp.int32(0), batch_max(-(-text.num_strings // _STRINGS_AT_ONCE)), batch, carry)
