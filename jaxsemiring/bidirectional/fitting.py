"""Learning a latent model from a corpus."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.scores import Strings
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.arguments import count_of, generator_of
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.bidirectional.latent import Codebook, LatentModel
from jaxsemiring.bidirectional.tabular import Counter, best_encoder
from jaxsemiring.numerics.staging import is_concrete

if TYPE_CHECKING:
    from jaxsemiring.neural import Config


def fit_latent(
    key: PRNGKeyArray,
    corpus: Strings,
    encoder_states: int = 3,
    *,
    encoder: Automaton | None = None,
    context: int = 1,
    smoothing: float = 0.5,
    restarts: int = 8,
    generator: "Config | None" = None,
    **training: Any,
) -> LatentModel:
    """A latent model of a corpus, with an encoder of at most `encoder_states` states that is learned, or a given one.

    The generator is a table of counts plus `smoothing`, given the string's first letter and its previous `context`
    tagged letters. It is normalised for every encoder, so encoders compete on likelihood, by hill-climbing from
    `restarts` random ones. Each encoder that is tried costs O(symbols of the corpus). One state gives a left-to-right
    model. With a `neural` config as `generator`, that network then takes the table's place, and the remaining options
    are `neural.train`'s.
    """
    corpus = as_corpus(corpus)
    corpus.require_single("fit_latent")
    if not is_concrete(key, corpus):
        raise ValueError("fit_latent searches on the host, so it cannot run under jit or vmap; call it outside")
    if not len(corpus.check()):
        raise ValueError("fit_latent needs at least one string")
    if not 0 < smoothing < math.inf:
        raise ValueError(f"smoothing must be above 0, so that every state can stop, and finite, not {smoothing}")
    if training and generator is None:
        raise TypeError(f"fit_latent takes no option {min(training)!r} unless it is for training a neural generator=")
    context, restarts = count_of(context, "context", 0), count_of(restarts, "restarts", 1)
    if encoder is None:
        counter = Counter(corpus, count_of(encoder_states, "encoder_states", 1), context, smoothing)
        encoder = encoders.from_table(_accessible(best_encoder(counter, restarts, generator_of(key))), corpus.alphabet)
    else:
        encoder = encoders.checked(encoder, corpus.alphabet)
    table, start = map(np.asarray, encoders.table_of(encoder))
    usable = np.broadcast_to(encoders.reached(table, int(start))[:, None], table.shape)
    codebook, _ = Codebook.of(encoder, *np.nonzero(usable))
    if generator is None:
        counter = Counter(corpus, encoder.num_states, context, smoothing)
        return LatentModel(encoder, counter.generator(encoder, codebook), codebook)
    from jaxsemiring.bidirectional.neural_generator import train_generator

    return LatentModel(encoder, train_generator(key, generator, encoder, codebook, corpus, **training), codebook)


def _accessible(table: encoders.Table) -> encoders.Table:
    kept = encoders.reached(table, 0)
    return (kept.cumsum() - 1)[table[kept]]
