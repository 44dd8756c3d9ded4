"""Equal weights for the rules of each nonterminal."""

import jax.numpy as jnp

from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.weights import from_real, probabilistic, shares
from jaxsemiring.status import answer


def uniform(grammar: Grammar) -> Grammar:
    """See `verbs.uniform`."""
    grammar.require_single()
    status = grammar.check_weights()
    s, dtype = probabilistic(grammar.semiring), elements.float_dtype(grammar.weights) or jnp.result_type(float)
    is_choice = ~grammar.semiring.is_zero(grammar.weights)
    even = shares(is_choice.astype(dtype), grammar.syntax.parent, len(grammar.nonterminals))
    return Grammar(answer(status, from_real(s, even)), grammar.syntax, s)
