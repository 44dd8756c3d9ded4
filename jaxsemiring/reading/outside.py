"""What the models of other libraries share: they run on the host, and read only the symbols that they were given."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.numerics.staging import require_concrete
from jaxsemiring.reading.predictions import by_string
from jaxsemiring.reading.prefixes import PrefixReader
from jaxsemiring.strings.alphabet import Alphabet, listed
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import Text
from jaxsemiring.strings.translation import lacking, over

_OUTSIDE = "a model from another library reads on the host"


class OutsideReader(PrefixReader):
    """A subclass takes the symbols of a corpus from `labels_of`."""

    def weights(self, text: Text, width: int | None) -> Float[Array, " strings"]:
        require_concrete(text, _OUTSIDE)
        # A symbol that the alphabet lacks makes its string impossible, so any other may be read in its place.
        logs = np.array(super().weights(text._replace(labels=text.labels.clip(min=0)), width))
        string = np.arange(len(logs)).repeat(text.lengths)
        logs[string[text.labels[: len(string)] < 0]] = -np.inf
        return jax.device_put(logs)


@dataclasses.dataclass(frozen=True, eq=False)
class OutsideModel:
    """What `from_logits` and `from_pretrained` give."""

    reader: OutsideReader = dataclasses.field(repr=False)

    @property
    def alphabet(self) -> Alphabet:
        return self.reader.alphabet

    def next_log_probs(self, corpus: Corpus) -> Float[Array, "strings positions symbols+1"]:
        """For each string and position, the log-probability of each symbol and of the end. Rows past an end are 0."""
        require_concrete(checked_corpus(corpus, "next_log_probs"), _OUTSIDE)
        return by_string(self.reader, corpus, None)


def labels_of(corpus: Corpus, symbols: Alphabet, remedy: str) -> Int[np.ndarray, " symbols"]:
    """The strings end to end, as indices into the symbols that a model can read."""
    require_concrete(corpus, _OUTSIDE)
    labels = over(corpus, symbols).symbols[: np.asarray(corpus.lengths).sum()]
    if np.any(labels < 0):
        names = lacking(corpus, symbols) or ["an unknown one"]  # A symbol of -1 has no name.
        raise ValueError(f"the corpus has symbols that have no token id: {listed(names)}; {remedy}")
    return np.asarray(labels)
