"""Smoothing counts. That of an n-gram is divided into a part that it keeps, and one that goes to the order below."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsemiring.fitting.grams import Grams
from jaxsemiring.graphs.arrays import Floats, Ids
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.semirings.weights import shares

Smoothing = Literal["witten-bell", "kneser-ney"]

_FALLBACK = (0.5, 1.0, 1.5)


def witten_bell(grams: Grams, level: slice) -> tuple[Floats, Floats]:
    """Each n-gram keeps its count, and its first occurrence counts once more, as a surprise."""
    counts = grams.occurrences[level]
    return counts.astype(float), (counts > 0).astype(float)


def kneser_ney(grams: Grams, level: slice) -> tuple[Floats, Floats]:
    """Each n-gram counts the different tokens before it, and gives up a discount."""
    longer = grams.suffix[level.stop :]
    extensions = np.bincount(longer[longer < level.stop], minlength=level.stop)[level]
    # Only one of the highest order, or one that begins a string, has no token before it. It keeps its own count.
    counts = np.where(extensions > 0, extensions, grams.occurrences[level])
    discounts = _discounts(counts).take(counts, mode="clip")
    return counts - discounts, discounts


def _discounts(counts: Ids) -> Floats:
    """For a count of 0, 1, 2, and 3 or more, by Chen and Goodman's estimate if it is defined and positive.

    >>> _discounts(np.array([1, 1, 1, 1, 2, 2, 3, 4])).tolist(), _discounts(np.array([1, 2, 2])).tolist()
    ([0.0, 0.5, 1.25, 1.0], [0.0, 0.5, 1.0, 1.5])
    """
    n = np.bincount(np.minimum(counts, 5), minlength=5).tolist()
    # In whole numbers, so that a discount of exactly 0 cannot be rounded up to one that leaves nothing for new words.
    denominators = [(n[1] + 2 * n[2]) * n[k] for k in (1, 2, 3)]
    numerators = [k * denominators[k - 1] - (k + 1) * n[1] * n[k + 1] for k in (1, 2, 3)]
    if min(*numerators, *denominators) <= 0:
        return np.array([0, *_FALLBACK])
    return np.array([0, *(top / bottom for top, bottom in zip(numerators, denominators, strict=True))])


@double
def smoothed_frequencies(counts: Array, allowed: Array, chooser: Array, smoothing: Any, *, size: int) -> Array:
    """Each choice that is allowed counts `smoothing` more times. A state or nonterminal with no counts is uniform."""
    is_unseen = jax.ops.segment_sum(counts, chooser, size)[chooser] == 0
    smoothed = jnp.where(is_unseen, 1, widened(counts) + smoothing)  # In float64, since there may be thousands.
    return shares(jnp.where(allowed, smoothed, 0), chooser, size).astype(counts.dtype)


SMOOTHINGS = {"witten-bell": witten_bell, "kneser-ney": kneser_ney}
