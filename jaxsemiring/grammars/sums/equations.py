"""A grammar as a system of polynomial equations, one for each nonterminal: x = F(x).

F sums, over a nonterminal's rules, the rule's weight times the x of its children. Terminals weigh 1. Every number here
is a float64, and unless it is called plain a logarithm, so all this runs inside `double`.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.syntax import Syntax
from jaxsemiring.graphs.search import components
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.double import widened
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import GRAMMAR_RULES, NONTERMINALS
from jaxsemiring.numerics.staging import padded
from jaxsemiring.semirings import real
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.status import Status, first_failure


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Equations:
    """The rules, padded to round sizes. The last rule is always padding, and owns the children that are."""

    parent: Int[Any, " rules"]
    child: Int[Any, " children"]
    """The nonterminals of all right sides."""
    owner: Int[Any, " children"]
    """The rule in which each child stands."""
    size: int = dataclasses.field(metadata={"static": True})
    """The number of unknowns."""
    is_linear: Bool[Any, " size"]
    """Nonterminals in whose cycles no rule has two children that lead back to it."""

    def terms(self, logs: Float[Array, " rules"], x: Float[Array, " size"]) -> Float[Array, " rules"]:
        """Each rule's weight times its children. Zero times infinity is zero."""
        factors = x[self.child]
        has_zero = self.over_children(factors == -jnp.inf) > 0
        return logspace.times(logs, jnp.where(has_zero, -jnp.inf, self.over_children(factors)))

    def plain_terms(self, weights: Float[Array, " rules"], x: Float[Array, " size"]) -> Float[Array, " rules"]:
        """`terms` for plain numbers, with true derivatives at zero. JAX cannot differentiate `segment_prod`."""
        owner, places = jnp.asarray(self.owner), jnp.arange(len(self.owner))

        def double_the_run(products: Array, run: Array) -> tuple[Array, None]:
            """Each child holds the product of a run of its rule's children, which ends with it."""
            before = places - run
            is_sibling = (before >= 0) & (owner[before] == owner)
            return real.times(products, jnp.where(is_sibling, products[before], 1)), None

        products, _ = jax.lax.scan(double_the_run, x[self.child], 1 << jnp.arange((len(places) - 1).bit_length()))
        last = jax.ops.segment_max(places, owner, len(self.parent))  # It is negative if there is no child.
        return real.times(weights, jnp.where(last >= 0, products[jnp.maximum(last, 0)], 1))

    def over_children(self, values: Array) -> Float[Array, " rules"]:
        """For each rule, the plain sum of a value for each of its children."""
        return jax.ops.segment_sum(values.astype(float), self.owner, len(self.parent))

    def over_rules(self, values: Array) -> Float[Array, " size"]:
        """For each nonterminal, the plain sum of a value for each of its rules."""
        return jax.ops.segment_sum(values, self.parent, self.size)

    def image(self, terms: Float[Array, " rules"]) -> Float[Array, " size"]:
        """F, given its terms."""
        return logspace.segment_logsumexp(terms, self.parent, self.size)

    def shares(self, logs: Float[Array, " rules"], x: Float[Array, " size"]) -> Float[Array, " rules"]:
        """Each term over its F. At the least solution, these are the probabilities of a PCFG that always ends."""
        terms = self.terms(logs, x)
        return logspace.over(terms, self.image(terms)[self.parent])

    def graph(self, weights: Float[Array, " children"]) -> Graph:
        """The matrix with an arc from each rule's parent to each of its children."""
        return Graph(self.parent[self.owner], self.child, weights)


@functools.lru_cache(maxsize=64)
def equations_of(syntax: Syntax) -> Equations:
    """Costs the total length of the rules."""
    is_nonterminal = syntax.children < len(syntax.nonterminals)
    owner, child = syntax.owner[is_nonterminal], syntax.children[is_nonterminal]
    rules, children = GRAMMAR_RULES(len(syntax.parent) + 1), GRAMMAR_RULES(len(child))
    size = NONTERMINALS(len(syntax.nonterminals))

    part = components(syntax.parent[owner], child, size)
    leads_back = part[child] == part[syntax.parent[owner]]
    branches = np.bincount(owner[leads_back], minlength=len(syntax.parent)) > 1
    return Equations(
        parent=padded(syntax.parent, rules, 0),
        child=padded(child, children, 0),
        owner=padded(owner, children, rules - 1),
        size=size,
        is_linear=~np.isin(part, part[syntax.parent[branches]]),
    )


def rule_weights(grammar: Grammar, plain: bool = False) -> tuple[Float[Array, " rules"], Int[Array, ""]]:
    """The weight of each rule of the `Equations`, and their status. An invalid one weighs zero, like padding.

    They are logarithms, unless they are to stay `plain`, as only those of a linear semiring can.
    """
    return _widened(grammar.semiring, grammar.padded_weights(), np.int32(len(grammar.syntax.parent)), plain)


@program(light=True, static_argnums=3)
def _widened(s: Semiring, weights: Element, count: Array, plain: bool) -> tuple[Array, Int[Array, ""]]:
    valid = s.is_valid(weights)
    present = jnp.arange(len(valid)) < count
    weights = s.masked(present & valid, widened(weights))
    status = first_failure(Status.OK.value, (jnp.any(present & ~valid), Status.INVALID))
    return weights if plain else widened(s.to_log(weights)), status
