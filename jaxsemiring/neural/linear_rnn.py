"""A linear RNN: a diagonal recurrence whose decay depends on the input."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from jaxsemiring.neural.config import LayeredConfig
from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.layers import CausalStack, Features, Linear, Places
from jaxsemiring.numerics import device

_State = Float[Array, "*layers rows size"]
_Steps = Float[Array, "rows time size"]


@dataclasses.dataclass(frozen=True)
class LinearRNNConfig(LayeredConfig):
    """A diagonal linear recurrence whose decay depends on the input, as in Mamba (Gu and Dao, 2023).

    A block normalises its input, and from it makes a share `s` in (0, 1), a value `v` and a gate for each unit. Its
    state `h` becomes `decay * h + (1 - s) * v`. The gated states are projected, and added to the residual stream. There
    is no convolution. A string costs O(length), and on an accelerator takes O(log length) steps.

    Args:
        num_layers: How many blocks are stacked.
        hidden_size: The units of each block, and the size of the embeddings and of the residual stream.
        dropout: The share of features that training drops from the embeddings, and from each residual branch.
        init_std: The standard deviation of the first values of every matrix and embedding.
        eigenvalues: With `"positive"` the decay is `s`. With `"signed"` it is `2 * s - 1`, in (-1, 1), so that a unit
            can flip, as parity needs (Grazzi et al., 2025).

    Raises:
        ValueError: A field is out of range.

    >>> LinearRNNConfig()
    LinearRNNConfig(num_layers=2, hidden_size=32, dropout=0.1, init_std=0.1, eigenvalues='signed')
    """

    num_layers: int = 2
    hidden_size: int = 32
    eigenvalues: Literal["signed", "positive"] = "signed"

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "LinearRNN":
        return LinearRNN(self, num_tokens, num_tokens, rngs)


class _Block(nnx.Module):
    def __init__(self, config: LinearRNNConfig, rngs: nnx.Rngs) -> None:
        size, std = config.hidden_size, config.init_std
        self.config = config
        self.norm = nnx.LayerNorm(size, rngs=rngs)
        self.input = Linear(size, 3 * size, std, rngs)
        self.output = Linear(size, size, std, rngs)

    def __call__(
        self, x: Features, positions: Places, dropout: Dropout, index: Array, state: _State | None
    ) -> tuple[Features, _State]:
        share, value, gate = jnp.split(self.input(x, self.norm), 3, -1)
        share = jax.nn.sigmoid(share)
        decay = 2 * share - 1 if self.config.eigenvalues == "signed" else share
        decay = jnp.where((positions > 0)[..., None], decay, 0)  # A decay of 0 forgets the string before.
        states = _recur(jnp.zeros_like(x[:, 0]) if state is None else state, decay, (1 - share) * value)
        return x + dropout(self.output(states * jax.nn.silu(gate)), self.config.dropout, index + 1), states[:, -1]


class LinearRNN(CausalStack):
    layer = _Block

    def start(self, rows: int, width: int) -> _State:
        return jnp.zeros((self.config.num_layers, rows, self.config.hidden_size), jnp.float32)


def _recur(start: _State, decays: _Steps, inputs: _Steps) -> _Steps:
    """Each state of `state = decay * state + input`."""
    if device.is_cpu():

        def step(state: _State, each: tuple[Array, Array]) -> tuple[_State, _State]:
            decay, added = each
            state = decay * state + added
            return state, state

        return lax.scan(step, start, (decays.swapaxes(0, 1), inputs.swapaxes(0, 1)))[1].swapaxes(0, 1)

    # Two such steps make a third, so all prefixes can be composed in parallel (Blelloch, 1990).
    def compose(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return second[0] * first[0], second[0] * first[1] + second[1]

    kept, added = lax.associative_scan(compose, (decays, inputs), axis=1)
    return kept * start[:, None] + added
