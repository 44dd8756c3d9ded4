"""A machine as a table from (state, symbol) to its move, and the walk of a corpus through it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.events.events import Moves
from jaxsemiring.numerics.staging import batch_max, is_concrete, padded
from jaxsemiring.strings.alphabet import EPSILON, UNKNOWN, Alphabet, translation
from jaxsemiring.strings.corpus import Corpus

_MOST_DENSE_CELLS = 1 << 22
_LANES, _SPAN = 128, 512


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table:
    """The moves are the machine's arcs, then a stop for each state, then a forbidden move for each label.

    The labels are the symbols, then `end`, then one for an unknown symbol. Forbidden moves lead to a last, dead state,
    and every stop leads back to the start, so that strings can be read end to end.
    """

    moves: Moves
    target: Int[Array, " moves"]
    log_prob: Float[Array, " moves"]
    start: Int[Array, ""]
    deterministic: Bool[Array, ""]
    """If it is false, all that `find` promises is a move with the right label."""
    index: Int[Array, "states labels"] | Int[Array, " moves"]
    """The move of each state and label, or if that is too large, the moves sorted by the two."""
    num_states: int = dataclasses.field(metadata={"static": True})
    end: int = dataclasses.field(metadata={"static": True})

    def forbidden(self, label: Any) -> Any:
        return len(self.target) - (self.end + 2) + label

    def find(self, state: Int[Array, "*shape"], label: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """The move that reads a label in a state, in O(1), or O(log arcs) in a large table."""
        if self.index.ndim == 2:
            return self.index[state, label]
        state, label = jnp.broadcast_arrays(state, label)
        source, labels, last = self.moves.source[self.index], self.moves.label[self.index], len(self.index) - 1

        def bisect(turn: Array, place: Array) -> Array:
            probe = jnp.minimum(place + (1 << last.bit_length() >> turn + 1), last).astype(place.dtype)
            return jnp.where(
                (source[probe] < state) | (source[probe] == state) & (labels[probe] <= label), probe, place
            )

        place = lax.fori_loop(0, last.bit_length(), bisect, jnp.zeros_like(state))
        return jnp.where((source[place] == state) & (labels[place] == label), self.index[place], self.forbidden(label))


@functools.partial(jax.jit, static_argnames="end")
def tabulate(source: Array, target: Array, label: Array, logs: Params, end: int) -> Table:
    """The table of some arcs over `end` symbols, given log-probabilities. An arc of -inf is as if it were not there."""
    dead, live = len(logs.final), logs.weights > -jnp.inf
    states, labels = jnp.arange(dead + 1, dtype=jnp.int32), jnp.arange(end + 2, dtype=jnp.int32)
    start, reads = jnp.argmax(logs.initial).astype(jnp.int32), live & (label != EPSILON)
    source = jnp.concatenate([jnp.where(reads, source, -1), states, jnp.full_like(labels, -1)])
    label = jnp.concatenate([label, jnp.full_like(states, end), labels])
    target = jnp.concatenate([target, jnp.full_like(states, start), jnp.full_like(labels, dead)])
    log_prob = jnp.concatenate([logs.weights, logs.final, jnp.full(end + 3, -jnp.inf, logs.final.dtype)])
    ids = jnp.arange(len(source), dtype=jnp.int32)
    if len(states) * len(labels) <= _MOST_DENSE_CELLS:
        index = jnp.tile(ids[-len(labels) :], (len(states), 1))
        index = index.at[source, label].set(ids, mode="drop", wrap_negative_indices=False)
    else:
        index = jnp.lexsort((label, source)).astype(jnp.int32)
    moves = Moves(source, label, jnp.where((source >= 0) & (label < end), ids, -1))
    table = Table(moves, target, log_prob, start, jnp.bool(True), index, dead + 1, end)
    alone = jnp.all((source < 0) | (table.find(source, label) == ids))
    return dataclasses.replace(
        table, deterministic=alone & jnp.all(reads == live) & ((logs.initial > -jnp.inf).sum() < 2)
    )


def over(machine: Automaton, alphabet: Alphabet) -> Automaton:
    """The machine with an alphabet that includes its own."""
    if machine.alphabet == alphabet:
        return machine
    label = jnp.asarray(translation(machine.alphabet, alphabet))[machine.label]
    return dataclasses.replace(machine, label=label, alphabet=alphabet)


def labels_of(corpus: Corpus, alphabet: Alphabet) -> Int[np.ndarray, " symbols_and_end"]:
    """A table's label for each of the corpus's symbols. Its filling, -1, becomes `end`."""
    labels = translation(corpus.alphabet, alphabet)
    return np.select([labels == UNKNOWN, labels == EPSILON], [len(alphabet) + 1, len(alphabet)], labels).astype(
        np.int32
    )


def checked_corpus(corpus: Corpus, purpose: str) -> Corpus:
    """The argument, if it is one corpus that was drawn without failure."""
    if not isinstance(corpus, Corpus):
        raise ValueError(f"{purpose} needs a Corpus, but got {corpus!r:.60}; see Corpus.from_strings")
    corpus.require_single(purpose)
    return corpus.check() if is_concrete(corpus) else corpus


def cannot_produce(corpus: Corpus, string: int, position: int) -> InfeasibleError:
    symbols = corpus[string]
    fault = f"read {symbols[position]!r:.40}" if position < len(symbols) else "stop"
    return InfeasibleError(
        f"the machine cannot produce string {string} of the corpus, counting from 0: after {position} symbols it "
        f"cannot {fault}; use a corpus that was sampled from this machine"
    )


def ended(corpus: Corpus, alphabet: Alphabet) -> Int[Any, " tokens"]:
    """The corpus as one text of labels, with `end` after each string. If it is traced, more of them fill its room."""
    labels = labels_of(corpus, alphabet)
    if is_concrete(corpus):
        lengths = np.asarray(corpus.lengths)
        return np.insert(labels.take(np.asarray(corpus.symbols)[: lengths.sum()]), lengths.cumsum(), len(alphabet))
    size = len(corpus.symbols) + len(corpus)
    reads = jnp.ones(size, bool).at[jnp.cumsum(corpus.lengths + 1) - 1].set(False)
    symbols = jnp.append(corpus.symbols, -1)[jnp.where(reads, jnp.cumsum(reads) - 1, -1)]
    return jnp.asarray(labels)[symbols]


def walk(table: Table, text: Int[Any, " tokens"]) -> Int[Any, " tokens"]:
    """The move that reads each token. Blocks of one size let one program read any text."""
    concrete = is_concrete(table, text)
    lanes = _LANES if concrete else min(_LANES, len(text) // _SPAN + 1)
    size = (len(text) // (lanes * _SPAN) + 1) * lanes * _SPAN
    blocks = padded(text, size, table.end).reshape(-1, lanes, _SPAN)
    if not concrete:
        return lax.scan(functools.partial(_walk_block, table), table.start, blocks)[1].ravel()[: len(text)]
    state, found = table.start, []
    for block in blocks:
        state, moves = _walk_block(table, state, block)
        found.append(moves)
    return np.concatenate(found, None, dtype=np.intp)[: len(text)]


@jax.jit
def _walk_block(table: Table, state: Array, block: Int[Array, "lanes span"]) -> tuple[Array, Int[Array, "lanes span"]]:
    """Lanes are read side by side from a guessed state, and again until each begins where the one before it ended.

    A lane forgets its guess at the first `end`, so two passes are usually enough.
    """

    def step(states: Array, labels: Array) -> tuple[Array, Array]:
        moves = table.find(states, labels)
        return table.target[moves], moves

    def read(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        ends, moves = lax.scan(step, carry[0][:-1], labels)
        bounds = jnp.concatenate([state[None], ends])
        return bounds, moves, batch_max(jnp.any(bounds[:-1] != carry[0][:-1]))

    labels = block.T
    guess = jnp.full(len(block) + 1, state), jnp.zeros_like(labels), jnp.bool(True)
    bounds, moves, _ = lax.while_loop(lambda carry: carry[2], read, guess)
    return bounds[-1], moves.T


def require_possible(corpus: Corpus, table: Table, moves: Int[np.ndarray, " tokens"], counts: np.ndarray) -> None:
    """Raise if the corpus, which took each move so many times, took one of probability zero."""
    impossible = np.asarray(table.log_prob) == -np.inf
    if counts[impossible].any():
        token, starts = np.argmax(impossible[moves]), np.cumulative_sum(np.add(corpus.lengths, 1), include_initial=True)
        string = int(starts.searchsorted(token, "right")) - 1
        raise cannot_produce(corpus, string, int(token - starts[string]))
