"""A stacked LSTM."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.neural.config import LayeredConfig, Layout
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.layers import Features, Linear, Places, Stack, outer_sum
from jaxsemiring.numerics.sizes import PACKED_ROW
from jaxsemiring.numerics.staging import batch_max

_STRETCH = 32


@dataclasses.dataclass(frozen=True)
class LSTMConfig(LayeredConfig):
    """A stacked LSTM (Hochreiter and Schmidhuber, 1997).

    Args:
        num_layers: How many layers are stacked.
        hidden_size: The units of each layer, and the size of the embeddings.
        dropout: The share of features that training drops from the embeddings, and after each layer.
        init_std: The standard deviation of the first values of every matrix and embedding.

    Raises:
        ValueError: A field is out of range.

    >>> LSTMConfig()
    LSTMConfig(num_layers=1, hidden_size=64, dropout=0.1, init_std=0.1)
    """

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "LSTM":
        return LSTM(self, num_tokens, num_tokens, rngs)

    def layout(self, longest: int) -> Layout:
        # The longest of 32 geometric strings is about an eighth of their sum, so six rows mostly end together.
        return Layout(6, PACKED_ROW(longest + 1), packed=True)


class _State(NamedTuple):
    hidden: Float[Array, "*layers rows size"]
    cell: Float[Array, "*layers rows size"]


class _Layer(nnx.Module):
    def __init__(self, config: LSTMConfig, rngs: nnx.Rngs) -> None:
        size, std = config.hidden_size, config.init_std
        self.rate = config.dropout
        self.input = Linear(size, 4 * size, std, rngs)
        self.input.bias[...] = jnp.repeat(jnp.float32([0, 1, 0, 0]), size)  # The forget gate starts mostly open.
        self.recurrent = nnx.Param(nnx.initializers.normal(std)(rngs.params(), (size, 4 * size), jnp.float32))

    def __call__(self, x: Features, positions: Array, dropout: Dropout, index: Array, state: _State) -> tuple:
        goes_on = (positions > 0)[..., None].astype(jnp.float32)
        state, x = _recur(self.recurrent[...], state, self.input(x), goes_on)
        return dropout(x, self.rate, index + 1), state


class LSTM(Stack):
    """Its layers take `[time, row]`, the order in which they loop."""

    layer = _Layer
    ends_with_norm = False

    def __call__(self, tokens: Places, positions: Places, dropout: Dropout) -> Float[Array, "rows width tokens"]:
        """Reads the rows a stretch at a time, and skips the stretches that are all padding."""
        rows, width = tokens.shape
        length = math.gcd(width, _STRETCH)

        def skip(state: _State, *_: Any) -> tuple[_State, Array]:
            return state, jnp.zeros((length, rows, self.embed.num_embeddings), jnp.float32)

        def stretch(state: _State, inputs: tuple[Array, Array, Dropout]) -> tuple[_State, Array]:
            # Reading again in the backward pass is faster than keeping the gates of the whole width.
            return lax.cond(batch_max(inputs[1].max()) >= 0, jax.checkpoint(self._read), skip, state, *inputs)

        stretches = jax.tree.map(lambda x: x.T.reshape(-1, length, rows), (tokens, positions, dropout))
        _, logits = lax.scan(stretch, self.start(rows, width), stretches)
        return logits.reshape(width, rows, -1).swapaxes(0, 1)

    def hidden_states(self, tokens: Places, positions: Places) -> Float[Array, "layers rows width size"]:
        x, state = self.embedded(tokens.T), self.start(*tokens.shape)
        return self.through(x, positions.T, Dropout(), state).outputs.swapaxes(1, 2)

    def start(self, rows: int, width: int) -> _State:
        zeros = jnp.zeros((self.config.num_layers, rows, self.config.hidden_size), jnp.float32)
        return _State(zeros, zeros)

    def step(
        self, state: _State, tokens: Int[Array, " rows"], position: Int[Array, ""]
    ) -> tuple[_State, Float[Array, "rows tokens"]]:
        """Read one more token in each row."""
        state, logits = self._read(state, tokens[None], jnp.full_like(tokens, position)[None], Dropout())
        return state, logits[0]

    def _read(
        self, state: _State, tokens: Int[Array, "time rows"], positions: Int[Array, "time rows"], dropout: Dropout
    ) -> tuple[_State, Float[Array, "time rows tokens"]]:
        x, _, state = self.through(self.embedded(tokens), positions, dropout, state)
        return state, self.output(x)


def _gates(inputs: Float[Array, "rows 4*size"]) -> Float[Array, "rows 4*size"]:
    """In PyTorch's order: write, keep, new and show. A sigmoid is a scaled tanh, so one pass does all four."""
    scale = np.repeat(np.array([[0.5, 0.5, 1, 0.5]], np.float32), inputs.shape[1] // 4, 1)
    return jnp.tanh(scale * inputs) * scale + (1 - scale)


@jax.custom_vjp
def _recur(
    weights: Float[Array, "size 4*size"],
    state: _State,
    inputs: Float[Array, "time rows 4*size"],
    goes_on: Float[Array, "time rows 1"],
) -> tuple[_State, Float[Array, "time rows size"]]:
    """One layer over time, forgetting all where `goes_on` is 0.

    Its derivative is written out so that only what must wait for the step before is inside the loop.
    """
    return _forward(weights, state, inputs, goes_on)[0]


def _forward(weights: Array, state: _State, inputs: Array, goes_on: Array) -> tuple[tuple[_State, Array], tuple]:
    def step(state: _State, each: tuple[Array, Array]) -> tuple[_State, Any]:
        inputs, goes_on = each
        gates = _gates(inputs + (goes_on * state.hidden) @ weights)
        write, keep, new, show = jnp.split(gates, 4, -1)
        cell = goes_on * keep * state.cell + write * new
        state = _State(show * jnp.tanh(cell), cell)
        return state, (gates, state)

    end, (gates, states) = lax.scan(step, state, (inputs, goes_on))
    return (end, states.hidden), (weights, state, gates, states, goes_on)


def _backward(saved: tuple, cotangents: tuple[_State, Array]) -> tuple[Array, _State, Array, None]:
    (weights, start, gates, states, goes_on), (d_state, d_outputs) = saved, cotangents
    before = jax.tree.map(lambda first, rest: goes_on * jnp.concatenate([first[None], rest[:-1]]), start, states)
    write, keep, new, show = jnp.split(gates, 4, -1)
    shown = jnp.tanh(states.cell)
    # How each gate's input moves the cell or, for the last, the output.
    slopes = new * write * (1 - write), before.cell * keep * (1 - keep), write * (1 - new**2), shown * show * (1 - show)
    is_show, transposed = (np.arange(4) == 3)[None, :, None], weights.T

    def step(d_state: _State, each: tuple[Array, ...]) -> tuple[_State, Array]:
        slopes, to_cell, keep, goes_on, d_output = each
        d_hidden = d_state.hidden + d_output
        d_cell = d_state.cell + d_hidden * to_cell
        d_gates = (slopes * jnp.where(is_show, d_hidden[:, None], d_cell[:, None])).reshape(len(d_cell), -1)
        return _State(goes_on * (d_gates @ transposed), goes_on * keep * d_cell), d_gates

    each = jnp.stack(slopes, 2), show * (1 - shown**2), keep, goes_on, d_outputs
    d_state, d_gates = lax.scan(step, d_state, each, reverse=True)
    d_weights = outer_sum(lax.collapse(before.hidden, 0, 2), lax.collapse(d_gates, 0, 2))
    return d_weights, d_state, d_gates, None


_recur.defvjp(_forward, _backward)
