"""A generator that is a network. Its softmax is over the pairs that the encoder allows, so it writes only codes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsemiring import neural
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.corpora import as_corpus, require_known
from jaxsemiring.bidirectional.latent import Codebook, tagged
from jaxsemiring.evaluation.arguments import width_of
from jaxsemiring.evaluation.parts import chunks, rows_of
from jaxsemiring.neural.config import require_config
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.corpus import Corpus


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NeuralGenerator:
    model: neural.Model
    """A language model over the codebook's pairs, with the record of its training."""

    def log_prob(self, codes: Corpus, *, width: int | None = None) -> Float[Array, " strings"]:
        """Under a trace, one string that is longer than `width` makes every score NaN."""
        if not is_concrete(self, codes):
            return self._at_once(codes, width_of(codes, width))
        totals = np.zeros(len(codes), np.float32)
        for chunk in chunks(codes, len(codes.alphabet) + 1):
            totals[chunk.places] = self._at_once(chunk.corpus, chunk.width)[: len(chunk.places)]
        return jax.device_put(totals)

    def sample(self, key: PRNGKeyArray, num_strings: int, **options: Any) -> Corpus:
        return self.model.sample(key, num_strings, **options)

    def _at_once(self, codes: Corpus, width: int) -> Any:
        xp: Any = np if is_concrete(self, codes) else jnp
        log_probs, rows = xp.asarray(self.model.next_log_probs(codes, width)), rows_of(codes, width)
        totals = xp.take_along_axis(log_probs, xp.maximum(rows, 0)[..., None], 2).sum((1, 2))
        return xp.where(xp.sum(rows == len(codes.alphabet), 1) > 1, -np.inf, totals)  # A -1 reads as one more end.

    def __repr__(self) -> str:
        return repr(self.model)


def train_generator(
    key: PRNGKeyArray, config: neural.Config, encoder: Automaton, codebook: Codebook, corpus: Corpus, **training: Any
) -> NeuralGenerator:
    require_config(config)
    table, start = map(np.asarray, encoders.table_of(encoder))
    tags, letters = np.nonzero(np.asarray(codebook.labels) >= 0)
    restricted = _RestrictedConfig(config, tuple(tags.tolist()), (*table[tags, letters].tolist(), int(start)))
    if training.get("validation") is not None:
        require_known(validation := as_corpus(training["validation"]), encoder.alphabet)
        training["validation"] = tagged(encoder, codebook, validation)
    if training.get("epochs") is None:
        training["epochs"] = config.epochs
    return NeuralGenerator(neural.train(key, restricted, tagged(encoder, codebook, corpus), **training))


@dataclasses.dataclass(frozen=True)
class _RestrictedConfig(neural.Config):
    inner: neural.Config
    tags: tuple[int, ...]
    """Each pair's tag."""
    tags_before: tuple[int, ...]
    """The tag that must come before each pair, and before the end."""

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> nnx.Module:
        network = self.inner.build(num_tokens, rngs)
        steps = hasattr(network, "start") and hasattr(network, "step")
        return (_RestrictedSteps if steps else _Restricted)(network, self)

    def layout(self, longest: int) -> neural.Layout:
        return self.inner.layout(longest)


class _Restricted(nnx.Module):
    def __init__(self, network: Any, config: _RestrictedConfig) -> None:
        self.network, self.config = network, config

    def __call__(self, tokens: Array, positions: Array, dropout: neural.Dropout) -> Array:
        return self.restricted(self.network(tokens, positions, dropout), tokens)

    def restricted(self, logits: Float[Array, "*places tokens"], last: Int[Array, "*places"]) -> Array:
        tag = jnp.asarray((*self.config.tags, -1))[last][..., None]  # Anything may follow the beginning.
        allowed = (tag < 0) | (tag == jnp.broadcast_to(jnp.asarray(self.config.tags_before), logits.shape))
        return jnp.where(allowed, logits, -jnp.inf)


class _RestrictedSteps(_Restricted):
    def start(self, rows: int, width: int) -> Any:
        return self.network.start(rows, width)

    def step(self, memory: Any, tokens: Int[Array, " rows"], position: Array) -> tuple[Any, Array]:
        memory, logits = self.network.step(memory, tokens, position)
        return memory, self.restricted(logits, tokens)
