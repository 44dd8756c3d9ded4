"""Latent models: an encoder tags each letter from the right, and a generator gives the tagged strings' distribution."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions.graphs import Ids, grouped
from jaxsemiring.automata.scores import Strings, log_prob
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.corpora import as_corpus, require_known, respelled
from jaxsemiring.evaluation.prediction import next_log_probs
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.sampling.sample import sample
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import Text, text_of

Code = list[tuple[str, int]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Codebook:
    """The pairs of a letter and a tag that a generator writes. The pair ("a", 2) is its symbol "a/2"."""

    labels: Int[Array, "tags symbols"]
    """Each pair's index into `alphabet`, or -1 if it is never written."""
    letters: Int[Array, " pairs"]
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, encoder: Automaton, tags: Ids, letters: Ids) -> tuple["Codebook", Ids]:
        """The distinct pairs among these, by tag and then letter, and the label of each one given."""
        groups, first = grouped(tags, letters)
        tags, letters = tags[first], letters[first].astype(np.int32)
        labels = np.full((encoder.num_states, len(encoder.alphabet)), -1, np.int32)
        labels[tags, letters] = np.arange(len(first))
        names = Alphabet(f"{encoder.alphabet[letter]}/{tag}" for letter, tag in zip(letters, tags, strict=True))
        return cls(jax.device_put(labels), jax.device_put(letters), names), groups


class Generator(Protocol):
    """A distribution over codes that is not a machine."""

    def log_prob(self, codes: Corpus, *, width: int | None = None) -> Float[Array, " strings"]: ...

    def sample(self, key: PRNGKeyArray, num_strings: int, **options: Any) -> Corpus: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LatentModel:
    """A distribution over strings, each as likely as its code. `decompose` and `fit_latent` make one. It is a pytree.

    The generator writes nothing but codes, so the model is normalised, and dropping a sample's tags is exact.
    """

    encoder: Automaton
    """A letter's tag is the state that this reaches, from right to left, on the letters after it."""
    generator: Automaton | Generator
    """A deterministic machine in which every state's choices sum to 1, or a network."""
    codebook: Codebook

    @property
    def alphabet(self) -> Alphabet:
        return self.encoder.alphabet

    def encode(self, strings: Strings) -> list[Code]:
        """Each string as a list of (symbol, tag)."""
        corpus = as_corpus(strings)
        require_known(corpus, self.alphabet)
        tags = iter(_tags(self.encoder, *text_of(corpus, self.alphabet, None)).tolist())
        return [[(symbol, next(tags)) for symbol in string] for string in corpus.strings()]

    def decode(self, codes: Iterable[Iterable[tuple[str, int]]]) -> list[list[str]]:
        """The inverse of `encode`. Tags that the encoder would not give are a `ValueError`."""
        given: list[list] = [list(map(tuple, code)) for code in codes]
        if any(len(pair) != 2 for code in given for pair in code):
            raise ValueError("a code is a list of (symbol, tag) pairs, as encode gives them")
        strings = [[symbol for symbol, _ in code] for code in given]
        for index, (code, right) in enumerate(zip(given, self.encode(strings), strict=True)):
            if code != right:
                raise ValueError(f"code {index} is no string's: the encoder tags its letters as {right!r:.200}")
        return strings

    def log_prob(self, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
        """Each string's log-probability, also under `jit` and `grad`. `width` is as in `js.log_prob`.

        A symbol costs O(1) to tag, and then what the generator takes.
        """
        codes = tagged(self.encoder, self.codebook, as_corpus(strings), width)
        if isinstance(self.generator, Automaton):
            return log_prob(self.generator, codes, width=width)
        return self.generator.log_prob(codes, width=width)

    def sample(self, key: PRNGKeyArray, num_strings: int, **options: Any) -> Corpus:
        """Independent strings, without their tags. The options are `js.sample`'s, or those of a network's `sample`."""
        if isinstance(self.generator, Automaton):
            strings = sample(key, self.to_machine(), num_strings, **options)
            return respelled(strings, strings.symbols, self.alphabet)
        codes = self.generator.sample(key, num_strings, **options)
        return respelled(codes, _untagged(self.codebook.letters, codes.symbols), self.alphabet)

    def next_log_probs(self, corpus: Corpus, width: int | None = None) -> Float[Array, "strings positions symbols"]:
        """`js.next_log_probs` of `to_machine()`, so that `js.kl` takes the model."""
        return next_log_probs(self.to_machine(), corpus, width=width)

    def to_machine(self) -> Automaton:
        """The generator without its tags: an unambiguous machine of the same distribution, to save or to evaluate."""
        if not isinstance(self.generator, Automaton):
            raise ValueError("a latent model with a neural generator is not a machine; use its log_prob and sample")
        with jax.ensure_compile_time_eval():
            label = _untagged(self.codebook.letters, self.generator.label)
        return dataclasses.replace(self.generator, label=label, alphabet=self.alphabet)

    def __repr__(self) -> str:
        return f"LatentModel({self.encoder.num_states} encoder states, {self.generator!r})"


def tagged(encoder: Automaton, codebook: Codebook, corpus: Corpus, width: int | None = None) -> Corpus:
    """The corpus in the codebook's alphabet. A pair that it lacks is -1, which scores -inf."""
    labels = _labels(encoder, codebook.labels, *text_of(corpus, encoder.alphabet, width))
    return respelled(corpus, labels, codebook.alphabet)


@functools.partial(jax.jit, static_argnames="width")
def _tags(encoder: Automaton, text: Text, width: int | None) -> Int[Array, " size"]:
    return encoders.tags(*encoders.table_of(encoder), text, width)


@functools.partial(jax.jit, static_argnames="width")
def _labels(encoder: Automaton, labels: Array, text: Text, width: int | None) -> Int[Array, " size"]:
    labels = jnp.pad(labels, ((0, 0), (0, 1)), constant_values=-1)
    return labels[_tags(encoder, text, width), jnp.maximum(text.labels, -1)]


def _untagged(letters: Int[Array, " pairs"], labels: Int[Array, " size"]) -> Int[Array, " size"]:
    xp: Any = np if is_concrete(letters, labels) else jnp
    return jax.device_put(xp.append(xp.asarray(letters), np.int32(-1))[xp.asarray(labels)])
