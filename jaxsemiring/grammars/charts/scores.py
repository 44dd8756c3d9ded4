"""The weights and log-probabilities of strings under a grammar."""

from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxsemiring.grammars.charts.inside import parser_of, whole_prefixes
from jaxsemiring.grammars.charts.lanes import Lanes, Packing, packing_of
from jaxsemiring.grammars.charts.reading import normalised_parser, read_lanes, require_room
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sums.distribution import checked_grammar, finished
from jaxsemiring.grammars.sums.equations import rule_weights
from jaxsemiring.grammars.sums.totals import as_elements, in_range, summable, working_semiring
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.sizes import SHARED_CHART_POSITIONS
from jaxsemiring.numerics.staging import head, padded
from jaxsemiring.semirings.elements import Element, rounding_of
from jaxsemiring.strings.corpus import Strings
from jaxsemiring.strings.sentences import as_corpus


def string_weight(
    grammar: Grammar, strings: Strings, *, width: int | None = None, unknown: str | None = None
) -> Element:
    """For each string, the sum of its derivations, in the grammar's semiring. See `jaxsemiring.string_weight`."""
    corpus = as_corpus(strings, summable(grammar, "string_weight").alphabet, unknown)
    packing = packing_of(grammar, corpus, width)
    return in_range(lambda g: _at_ends(_weights(g, packing.groups), packing), grammar, "the weight of a string")


def log_prob(
    grammar: Grammar, strings: Strings, *, width: int | None = None, unknown: str | None = None
) -> Float[Array, " strings"]:
    """The natural logarithm of each string's weight over the pathsum. See `jaxsemiring.log_prob`."""
    corpus = as_corpus(strings, checked_grammar(grammar, "log_prob").alphabet, unknown)
    packing = packing_of(grammar, corpus, width)
    return _at_ends(_log_probs(grammar, packing.groups), packing)


def _at_ends(by_position: Element, packing: Packing) -> Element:
    """What was found for each whole string."""
    return packing.take(by_position, lambda found, _: found[packing.first + packing.lengths])


@double
def _weights(grammar: Grammar, groups: Lanes) -> Element:
    """The weight of each prefix as a string. It needs no pathsum, and may be finite where that is not."""
    require_room(grammar.syntax, groups)
    s = working_semiring(grammar)
    weights, status = rule_weights(grammar, s.linear)
    parser = parser_of(grammar.syntax, s, weights, rounding_of(grammar))
    found = read_lanes(grammar.syntax, parser, Partial(whole_prefixes), groups)
    rounded = padded(found, SHARED_CHART_POSITIONS(len(found)), 0)
    return head(as_elements(grammar, status, rounded, parser.empty), len(found))


@double
def _log_probs(grammar: Grammar, groups: Lanes) -> Float[Array, " positions"]:
    parser, status = normalised_parser(grammar, groups)
    return finished(grammar, status, read_lanes(grammar.syntax, parser, Partial(whole_prefixes), groups))
