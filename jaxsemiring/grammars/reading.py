"""Reading a corpus with a grammar: a chart for each lane in turn, from which something is kept for each position."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Float

from jaxsemiring.grammars.distribution import Distribution
from jaxsemiring.grammars.equations import dtype_of
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.inside import Parser, read_chart, require_room
from jaxsemiring.grammars.lanes import Lane, Packing, packed
from jaxsemiring.grammars.layout import layout_of
from jaxsemiring.numerics.staging import is_concrete, is_eager, on_host, whole_number
from jaxsemiring.strings.corpus import Corpus


def packing_of(grammar: Grammar, corpus: Corpus, width: int | None) -> Packing:
    """The corpus in lanes that suit this grammar and this call."""
    if width is not None and (not is_concrete(width) or (width := whole_number(width, "width")) < 0):
        raise ValueError(f"width sets the shape of arrays, so it must be static and not negative, but is {width}")
    return packed(corpus, grammar.alphabet, width, layout_of(grammar.syntax).num_slots, is_eager(grammar, corpus))


def read_lanes(
    grammar: Grammar, parser: Parser, read: Partial, groups: list[Lane], differentiable: bool
) -> Float[Any, "positions ..."]:
    """`read_chart` for all the lanes, end to end. An eager result is on the host. For use inside `double`."""
    layout = layout_of(grammar.syntax)
    for lanes in groups:
        require_room(layout, lanes, differentiable)
    eager = is_eager(parser, read, groups)
    if eager:  # Once, and not for each lane.
        parser, read = jax.device_put((parser, read))

    def one(lane: Lane) -> Any:
        return read_chart(read, parser, lane, layout.num_slots, differentiable)

    if eager:
        return np.concatenate([one(Lane(*lane)) for lanes in on_host(groups) for lane in zip(*lanes, strict=True)])
    return jnp.concatenate([lax.collapse(lax.map(jax.checkpoint(one), lanes), 0, 2) for lanes in groups])


def answer(grammar: Grammar, solved: Distribution, found: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    """A result as the caller gets it: in the grammar's dtype, and NaN if the grammar defines no distribution."""
    xp: Any = np if isinstance(found, np.ndarray) else jnp
    # What is impossible stays so under any small change, and its derivative is 0.
    found = xp.where(found == -np.inf, -np.inf, found)
    return (found + on_host(solved.poison)).astype(dtype_of(grammar))
