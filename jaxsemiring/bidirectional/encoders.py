"""Encoders: complete deterministic automata that read from right to left, and tag each letter with what follows it.

Here an encoder's arc `state * len(alphabet) + label` leaves that state on that label, so its targets are a table.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.graphs import Flags, only, reachable, require_room
from jaxsemiring.automata.named import matching_block
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.strings.text import Text, lanes_for

Table = Int[np.ndarray, "states symbols"]


def from_table(table: Table, alphabet: Alphabet, start: int = 0) -> Automaton:
    """The complete deterministic machine with these targets. Every state is final."""
    source, label = np.indices(table.shape, np.int32).reshape(2, -1)
    arcs, everywhere = np.ones(table.size, bool), np.ones(len(table), bool)
    arrays = [source, table.ravel().astype(np.int32), label, arcs, arcs, only(start, len(table)), everywhere]
    fields: list = [*jax.device_put(arrays), alphabet, len(table), False, Boolean()]
    return Automaton(*fields)


def table_of(encoder: Automaton) -> tuple[Int[Array, "states symbols"], Int[Array, ""]]:
    """The targets and the start of a machine that `from_table` made. They are NumPy's if its arrays are."""
    return encoder.target.reshape(encoder.num_states, len(encoder.alphabet)), encoder.initial.argmax().astype("int32")


def reached(table: Table, start: int) -> Flags:
    return reachable(np.arange(len(table)).repeat(table.shape[1]), table.ravel(), only(start, len(table)))


def checked(encoder: Automaton, alphabet: Alphabet) -> Automaton:
    """A user's encoder as `from_table` lays it out, with its own state numbers. Its final weights do not matter."""
    given = host.with_alphabet(host.support(host.to_host(encoder, "an encoder")), alphabet)
    live, starts = given.present & given.weights, np.flatnonzero(given.initial)
    if len(starts) != 1 or np.any(given.label[live] == EPSILON):
        raise ValueError("an encoder must be deterministic, with one initial state and no epsilons; use determinize")
    require_room(given.num_states * len(alphabet))
    table, arcs = np.full((2, given.num_states, len(alphabet)), [[[starts[0]]], [[0]]])
    table[given.source[live], given.label[live]] = given.target[live]
    np.add.at(arcs, (given.source[live], given.label[live]), 1)
    for state, label in np.argwhere((arcs != 1) & reached(table, starts[0])[:, None])[:1]:
        raise ValueError(
            f"an encoder must be complete and deterministic, but state {state} has {arcs[state, label]} arcs for "
            f"{alphabet[label]!r}; give each state one arc for each symbol, to a dead state if need be"
        )
    return from_table(table, alphabet, starts[0])


def family_encoder(n: int) -> Automaton:
    """The encoder of 2 n + 5 states for `named("p-family", n=n)`. It checks the last letter against its partner.

    >>> family_encoder(12)
    Automaton(29 states, 58 arcs, 2 symbols, Boolean())
    """
    block, matched, dead = matching_block(n, 0, 1.0), 2 * n + 3, 2 * n + 4
    table, alphabet = np.full((dead + 1, 2), dead), Alphabet("01")
    table[matched] = matched
    for source, target, bit, _ in block:
        table[source, alphabet.id_of(str(bit))] = target
    return from_table(table, alphabet)


@functools.partial(jax.jit, static_argnames="width")
def tags(table: Int[Array, "states symbols"], start: Array, text: Text, width: int | None) -> Int[Array, " size"]:
    """For each letter of the text, the state reached on the letters after it in its string. O(1) a letter.

    The text is cut into lanes that are read side by side. Each begins `width` letters early, past its last string.
    """
    size = len(text.labels)
    if not table.size:
        return jnp.full(size, start)
    is_last = jnp.zeros(size, bool).at[jnp.cumsum(text.lengths) - 1].set(True)
    lanes = lanes_for(size, width)
    span, run_up = -(-size // lanes), width if width and lanes > 1 else 0
    places = jnp.minimum(jnp.arange(span + run_up)[:, None] + span * jnp.arange(lanes)[None], size - 1)

    def step(states: Array, letters: tuple[Array, Array]) -> tuple[Array, Array]:
        states = jnp.where(letters[1], start, states)
        return table[states, jnp.maximum(letters[0], 0)], states

    _, found = lax.scan(step, jnp.full(lanes, start, table.dtype), (text.labels[places], is_last[places]), reverse=True)
    return found[:span].T.ravel()[:size]
