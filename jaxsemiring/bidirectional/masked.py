"""Training a masked model, and measuring it against a machine's exact conditionals."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.scores import Strings
from jaxsemiring.automata.sums import checked_machine
from jaxsemiring.bidirectional.arguments import generator_of
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.bidirectional.masks import marginals
from jaxsemiring.bidirectional.templates import MASK
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.evaluation.arguments import checked_corpus, translated
from jaxsemiring.evaluation.parts import chunks, rows_of
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet, translation

if TYPE_CHECKING:
    from jaxsemiring.bidirectional.masked_transformer import MaskedTransformer
    from jaxsemiring.neural import TransformerConfig

_ROUNDING = 1e-3


def train_masked(
    key: PRNGKeyArray,
    corpus: Strings,
    config: "TransformerConfig | None" = None,
    mask_rate: float = 0.15,
    **training: Any,
) -> "MaskedTransformer":
    """A Transformer that learns to restore symbols, each masked with `mask_rate`, anew in every epoch.

    By default it has 2 layers of 32 units, without dropout. The other options are `neural.train`'s.
    The result has `mask_log_probs(corpus, masked)`.
    """
    from jaxsemiring.bidirectional import masked_transformer

    return masked_transformer.train(key, as_corpus(corpus), config, mask_rate, **training)


class MaskKL(NamedTuple):
    total: float
    """Nats a masked symbol."""
    stderr: float
    """From the differences between strings. NaN if there is only one."""
    num_masked: int


def mask_kl(key: PRNGKeyArray, machine: Automaton, test: Strings, model: Any, mask_rate: float = 0.15) -> MaskKL:
    """The mean KL divergence from the machine's `mask_log_probs` to a model's, on a corpus sampled from the machine.

    Each symbol is masked with `mask_rate`, and the key alone decides which. The model is a machine, an object with
    `mask_log_probs(corpus, masked)`, or such a function. Its columns are its `alphabet`, or else the machine's.
    The result has the `total` in nats a masked symbol, its `stderr`, and `num_masked`.
    """
    alphabet, test = checked_machine(machine).alphabet, checked_corpus(as_corpus(test), "mask_kl")
    if not is_concrete(key, machine, test):
        raise ValueError("mask_kl reads the corpus in chunks, so it cannot run under jit or vmap; mask_log_probs can")
    if not 0 < mask_rate <= 1:
        raise ValueError(f"mask_rate must be above 0 and at most 1, not {mask_rate}")
    predict = getattr(model, "mask_log_probs", model)
    if not (isinstance(model, Automaton) or callable(predict)):
        raise ValueError(f"the model must be a machine, have mask_log_probs or be a function, unlike {model!r:.60}")
    own, lengths = Alphabet(getattr(model, "alphabet", alphabet)), np.asarray(test.lengths)
    flags, starts = generator_of(key).random(lengths.sum()) < mask_rate, lengths.cumsum() - lengths
    if not flags.any():
        raise ValueError("no symbol was masked; give more test strings, or raise mask_rate")
    sums, counts = np.zeros((2, len(test)))
    for chunk in chunks(translated(test, alphabet), max(len(alphabet), len(own))):
        places, rows = chunk.places, rows_of(chunk.strings, min(chunk.width, lengths.max()))
        rows = np.where(rows < len(alphabet), rows, -1)[:, :-1]
        string, position = np.nonzero(rows >= 0)
        masked = np.zeros(rows.shape, bool)
        masked[string, position] = flags[starts[places[string]] + position]
        log_p, impossible = _exact(machine, rows, masked)
        for index in places[impossible]:
            raise InfeasibleError(f"the machine cannot produce string {index} of the corpus, counting from 0")
        if isinstance(model, Automaton):
            log_r, _ = _exact(model, translation(alphabet, own)[rows], masked)
        else:
            log_r = _normalised(predict(jax.device_put(chunk.strings), masked), masked, own)
        terms = _divergences(log_p, log_r, translation(alphabet, own)[:-1])
        sums[places], counts[places] = np.bincount(np.nonzero(masked)[0], terms, len(rows)), masked.sum(1)
    total, stderr = sums.sum() / counts.sum(), np.nan
    if len(test) > 1 and np.isfinite(total):
        stderr = np.std(sums - total * counts, ddof=1) * np.sqrt(len(test)) / counts.sum()
    return MaskKL(float(total), float(stderr), int(counts.sum()))


def _exact(machine: Automaton, rows: np.ndarray, masked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A machine's rows at the masks, which are -inf in the strings that nothing fills, and which strings those are."""
    log_probs, impossible = map(np.asarray, marginals(machine, np.where(masked, MASK.value, rows).astype(np.int32)))
    return np.where(impossible[:, None, None], -np.inf, log_probs)[masked].astype(float), impossible


def _normalised(log_probs: Any, masked: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """A model's rows at the masks, with their rounding removed."""
    if np.shape(log_probs) != (shape := (*masked.shape, len(alphabet))):
        raise ValueError(f"the model gave the shape {np.shape(log_probs)} where {shape} is needed: masked's, by symbol")
    rows = np.asarray(log_probs)[masked].astype(float)
    with np.errstate(invalid="ignore"):
        masses = np.logaddexp.reduce(rows, 1)
    for mass in masses[~(np.abs(masses) <= _ROUNDING)]:
        raise ValueError(f"the model must give log-probabilities, but the logarithm of a row's sum is {mass:.4g}")
    return rows - masses[:, None]


def _divergences(log_p: np.ndarray, log_r: np.ndarray, columns: np.ndarray) -> np.ndarray:
    log_r, possible = np.where(columns == UNKNOWN, -np.inf, log_r[:, np.maximum(columns, 0)]), log_p > -np.inf
    ratios = np.subtract(log_p, log_r, out=np.zeros_like(log_p), where=possible)
    return np.sum(np.maximum(np.exp(log_p), np.finfo(float).tiny) * ratios, 1)
