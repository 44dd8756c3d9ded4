"""Laying strings into the rows that a network reads."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxsemiring.neural.config import Layout
from jaxsemiring.numerics.sizes import NETWORK_STRINGS, NETWORK_TOKENS, power_of_four
from jaxsemiring.numerics.staging import batch_max, numpy_for, on_host, padded
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import Tokens, tokens_of
from jaxsemiring.strings.translation import readable

Carry = TypeVar("Carry")


class Examples(NamedTuple):
    """A corpus in a network's alphabet, in arrays of rounded sizes."""

    tokens: Tokens
    sizes: Int[Array, " strings"]
    """How many tokens each string has, and 0 after the last."""
    status: Int[Array, ""]

    @property
    def num_strings(self) -> Int[Array, ""]:
        return jnp.sum(self.sizes > 0, dtype=jnp.int32)

    def sizes_of(self, chosen: Int[Array, " batch"]) -> Int[Array, " batch"]:
        """Numbers past the last string have size 0."""
        return self.sizes.at[chosen].get(mode="fill", fill_value=0)


def examples_of(corpora: list[Corpus], alphabet: Alphabet, longest: int) -> Examples:
    """Corpora of any sizes, along a leading axis. A traced batch is the only item of its list."""
    if corpora[0].lengths.ndim > 1:
        nested = jax.vmap(lambda corpus: examples_of([corpus], alphabet, longest))(corpora[0])
        return jax.tree.map(lambda leaf: leaf[:, 0], nested)
    corpora = [on_host(readable(corpus, alphabet, longest)) for corpus in corpora]
    texts = [tokens_of(corpus, alphabet) for corpus in corpora]
    capacity = power_of_four(NETWORK_TOKENS(max(map(len, texts))))
    strings = power_of_four(NETWORK_STRINGS(max(map(len, corpora))))
    each = [
        Examples(padded(tokens, capacity, -1), padded(corpus.lengths.astype(np.int32) + 1, strings, 0), corpus.status)
        for tokens, corpus in zip(texts, corpora, strict=True)
    ]
    return jax.tree.map(lambda *leaves: numpy_for(leaves).stack(leaves), *each)


class Rows(NamedTuple):
    """Strings as a network reads them. The marker is the token after the alphabet's last."""

    tokens: Int[Array, "rows width"]
    """For each string the marker, and then its symbols."""
    targets: Int[Array, "rows width"]
    """For each string its symbols, and then the marker."""
    positions: Int[Array, "rows width"]
    """From 0 in each string, and -1 in padding."""
    ids: Int[Array, "rows width"]
    """Each place's number in the whole text, whatever the layout, and -1 in padding."""

    @classmethod
    def of(cls, tokens: Tokens, ids: Array, positions: Array, marker: int) -> "Rows":
        """The tokens at these places, wherever the position is not -1."""
        tokens, used = jnp.asarray(tokens), positions >= 0
        inputs = jnp.where(positions > 0, tokens[ids - 1], marker)
        return cls(inputs, jnp.where(used, tokens[ids], marker), positions, jnp.where(used, ids, -1))


def fold_rows(
    visit: Callable[[Carry, Rows], Carry],
    carry: Carry,
    text: Examples,
    chosen: Int[Array, " batch"],
    layout: Layout,
    marker: int,
) -> Carry:
    """Visit the chosen strings, each once and whole, in as many turns as they need. Numbers past the last are skipped.

    In a turn the strings that still wait go, longest first, each to the emptiest row if it fits there.
    """
    sizes = text.sizes_of(chosen)
    order = jnp.argsort(-sizes)
    chosen, sizes = chosen[order], sizes[order]
    first_ids = (jnp.cumsum(text.sizes) - text.sizes)[chosen]
    room = layout.width

    def place(filled: Array, size: Array) -> tuple[Array, Array]:
        row = jnp.argmin(filled).astype(jnp.int32)
        fits = (size > 0) & (filled[row] + size <= room) & (layout.packed | (filled[row] == 0))
        return filled.at[row].add(jnp.where(fits, size, 0)), jnp.where(fits, row * room + filled[row], -1)

    def turn(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        waiting, carry = state
        _, starts = lax.scan(place, jnp.zeros(layout.rows, jnp.int32), waiting)
        offsets = jnp.arange(layout.rows * room, dtype=jnp.int32)[:, None] - starts[None]
        inside = (starts >= 0)[None] & (offsets >= 0) & (offsets < sizes[None])
        positions = jnp.where(inside.any(1), jnp.sum(offsets * inside, 1, jnp.int32), -1)
        rows = Rows.of(text.tokens, first_ids[inside.argmax(1)] + positions, positions, marker)
        return jnp.where(starts < 0, waiting, 0), visit(carry, jax.tree.map(lambda x: x.reshape(-1, room), rows))

    return lax.while_loop(lambda state: batch_max(state[0].max()) > 0, turn, (sizes, carry))[1]


def fold_tokens(
    visit: Callable[[Carry, Rows], Carry], carry: Carry, tokens: Tokens, longest: Array, layout: Layout, marker: int
) -> Carry:
    """Visit all strings of a text, each once and whole, in their own order. None may have over `longest` symbols.

    A row takes strings for as long as the next one fits. Unlike in `fold_rows`, no step is taken for each string, so a
    turn may have thousands of rows.
    """
    places, total = jnp.arange(len(tokens) + 1, dtype=jnp.int32), jnp.sum(tokens >= 0, dtype=jnp.int32)
    starts = lax.cummax(jnp.where(jnp.append(marker, tokens) == marker, places, 0))
    if layout.packed:
        # A short text is spread over all rows of a turn, since a network may skip the padding at their ends.
        room = jnp.minimum(layout.width, longest + 1 + total // layout.rows)
        next_row = starts[jnp.minimum(places + room, total)]
        most_rows = 2 * len(tokens) // layout.width + layout.rows + 1  # Any two rows together are more than full.
    else:
        next_row = lax.cummin(jnp.where(jnp.append(tokens, -1) == marker, places + 1, total), reverse=True)
        most_rows = len(tokens)
    bounds = _orbit(next_row, (most_rows // layout.rows + 1) * layout.rows + 1)
    turns = -(-jnp.sum(bounds[:-1] < bounds[1:], dtype=jnp.int32) // layout.rows)

    def turn(index: Array, carry: Carry) -> Carry:
        edges = lax.dynamic_slice_in_dim(bounds, index * layout.rows, layout.rows + 1)
        ids = edges[:-1, None] + jnp.arange(layout.width, dtype=jnp.int32)[None]
        positions = jnp.where(ids < edges[1:, None], ids - starts[ids], -1)
        return visit(carry, Rows.of(tokens, ids, positions, marker))

    return lax.fori_loop(jnp.int32(0), batch_max(turns), turn, carry)


def _orbit(step: Int[Array, " places"], count: int) -> Int[Array, " count"]:
    """0, step[0], step[step[0]] and so on, in log(count) rounds, by pointer jumping (Hillis and Steele, 1986)."""
    wanted = jnp.arange(count, dtype=jnp.int32)

    def jump(bit: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, stride = state
        return jnp.where(wanted >> bit & 1, stride[reached], reached), stride[stride]

    return lax.fori_loop(0, count.bit_length(), jump, (jnp.zeros_like(wanted), step))[0]
