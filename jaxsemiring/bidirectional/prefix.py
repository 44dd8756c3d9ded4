"""A distribution as the conditionals of each letter given those before it, and the way back."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from jaxsemiring.automata.scores import Strings
from jaxsemiring.bidirectional.confix import Conditionals, asked
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.strings.alphabet import Alphabet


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
