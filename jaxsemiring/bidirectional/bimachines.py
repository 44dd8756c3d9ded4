"""Bimachines: a letter's weight, from one automaton's state on what precedes it and another's on what follows."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host, logs
from jaxsemiring.automata.constructions.determinize import MAX_STATES, check_max_states
from jaxsemiring.automata.constructions.graphs import Floats, Ids
from jaxsemiring.automata.constructions.reverse import mirrored
from jaxsemiring.automata.scores import Strings
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.bidirectional.unambiguous import subsets, unambiguous
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.staging import head
from jaxsemiring.semirings import elements
from jaxsemiring.strings.text import Text, scan_strings, text_of

MAX_OUTPUTS = 50_000_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bimachine:
    """Two complete deterministic automata with start 0, and log-weights that sum to a string's log-probability."""

    left: Automaton
    right: Automaton
    """It reads from right to left."""
    outputs: Float[Array, "left symbols right"]
    """A letter's log-weight, from the states that the letters before it and after it lead to."""
    initial: Float[Array, " right"]
    """For the right automaton's state on the whole string."""
    final: Float[Array, " left"]
    """For the left automaton's state on the whole string."""

    def log_prob(self, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
        """Each string's log-probability, in O(1) a symbol, also under `jit`. `width` is as in `js.log_prob`."""
        corpus = as_corpus(strings)
        text, width = text_of(corpus, self.left.alphabet, width)
        return head(_log_prob(self, text, width=width), len(corpus))

    def __repr__(self) -> str:
        sizes = f"{self.left.num_states} left states, {self.right.num_states} right states"
        return f"Bimachine({sizes}, {len(self.left.alphabet)} symbols)"


def bimachine(machine: Automaton, max_states: int = MAX_STATES) -> Bimachine:
    """The bimachine of an unambiguous machine's distribution: the subset automata of it and of its reverse.

    Each may be exponentially large, and raises `TooLargeError` past `max_states`. Costs O(left x symbols x right).

    >>> from jaxsemiring import named
    >>> both_ways = bimachine(named("p-tilde"))
    >>> both_ways, round(1 / float(jnp.exp(both_ways.log_prob([["0", "1", "0"]])[0])))
    (Bimachine(5 left states, 5 right states, 2 symbols), 36)
    """
    check_max_states(max_states)
    original, plain, _ = unambiguous(machine, "bimachine")
    left = subsets(plain, max_states, "left", "score with log_prob")
    right = subsets(mirrored(plain), max_states, "right", "decompose with a smaller encoder")
    shape = len(left.table), len(plain.alphabet), len(right.table)
    if np.prod(shape) > MAX_OUTPUTS:
        raise TooLargeError(
            f"the bimachine has {' x '.join(f'{size:,}' for size in shape)} outputs, past the limit of "
            f"{MAX_OUTPUTS:,}; use decompose, which keeps only those that occur"
        )
    stochastic = logs.to_logs(host.pushed(host.rounded_like(original, plain)))
    outputs = np.empty(shape, np.promote_types(elements.float_dtype(original.params), np.float32))
    for label in range(shape[1]):
        arcs = np.flatnonzero(plain.label == label)
        into = scipy.sparse.diags_array(arcs + 1.0) @ right.members[:, plain.target[arcs]].T
        outputs[:, label] = _the_one(stochastic.weights, (left.members[:, plain.source[arcs]] @ into).toarray())
    numbers, (_, starts, stops) = np.arange(plain.num_states) + 1, host.nonzero(plain)
    initial = _the_one(stochastic.initial, right.members @ (numbers * starts)).astype(outputs.dtype)
    final = _the_one(stochastic.final, left.members @ (numbers * stops)).astype(outputs.dtype)
    before, after = (encoders.from_table(side.table, plain.alphabet) for side in (left, right))
    return Bimachine(before, after, *jax.device_put([outputs, initial, final]))


def _the_one(weights: Floats, sums: Ids) -> Floats:
    """The weight of the item whose number from 1 is the sum. Without ambiguity, no sum has more than one term."""
    return np.append(-np.inf, weights)[sums.astype(int)]


class _Prefix(NamedTuple):
    state: Array
    total: Array
    """In float64, since a running sum would otherwise drift over a long string."""


@double
@functools.partial(jax.jit, static_argnames="width")
def _log_prob(model: Bimachine, text: Text, *, width: int | None) -> Array:
    (left, start), (right, _) = encoders.table_of(model.left), encoders.table_of(model.right)
    empty = model.initial[0] + model.final[0]
    if not left.size:
        return jnp.where(text.failed, jnp.nan, jnp.where(text.lengths > 0, -jnp.inf, empty))
    tags = encoders.tags(right, start, text, width)

    def step(prefix: _Prefix, code: Array) -> tuple[_Prefix, Array]:
        label, tag = jnp.divmod(code, len(right))
        weight = jnp.where(label < 0, -jnp.inf, model.outputs[prefix.state, label, tag])
        prefix = _Prefix(left[prefix.state, label], prefix.total + weight)
        return prefix, (prefix.total + model.final[prefix.state]).astype(model.outputs.dtype)

    codes = text._replace(labels=text.labels * len(right) + tags)
    totals = scan_strings(step, _Prefix(start, jnp.zeros((), jnp.float64)), codes, width, backwards=False)
    firsts = jnp.cumsum(text.lengths) - text.lengths
    totals += model.initial[right[tags[firsts], text.labels[firsts]]]
    return jnp.where(text.failed, jnp.nan, jnp.where(text.lengths > 0, totals, empty))
