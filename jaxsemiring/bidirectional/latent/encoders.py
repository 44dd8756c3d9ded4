"""Encoders: complete deterministic automata that read from right to left, and tag each letter with what follows it.

Here an encoder's arc `state * len(alphabet) + label` leaves that state on that label, so its targets are a table.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.build.named import matching_block
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.host import acceptor
from jaxsemiring.graphs.arrays import Flags, only, require_room
from jaxsemiring.graphs.search import reachable
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import on_host
from jaxsemiring.reading.scan import firsts_of, lanes_for, scan
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.strings.text import Text

Targets = Int[np.ndarray, "states symbols"]
"""A complete deterministic automaton, as the state that each state and symbol lead to."""


def from_table(table: Targets, alphabet: Alphabet, start: int = 0) -> Automaton:
    """The complete deterministic machine with these targets. Every state is final."""
    source, label = np.indices(table.shape).reshape(2, -1)
    every_state = np.ones(len(table), bool)
    return host.to_device(acceptor(source, table.ravel(), label, only(start, len(table)), every_state, alphabet))


def table_of(encoder: Automaton) -> tuple[Int[Any, "states symbols"], Int[Any, ""]]:
    """The targets and the start of a machine that `from_table` made. A concrete one gives NumPy's arrays."""
    target, initial = on_host((encoder.target, encoder.initial))
    return target.reshape(encoder.num_states, len(encoder.alphabet)), initial.argmax().astype(np.int32)


def reached(table: Targets, start: int) -> Flags:
    """The states that some string leads to."""
    num_states, num_symbols = table.shape
    source = np.arange(num_states).repeat(num_symbols)
    return reachable(source, table.ravel(), only(start, num_states))


def checked(encoder: Automaton, alphabet: Alphabet) -> Automaton:
    """A user's encoder as `from_table` lays it out, with its own state numbers. Its final weights do not matter."""
    given = host.support(host.to_host(encoder, "an encoder"))
    given = host.with_alphabet(given, alphabet)
    live = given.present & given.weights
    source, target, label = given.source[live], given.target[live], given.label[live]
    starts = np.flatnonzero(given.initial)
    if len(starts) != 1 or np.any(label == EPSILON):
        raise ValueError("an encoder must be deterministic, with one initial state and no epsilons; use determinize")

    start, shape = starts[0], (given.num_states, len(alphabet))
    require_room(given.num_states * len(alphabet))
    table = np.full(shape, start)  # A missing arc then reaches no new state.
    table[source, label] = target
    num_arcs = np.zeros(shape, int)
    np.add.at(num_arcs, (source, label), 1)

    # A state that no string leads to may have any arcs.
    faults = np.argwhere((num_arcs != 1) & reached(table, start)[:, None])
    if len(faults):
        state, symbol = faults[0]
        raise ValueError(
            f"an encoder must be complete and deterministic, but state {state} has {num_arcs[state, symbol]} arcs for "
            f"{alphabet[symbol]!r}; give each state one arc for each symbol, to a dead state if need be"
        )
    return from_table(table, alphabet, start)


def family_encoder(n: int) -> Automaton:
    """The small encoder for `named("p-family", n=n)`, from section 4.3 of Shopov and Gerdjikov.

    It remembers the last letter, counts n more, and checks that the next one is the same.

    Args:
        n: How many letters stand between the last one and its partner.

    Returns:
        A complete deterministic Boolean machine of 2 n + 5 states over `0` and `1`, for `decompose`.

    Raises:
        ValueError: `n` is not a whole number in the family's range.

    >>> family_encoder(12)
    Automaton(29 states, 58 arcs, 2 symbols, Boolean())
    """
    block = matching_block(n, 0, 1.0)
    alphabet = Alphabet("01")
    matched, dead = 2 * n + 3, 2 * n + 4
    table = np.full((dead + 1, len(alphabet)), dead)
    table[matched] = matched  # Once the two letters agree, anything may come before them.
    for source, target, bit, _ in block:
        table[source, alphabet.id_of(str(bit))] = target
    return from_table(table, alphabet)


@program(hot=True, static_argnames="width")
def tags(table: Int[Array, "states symbols"], start: Array, text: Text, width: int | None) -> Int[Array, " size"]:
    """For each letter of the text, the state reached on the letters after it in its string. O(1) per letter."""
    if not table.size:  # An empty alphabet leaves nothing to look up.
        return jnp.full(len(text.labels), start)

    def step(state: Array, label: Array) -> tuple[Array, Array]:
        # An unknown symbol makes its string impossible whatever the tags are, so any arc will do for it.
        return table[state, jnp.maximum(label, 0)], state

    size, used = len(text.labels), jnp.sum(text.lengths)
    mirrored, is_last = used - 1 - jnp.arange(size), firsts_of(text.lengths[::-1], size)
    return scan(
        step, start.astype(table.dtype), text.labels[mirrored], is_last, used, lanes_for(size, width, text), mirrored
    )
