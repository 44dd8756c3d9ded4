"""Drawing strings from a network."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxsemiring.neural.dropout import Dropout
from jaxsemiring.neural.predict import Predictor
from jaxsemiring.numerics.programs import program
from jaxsemiring.status import Status, first_failure

_FAILURES_A_STRING = 100


class _Draw(NamedTuple):
    memory: Any
    """What the network has read."""
    symbols: Int[Array, "lanes width"]
    """From the marker on."""
    lengths: Int[Array, " lanes"]
    """-1 until the string has ended."""
    steps: Int[Array, ""]
    failures: Int[Array, ""]
    sound: Bool[Array, ""]


class _Rereading(NamedTuple):
    """`start` and `step` for a network that has neither. It reads each prefix anew."""

    network: Any

    def start(self, rows: int, width: int) -> Array:
        return jnp.zeros((rows, width), jnp.int32)

    def step(self, read: Array, tokens: Array, position: Array) -> tuple[Array, Array]:
        read, places = read.at[:, position].set(tokens), lax.broadcasted_iota(jnp.int32, read.shape, 1)
        return read, self.network(read, jnp.where(places <= position, places, -1), Dropout())[:, position]


@program(hot=True, static_argnums=0)
def draw(
    shape: tuple[int, int], predictor: Predictor, key: PRNGKeyArray, first: Array, count: Array, longest: Array
) -> tuple[Int[Array, "lanes width"], Int[Array, " lanes"], Int[Array, ""]]:
    """Strings `first` onwards of `count`, their lengths, and a status.

    One that passes `longest` symbols starts again. If hardly any ends in time, that is `INFEASIBLE`.
    """
    lanes, width = shape
    reader, marker = predictor.module, predictor.marker
    reader = reader if hasattr(reader, "start") and hasattr(reader, "step") else _Rereading(reader)
    numbers = first + jnp.arange(lanes, dtype=jnp.int32)
    keys, wanted = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers), numbers < count

    def step(state: _Draw) -> _Draw:
        position, active = state.steps % (longest + 1), state.lengths < 0
        memory, logits = reader.step(state.memory, state.symbols[:, position], position)
        logits = predictor.config.restricted_logits(logits, state.symbols[:, position])
        step_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, state.steps)
        drawn = jax.vmap(jax.random.categorical)(step_keys, logits.astype(jnp.float32)).astype(jnp.int32)
        ends = active & (drawn == marker)
        return _Draw(
            memory,
            state.symbols.at[:, position + 1].set(jnp.where(active, drawn, state.symbols[:, position + 1])),
            jnp.where(ends, position, state.lengths),
            state.steps + 1,
            state.failures + jnp.sum(active & ~ends & (position == longest), dtype=jnp.int32),
            state.sound & jnp.all(jnp.isfinite(logits.max(1)) | ~active),
        )

    def goes_on(state: _Draw) -> Array:
        allowed = _FAILURES_A_STRING * (jnp.sum(wanted & (state.lengths >= 0)) + 10)
        return jnp.any(state.lengths < 0) & state.sound & (state.failures < allowed)

    symbols, lengths = jnp.full((lanes, width + 1), marker, jnp.int32), -wanted.astype(jnp.int32)
    start = _Draw(reader.start(lanes, width), symbols, lengths, jnp.int32(0), jnp.int32(0), jnp.bool(True))
    with jax.default_matmul_precision("highest"):
        end = lax.while_loop(goes_on, step, start)
    status = first_failure(0, (~end.sound, Status.INVALID), (jnp.any(end.lengths < 0), Status.INFEASIBLE))
    return end.symbols[:, 1:], end.lengths, status
