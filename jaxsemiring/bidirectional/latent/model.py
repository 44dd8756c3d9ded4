"""Latent models: an encoder tags each letter from the right, and a generator gives the tagged strings' distribution."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional.corpora import as_corpus, respelled, without_arcs
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.bidirectional.latent.codebook import Codebook
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus, Strings
from jaxsemiring.strings.text import text_of
from jaxsemiring.strings.translation import require_known
from jaxsemiring.verbs.sampling import sample
from jaxsemiring.verbs.scores import log_prob, next_log_probs

if TYPE_CHECKING:
    from jaxsemiring.neural import Model

Code = list[tuple[str, int]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LatentModel:
    """A distribution over strings, each as likely as its code: the string with a tag on each letter.

    `decompose` and `fit_latent` make one, and `save` writes it. It is a pytree. The generator writes nothing but codes,
    so the model is normalised, and dropping the tags of a sample is exact (Shopov and Gerdjikov).

    >>> from jaxsemiring import bidirectional as bi, named
    >>> latent = bi.decompose(named("p-bar"))
    >>> latent.decode(latent.encode([["0", "1", "1"]]))
    [['0', '1', '1']]
    """

    encoder: Automaton
    """A letter's tag is the state that this reaches, from right to left, on the letters after it."""
    generator: "Automaton | Model"
    """A deterministic machine in which every state's choices sum to 1, or a network."""
    codebook: Codebook

    @property
    def alphabet(self) -> Alphabet:
        """The symbols of the strings, without tags."""
        return self.encoder.alphabet

    def encode(self, strings: Strings) -> list[Code]:
        """Tag each letter, in O(1). The result is on the host.

        Args:
            strings: A `Corpus`, or lists of symbols.

        Returns:
            Each string as a list of (symbol, tag).

        Raises:
            ValueError: A symbol is not in the alphabet.
        """
        corpus = as_corpus(strings)
        require_known(corpus, self.alphabet)
        text, width = text_of(corpus, self.alphabet, None)
        tags = iter(encoders.tags(*encoders.table_of(self.encoder), text, width).tolist())
        return [[(symbol, next(tags)) for symbol in string] for string in corpus.strings()]

    def decode(self, codes: Iterable[Iterable[tuple[str, int]]]) -> list[list[str]]:
        """The inverse of `encode`.

        Args:
            codes: Lists of (symbol, tag).

        Returns:
            The strings, without their tags.

        Raises:
            ValueError: A code has other tags than the encoder gives its letters, or a symbol is not in the alphabet.
        """
        given: list[list] = [list(map(tuple, code)) for code in codes]
        if any(len(pair) != 2 for code in given for pair in code):
            raise ValueError("a code is a list of (symbol, tag) pairs, as encode gives them")
        strings = [[symbol for symbol, _ in code] for code in given]
        for index, expected in enumerate(self.encode(strings)):
            if given[index] != expected:
                raise ValueError(f"code {index} is no string's: the encoder tags its letters as {expected!r:.200}")
        return strings

    def log_prob(self, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
        """Each string's log-probability, also under `jit` and `grad`.

        A symbol costs O(1) to tag, and then what the generator takes.

        Args:
            strings: A `Corpus`, or lists of symbols.
            width: A bound on the lengths of a traced corpus, as in `js.log_prob`. A neural generator needs it there.

        Returns:
            A number for each string. It is -inf for an impossible one, with a warning if a symbol is unknown.

        Raises:
            ValueError: A string is longer than `width`. Under a trace that gives NaN.
        """
        return log_prob(self.generator, self.codebook.tagged(self.encoder, as_corpus(strings), width), width=width)

    def sample(self, key: PRNGKeyArray, num_strings: int, **options: Any) -> Corpus:
        """Draw independent strings.

        Args:
            key: A JAX random key.
            num_strings: How many.
            **options: Those of `js.sample`, such as `capacity`. A neural generator takes `max_length` instead.

        Returns:
            The strings, without their tags.

        Raises:
            InfeasibleError: No corpus meets the constraints, or hardly any string ends within `max_length`.
        """
        if isinstance(self.generator, Automaton):
            return without_arcs(sample(key, self.to_machine(), num_strings, **options))
        codes = self.generator.sample(key, num_strings, **options)
        return respelled(codes, self.codebook.untagged(codes.symbols), self.alphabet)

    def next_log_probs(self, corpus: Corpus, width: int | None = None) -> Float[Array, "strings positions symbols"]:
        """The distribution of each symbol given those before it, so that `js.kl` takes the model.

        Args:
            corpus: The strings.
            width: A bound on their lengths, which a traced call must give.

        Returns:
            `js.next_log_probs` of `to_machine()`. The last column is the end of the string.

        Raises:
            ValueError: The generator is a network, or a string is longer than `width`.
        """
        return next_log_probs(self.to_machine(), corpus, width=width)

    def to_machine(self) -> Automaton:
        """The generator without its tags, for any function that takes a machine.

        Returns:
            An unambiguous machine of the same distribution, with the generator's states and arcs.

        Raises:
            ValueError: The generator is a network.
        """
        if not isinstance(self.generator, Automaton):
            raise ValueError("a latent model with a neural generator is not a machine; use its log_prob and sample")
        with jax.ensure_compile_time_eval():  # Concrete arcs stay so inside `jit`, where algorithms can use that.
            label = self.codebook.untagged(self.generator.label)
        return dataclasses.replace(self.generator, label=label, alphabet=self.alphabet)

    def __repr__(self) -> str:
        return f"LatentModel({self.encoder.num_states} encoder states, {self.generator!r})"
