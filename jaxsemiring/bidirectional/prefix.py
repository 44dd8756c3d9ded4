"""A distribution as the conditionals of each letter given those before it, and the way back."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.scores import Strings
from jaxsemiring.bidirectional.confix import Conditionals, asked
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.evaluation.prediction import next_log_probs
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus


def prefix_factorisation(model: Any) -> Callable[..., Float[Array, " symbols+1"]]:
    """The function from (word, i) to the log-probability of each symbol, and last of the end, after `word[:i]`.

    Without i, the whole word is the prefix. One that cannot occur raises `InfeasibleError`. The model is a machine, or
    has `next_log_probs`, which a call costs and which does many prefixes at once.

    >>> from jaxsemiring import named
    >>> np.exp(prefix_factorisation(named("p"))(["0", "1"])).tolist()
    [0.25, 0.25, 0.5]
    """
    if not (isinstance(model, Automaton) or hasattr(model, "next_log_probs")):
        raise ValueError(f"expected an Automaton, or a model with next_log_probs, but got {model!r:.60}")
    predict = functools.partial(next_log_probs, model) if isinstance(model, Automaton) else model.next_log_probs

    def log_conditionals(word: Sequence[str], position: int | None = None) -> Float[Array, " symbols+1"]:
        if position is not None and not 0 <= position <= len(word):
            raise IndexError(f"position {position} is out of range for a word of {len(word)} symbols")
        prefix = word[:position]
        row = np.asarray(predict(Corpus.from_strings([prefix])))[0, len(prefix)]
        if np.all(row == -np.inf):
            raise InfeasibleError(f"no string begins with {prefix!r:.200}, so nothing follows it")
        return jax.device_put(row)

    return log_conditionals


def prefix_log_prob(
    log_conditionals: Conditionals, alphabet: Iterable[str], strings: Strings
) -> Float[np.ndarray, " strings"]:
    """The way back from prefix conditionals, by the chain rule, at one call for each symbol and for the end.

    The strings' probabilities sum to 1 only if the conditionals are tight.
    """
    alphabet = Alphabet(alphabet)

    def of(word: list[str]) -> float:
        columns = [*map(alphabet.id_of, word), len(alphabet)]
        return sum(asked(log_conditionals, word[:i], i, len(alphabet) + 1)[column] for i, column in enumerate(columns))

    return np.array([of(word) for word in as_corpus(strings).strings()], float)
