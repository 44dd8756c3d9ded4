"""Handing a corpus to a model in chunks, and checking what comes back."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.evaluation.prediction import Predictor, predict, rows_of
from jaxsemiring.evaluation.table import cannot_produce, labels_of
from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import bucket, head, is_concrete, padded
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet, translation
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

_MOST_TOKENS = 1 << 13  # Attention over 8 strings of 1,024 symbols holds 34 MB a head.
_MOST_ENTRIES = 1 << 22


class Chunk(NamedTuple):
    places: Int[np.ndarray, " strings"]
    """Where its strings are in the corpus."""
    corpus: Corpus
    """The strings, and then as many empty ones as make a round number."""
    rows: Int[Any, "height positions"]


Model = Callable[[Chunk], Float[Any, "height positions symbols"]]


def united(alphabet: Alphabet, more: Iterable[str]) -> Alphabet:
    """The alphabet, then the symbols that it lacks."""
    extra = [symbol for symbol in more if symbol not in alphabet.ids]
    return Alphabet([*alphabet, *extra]) if extra else alphabet


def translated(corpus: Corpus, alphabet: Alphabet) -> Corpus:
    """The same strings over another alphabet. A symbol outside it raises, or under a trace sets the status."""
    if corpus.alphabet == alphabet:
        return corpus
    xp: Any = np if is_concrete(corpus) else jnp
    labels = xp.asarray(labels_of(corpus, alphabet))[xp.asarray(corpus.symbols)]
    unknown = labels > len(alphabet)
    if is_concrete(corpus) and unknown.any():
        starts = np.cumulative_sum(np.asarray(corpus.lengths), include_initial=True)
        string = int(starts.searchsorted(unknown.argmax(), "right")) - 1
        raise cannot_produce(corpus, string, int(unknown.argmax() - starts[string]))
    status = xp.where(unknown.any(), Status.INFEASIBLE.value, corpus.status)
    return Corpus(xp.where(labels < len(alphabet), labels, -1), corpus.lengths, alphabet, status)


def chunks(corpus: Corpus, alphabet: Alphabet, columns: int, *, grow: bool = True) -> Iterator[Chunk]:
    """A corpus over `alphabet`, longest strings first. Widths are powers of two, with one height for each.

    Unless `grow` is false, they are larger on an accelerator, by the memory that JAX has there.
    """
    symbols, lengths = np.asarray(corpus.symbols), np.asarray(corpus.lengths)
    starts, left = lengths.cumsum() - lengths, np.argsort(-lengths, kind="stable")
    tokens = min(_MOST_TOKENS, bucket(_MOST_ENTRIES // columns, 2) // 2)
    tokens, status = device.room(tokens) if grow else tokens, np.int32(Status.OK)
    while len(left):
        width = bucket(int(lengths[left[0]]), 16)
        height = max(min(tokens // width, bucket(len(lengths), 16)), 1)
        count = -(-int(np.sum(lengths[left] > (width // 2 if width > 16 else -1))) // height)
        taken, left = np.split(left, [count * height])
        # Strings are dealt in turn, so that the longest of each chunk is nearly always the same.
        for places in (taken[first::count] for first in range(count)):
            sizes = lengths[places]
            at = np.arange(sizes.sum()) + np.repeat(starts[places] - (sizes.cumsum() - sizes), sizes)
            part = Corpus(padded(symbols[at], height * width, -1), padded(sizes, height, 0), alphabet, status)  # type: ignore[arg-type]
            rows = rows_of(part, alphabet, width)
            rows[len(places) :] = -1
            yield Chunk(places, part, rows)


def as_model(model: Any, test: Corpus, alphabet: Alphabet) -> Model:
    """Whatever `kl` takes as a model, as a function to arrays of a chunk's full shape, with these columns."""
    if isinstance(model, Predictor):
        return lambda chunk: predict(model, chunk.rows)
    if isinstance(model, np.ndarray | jax.Array):
        return _saved(model, test, len(alphabet) + 1)
    function = getattr(model, "next_log_probs", model)
    if not callable(function):
        raise ValueError(
            "the model must be a machine, an object with next_log_probs, a function of a Corpus or an array of "
            f"log-probabilities, but is {model!r:.60}"
        )
    takes_width = "width" in inspect.signature(function).parameters
    # A model with an alphabet gets chunks that begin with it, so that its columns mean the same by either.
    own = Alphabet(getattr(model, "alphabet", alphabet))
    given = united(own, alphabet)

    def call(chunk: Chunk) -> Any:
        corpus = jax.device_put(translated(chunk.corpus, given))
        if takes_width:
            logs = function(corpus, width=chunk.rows.shape[1] - 1)
        else:
            logs = function(corpus := _first(corpus, len(chunk.places)))
        named = own if np.shape(logs)[-1:] == (len(own) + 1,) else given
        logs = _fitted(logs, corpus, chunk.rows.shape, len(named) + 1)
        if named == alphabet:
            return logs
        xp: Any = np if is_concrete(logs) else jnp
        columns = np.append(translation(alphabet, named)[:-1], len(named))
        return xp.where((columns == UNKNOWN)[None, None], -np.inf, xp.asarray(logs)[..., np.maximum(columns, 0)])

    is_in_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model))
    return call if is_in_jax or device.is_cpu() else functools.partial(_in_small_parts, call, alphabet)


def _in_small_parts(model: Model, alphabet: Alphabet, chunk: Chunk) -> Float[Any, "height positions symbols"]:
    """A model outside JAX, such as PyTorch's, has only the memory that JAX left, so it gets a CPU's chunks."""
    if not is_concrete(chunk):
        return model(chunk)
    columns, whole = len(alphabet) + 1, None
    for part in chunks(_first(chunk.corpus, len(chunk.places)), alphabet, columns, grow=False):
        if not is_concrete(logs := model(part)):  # It closes over traced parameters, so it is in JAX after all.
            return model(chunk)
        whole = np.zeros((*chunk.rows.shape, columns), logs.dtype) if whole is None else whole
        positions = min(part.rows.shape[1], chunk.rows.shape[1])
        whole[part.places, :positions] = np.asarray(logs)[: len(part.places), :positions]
    return whole


def _first(corpus: Corpus, count: int) -> Corpus:
    return dataclasses.replace(corpus, lengths=head(corpus.lengths, count))


def _fitted(logs: Any, corpus: Corpus, shape: tuple[int, ...], columns: int) -> Float[Any, "height positions symbols"]:
    """A model's answer in the chunk's full shape. It may have had more positions than it needs, if they are 0."""
    logs = logs if isinstance(logs, jax.Array) else np.asarray(logs)
    if not jnp.issubdtype(logs.dtype, jnp.floating):
        raise ValueError(f"the model must give an array of floats, but gave {logs.dtype} of shape {logs.shape}")
    if logs.shape == (len(corpus), shape[1], columns) == (*shape, columns):
        return logs
    needed = int(np.asarray(corpus.lengths).max()) + 1 if is_concrete(corpus) else shape[1]
    if logs.ndim != 3 or logs.shape[::2] != (len(corpus), columns) or logs.shape[1] < needed or _spills(logs, needed):
        raise ValueError(
            f"the model gave the shape {logs.shape} where {(len(corpus), needed, columns)} is needed: the strings, a "
            "position for each symbol of the longest and one more, and a column for each symbol and for end-of-string"
        )
    pad = np.pad if is_concrete(logs) else jnp.pad
    logs = (np.asarray(logs) if is_concrete(logs) else logs)[:, :needed]
    return pad(logs, [(0, shape[0] - len(logs)), (0, shape[1] - needed), (0, 0)])


def _spills(logs: Array, needed: int) -> bool:
    return is_concrete(logs) and bool(np.asarray(logs)[:, needed:].any())


def _saved(logs: Any, test: Corpus, columns: int) -> Model:
    """Predictions for the whole corpus, padded or end to end. Only a chunk's rows are read, so they may be on disk."""
    if not is_concrete(test, logs):
        return lambda chunk: _fitted(logs, test, chunk.rows.shape, columns)
    logs, tokens = np.asarray(logs), np.asarray(test.lengths, int) + 1
    flat = logs.shape == (tokens.sum(), columns)
    fits = logs.ndim == 3 and logs.shape[::2] == (len(test), columns) and logs.shape[1] >= tokens.max()
    if not (flat or fits) or not jnp.issubdtype(logs.dtype, jnp.floating):
        raise ValueError(
            f"the log-probabilities are {logs.dtype} of shape {logs.shape}, but this corpus needs floats of shape "
            f"{(len(test), int(tokens.max()), columns)}, or {(int(tokens.sum()), columns)} without padding"
        )
    starts = tokens.cumsum() - tokens

    def read(chunk: Chunk) -> np.ndarray:
        string, position = np.nonzero(chunk.rows >= 0)
        part, place = np.zeros((*chunk.rows.shape, columns), logs.dtype.newbyteorder("=")), chunk.places[string]
        part[string, position] = logs[starts[place] + position] if flat else logs[place, position]
        return part

    return read
