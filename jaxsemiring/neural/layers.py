"""The parts that networks are made of."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxsemiring.neural.dropout import Dropout

Features = Float[Array, "*tokens size"]
Places = Int[Array, "#rows width"]


class Linear(nnx.Module):
    """`nnx.Linear`, in a form whose derivative XLA compiles well. It has no forward-mode derivative."""

    def __init__(self, inputs: int, outputs: int, std: float, rngs: nnx.Rngs) -> None:
        """Weights drawn from a normal distribution, and biases of zero."""
        self.kernel = nnx.Param(std * jax.random.normal(rngs.params(), (inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: Features, norm: Any = None) -> Features:
        """With an `nnx.LayerNorm`, `self(norm(x))`. Its scale and bias go into the weights, where they cost nothing."""
        rows, kernel, bias = x.reshape(-1, x.shape[-1]), self.kernel[...], self.bias[...]
        if norm is not None:
            rows -= rows.mean(1, keepdims=True)
            rows *= jax.lax.rsqrt(jnp.square(rows).mean(1, keepdims=True) + norm.epsilon)
            kernel, bias = norm.scale[...][:, None] * kernel, bias + norm.bias[...] @ kernel
        return (_product(rows, kernel) + bias[None]).reshape(*x.shape[:-1], -1)


def outer_sum(first: Float[Array, "rows m"], second: Float[Array, "rows n"]) -> Float[Array, "m n"]:
    """`first.T @ second`. XLA's fast product on a CPU wants the transpose made, so the narrower one is."""
    if first.shape[1] > second.shape[1]:
        return jax.lax.optimization_barrier(outer_sum(second, first)).T
    return jax.lax.optimization_barrier(first.T) @ second


@jax.custom_vjp
def _product(rows: Float[Array, "rows m"], kernel: Float[Array, "m n"]) -> Float[Array, "rows n"]:
    return rows @ kernel


_product.defvjp(lambda *both: (_product(*both), both), lambda both, d: (d @ both[1].T, outer_sum(both[0], d)))


def sinusoids(positions: Int[Array, "*tokens"], size: int) -> Features:
    """The position code of Vaswani et al. (2017), which has no longest string."""
    features = np.arange(size).reshape((1,) * positions.ndim + (size,))
    rates, phases = 1e4 ** (-(features // 2 * 2) / size), features % 2 * np.pi / 2
    return jnp.sin(positions[..., None] * rates.astype(np.float32) + phases.astype(np.float32))


class Pass(NamedTuple):
    """What comes of stacked layers. A program that does not use `outputs` does not keep them."""

    last: Features
    outputs: Float[Array, "layers *tokens size"]
    states: Any


class Stack(nnx.Module):
    """Embeddings, like layers, and an output layer. The layers are one module, whose parameters have a leading axis."""

    layer: ClassVar[Callable[..., nnx.Module]]
    """Made from the config, and called as `x, state = layer(x, context, dropout, index, state)`."""
    ends_with_norm = True

    def __init__(self, config: Any, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        size, std = config.hidden_size, config.init_std
        self.config = config
        self.embed = nnx.Embed(inputs, size, embedding_init=nnx.initializers.normal(std), rngs=rngs)
        keys = jax.random.split(rngs.params(), config.num_layers)
        self.layers = jax.vmap(lambda key: type(self).layer(config, nnx.Rngs(key)))(keys)
        self.norm = nnx.LayerNorm(size, rngs=rngs) if self.ends_with_norm else None
        self.output = Linear(size, outputs, std, rngs)

    def embedded(self, tokens: Int[Array, "*tokens"]) -> Features:
        # Unscaled, hardly any of the input would get through six layers of small weights.
        return self.embed(tokens) * math.sqrt(self.config.hidden_size)

    def through(self, x: Features, context: Array, dropout: Dropout, states: Any = None) -> Pass:
        """Apply the layers in turn, compiling one. Without `states`, nothing has been read before."""

        def step(x: Features, each: tuple[Any, Array, Any]) -> tuple[Features, Any]:
            layer, index, state = each
            x, state = layer(x, context, dropout, index, state)
            return x, (x, state)

        indices = jnp.arange(self.config.num_layers, dtype=jnp.int32)
        last, (outputs, states) = jax.lax.scan(step, dropout(x, self.config.dropout), (self.layers, indices, states))
        return Pass(last, outputs, states)

    def logits(self, x: Features, context: Array, dropout: Dropout) -> Float[Array, "*tokens outputs"]:
        return self.output(self.through(x, context, dropout).last, self.norm)


class CausalStack(Stack):
    """A language model whose layers take the positions as their context. A subclass gives the `start` for `step`."""

    def __call__(self, tokens: Places, positions: Places, dropout: Dropout) -> Float[Array, "rows width tokens"]:
        return self.logits(self.inputs(tokens, positions), positions, dropout)

    def hidden_states(self, tokens: Places, positions: Places) -> Float[Array, "layers rows width size"]:
        return self.through(self.inputs(tokens, positions), positions, Dropout()).outputs

    def step(self, states: Any, tokens: Int[Array, " rows"], position: Array) -> tuple[Any, Array]:
        """Read one more token in each row, and give the new states and the logits."""
        positions = position[None, None]
        x, _, states = self.through(self.inputs(tokens[:, None], positions), positions, Dropout(), states)
        return states, self.output(x[:, 0], self.norm)

    def inputs(self, tokens: Places, positions: Places) -> Features:
        return self.embedded(tokens)
