"""A back-off machine as a table, whose cells are found by following its back-off arcs and are never written out."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxsemiring.automata.automaton import Params
from jaxsemiring.automata.backoff.follow import Follower
from jaxsemiring.evaluation.table import Predictions
from jaxsemiring.numerics.staging import padded
from jaxsemiring.semirings.log import Log

_STOP, _FORBIDDEN = -2, -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Followed:
    """A `Reader` for a machine that is deterministic but for its back-off arcs.

    A move is the arc that finally reads a symbol. Two more come last: stopping, and whatever is forbidden.
    """

    guide: Follower
    logs: Params
    """The pushed weights, as logarithms."""
    target: Int[Array, " moves"]
    start: Int[Array, ""]
    end: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, guide: Follower, logs: Params, end: int) -> "Followed":
        start, dead = jnp.argmax(logs.initial).astype(jnp.int32), jnp.int32(len(logs.final))
        return cls(guide, logs, jnp.append(guide.target, jnp.stack([start, dead])), start, end)

    @property
    def num_states(self) -> int:
        """The last is dead."""
        return len(self.logs.final) + 1

    def find(self, state: Int[Array, "*shape"], label: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """The move that reads a label in a state. Costs O(1) for each back-off arc in a row."""
        reading = self.guide.read(Log(), self.logs.weights, self._as_followed(state), label)
        return self._moves(reading.arc, reading.weight, label)

    def predictions(self, states: Int[Array, " rows"]) -> Predictions:
        """What may follow in each of some states. Costs a `find` for each symbol."""
        states, labels = self._as_followed(states), jnp.arange(self.end + 1, dtype=jnp.int32)[None]
        reading = self.guide.read(Log(), self.logs.weights, states[:, None], labels)
        stopping = self.guide.stop(Log(), self.logs, states)
        log_probs = jnp.where(labels == self.end, stopping[:, None], reading.weight)
        return Predictions(self._moves(reading.arc, log_probs, labels), log_probs)

    def _as_followed(self, state: Array) -> Array:
        return jnp.where(state == self.num_states - 1, -1, state)

    def _moves(self, arc: Array, log_prob: Array, label: Array) -> Array:
        move = jnp.where(log_prob > -jnp.inf, arc, len(self.target) + _FORBIDDEN)
        return jnp.where(label == self.end, len(self.target) + _STOP, move)


def padded_guide(guide: Follower, num_states: int, num_arcs: int) -> Follower:
    """The same for a machine with useless states and absent arcs at its end."""
    return dataclasses.replace(
        guide,
        target=padded(guide.target, num_arcs, 0),
        backoff=padded(guide.backoff, num_states, -1),
        backs_off_to_stop=padded(guide.backs_off_to_stop, num_states, False),
    )
