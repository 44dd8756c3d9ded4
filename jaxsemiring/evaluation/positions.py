"""A model's errors at each position, which show how it fares on strings longer than those that it learnt from."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.evaluation.comparison import checked_terms, comparison
from jaxsemiring.evaluation.moves import Split
from jaxsemiring.evaluation.terms import Ledger
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import numpy_for, summed
from jaxsemiring.semirings.elements import dtype_of
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import places_of


class Profile(NamedTuple):
    """Means over the test strings, at each position. Position `t` follows `t` symbols, and a mean of none is NaN."""

    strings: Int[Array, " positions"]
    """How many have a prediction there: their first `t` symbols exist, and the source can produce them."""
    kl: Float[Array, " positions"]
    """The KL divergence from the source's distribution of the next symbol or the end to the model's, in nats."""
    forbidden: Float[Array, " positions"]
    """The probability that the model gives to what the source rules out there, the end included."""


def by_position(machine: Automaton | Grammar, test: Corpus, model: object, *, width: int | None = None) -> Profile:
    """The divergence from a source to a model, and the model's mass on what the source forbids, at each position.

    Each position is compared given its prefix, so the test strings may be drawn in any way, such as with `lengths=`.
    They are compared with the source itself, and not with the source given those conditions. Where a model has given
    the prefix no probability, its divergence is infinite and all its mass counts as forbidden. It costs what `kl` does
    for a network, and holds the predictions of one chunk at a time.

    Args:
        machine: The true distribution, as an `Automaton` or a `Grammar`.
        test: Any strings. One that the source cannot produce counts up to the position at which it goes wrong.
        model: Whatever `kl` takes.
        width: A bound on the strings' lengths, by default the longest. A traced corpus needs one.

    Returns:
        Three arrays over `width + 1` positions. Under a trace, NaN stands for the errors below.

    Raises:
        InfeasibleError: A test string has a symbol that neither the source nor the model knows.
        DivergenceError: A machine's pathsum is infinite.
        ValueError: The corpus is empty, or the model's answer has the wrong shape, holds NaN or is not normalised.

    >>> from jaxsemiring import named
    >>> halves = Automaton.from_arcs([(0, 0, "0", 0.25), (0, 0, "1", 0.25)], {0: 1.0}, {0: 0.5})
    >>> profile = by_position(named("parity"), Corpus.from_strings([["1"], ["0", "1"]]), halves)
    >>> profile.strings.tolist(), profile.forbidden.tolist()
    ([2, 2, 1], [0.5, 0.25, 0.0])
    """
    sides = comparison(machine, test, model, width, "by_position")
    ledger, size = Ledger(Split(None, np.False_, sides.truth.columns), np.zeros(1, int)), sides.width + 1
    sums: Any = np.zeros((3, size))
    for part, strings, terms in sides.token_terms(ledger):
        tokens, (_, position) = sides.tokens[part.places], places_of(strings)
        xp = numpy_for(terms, tokens)
        divergence = checked_terms(terms._replace(impossible=xp.zeros(1, bool)), tokens, sides.test, part)
        forbidden = xp.where(xp.isfinite(terms.log_mass), terms.forbidden, 1)
        found = xp.where(terms.is_reached, xp.stack([xp.ones_like(divergence), divergence, forbidden]), 0)
        sums = sums + xp.stack([summed(position, row, size) for row in found])
    with np.errstate(invalid="ignore"):
        means = sides.answer((sums[1:] / sums[:1]).astype(dtype_of(machine)))
    return jax.device_put(Profile(sums[0].astype(np.int32), *means))
