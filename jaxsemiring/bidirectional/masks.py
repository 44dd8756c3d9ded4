"""The exact distribution of each masked symbol, from forward and backward vectors."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.reading import epsilon_graph
from jaxsemiring.automata.scores import Strings
from jaxsemiring.automata.sums import canonical, checked_machine, in_logs
from jaxsemiring.bidirectional.corpora import as_corpus, resized, rows_of
from jaxsemiring.bidirectional.templates import GAP, MASK, Template, labels_of, nothing_fills
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import rounding_of, solver
from jaxsemiring.numerics import device, logspace
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.staging import bucket, is_concrete, known_true
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.strings.status import Status
from jaxsemiring.strings.text import Text, text_of

_PAST_THE_END = -1
_BUDGET = 1 << 22  # Numbers held for the rows that are read side by side.


def mask_log_probs(
    machine: Automaton, template: Template | Strings, masked: Bool[ArrayLike, "strings width"] | None = None
) -> Float[Array, "*strings positions symbols"]:
    """For each position of a template, the log-probability of each symbol there, given all that is not masked.

    A known symbol is certain. These are marginals, and `infill` draws from the joint. With `masked`, the second
    argument is a corpus whose flagged symbols are hidden; rows past a string's end are then 0. Any machine serves, and
    `jit` and `grad` work. A position costs O(states + arcs), and an epsilon closure if the machine has epsilons.

    >>> from jaxsemiring import named
    >>> (91 * jnp.exp(mask_log_probs(named("p-bar"), ["0", "1", MASK]))).round().tolist()
    [[91.0, 0.0], [0.0, 91.0], [27.0, 64.0]]
    """
    if masked is not None:
        return _of_corpus(checked_machine(machine), template, masked)  # type: ignore[arg-type]
    labels = labels_of(template, checked_machine(machine).alphabet)  # type: ignore[arg-type]
    if GAP.value in labels:
        raise ValueError("a GAP has no fixed positions, so mask_log_probs takes only MASKs; infill takes both")
    log_probs, impossible = marginals(machine, labels[None])
    if known_true(impossible):
        raise nothing_fills(labels, machine.alphabet)
    return jax.device_put(log_probs[0])


def _of_corpus(machine: Automaton, strings: Strings, masked: ArrayLike) -> Float[Array, "strings width symbols"]:
    corpus = as_corpus(strings)
    masked = checked_flags(masked, len(corpus))
    text, bound = text_of(corpus, machine.alphabet, masked.shape[1])
    rows = _hidden(text, resized(masked, (len(text.lengths), bound or 0)))
    log_probs, impossible = marginals(machine, resized(rows, masked.shape, _PAST_THE_END))
    if known_true(impossible):
        index = np.flatnonzero(impossible)[0]
        raise InfeasibleError(f"nothing fills the masks of string {index}: every such string has probability zero")
    if not is_concrete(corpus):
        log_probs = jnp.where(text.failed[:, None, None], jnp.nan, log_probs)
    return jax.device_put(log_probs)


def checked_flags(masked: ArrayLike, num_strings: int) -> Bool[Array | np.ndarray, "strings width"]:
    flags = np.asarray(masked) if is_concrete(masked) else jnp.asarray(masked)
    if flags.dtype != bool or flags.ndim != 2 or len(flags) != num_strings:
        raise ValueError(
            f"masked must be Booleans of the shape ({num_strings}, width), a row for each string, "
            f"but is {flags.dtype} of the shape {flags.shape}"
        )
    return flags


@jax.jit
def _hidden(text: Text, masked: Bool[Array, "strings width"]) -> Int[Array, "strings width"]:
    rows = rows_of(text, masked.shape[1])
    return jnp.where(masked & (rows != _PAST_THE_END), MASK.value, rows)


def marginals(
    machine: Automaton, rows: Int[Array | np.ndarray, "strings width"]
) -> tuple[Float[Array, "strings width symbols"], Bool[Array, " strings"]]:
    """`mask_log_probs` for rows of labels, and which rows nothing fills. Those are NaN."""
    shared, invalid = canonical(machine)
    machine.semiring.require(Law.PROBABILISTIC, "a masked symbol's distribution")
    count, width = rows.shape
    shape = (1 if count == 1 else bucket(count, 64), bucket(width, 16)) if is_concrete(rows) else rows.shape
    padded = resized(rows, shape, _PAST_THE_END)
    log_probs, totals = _marginals(shared, invalid, padded, symbols=len(machine.alphabet), epsilons=machine.has_epsilon)
    totals = resized(totals, rows.shape[:1])
    if known_true(totals == np.inf):
        raise DivergenceError("the sum over an epsilon cycle is infinite; lower the weights of the epsilon arcs")
    if known_true(totals != totals):
        raise Status.UNCERTIFIED.error()
    return resized(log_probs, rows.shape), totals == -np.inf


@double
@functools.partial(jax.jit, static_argnames=("symbols", "epsilons", "differentiable"))
def _marginals(
    machine: Automaton, invalid: Array, rows: Array, *, symbols: int, epsilons: bool, differentiable: bool
) -> tuple[Array, Array]:
    """The log-probabilities, and the logarithm of each row's whole weight."""
    dtype, rounding = elements.float_dtype(machine.params), rounding_of(machine.params)
    machine = in_logs(machine)
    s, (weights, initial, final), silent = machine.semiring, machine.params, epsilon_graph(machine)

    def closure(graph: Graph) -> Callable[[Array], Array]:
        return solver(s, graph, machine.num_states, rounding, differentiable) if epsilons else lambda vector: vector

    ahead, behind = closure(silent), closure(silent.reversed())
    start, end = behind(initial), ahead(final)

    def reading(label: Array) -> Graph:
        wanted = (machine.label != EPSILON) & ((machine.label == label) | (label == MASK.value))
        return Graph(machine.source, machine.target, s.masked(wanted, weights))

    def step_back(suffix: Array, label: Array) -> tuple[Array, Array]:
        return jnp.where(label == _PAST_THE_END, suffix, ahead(reading(label).times(s, suffix))), suffix

    def step_on(prefix: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        label, suffix = inputs
        taken = s.mul(prefix[machine.source], reading(label).weights)
        by_symbol = s.segment_sum(s.mul(taken, suffix[machine.target]), machine.label, symbols)
        log_probs = logspace.over(by_symbol, s.sum(by_symbol))
        prefix = behind(s.segment_sum(taken, machine.target, machine.num_states))
        return prefix, jnp.where(label == _PAST_THE_END, 0, log_probs).astype(dtype)

    def of_row(row: Array) -> tuple[Array, Array]:
        whole, suffixes = lax.scan(step_back, end, row, reverse=True)
        total = lax.stop_gradient(s.sum(s.mul(initial, whole)))
        _, log_probs = lax.scan(step_on, start, (row, suffixes))
        return s.spoil(invalid | ~jnp.isfinite(total), log_probs), total.astype(dtype)

    most = max(device.room(_BUDGET) // (rows.shape[1] * machine.num_states + len(machine.source)), 1)
    return lax.map(of_row, rows, batch_size=min(1 << (most.bit_length() - 1), max(len(rows), 1)))
