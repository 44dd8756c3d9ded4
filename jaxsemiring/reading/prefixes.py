"""Language models that take whole strings, as networks and grammars do. A state is then the prefix itself."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.graphs.arrays import spans
from jaxsemiring.numerics.staging import is_concrete, numpy_for, on_host, summed
from jaxsemiring.reading.parts import Chunk, chunks, stretch_size
from jaxsemiring.reading.predictions import added, all_predictions, in_columns
from jaxsemiring.reading.reader import Predicted, Reader
from jaxsemiring.status import Status, or_nan
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import united
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.text import Text
from jaxsemiring.strings.tokens import places_of, starts_of, stretches, tokens_of
from jaxsemiring.strings.translation import translated


class PrefixReader(Reader):
    """A subclass gives `predictions` or `predicted`. Its states are concrete, and each look at one reads it anew."""

    alphabet: Alphabet

    def start(self) -> tuple[int, ...]:
        return ()

    def step(self, state: tuple[int, ...], symbol: Int[Array, ""]) -> tuple[int, ...]:
        return (*state, int(symbol))

    def stop(self, state: tuple[int, ...]) -> Float[Array, ""]:
        return self._log_probs(self._corpus(state, [len(state)]), None)[0]

    def next_log_probs(self, state: tuple[int, ...]) -> Float[Array, " symbols+1"]:
        return all_predictions(self, self._corpus(state, [len(state)]), len(state))[-1]

    def weights(self, text: Text, width: int | None) -> Float[Array, " strings"]:
        logs = self._log_probs(self._corpus(text.labels, text.lengths), width)
        return logs if text.status is None else or_nan(text.status.max(initial=0), logs)  # Strings may share a row.

    def _corpus(self, labels: Any, lengths: Any) -> Corpus:
        xp = numpy_for(labels, lengths)
        labels, lengths = xp.asarray(labels, np.int32), xp.asarray(lengths, np.int32)
        return Corpus(labels.clip(min=-1), lengths, self.alphabet, np.int32(Status.OK))  # type: ignore[arg-type]

    def _log_probs(self, corpus: Corpus, width: int | None) -> Float[Array, " strings"]:
        tokens, (string, _) = tokens_of(corpus, self.alphabet), places_of(corpus)
        terms = np.zeros(len(tokens))
        for places, _, log_probs in self.predicted(corpus, width_of(corpus, width), not is_concrete(self, corpus)):
            xp = numpy_for(log_probs, tokens)
            taken = xp.asarray(log_probs)[np.arange(len(places)), tokens[places].clip(0, self.end)]
            terms = added(terms, places, xp.where(tokens[places] > self.end, -np.inf, taken))
        return jax.device_put(summed(string, terms, len(corpus)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FunctionReader(PrefixReader):
    """A function from a corpus, and perhaps a `width`, to a row of predictions for each string."""

    function: Callable
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    own: Alphabet = dataclasses.field(metadata={"static": True})
    """The symbols of the function's columns."""
    is_in_jax: bool = dataclasses.field(default=True, metadata={"static": True})
    """A model outside JAX, such as PyTorch's, has only the memory that JAX left, so it gets a CPU's chunks."""

    def predicted(self, corpus: Corpus, width: int, at_once: bool) -> Iterator[Predicted]:
        if at_once:
            log_probs = self._asked(Chunk(np.arange(len(corpus)), corpus, width))
            yield Predicted(np.arange(len(log_probs)), width, log_probs)
            return
        starts, longest = starts_of(corpus), width_of(corpus, None)
        sizes = np.diff(starts)
        for chunk in chunks(corpus, self.end + 1, grow=self.is_in_jax):
            # A model may have no more positions than the longest string needs.
            log_probs = self._asked(chunk._replace(width=min(chunk.width, longest)))
            yield Predicted(spans(starts[chunk.places], sizes[chunk.places]), chunk.width, log_probs)

    def _asked(self, chunk: Chunk) -> Float[Any, "tokens columns"]:
        takes_width = "width" in inspect.signature(self.function).parameters
        # The chunk's alphabet begins with the function's own, so that its columns mean the same by either.
        given = united(self.own, self.alphabet)
        corpus = jax.device_put(translated(chunk.corpus if takes_width else chunk.strings, given))
        logs = self.function(corpus, width=chunk.width) if takes_width else self.function(corpus)
        named = self.own if np.shape(logs)[-1:] == (len(self.own) + 1,) else given
        logs = _checked(logs, corpus, chunk.width, len(named) + 1)
        logs = logs if is_concrete(chunk) else jnp.asarray(logs)
        return in_columns(logs[places_of(chunk.strings)], named, self.alphabet)


def _checked(logs: Any, corpus: Corpus, width: int, columns: int) -> Float[Any, "strings positions columns"]:
    """A model's answer. It has `width + 1` positions, or else those that the corpus needs and then only zeros."""
    logs = np.asarray(logs) if is_concrete(logs) else logs
    if not jnp.issubdtype(logs.dtype, jnp.floating):
        raise ValueError(f"the model must give an array of floats, but gave {logs.dtype} of shape {logs.shape}")
    if logs.shape == (len(corpus), width + 1, columns):
        return logs
    needed = (width_of(corpus, None) if is_concrete(corpus) else width) + 1
    fits = logs.ndim == 3 and logs.shape[::2] == (len(corpus), columns) and logs.shape[1] >= needed
    if not fits or (is_concrete(logs) and logs[:, needed:].any()):
        raise ValueError(
            f"the model gave the shape {logs.shape} where {(len(corpus), needed, columns)} is needed: the strings, a "
            "position for each symbol of the longest and one more, and a column for each symbol and for end-of-string"
        )
    return logs


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SavedReader(PrefixReader):
    """Predictions for one corpus, padded or end to end. Only a part's rows are read, so they may be on disk."""

    logs: Float[Any, "*places columns"]
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})

    def predicted(self, corpus: Corpus, width: int, at_once: bool) -> Iterator[Predicted]:
        if at_once:
            yield from FunctionReader(lambda _: self.logs, self.alphabet, self.alphabet).predicted(corpus, width, True)
            return
        logs, columns = on_host(self.logs), self.end + 1
        starts, positions = starts_of(corpus), width_of(corpus, None) + 1
        flat = logs.shape == (starts[-1], columns)
        fits = logs.ndim == 3 and logs.shape[::2] == (len(corpus), columns) and logs.shape[1] >= positions
        if not (flat or fits) or not jnp.issubdtype(logs.dtype, jnp.floating):
            raise ValueError(
                f"the log-probabilities are {logs.dtype} of shape {logs.shape}, but this corpus needs floats of shape "
                f"{(len(corpus), positions, columns)}, or {(int(starts[-1]), columns)} without padding"
            )
        string, position = places_of(corpus)
        for stretch in stretches(corpus, stretch_size(corpus, columns)):
            rows = logs[stretch] if flat else logs[string[stretch], position[stretch]]
            places = np.arange(stretch.start, stretch.stop)
            yield Predicted(places, positions - 1, rows.astype(logs.dtype.newbyteorder("=")))
