"""Reading with a machine that is deterministic but for its back-off arcs, which are followed. A symbol costs O(1)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.reading.base import MachineReader
from jaxsemiring.automata.reading.lookup import ArcIndex
from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.programs import derivatives, program
from jaxsemiring.numerics.staging import held_still, is_concrete, on_host, padded
from jaxsemiring.reading.reader import Reader
from jaxsemiring.reading.scan import Lanes, lanes_for, scan_tokens
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.tokens import Tokens

_USUAL_WIDTH = 256


class Move(NamedTuple):
    """How a symbol is read. If it cannot be, the arc is -1, the target is dead and the weight is zero."""

    arc: Int[Array, "*n"]
    target: Int[Array, "*n"]
    weight: Element
    """That of the back-off arcs taken, times that of the arc."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OnePath(MachineReader):
    """A prefix is in one state, and has a weight. One more state after the machine's own is dead."""

    index: ArcIndex
    backoff: Int[Any, " states+1"] | None = None
    """Each state's back-off arc, or -1."""
    backs_off_to_stop: Bool[Any, " states+1"] | None = None
    height: int = dataclasses.field(default=0, metadata={"static": True})
    """The most back-off arcs in a row."""

    has_small_state = True
    predictions = Reader.predictions  # It has no branches to compare, so it needs no float64.

    @property
    def dead(self) -> int:
        return self.machine.num_states

    @property
    def arcs_per_symbol(self) -> int:
        return self.height + 1

    def start(self) -> tuple[Int[Array, ""], Element]:
        state = jnp.argmax(~self.machine.semiring.is_zero(self.machine.initial)).astype(jnp.int32)
        return state, elements.take(self.machine.initial, state)

    def step(self, state: tuple[Array, Element], symbol: Int[Array, ""]) -> tuple[Array, Element]:
        move = self.move(state[0], symbol)
        return move.target, self.machine.semiring.mul(state[1], move.weight)

    def stop(self, state: tuple[Array, Element]) -> Element:
        return self.machine.semiring.mul(state[1], self._stopping(state[0]))

    def next_log_probs(self, state: tuple[Array, Array]) -> Float[Array, " symbols+1"]:
        return self.moves(self.rescaled(state)[0]).weight

    def rescaled(self, state: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(state[1] == -jnp.inf, self.dead, state[0]), jnp.zeros_like(state[1])

    def move(self, state: Int[Array, "*#n"], label: Int[Array, "*#n"]) -> Move:
        """Read each label in its state, in O(height)."""
        s, target = self.machine.semiring, jnp.asarray(self.machine.target)
        state, label = jnp.broadcast_arrays(jnp.asarray(state, jnp.int32), jnp.asarray(label, jnp.int32))

        def take_an_arc(_: Any, so_far: Move) -> Move:
            here, is_done = so_far.target, so_far.arc >= 0
            own = self.index.find(here, label)
            arc = own if self.backoff is None else jnp.where(own >= 0, own, self.backoff[here])
            moves = ~is_done & (arc >= 0)
            return Move(
                arc=jnp.where(is_done, so_far.arc, own),
                target=jnp.where(moves, target[arc], jnp.where(is_done, here, self.dead)),
                weight=self._times(so_far.weight, arc, moves),
            )

        start = Move(jnp.full_like(state, -1), state, s.ones_like(self.machine.weights, state.shape))
        found = lax.fori_loop(0, self.height + 1, take_an_arc, start) if self.height else take_an_arc(0, start)
        return found._replace(weight=s.masked(found.arc >= 0, found.weight))

    def moves(self, state: Int[Array, ""]) -> Move:
        """That of each symbol, and last of the end, which takes no arc."""
        found = self.move(state, jnp.arange(self.end + 1))
        return found._replace(weight=found.weight.at[self.end].set(self._stopping(state)))

    def states(self, tokens: Tokens, width: Any) -> Int[Any, " tokens"]:
        """The state before each token, if the machine is over `Log`. The `width` may be traced."""
        reader, room = held_still(self), sizes.TOKENS(len(tokens)) if is_concrete(tokens) else len(tokens)
        lanes = lanes_for(room, width if is_concrete(width) else _USUAL_WIDTH)
        lanes = dataclasses.replace(lanes, run_up=np.int32(width) if is_concrete(width) else width.astype(np.int32))
        with derivatives(False):
            return on_host(_states(reader, padded(tokens, room, -1), lanes))[: len(tokens)]

    def _stopping(self, state: Int[Array, ""]) -> Element:
        """The weight of stopping, after whatever back-off that takes."""
        s, final = self.machine.semiring, self.machine.final

        def back_off(_: Array, so_far: tuple[Array, Element]) -> tuple[Array, Element]:
            assert self.backoff is not None
            assert self.backs_off_to_stop is not None
            here, weight = so_far
            arc, moves = self.backoff[here], self.backs_off_to_stop[here]
            return jnp.where(moves, self.machine.target[arc], here), self._times(weight, arc, moves)

        last, weight = state, s.ones_like(final, ())
        if self.height:
            last, weight = lax.fori_loop(0, self.height, back_off, (last, weight))
        return s.mul(weight, s.masked(last != self.dead, elements.take(final, last)))

    def _times(self, product: Element, arc: Array, is_taken: Array) -> Element:
        # An arc that is not taken may be padding, whose weight must not reach a product or its derivative.
        s = self.machine.semiring
        return s.mul(product, elements.where(is_taken, elements.take(self.machine.weights, arc), s.ones_like(product)))


@program(hot=True)
def _states(reader: OnePath, tokens: Tokens, lanes: Lanes) -> Int[Array, " tokens"]:
    def step(state: Array, token: Array) -> tuple[Array, Array]:
        move = reader.move(state, token)
        return reader.rescaled((move.target, move.weight))[0], state

    # To carry the prefix's weight along too would take half as long again.
    return scan_tokens(step, reader.rescaled(reader.start())[0], tokens, reader.end, lanes)
