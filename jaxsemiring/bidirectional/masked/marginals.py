"""The exact distribution of each masked symbol, from forward and backward weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.prepared import answer_for, validity, without_backoff
from jaxsemiring.automata.reading.all_paths import AllPaths, all_paths
from jaxsemiring.automata.reading.base import normalised
from jaxsemiring.automata.sums.totals import in_logs
from jaxsemiring.bidirectional.corpora import PAST_THE_END, as_corpus, padded_rows, resized
from jaxsemiring.bidirectional.masked.templates import GAP, MASK, Template, checked_flags, labels_of, nothing_fills
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.numerics import device, logspace, sizes
from jaxsemiring.numerics.double import double
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, known_true, numpy_for, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.status import Status, or_nan
from jaxsemiring.strings.corpus import Strings
from jaxsemiring.strings.text import text_of

_BUDGET = 1 << 22  # Numbers held for the rows that are read side by side.


def mask_log_probs(
    machine: Automaton, template: Template | Strings, masked: Bool[ArrayLike, "strings width"] | None = None
) -> Float[Array, "*strings positions symbols"]:
    """For each position of a template, the log-probability of each symbol there, given all that is not masked.

    These are marginals, by the forward-backward algorithm; `infill` draws from the joint distribution. A position
    costs O(states + arcs), and an epsilon closure if the machine has epsilons. `jit` and `grad` work.

    Args:
        machine: Any machine over `Real` or `Log`. It may be ambiguous, and have epsilons or back-off arcs.
        template: A list of symbols and `MASK`s. With `masked`, it is a `Corpus` or lists of symbols instead.
        masked: For each string, a row of flags that says which of its symbols to hide.

    Returns:
        An array `[position, symbol]`, or with `masked` one of `[string, position, symbol]`. A known symbol is certain.
            Rows past a string's end are 0. Under a trace, a string that would raise is NaN.

    Raises:
        InfeasibleError: No string of the machine matches.
        DivergenceError: The sum over a cycle of epsilons is infinite.
        ValueError: The template has a `GAP`, or `masked` does not cover the strings.

    >>> from jaxsemiring import named
    >>> (91 * jnp.exp(mask_log_probs(named("p-bar"), ["0", "1", MASK]))).round().tolist()
    [[91.0, 0.0], [0.0, 91.0], [27.0, 64.0]]
    """
    checked_machine(machine, backoff=True)
    given: Any = template
    return _of_template(machine, given) if masked is None else _of_corpus(machine, given, masked)


def _of_template(machine: Automaton, template: Template) -> Float[Array, "positions symbols"]:
    labels = labels_of(template, machine.alphabet)
    if GAP.value in labels:
        raise ValueError("a GAP has no fixed positions, so mask_log_probs takes only MASKs; infill takes both")
    log_probs, impossible = marginals(machine, labels[None])
    if known_true(impossible):
        raise nothing_fills(labels, machine.alphabet)
    return jax.device_put(log_probs[0])


def _of_corpus(machine: Automaton, strings: Strings, masked: ArrayLike) -> Float[Array, "strings width symbols"]:
    corpus = as_corpus(strings)
    flags = checked_flags(masked, corpus)
    text, _ = text_of(corpus, machine.alphabet, width := flags.shape[1])
    rows = on_host(padded_rows(text, width))[: len(corpus)]
    hidden = numpy_for(rows, flags).where(flags & (rows != PAST_THE_END), MASK.value, rows)
    log_probs, impossible = marginals(machine, hidden)
    if known_true(impossible):
        index = np.flatnonzero(impossible)[0]
        raise InfeasibleError(f"nothing fills the masks of string {index}: every such string has probability zero")
    return jax.device_put(text.or_nan(log_probs))


def marginals(
    machine: Automaton, rows: Int[Array | np.ndarray, "strings width"]
) -> tuple[Float[Array, "strings width symbols"], Bool[Array, " strings"]]:
    """`mask_log_probs` for rows of labels, and which rows nothing fills. Those are NaN."""
    machine.semiring.require(Law.PROBABILISTIC, "a masked symbol's distribution")
    # A mask reads every symbol at once, so no one chain of back-off arcs serves it. The epsilons serve all.
    reader = all_paths(without_backoff(machine, snug=True), len(machine.alphabet))
    log_probs, log_totals, status = _marginals(reader, _in_round_shape(rows))
    log_probs, log_totals = answer_for(machine, status, log_probs), resized(log_totals, rows.shape[:1])
    if known_true(log_totals == np.inf):
        raise DivergenceError("the sum over an epsilon cycle is infinite; lower the weights of the epsilon arcs")
    if known_true(log_totals != log_totals):  # NaN is how the solver says that its iteration did not settle.
        raise Status.UNCERTIFIED.error()
    return resized(log_probs, rows.shape), log_totals == -np.inf


def marginals_at(
    machine: Automaton, rows: Int[np.ndarray, "strings width"], masked: Bool[np.ndarray, "strings width"]
) -> tuple[Float[np.ndarray, "masks symbols"], Bool[np.ndarray, " strings"]]:
    """On the host, the marginals at the masks alone, and which rows nothing fills. There they are -inf."""
    hidden = np.where(masked, MASK.value, rows).astype(np.int32)
    log_probs, impossible = map(np.asarray, marginals(machine, hidden))
    return np.where(impossible[:, None, None], -np.inf, log_probs)[masked], impossible


def _in_round_shape(rows: Any) -> Any:
    """Concrete rows with padding, so that calls of like size share a program. One template stays one row."""
    if not is_concrete(rows):
        return rows
    count, width = rows.shape
    height = 1 if count == 1 else sizes.ROWS(count)
    return resized(rows, (height, sizes.WIDTH(width)), PAST_THE_END)


@double
@program(hot=True)
def _marginals(reader: AllPaths, rows: Array) -> tuple[Array, Array, Int[Array, ""]]:
    """The log-probabilities, the logarithm of each row's whole weight, and the machine's status."""
    dtype, forward = elements.float_dtype(reader.machine.params), reader.converted(in_logs)
    backward, machine = forward.reversed(), forward.machine
    # Both states hold the epsilons beside them, so that every arc between the two reads a symbol.
    empty_prefix, empty_suffix = forward.start(), backward.start()

    def fits(label: Array) -> Bool[Array, " arcs"]:
        return (machine.label == label) | (label == MASK.value)

    def step_back(suffix: Array, label: Array) -> tuple[Array, Array]:
        return jnp.where(label == PAST_THE_END, suffix, backward.along(suffix, backward.reading(fits(label)))), suffix

    def step_on(prefix: Array, place: tuple[Array, Array]) -> tuple[Array, Array]:
        label, suffix = place
        arcs = forward.reading(fits(label))
        through_arc = logspace.times(logspace.times(prefix[arcs.source], arcs.weights), suffix[arcs.target])
        # Divided by their own sum and not by the row's, they stay normalised however long the row is.
        log_probs = normalised(machine.semiring.segment_sum(through_arc, machine.label, reader.end))
        return forward.along(prefix, arcs), jnp.where(label == PAST_THE_END, 0, log_probs).astype(dtype)

    def of_row(row: Array) -> tuple[Array, Array]:
        whole, suffixes = lax.scan(step_back, empty_suffix, row, reverse=True)
        _, log_probs = lax.scan(step_on, empty_prefix, (row, suffixes))
        log_total = lax.stop_gradient(backward.stop(whole))
        return or_nan(~jnp.isfinite(log_total), log_probs), log_total.astype(dtype)

    return *lax.map(of_row, rows, batch_size=_rows_at_once(machine, *rows.shape)), validity(reader.machine)


def _rows_at_once(machine: Automaton, num_rows: int, width: int) -> int:
    """A power of two divides a round number of rows, so no second program is needed for a remainder."""
    numbers_per_row = width * machine.num_states + len(machine.source)
    most = max(device.room(_BUDGET) // numbers_per_row, 1)
    return min(1 << (most.bit_length() - 1), max(num_rows, 1))
