"""A corpus as one flat text, which a scan reads without padding any string."""

from typing import Any, NamedTuple
from unicodedata import normalize

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxsemiring.cautions import warn
from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.staging import is_concrete, padded
from jaxsemiring.status import Status, or_nan
from jaxsemiring.strings.alphabet import UNKNOWN, Alphabet, listed, translation
from jaxsemiring.strings.arguments import readability
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.translation import lacking


class Text(NamedTuple):
    labels: Int[Any, " size"]
    lengths: Int[Any, " strings"]
    status: Int[Any, " strings"] | None = None
    """The `readability` of each string, if the corpus is traced. A concrete one would have raised."""

    def or_nan(self, results: Any) -> Any:
        """One for each string, or for each of the first."""
        return results if self.status is None else or_nan(self.status[: len(results)], results)

    def status_after(self, status: Int[Any, ""], count: int) -> Int[Any, "*strings"]:
        """A model's status, or else that of each of the first so many strings."""
        return status if self.status is None else jnp.where(status != Status.OK.value, status, self.status[:count])


def text_of(corpus: Corpus, alphabet: Alphabet, width: int | None) -> tuple[Text, int | None]:
    """The corpus in the labels of another alphabet, and a bound on its lengths if one is known.

    A concrete corpus is padded to one of a few sizes, so that programs are reused. If its strings have symbols that
    the alphabet lacks, a warning names them.
    """
    corpus.require_single("scoring")
    labels = np.append(translation(corpus.alphabet, alphabet)[:-1], np.int32(UNKNOWN))
    if not is_concrete(corpus):
        status = readability(corpus, len(corpus.symbols) if width is None else width)
        return Text(jnp.asarray(labels)[jnp.append(corpus.symbols, -1)], corpus.lengths, status), width
    width_of(corpus.check(), width)
    lengths = np.asarray(corpus.lengths)
    longest, total = int(lengths.max(initial=0)), int(lengths.sum())
    lengths = padded(lengths, sizes.SNUG_STRINGS(len(lengths)), 0)
    labels = labels[np.asarray(corpus.symbols)[:total]]
    if unknown := lacking(corpus, alphabet):
        _warn_of(unknown, alphabet)
    return Text(padded(labels, sizes.SNUG_TOKENS(total), UNKNOWN), lengths), sizes.WIDTH(longest)


def _warn_of(unknown: list[str], alphabet: Alphabet) -> None:
    """The usual cause is another spelling, which shows when both are side by side."""
    message = f"unknown symbols give a string weight zero: {listed(unknown)}. The alphabet has {listed(alphabet)}"
    if {normalize("NFC", symbol) for symbol in unknown} & {normalize("NFC", symbol) for symbol in alphabet}:
        message += ". It has some with the accents encoded otherwise; save both in Unicode's NFC"
    warn(message)
