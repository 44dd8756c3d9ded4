"""A model that reads strings from left to right. Every score and every prediction is a reading."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import on_host, padded
from jaxsemiring.reading.parts import stretch_size
from jaxsemiring.reading.scan import Lanes, lanes_for, scan_strings, scan_tokens
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.text import Text
from jaxsemiring.strings.tokens import Tokens, stretches, tokens_of


class Predicted(NamedTuple):
    """A model's predictions for some whole strings of a corpus."""

    places: Int[np.ndarray, " tokens"]
    """Where their tokens are among those of the corpus."""
    width: int
    """A bound on their lengths."""
    log_probs: Float[Any, "tokens columns"]


class Reader(abc.ABC):
    """A subclass is a pytree, and says how to read one symbol. The rest are kernels, which it may make faster.

    A symbol is its index in `alphabet`. Any other number is one that the model lacks.
    """

    alphabet: Alphabet | None = None
    """None if the caller has made it that of the corpus, so that no program depends on it."""
    has_small_state: ClassVar[bool] = False
    """Whether to keep the state at each position, and look at all of them at once."""
    least_tokens: ClassVar[int] = sizes.TOKENS.least
    """The room that `predictions` is always given."""

    @abc.abstractmethod
    def start(self) -> Any:
        """The state of the empty prefix, a pytree."""

    @abc.abstractmethod
    def step(self, state: Any, symbol: Int[Array, ""]) -> Any:
        """The state of a prefix that is one symbol longer."""

    @abc.abstractmethod
    def stop(self, state: Any) -> Element:
        """The weight of the prefix as a whole string. That of a language model is its log-probability."""

    @abc.abstractmethod
    def next_log_probs(self, state: Any) -> Float[Array, " symbols+1"]:
        """For a language model, the distribution of the next symbol, and last of the end. It is -inf if none is."""

    @property
    def reader(self) -> "Reader":
        return self

    @property
    def end(self) -> int:
        """The token that ends a string, which is the number of symbols."""
        return len(self.alphabet or ())

    @property
    def columns(self) -> int:
        return self.end + 1

    @property
    def numbers(self) -> int:
        """About how many a step works on."""
        return 1

    def packs(self, width: int) -> bool:
        """Whether strings of up to this length cost no more than their tokens. If not, like lengths go together."""
        return True

    def rescaled(self, state: Any) -> Any:
        """A state that predicts the same, and has lost no digits to the weight of a long prefix."""
        return state

    def weights(self, text: Text, width: int | None) -> Element:
        """The weight of each string. None is longer than `width`, if that is known."""
        lanes = lanes_for(len(text.labels), width, self, text, numbers=self.numbers)
        return _weights(self, text.labels, text.lengths, lanes)

    def predictions(self, tokens: Tokens, width: int) -> Float[Any, "tokens columns"]:
        """The distribution of each token given those before it in its string, of which there are at most `width`."""
        return _predictions(self, tokens, lanes_for(len(tokens), width, self, tokens, numbers=self.numbers))

    def predicted(self, corpus: Corpus, width: int, at_once: bool) -> Iterator[Predicted]:
        """`predictions` for a corpus. Unless they are needed `at_once`, they come in parts that fit the memory."""
        tokens = tokens_of(corpus, corpus.alphabet if self.alphabet is None else Alphabet(self.alphabet))
        if at_once:
            yield Predicted(np.arange(len(tokens)), width, self.predictions(tokens, width))
            return
        width, size = width_of(corpus, None), stretch_size(corpus, self.columns, self.least_tokens)
        for stretch in stretches(corpus, size):
            log_probs = on_host(self.predictions(padded(tokens[stretch], size, -1), width))
            yield Predicted(np.arange(stretch.start, stretch.stop), width, log_probs[: stretch.stop - stretch.start])


@runtime_checkable
class Readable(Protocol):
    """A language model that has a `Reader`, as a network does."""

    @property
    def reader(self) -> Reader: ...


@program(hot=True)
def _weights(reader: Reader, labels: Array, lengths: Array, lanes: Lanes) -> Element:
    now, later = _looks(reader, reader.stop)

    def step(state: Any, label: Array) -> tuple[Any, Any]:
        state = reader.step(state, label)
        return state, now(state)

    start = reader.start()
    return later(scan_strings(step, start, labels, lengths, lanes, now(start)))


@program(hot=True)
def _predictions(reader: Reader, tokens: Tokens, lanes: Lanes) -> Float[Array, "tokens columns"]:
    now, later = _looks(reader, reader.next_log_probs)
    return later(before_each(reader, now, tokens, lanes))


def before_each(reader: Reader, look: Callable[[Any], Any], tokens: Tokens, lanes: Lanes) -> Any:
    """What is seen of the `rescaled` state before each token."""

    def step(state: Any, token: Array) -> tuple[Any, Any]:
        return reader.rescaled(reader.step(state, token)), look(state)

    return scan_tokens(step, reader.start(), tokens, reader.end, lanes)


def _looks(reader: Reader, look: Callable) -> tuple[Callable, Callable]:
    """What to do with each state during a scan, and with all that is kept after it."""

    def unchanged(kept: Any) -> Any:
        return kept

    return (unchanged, jax.vmap(look)) if reader.has_small_state else (look, unchanged)
