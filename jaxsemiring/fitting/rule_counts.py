"""`fit_counts` for a grammar: the relative frequencies of its rules in sampled derivations."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsemiring.errors import InfeasibleError
from jaxsemiring.fitting.smoothing import smoothed_frequencies
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sums.best import best_solution
from jaxsemiring.grammars.sums.distribution import error_of
from jaxsemiring.grammars.sums.equations import Equations, equations_of
from jaxsemiring.grammars.syntax import START
from jaxsemiring.grammars.trees import checked_origin
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import head, known_true, on_host, padded, summed
from jaxsemiring.semirings.elements import dtype_of
from jaxsemiring.semirings.weights import from_real, probabilistic
from jaxsemiring.status import Status, answer, first_failure
from jaxsemiring.strings.corpus import Corpus


def fit_rules(grammar: Grammar, corpus: Corpus, smoothing: ArrayLike) -> Grammar:
    """See `fit_counts`."""
    grammar.require_single()
    status = grammar.check_weights()
    if corpus.arcs is None:
        raise ValueError(
            "fit_counts counts a grammar's rules in the derivations of a corpus that was sampled from it, but this one "
            "has only strings; save a sampled corpus as .npz, which keeps its derivations"
        )
    is_own = checked_origin(grammar.syntax, corpus)

    equations, num_rules = equations_of(grammar.syntax), len(grammar.syntax.lefts)
    allowed = padded(~grammar.semiring.is_zero(grammar.weights), len(equations.parent), False)
    rules = on_host(corpus.arcs)
    uses = summed(rules.clip(min=0), (rules >= 0).astype(np.int32), len(allowed)).astype(dtype_of(grammar))
    probabilities, is_empty, is_impossible = _frequencies(equations, allowed, uses, smoothing)
    if known_true(is_impossible) and not known_true(is_empty):
        raise InfeasibleError("the corpus uses a rule whose weight is zero; use one that was sampled from this grammar")

    s = probabilistic(grammar.semiring)
    is_unfit = is_impossible | ~is_own | (corpus.status != Status.OK.value) | ~(jnp.asarray(smoothing) >= 0)
    status = first_failure(status, (is_empty, Status.INFEASIBLE), (is_unfit, Status.INVALID))
    return Grammar(answer(status, head(from_real(s, probabilities), num_rules), error=error_of), grammar.syntax, s)


@program
def _frequencies(
    equations: Equations, allowed: Bool[Array, " rules"], uses: Float[Array, " rules"], smoothing: Array
) -> tuple[Float[Array, " rules"], Bool[Array, ""], Bool[Array, ""]]:
    """The probabilities, whether the grammar has no string, and whether a rule was used that it does not allow."""
    # Smoothing must give no probability to a rule from which no derivation can end.
    logs = jnp.where(allowed, 0.0, -jnp.inf)
    usable = equations.terms(logs, best_solution(equations, logs, 0.0).logs) > -jnp.inf
    probabilities = smoothed_frequencies(uses, usable, equations.parent, smoothing, size=equations.size)
    return probabilities, ~jnp.any(usable & (equations.parent == START)), jnp.any((uses > 0) & ~usable)
