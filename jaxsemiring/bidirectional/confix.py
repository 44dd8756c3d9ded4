"""A distribution as the conditionals of each letter given all the others, and the way back."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions.graphs import Floats, Ids
from jaxsemiring.automata.scores import Strings
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.bidirectional.masks import marginals, mask_log_probs
from jaxsemiring.bidirectional.templates import MASK, Hole
from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus

Conditionals = Callable[[list[str], int], ArrayLike]
Words = Int[np.ndarray, "words length"]

MAX_TABLE = 4_000_000
_CHUNK = 1 << 22  # Log-probabilities asked of a model at once.


class MaskedModel(Protocol):
    @property
    def alphabet(self) -> Alphabet: ...

    def mask_log_probs(
        self, corpus: Corpus, masked: Bool[ArrayLike, "strings width"]
    ) -> Float[Array, "strings width symbols"]: ...


@dataclasses.dataclass(frozen=True)
class Confix:
    """A model's conditionals as a function of one word and position, which can also answer for many at once."""

    model: Automaton | MaskedModel

    def __call__(self, word: Sequence[Any], position: int) -> Float[Array, " symbols"]:
        template: list[str | Hole] = list(word)
        if not -len(template) <= operator.index(position) < len(template):
            raise IndexError(f"position {position} is out of range for a word of {len(template)} symbols")
        template[position] = MASK
        if isinstance(self.model, Automaton):
            return jax.device_put(np.asarray(mask_log_probs(self.model, template))[position])
        labels = [0 if isinstance(item, Hole) else self.model.alphabet.id_of(item) for item in template]
        return jax.device_put(self.many(np.array([labels]), np.array([position % len(labels)]))[0])

    def many(self, words: Words, positions: Ids) -> Float[np.ndarray, "words symbols"]:
        """A context that cannot occur gives -inf for every symbol."""
        masked = np.arange(words.shape[1]) == positions[:, None]
        if isinstance(self.model, Automaton):
            log_probs, impossible = marginals(self.model, np.where(masked, MASK.value, words).astype(np.int32))
            return np.where(impossible[:, None], -np.inf, log_probs[masked])
        corpus = Corpus.from_strings(np.array(self.model.alphabet, object)[words], self.model.alphabet)
        return np.asarray(self.model.mask_log_probs(corpus, masked))[masked]


def confix_factorisation(model: Automaton | MaskedModel) -> Confix:
    """The function from (word, i) to the log-probability of each symbol at i, given the letters before and after it.

    It ignores `word[i]`, and raises `InfeasibleError` if no symbol fits. The model is a machine or a masked model.

    >>> from jaxsemiring import named
    >>> (52 * np.exp(confix_factorisation(named("p-tilde"))(["1", "1", "0"], 0))).round().tolist()
    [25.0, 27.0]
    """
    if not (isinstance(model, Automaton) or hasattr(model, "mask_log_probs")):
        raise ValueError(f"expected an Automaton, or a model with mask_log_probs, but got {model!r:.60}")
    return Confix(model)


def conditionals_at(function: Conditionals, alphabet: Alphabet, words: Words, positions: Ids) -> np.ndarray:
    """A row of log-probabilities over `alphabet` for each word, in float64. An `InfeasibleError` is a row of -inf."""
    if isinstance(function, Confix):
        own = function.model.alphabet
        columns = np.array([own.id_of(symbol) for symbol in alphabet])
        size = max(_CHUNK // (words.shape[1] * len(own)), 1)
        chunks = (slice(start, start + size) for start in range(0, len(words), size))
        rows = np.concatenate([function.many(columns[words[at]], positions[at])[:, columns] for at in chunks])
    else:
        spelled = np.array(alphabet, object)[words].tolist()
        rows = np.array([asked(function, *at, len(alphabet)) for at in zip(spelled, positions.tolist(), strict=True)])
    for index in np.flatnonzero(~np.all(rows < np.inf, 1))[:1]:
        word = [alphabet[label] for label in words[index]]
        raise ValueError(f"the conditionals at {positions[index]} of {word!r:.200} are NaN or +inf")
    return rows.astype(float)


def asked(function: Conditionals, word: list[str], position: int, size: int) -> Floats:
    try:
        row = np.asarray(function(word, position), float)
    except InfeasibleError:
        return np.full(size, -np.inf)
    if row.shape != (size,):
        raise ValueError(f"the conditionals must be {size} log-probabilities, but have the shape {row.shape}")
    return row


def confix_table(function: Conditionals, alphabet: Alphabet, length: int) -> Float[np.ndarray, "length words"]:
    """For each position and word, the log-probability of the word's own letter there. Words are in counting order."""
    size = len(alphabet)
    if length * size ** min(length, MAX_TABLE.bit_length()) > MAX_TABLE:
        raise TooLargeError(f"the {size}^{length} words have over {MAX_TABLE:,} conditionals; use a shorter length")
    table = np.empty((length, size**length))
    if length:
        contexts = np.arange(size ** (length - 1))[:, None] // size ** np.arange(length - 1)[::-1] % size
        words = np.concatenate([np.insert(contexts, position, 0, 1) for position in range(length)])
        rows = conditionals_at(function, alphabet, words, np.arange(length).repeat(len(contexts)))
        for position, part in enumerate(np.split(rows, length)):
            table[position] = part.reshape(size**position, -1, size).swapaxes(1, 2).ravel()
    return table


def confix_log_prob(
    log_conditionals: Conditionals,
    alphabet: Iterable[str],
    strings: Strings,
    length_probs: Mapping[int, float] | None = None,
) -> Float[np.ndarray, " strings"]:
    """The way back from positive confix conditionals, by Besag's ratios: log P(string | its length).

    `length_probs` multiplies that by the length's probability. The result is a distribution with these conditionals
    only if they pass `check_consistency`. A string of n letters costs O(symbols^n).

    >>> from jaxsemiring import named
    >>> np.exp(confix_log_prob(confix_factorisation(named("p")), "01", [["0", "1"]], {2: 0.5})).round(4).tolist()
    [0.125]
    """
    alphabet, corpus = checked_alphabet(alphabet), as_corpus(strings)
    if length_probs is not None and not all(0 <= p <= 1 for p in length_probs.values()):
        raise ValueError(f"length_probs maps lengths to probabilities, unlike {length_probs!r:.60}")
    words = [[alphabet.id_of(symbol) for symbol in string] for string in corpus.strings()]
    tables = {length: confix_table(log_conditionals, alphabet, length) for length in set(map(len, words))}
    for length, table in tables.items():
        if np.isinf(table).any():
            raise ValueError(f"the way back needs positive conditionals, but one at length {length} is zero")
    log_probs = np.array([_besag(tables[len(word)], word, len(alphabet)) for word in words])
    with np.errstate(divide="ignore"):
        return log_probs if length_probs is None else log_probs + np.log([length_probs.get(len(w), 0) for w in words])


def _besag(table: Float[np.ndarray, "length words"], word: list[int], size: int) -> float:
    """Each other word is reached by changing one letter after another, from the right."""
    ratios = np.zeros(1)
    for position in reversed(range(len(word))):
        prefix = sum(label * size**place for place, label in enumerate(reversed(word[:position])))
        rows = table[position].reshape(size**position, size, -1)[prefix]
        ratios = (ratios + rows - rows[word[position]]).ravel()
    return -scipy.special.logsumexp(ratios)


def checked_alphabet(symbols: Iterable[str]) -> Alphabet:
    if not (alphabet := Alphabet(symbols)):
        raise ValueError("conditionals need an alphabet of at least one symbol")
    return alphabet
