"""Learning a latent model from a corpus."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional.corpora import as_corpus, numpy_rng
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.bidirectional.latent.codebook import Codebook
from jaxsemiring.bidirectional.latent.model import LatentModel
from jaxsemiring.bidirectional.latent.tabular import Tabulator, best_encoder
from jaxsemiring.numerics.staging import require_concrete, static_count
from jaxsemiring.strings.corpus import Strings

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
    """Learn a latent model from a corpus: first an encoder, unless one is given, and then its generator.

    The generator is a table of counts, which is normalised for every encoder. So encoders can compete on likelihood,
    and the search climbs from random ones by changing one arc at a time. It may end in a local optimum. Each encoder
    that is tried costs O(symbols of the corpus).

    Args:
        key: A JAX random key, for the search and for a network's training.
        corpus: A `Corpus`, or lists of symbols.
        encoder_states: The most states that the encoder may have. One state gives a left-to-right model.
        encoder: A complete deterministic machine, read from right to left, to use without a search.
        context: The table sees the string's first letter, and this many of the previous tagged letters.
        smoothing: What is added to each count that the encoder allows.
        restarts: How many random encoders to climb from.
        generator: A `neural` config. That network takes the table's place once the encoder is found.
        **training: Options of `neural.train`, for that network.

    Returns:
        The model.

    Raises:
        ValueError: The corpus is empty, an argument is out of range or traced, or the encoder is not complete and
            deterministic.
        TypeError: There are training options, but no network.
        TooLargeError: The table, of symbols^(context + 2) x states arcs, would be past the limit on arcs.

    >>> import jax
    >>> fit_latent(jax.random.key(0), [["a", "b"], ["b"]], encoder_states=1).encode([["a", "b"]])
    [[('a', 0), ('b', 0)]]
    """
    corpus = as_corpus(corpus)
    corpus.require_single("fit_latent")
    require_concrete((key, corpus), "fit_latent searches on the host")
    if not len(corpus.check()):
        raise ValueError("fit_latent needs at least one string")
    if not 0 < smoothing < math.inf:
        raise ValueError(f"smoothing must be above 0, so that every state can stop, and finite, not {smoothing}")
    if training and generator is None:
        raise TypeError(f"fit_latent takes no option {min(training)!r} unless it is for training a neural generator=")
    context = static_count(context, "context", 0)
    restarts = static_count(restarts, "restarts", 1)

    if encoder is None:
        num_tags = static_count(encoder_states, "encoder_states", 1)
        table = best_encoder(Tabulator(corpus, num_tags, context, smoothing), restarts, numpy_rng(key))
        encoder = encoders.from_table(_without_unreached(table), corpus.alphabet)
    else:
        encoder = encoders.checked(encoder, corpus.alphabet)
    codebook = _every_pair(encoder)

    if generator is None:
        tabulator = Tabulator(corpus, encoder.num_states, context, smoothing)
        return LatentModel(encoder, tabulator.generator(encoder, codebook), codebook)
    from jaxsemiring.bidirectional.latent.network import train_generator  # It loads Flax.

    network = train_generator(key, generator, encoder, codebook, corpus, **training)
    return LatentModel(encoder, network, codebook)


def _without_unreached(table: encoders.Targets) -> encoders.Targets:
    """The states that can be reached from state 0, numbered anew."""
    is_kept = encoders.reached(table, 0)
    new_number = is_kept.cumsum() - 1
    return new_number[table[is_kept]]


def _every_pair(encoder: Automaton) -> Codebook:
    """Each letter with each tag that some string has, so that smoothing leaves no string impossible."""
    table, start = encoders.table_of(encoder)
    is_tag = encoders.reached(table, start)
    tags, letters = np.nonzero(np.broadcast_to(is_tag[:, None], table.shape))
    return Codebook.of(encoder, tags, letters)[0]
