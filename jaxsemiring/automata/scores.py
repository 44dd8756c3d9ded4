"""The weights and log-probabilities of strings."""

from collections.abc import Iterable

import jax
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution
from jaxsemiring.automata.reading import read
from jaxsemiring.automata.sums import certified, checked_machine
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.staging import head
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.wide import WideReal
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import text_of

Strings = Corpus | Iterable[Iterable[str]]


def string_weight(machine: Automaton, strings: Strings, *, width: int | None = None) -> Element:
    """For each string, the sum of the paths that read it, in the machine's semiring. An unknown symbol gives zero.

    A symbol costs at most O(log arcs) if the machine is concrete and deterministic, or is a back-off n-gram model.
    Otherwise it costs O(states + arcs) and an epsilon closure. A traced corpus is read as one long row, unless `width`
    bounds its lengths: then many rows are read at once, and a longer string gives NaN.

    >>> string_weight(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"], [], ["b"]]).tolist()
    [1.0, 2.0, 0.0]
    """
    s = checked_machine(machine).semiring
    if s.linear or Law.PROBABILISTIC not in s.laws:
        weights, count = _weights(machine, s, strings, width)
    else:  # A running sum of logarithms drifts over a long string, and a wide product does not.
        weights, count = _weights(machine, WideReal(), strings, width)
        weights = _from_wide(s, weights)
    return jax.tree.map(lambda leaf: head(leaf, count), weights)


def log_prob(machine: Automaton, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
    """The natural logarithm of each string's weight over the pathsum. See `string_weight`.

    >>> log_prob(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"], ["b"]]).tolist()
    [-1.386..., -inf]
    """
    solved = distribution(machine, "log_prob", strings if isinstance(strings, Corpus) else None)
    weights, count = _weights(machine, WideReal(), strings, width)
    return head(_log_ratio(weights, solved), count)


def _weights(machine: Automaton, s: Semiring, strings: Strings, width: int | None) -> tuple[Element, int]:
    """The weights over a working semiring, padded, and how many of them are strings."""
    corpus = strings if isinstance(strings, Corpus) else Corpus.from_strings(strings)
    weights = read(machine, s, *text_of(corpus, machine.alphabet, width))
    return certified(machine, weights), len(corpus)


@jax.jit
def _from_wide(s: Semiring, weights: Wide) -> Element:
    return s.from_fine(fine.from_wide(weights))


@jax.jit
def _log_ratio(weights: Wide, solved: Distribution) -> Array:
    return solved.spoil(wide.to_log(wide.divide(weights, solved.pathsum.wide.at(None))))
