"""The weights and log-probabilities of strings."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.prepared import Prepared, answer_for, certified, is_light, prepare, validity
from jaxsemiring.automata.reading.base import MachineReader, wide
from jaxsemiring.automata.reading.routes import reader_of
from jaxsemiring.automata.sums.distribution import as_given, distribution
from jaxsemiring.automata.sums.totals import in_logs, in_twin
from jaxsemiring.numerics import logspace, sizes
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import head, is_eager, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.ranges import PlainPart, within_range
from jaxsemiring.strings.alphabet import UNKNOWN
from jaxsemiring.strings.text import Text


def string_weight(machine: Automaton, text: Text, width: int | None, count: int) -> Element:
    """`jaxsemiring.string_weight`, for an automaton and the first so many strings of a text."""
    reader, text = reader_of(machine, len(text.labels)), _roomy(text, machine)
    status = validity(reader.machine)
    answer_for(machine, status, None)

    def weights(reader: MachineReader) -> tuple[Element, Bool[Any, " strings"]]:
        if Law.PROBABILISTIC in reader.machine.semiring.laws:
            return head(_in_float64(reader, text, width=width), count)
        return head(reader.weights(text, width), count), np.zeros(count, bool)

    def again(part: PlainPart) -> Array:
        return weights(reader.converted(lambda machine: in_twin(machine, part)))[0]

    found, is_impossible = weights(reader)
    found = answer_for(machine, text.status_after(certified(reader.machine, status, found), count), found)
    return within_range(machine.semiring, found, again, "the weight of a string", is_true=is_impossible)


def log_prob(machine: Automaton, text: Text, width: int | None, count: int) -> Float[Array, " strings"]:
    """`jaxsemiring.log_prob`, likewise."""
    prepared, reader = prepare(machine, "log_prob"), reader_of(machine, len(text.labels), Log())
    logs, status = _log_prob(prepared, reader, _roomy(text, machine), width=width)
    return answer_for(machine, text.status_after(certified(prepared.machine, status, logs), count), head(logs, count))


def _roomy(text: Text, machine: Automaton) -> Text:
    """With so much room that all small texts share their programs, if room is cheap."""
    if not (is_eager(text, machine) and is_light(machine.semiring)):
        return text
    labels, lengths = text.labels, text.lengths
    return Text(padded(labels, sizes.TOKENS(len(labels)), UNKNOWN), padded(lengths, sizes.STRINGS(len(lengths))))


@double
def _in_float64(reader: MachineReader, text: Text, *, width: int | None) -> tuple[Element, Bool[Any, " strings"]]:
    """The weights, and flags on those that are sure to be true zeros."""
    # Plain numbers stay plain, so that a weight of zero has its true derivative.
    weights = reader.converted(wide if reader.machine.semiring.linear else in_logs).weights(text, width)
    return _narrow(reader.machine, weights, text.lengths, reader.arcs_per_symbol)


@program(light=True)
def _narrow(machine: Automaton, weights: Array, lengths: Array, per_symbol: int | None) -> tuple[Element, Array]:
    s, is_true_zero = machine.semiring, jnp.zeros(len(lengths), bool)
    if s.linear and per_symbol is not None:
        # A sum in float64 is truly zero if even a path of the lightest arcs could not underflow.
        given = widened(jnp.concatenate(machine.params))
        lightest = jnp.min(given, where=given > 0, initial=1)
        factors = (lengths + 1) * per_symbol + 2  # Epsilons may follow the last symbol, and a path has two ends.
        is_true_zero = (weights == 0) & (factors * jnp.log(lightest) > np.log(np.finfo(float).tiny))
    return as_given(weights if s.linear else s.from_log(weights), machine), is_true_zero


@double
def _log_prob(
    prepared: Prepared, reader: MachineReader, text: Text, *, width: int | None
) -> tuple[Float[Array, " strings"], Int[Array, ""]]:
    solved = distribution(prepared)
    logs = reader.converted(in_logs).weights(text, width)
    return _normalised(logs, solved.log_pathsum, elements.float_dtype(prepared.machine.params)), solved.status


@program(light=True, static_argnums=2)
def _normalised(logs: Array, log_pathsum: Array, dtype: Any) -> Array:
    logs = logspace.over(logs, log_pathsum)
    # An impossible string stays so under any small change, and its derivative is 0.
    return jnp.where(logs == -jnp.inf, -jnp.inf, logs).astype(dtype)
