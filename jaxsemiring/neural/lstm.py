"""A stacked LSTM."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.neural.config import LayeredConfig, Layout
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.layers import Features, embedding, linear, stacked, through
from jaxsemiring.numerics.staging import batch_max, bucket

_STRETCH = 32


@dataclasses.dataclass(frozen=True)
class LSTMConfig(LayeredConfig):
    """Layers of `hidden_size` units on embeddings of that size. Dropout is on the embeddings and after each layer."""

    epochs: ClassVar[int] = 4

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "LSTM":
        return LSTM(self, num_tokens, rngs)

    def layout(self, longest: int) -> Layout:
        # The longest of 32 geometric strings is an eighth of their sum, so eight rows end at about the same place.
        return Layout(8, bucket(longest + 1, 256), packed=True)


class _State(NamedTuple):
    hidden: Float[Array, "*layers rows size"]
    cell: Float[Array, "*layers rows size"]


class _Layer(nnx.Module):
    def __init__(self, size: int, std: float, rngs: nnx.Rngs) -> None:
        self.input = linear(size, 4 * size, std, rngs)
        self.recurrent = nnx.Param(nnx.initializers.normal(std)(rngs.params(), (size, 4 * size), jnp.float32))


class LSTM(nnx.Module):
    def __init__(self, config: LSTMConfig, num_tokens: int, rngs: nnx.Rngs) -> None:
        size, std = config.hidden_size, config.init_std
        self.config = config
        self.embed = embedding(num_tokens, size, std, rngs)
        self.layers = stacked(functools.partial(_Layer, size, std), config.num_layers, rngs)
        self.output = linear(size, num_tokens, std, rngs)

    def __call__(
        self, tokens: Int[Array, "rows width"], positions: Int[Array, "rows width"], dropout: Dropout
    ) -> Float[Array, "rows width tokens"]:
        """Reads the rows a stretch at a time, and skips the stretches that are all padding."""
        rows, width = tokens.shape
        length = math.gcd(width, _STRETCH)

        def skip(state: _State, *_: Any) -> tuple[_State, Array]:
            return state, jnp.zeros((length, rows, self.output.out_features), jnp.float32)

        def stretch(state: _State, inputs: tuple[Array, Array, Dropout]) -> tuple[_State, Array]:
            return lax.cond(batch_max(inputs[1].max()) >= 0, jax.checkpoint(self._read), skip, state, *inputs)

        stretches = jax.tree.map(lambda x: x.T.reshape(-1, length, rows), (tokens, positions, dropout))
        _, logits = lax.scan(stretch, self.start(rows, width), stretches)
        return logits.reshape(width, rows, -1).swapaxes(0, 1)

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
        def apply(layer: _Layer, index: Array, x: Features, state: _State) -> tuple[Features, _State]:
            state, x = _recur(layer.recurrent[...], state, layer.input(x), (positions > 0)[..., None])
            return dropout(x, self.config.dropout, index + 1), state

        x, state = through(self.layers, apply, dropout(self.embed(tokens), self.config.dropout), state)
        return state, self.output(x)


def _cell(gates: Float[Array, "rows 4*size"], cell: Float[Array, "rows size"]) -> _State:
    write, keep, new, show = jnp.split(gates, 4, -1)
    cell = _sigmoid(keep) * cell + _sigmoid(write) * jnp.tanh(new)
    return _State(_sigmoid(show) * jnp.tanh(cell), cell)


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def _carried(state: _State, goes_on: Bool[Array, "rows 1"]) -> _State:
    return jax.tree.map(lambda x: jnp.where(goes_on, x, 0), state)


@jax.custom_vjp
def _recur(
    weights: Float[Array, "size 4*size"],
    state: _State,
    inputs: Float[Array, "time rows 4*size"],
    goes_on: Bool[Array, "time rows 1"],
) -> tuple[_State, Float[Array, "time rows size"]]:
    """One layer over time. Its own derivative takes the weights' gradient in one product, and not in one a step."""
    return _forward(weights, state, inputs, goes_on)[0]


def _forward(weights: Array, state: _State, inputs: Array, goes_on: Array) -> tuple[tuple[_State, Array], tuple]:
    def step(state: _State, each: tuple[Array, Array]) -> tuple[_State, Any]:
        before = _carried(state, each[1])
        gates = each[0] + before.hidden @ weights
        state = _cell(gates, before.cell)
        return state, (state.hidden, gates, before)

    state, (outputs, gates, before) = lax.scan(step, state, (inputs, goes_on))
    return (state, outputs), (weights, gates, before, goes_on)


def _backward(saved: tuple, cotangents: tuple[_State, Array]) -> tuple[Array, _State, Array, None]:
    (weights, gates, before, goes_on), (d_state, d_outputs) = saved, cotangents
    transposed = weights.T

    def step(d_state: _State, each: tuple[Array, ...]) -> tuple[_State, Array]:
        gates, cell, goes_on, d_output = each
        d_gates, d_cell = jax.vjp(_cell, gates, cell)[1](_State(d_state.hidden + d_output, d_state.cell))
        return _carried(_State(d_gates @ transposed, d_cell), goes_on), d_gates

    d_state, d_gates = lax.scan(step, d_state, (gates, before.cell, goes_on, d_outputs), reverse=True)
    return jnp.einsum("trh,trg->hg", before.hidden, d_gates), d_state, d_gates, None


_recur.defvjp(_forward, _backward)
