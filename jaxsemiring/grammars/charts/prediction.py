"""A grammar as a language model: the distribution of the next symbol after each prefix, and the rules above it."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsemiring.grammars.charts.inside import Inside, Parser, whole_prefixes
from jaxsemiring.grammars.charts.lanes import Lane, Lanes, packing_of
from jaxsemiring.grammars.charts.prefixes import Descent, continuations, descent_of
from jaxsemiring.grammars.charts.reading import normalised_parser, read_lanes
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sums.distribution import checked_grammar, finished
from jaxsemiring.numerics import logspace, memory
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.staging import numpy_for, on_host, padded
from jaxsemiring.strings.corpus import Corpus, width_of
from jaxsemiring.strings.translation import over


def next_log_probs(
    grammar: Grammar, corpus: Corpus, width: int | None = None
) -> Float[Array, "strings positions symbols_and_end"]:
    """The log-probability of every symbol, and of the end, after each prefix. See `jaxsemiring.next_log_probs`."""
    return _by_prefix(checked_grammar(grammar, "next_log_probs"), corpus, width, None)


def shares(
    grammar: Grammar, corpus: Corpus, rules: Bool[ArrayLike, " rules"], width: int | None = None
) -> Float[Array, "strings positions symbols_and_end"]:
    """Given a prefix and the terminal that follows it, the probability that the terminal is anywhere under some rules.

    It is 0 for an impossible terminal, for the end, and past the end. The shape and the cost are those of
    `next_log_probs`.
    """
    return _by_prefix(checked_grammar(grammar, "divergence"), corpus, width, rules)


def _by_prefix(grammar: Grammar, corpus: Corpus, width: int | None, rules: Any) -> Array:
    """A row for each string, which holds what was found for each of its prefixes and then zeros."""
    width = width_of(corpus, width)
    packing = packing_of(grammar, over(corpus, grammar.alphabet), width)  # With no warning: the rows say enough.
    rows = len(corpus) * (width + 1) + 2 * sum(lanes.label.size for lanes in packing.groups.values())
    memory.require(
        16 * rows * (len(grammar.alphabet) + 1), "the predictions", "pass fewer strings at a time", on="both"
    )
    places, lengths = np.arange(width + 1)[None], packing.lengths[:, None]

    def by_string(by_position: Any, xp: ModuleType) -> Any:
        found = by_position[packing.first[:, None] + xp.minimum(places, lengths)]
        return xp.where((places <= lengths)[..., None] | xp.isnan(found), found, 0)

    return packing.take(_by_position(grammar, packing.groups, rules), by_string)


@double
def _by_position(grammar: Grammar, groups: Lanes, rules: Any) -> Float[Array, "positions symbols_and_end"]:
    """The next symbol's log-probabilities, or if there are `rules`, their shares."""
    parser, status = normalised_parser(grammar, groups)
    descent = descent_of(grammar.syntax, parser, parser.weights)
    if rules is None:
        read = Partial(_next, descent)
    else:
        others = numpy_for(rules, parser).where(padded(rules, len(parser.weights)), -np.inf, on_host(parser.weights))
        read = Partial(_under, descent, descent_of(grammar.syntax, parser, others))
    columns = np.append(np.arange(len(grammar.alphabet)), descent.num_symbols)
    return finished(grammar, status, read_lanes(grammar.syntax, parser, read, groups)[:, columns])


def _next(descent: Descent, parser: Parser, lane: Lane, inside: Inside) -> Float[Array, "positions symbols_and_end"]:
    going_on, ending = continuations(descent, parser, lane, inside), whole_prefixes(parser, lane, inside)
    logs = jnp.concatenate([going_on, ending[:, None]], 1)
    return logspace.over(logs, logspace.logsumexp(logs, 1)[:, None])


def _under(descent: Descent, avoiding: Descent, parser: Parser, lane: Lane, inside: Inside) -> Array:
    """What is not reached by the descent that avoids some rules is under them."""
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), descent, avoiding)
    anyhow, otherwise = lax.map(lambda one: continuations(one, parser, lane, inside), both)
    under = -jnp.expm1(jnp.minimum(logspace.over(otherwise, anyhow), 0))
    return jnp.pad(jnp.where(anyhow == -jnp.inf, 0, under), [(0, 0), (0, 1)])
