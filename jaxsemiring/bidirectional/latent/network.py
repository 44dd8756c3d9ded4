"""A generator that is a network. Its softmax is over the pairs that the encoder allows, so it writes only codes."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsemiring import neural
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.bidirectional.latent.codebook import Codebook
from jaxsemiring.neural.causality import require_causal
from jaxsemiring.neural.config import require_config
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.translation import require_known

_ANY_TAG = -1


def train_generator(
    key: PRNGKeyArray, config: neural.Config, encoder: Automaton, codebook: Codebook, corpus: Corpus, **training: Any
) -> neural.Model:
    """`neural.train` on the codes of a corpus, and on those of its `validation` corpus."""
    require_config(config)
    if training.get("validation") is not None:
        validation = as_corpus(training["validation"])
        require_known(validation, encoder.alphabet)
        training["validation"] = codebook.tagged(encoder, validation)
    require_causal(config, len(codebook.alphabet) + 1)  # `train` sees only the library's own config.
    codes = codebook.tagged(encoder, corpus)
    return neural.train(key, RestrictedConfig.of(config, encoder, codebook), codes, **training)


@dataclasses.dataclass(frozen=True)
class RestrictedConfig(neural.Config):
    """A network over a codebook's pairs. A config is static and hashed, so the encoder is here as tuples."""

    inner: neural.Config
    tags: tuple[int, ...]
    """Each pair's tag."""
    tags_before: tuple[int, ...]
    """The tag that must come before each pair, and before the end."""

    @classmethod
    def of(cls, inner: neural.Config, encoder: Automaton, codebook: Codebook) -> "RestrictedConfig":
        table, start = encoders.table_of(encoder)
        tags, letters = np.nonzero(codebook.written)
        tags_before = (*table[tags, letters].tolist(), int(start))
        return cls(inner, tuple(tags.tolist()), tags_before)

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> nnx.Module:
        return self.inner.build(num_tokens, rngs)

    def layout(self, longest: int) -> neural.Layout:
        return self.inner.layout(longest)

    def restricted_logits(self, logits: Float[Array, "*places tokens"], previous: Int[Array, "*places"]) -> Array:
        tag_of_token = jnp.asarray((*self.tags, _ANY_TAG))  # The last token begins a string.
        tag = tag_of_token[previous][..., None]
        required = jnp.broadcast_to(jnp.asarray(self.tags_before), logits.shape)
        return jnp.where((tag == _ANY_TAG) | (tag == required), logits, -jnp.inf)
