"""Measuring a masked model against a machine's exact conditionals."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional.corpora import as_corpus, numpy_rng
from jaxsemiring.bidirectional.masked.marginals import marginals_at
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.graphs.arrays import Floats, spans
from jaxsemiring.numerics.staging import require_concrete
from jaxsemiring.reading.parts import chunks
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet, translation
from jaxsemiring.strings.arguments import checked_bias, checked_corpus
from jaxsemiring.strings.corpus import Corpus, Strings, rows_of
from jaxsemiring.strings.translation import translated

LogProbs = Float[np.ndarray, "masks symbols"]

_ROUNDING = 1e-3  # In nats. A row that is further from summing to 1 holds something else, such as logits.


class MaskKL(NamedTuple):
    total: float
    """Nats per masked symbol."""
    stderr: float
    """From the differences between strings. NaN if there is only one."""
    num_masked: int


def mask_kl(
    key: PRNGKeyArray,
    machine: Automaton,
    test: Strings,
    model: object,
    mask_rate: float = 0.15,
    conditioned: bool = False,
) -> MaskKL:
    """The mean KL divergence from a machine's `mask_log_probs` to a model's, over randomly masked symbols.

    Costs a `mask_log_probs` of each, on the whole corpus in chunks.

    Args:
        key: A JAX random key. With the corpus it decides which symbols are masked, so models can share their masks.
        machine: The truth: any machine over `Real` or `Log`. It may have back-off arcs.
        test: Strings that were sampled from the machine, as a `Corpus` or as lists of symbols.
        model: A machine, an object with `mask_log_probs(corpus, masked)`, or such a function. Its columns are its
            `alphabet` if it has one, and otherwise the machine's.
        mask_rate: The probability with which each symbol is masked.
        conditioned: Accept a test corpus that was drawn with `given`, `max_length` or `lengths`, and give the plain
            mean over its masks.

    Returns:
        The `total` in nats per masked symbol, its `stderr`, and `num_masked`.

    Raises:
        InfeasibleError: The machine cannot produce a test string, whatever fills its masks.
        ValueError: No symbol was masked, an argument is traced, the corpus was drawn with conditions, or the model
            does not give log-probabilities.

    >>> from jaxsemiring import named
    >>> def halves(corpus, masked):
    ...     return np.full((*masked.shape, 2), np.log(0.5))
    >>> round(mask_kl(jax.random.key(0), named("p-bar"), [["0"]], halves, mask_rate=1.0).total, 4)
    0.0102
    """
    alphabet = checked_machine(machine, backoff=True).alphabet
    test = checked_corpus(as_corpus(test), "mask_kl")
    require_concrete((key, machine, test), "mask_kl reads the corpus in chunks", "mask_log_probs can")
    checked_bias(test, "mask_kl", conditioned)
    if not 0 < mask_rate <= 1:
        raise ValueError(f"mask_rate must be above 0 and at most 1, not {mask_rate}")
    if not (isinstance(model, Automaton) or callable(getattr(model, "mask_log_probs", model))):
        raise ValueError(f"the model must be a machine, have mask_log_probs or be a function, unlike {model!r:.60}")
    own = Alphabet(getattr(model, "alphabet", alphabet))

    # The masks are drawn in the corpus's order, so that they do not depend on how it is cut into chunks.
    lengths = np.asarray(test.lengths)
    flags = numpy_rng(key).random(lengths.sum()) < mask_rate
    if not flags.any():
        raise ValueError("no symbol was masked; give more test strings, or raise mask_rate")

    starts, (sums, counts) = lengths.cumsum() - lengths, np.zeros((2, len(test)))
    for chunk in chunks(translated(test, alphabet), max(len(alphabet), len(own))):
        # A model may have no more positions than the longest string needs.
        places, rows = chunk.places, rows_of(chunk.strings, min(chunk.width, lengths.max()))
        masked = np.arange(rows.shape[1])[None] < lengths[places, None]
        masked[masked.nonzero()] = flags[spans(starts[places], lengths[places])]
        truth, impossible = marginals_at(machine, rows, masked)
        for index in places[impossible]:
            raise InfeasibleError(f"the machine cannot produce string {index} of the corpus, counting from 0")
        divergences = _divergences(truth.astype(float), _guesses(model, own, chunk.strings, masked))
        string_of_mask, _ = np.nonzero(masked)
        sums[places] = np.bincount(string_of_mask, divergences, len(places))
        counts[places] = masked.sum(1)
    return _summary(sums, counts)


def _guesses(model: Any, own: Alphabet, strings: Corpus, masked: Bool[np.ndarray, "strings width"]) -> LogProbs:
    """The rows of any kind of model at the masks, with a column for each symbol of the strings' alphabet."""
    own_label = translation(strings.alphabet, own)  # Its last entry keeps the padding.
    if isinstance(model, Automaton):
        log_probs = marginals_at(model, own_label[rows_of(strings, masked.shape[1])], masked)[0].astype(float)
    else:
        function = getattr(model, "mask_log_probs", model)
        log_probs = _normalised(function(jax.device_put(strings), masked), masked, own)
    # A symbol that the model lacks has probability zero.
    columns = own_label[:-1]
    return np.where(columns == UNKNOWN, -np.inf, log_probs[:, np.maximum(columns, 0)])


def _normalised(log_probs: Any, masked: np.ndarray, alphabet: Alphabet) -> LogProbs:
    """A model's rows at the masks. Their rounding is removed, since it could make a small divergence negative."""
    shape = (*masked.shape, len(alphabet))
    if np.shape(log_probs) != shape:
        raise ValueError(f"the model gave the shape {np.shape(log_probs)} where {shape} is needed: masked's, by symbol")
    rows = np.asarray(log_probs)[masked].astype(float)
    with np.errstate(invalid="ignore"):
        log_sums = np.logaddexp.reduce(rows, 1)
    is_normalised = np.abs(log_sums) <= _ROUNDING  # It is false for NaN too.
    if not is_normalised.all():
        log_sum = log_sums[~is_normalised][0]
        raise ValueError(f"the model must give log-probabilities, but the logarithm of a row's sum is {log_sum:.4g}")
    return rows - log_sums[:, None]


def _divergences(truth: LogProbs, guess: LogProbs) -> Floats:
    """The KL divergence at each mask."""
    log_ratios = np.subtract(truth, guess, out=np.zeros_like(truth), where=truth > -np.inf)
    # A probability that underflows must still make an infinite ratio infinite, and not NaN.
    probabilities = np.maximum(np.exp(truth), np.finfo(float).tiny)
    return np.sum(probabilities * log_ratios, 1)


def _summary(sums: Floats, counts: Floats) -> MaskKL:
    """From each string's divergence and number of masks."""
    num_masked = counts.sum()
    mean = sums.sum() / num_masked
    stderr = np.nan
    if len(sums) > 1 and np.isfinite(mean):
        # Strings are independent, but their masks are not. So this is the error of a ratio of two sums over strings.
        residuals = sums - mean * counts
        stderr = np.std(residuals, ddof=1) * np.sqrt(len(sums)) / num_masked
    return MaskKL(float(mean), float(stderr), int(num_masked))
