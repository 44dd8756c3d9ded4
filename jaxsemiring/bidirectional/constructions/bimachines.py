"""Bimachines: a letter's weight, from one automaton's state on what precedes it and another's on what follows."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host, logs
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.reverse import mirrored
from jaxsemiring.bidirectional.constructions.unambiguous import Subsets, subsets, unambiguous
from jaxsemiring.bidirectional.corpora import as_corpus
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.errors import TooLargeError
from jaxsemiring.graphs.arrays import Flags, Floats, Ids
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import head, static_count
from jaxsemiring.reading.scan import lanes_for, scan_strings
from jaxsemiring.semirings.elements import dtype_of
from jaxsemiring.strings.corpus import Strings
from jaxsemiring.strings.text import Text, text_of

MAX_OUTPUTS = 50_000_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bimachine:
    """Two complete deterministic automata, and log-weights that sum to a string's log-probability.

    `bimachine` makes one. Both automata start in state 0. It is a pytree.
    """

    left: Automaton
    """It reads from left to right."""
    right: Automaton
    """It reads from right to left."""
    outputs: Float[Array, "left symbols right"]
    """A letter's log-weight, from the states that the letters before it and after it lead to."""
    initial: Float[Array, " right"]
    """A log-weight for the right automaton's state on the whole string."""
    final: Float[Array, " left"]
    """A log-weight for the left automaton's state on the whole string."""

    def log_prob(self, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
        """Each string's log-probability, in O(1) per symbol, also under `jit`.

        Args:
            strings: A `Corpus`, or lists of symbols.
            width: A bound on the lengths of a traced corpus, so that many strings are read at once.

        Returns:
            A number for each string. It is -inf for an impossible one, with a warning if a symbol is unknown.

        Raises:
            ValueError: A string is longer than `width`. Under a trace that gives NaN.
        """
        corpus = as_corpus(strings)
        text, width = text_of(corpus, self.left.alphabet, width)
        return head(_log_prob(self, text, width=width), len(corpus))

    def __repr__(self) -> str:
        sizes = f"{self.left.num_states} left states, {self.right.num_states} right states"
        return f"Bimachine({sizes}, {len(self.left.alphabet)} symbols)"


def bimachine(machine: Automaton, max_states: int = MAX_STATES) -> Bimachine:
    """The bimachine (Schützenberger, 1961) of an unambiguous machine's distribution.

    Its automata are the subset automata of the machine and of its reverse, and each may be exponentially large.
    Costs O(left states x symbols x right states).

    Args:
        machine: An unambiguous machine over `Real` or `Log`, without back-off arcs.
        max_states: The most states that either automaton may have.

    Returns:
        A `Bimachine` that gives each string the machine's probability.

    Raises:
        AmbiguousError: Some string has two paths.
        TooLargeError: An automaton is past `max_states`, or there are over 50,000,000 outputs.
        InfeasibleError: The machine accepts nothing.
        DivergenceError: Its pathsum is infinite.

    >>> from jaxsemiring import named
    >>> both_ways = bimachine(named("p-tilde"))
    >>> both_ways, round(1 / float(jnp.exp(both_ways.log_prob([["0", "1", "0"]])[0])))
    (Bimachine(5 left states, 5 right states, 2 symbols), 36)
    """
    static_count(max_states, "max_states", 1)
    original, plain, _ = unambiguous(machine, "bimachine")
    left = subsets(plain, max_states, "left", "score with log_prob")
    right = subsets(mirrored(plain), max_states, "right", "decompose with a smaller encoder")
    shape = len(left.table), len(plain.alphabet), len(right.table)
    if math.prod(shape) > MAX_OUTPUTS:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise TooLargeError(
            f"the bimachine has {sizes} outputs, past the limit of {MAX_OUTPUTS:,}; "
            "use decompose, which keeps only those that occur"
        )

    # Once the machine is pushed, the weight of a string's one path is its probability.
    log_probs = logs.to_logs(host.pushed(host.rounded_like(original, plain)))
    dtype = dtype_of(original)
    outputs = np.empty(shape, dtype)
    for label in range(len(plain.alphabet)):
        outputs[:, label] = _weight_of(log_probs.weights, _arc_between(left, plain, label, right))
    _, is_initial, is_final = host.nonzero(plain)
    initial = _weight_of(log_probs.initial, _member_among(right, is_initial))
    final = _weight_of(log_probs.final, _member_among(left, is_final))

    return Bimachine(
        encoders.from_table(left.table, plain.alphabet),
        encoders.from_table(right.table, plain.alphabet),
        *jax.device_put([outputs, initial.astype(dtype), final.astype(dtype)]),
    )


# Two arcs with one label from a left subset into a right one would give a string two paths. So there is at most one,
# and likewise for initial and final states. A sparse product that sums their numbers, counted from 1, therefore finds
# the one, and gives 0 where there is none.


def _arc_between(left: Subsets, machine: HostMachine, label: int, right: Subsets) -> Ids:
    """For each left and right subset, the number of the arc with this label that joins them."""
    arcs = np.flatnonzero(machine.label == label)
    leaves = left.members[:, machine.source[arcs]]
    enters = right.members[:, machine.target[arcs]]
    numbered = scipy.sparse.diags_array(arcs + 1.0) @ enters.T
    return (leaves @ numbered).toarray()


def _member_among(side: Subsets, wanted: Flags) -> Ids:
    """For each subset, the number of its member that is wanted."""
    numbers = np.arange(len(wanted)) + 1
    return side.members @ (numbers * wanted)


def _weight_of(log_weights: Floats, numbers: Ids) -> Floats:
    return np.append([-np.inf], log_weights)[numbers.astype(int)]


class _Prefix(NamedTuple):
    state: Array
    """The left automaton's."""
    total: Array
    """In float64, since a running sum would otherwise drift over a long string."""


@double
@program(hot=True, static_argnames="width")
def _log_prob(model: Bimachine, text: Text, *, width: int | None) -> Array:
    of_empty = model.initial[0] + model.final[0]
    if not len(model.left.alphabet):  # There is no table to look in, and every letter is unknown.
        return text.or_nan(jnp.where(text.lengths > 0, -jnp.inf, of_empty))
    # One pass from the right finds the right states, and one from the left adds up the outputs.
    left, start = encoders.table_of(model.left)
    right, _ = encoders.table_of(model.right)
    right_states = encoders.tags(right, start, text, width)

    def step(prefix: _Prefix, packed: Array) -> tuple[_Prefix, Array]:
        label, right_state = jnp.divmod(packed, len(right))
        output = jnp.where(label < 0, -jnp.inf, model.outputs[prefix.state, label, right_state])
        longer = _Prefix(left[prefix.state, label], prefix.total + output)
        if_it_stops = longer.total + model.final[longer.state]
        return longer, if_it_stops.astype(model.outputs.dtype)

    # A scan reads one number for each letter, so the label and the right state travel as its two digits.
    packed, lanes = text.labels * len(right) + right_states, lanes_for(len(text.labels), width, text)
    empty_prefix = _Prefix(start, jnp.zeros((), jnp.float64))
    totals = scan_strings(step, empty_prefix, packed, text.lengths, lanes, of_empty)

    # The right state on a whole string is one step on from that of its first letter.
    firsts = jnp.cumsum(text.lengths) - text.lengths
    on_whole_string = right[right_states[firsts], text.labels[firsts]]
    return text.or_nan(totals + jnp.where(text.lengths > 0, model.initial[on_whole_string], 0))
