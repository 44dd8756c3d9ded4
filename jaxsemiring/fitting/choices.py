"""A machine or a grammar as EM sees it: choices with log-probabilities, and a way to weigh a corpus in parts.

Every number here is a float64, so all this runs inside `eager_float64`.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.prepared import answer_for, own_weights, prepare
from jaxsemiring.automata.reading.base import MachineReader
from jaxsemiring.automata.reading.routes import reader_of, without_zeros
from jaxsemiring.automata.sums import distribution as machines
from jaxsemiring.automata.weights import choosers, split_choices
from jaxsemiring.grammars.charts.bands import bands_of
from jaxsemiring.grammars.charts.inside import parser_of, read_chart, whole_prefixes
from jaxsemiring.grammars.charts.lanes import Lane, packing_of
from jaxsemiring.grammars.charts.reading import require_room
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sums import distribution as grammars
from jaxsemiring.grammars.syntax import Syntax
from jaxsemiring.numerics import device, memory, sizes
from jaxsemiring.numerics.programs import derivatives, program
from jaxsemiring.numerics.staging import on_host, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element, dtype_of
from jaxsemiring.semirings.log import Log
from jaxsemiring.strings.alphabet import UNKNOWN
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import Text, text_of

_MOST_TOKENS = 1 << 18  # In a part. So many make a pass over the arcs of a large machine the smaller cost.
_MOST_KEPT = 1 << 25  # The numbers that a gradient keeps for one part.

Logs = Float[np.ndarray, " choices"]


class Chunk(NamedTuple):
    """Some strings of a corpus."""

    weigh: Partial
    """From the log-weights of the choices to a log-weight for each place."""
    strings: Int[np.ndarray, " places"]
    """The string that is weighed at each place, or -1."""


class Choices(NamedTuple):
    """The arcs, starts and stops of a machine, or the rules of a grammar."""

    logs: Logs
    """Those of each chooser sum to 1, and so do the weights of all strings."""
    chooser: Int[np.ndarray, " choices"]
    """The state or the nonterminal that makes each."""
    parts: list[Chunk]
    model: Callable[[Logs], Any]
    """The user's model, with other log-weights."""


def machine_choices(machine: Automaton, corpus: Corpus) -> Choices:
    """Costs one pathsum, and raises if the machine defines no distribution."""
    prepared = prepare(machine, "fit_em")
    solved = machines.distribution(prepared)
    answer_for(machine, solved.status, None)
    local = own_weights(machine, _pushed(solved, prepared.machine))
    text, width = text_of(corpus, machine.alphabet, None)
    # No zero ever changes, so one reader serves all iterations. Over those it reads much, even of a small corpus.
    reader = reader_of(without_zeros(dataclasses.replace(machine, semiring=Log(), **local._asdict())), _MOST_TOKENS)

    def model(logs: Logs) -> Automaton:
        own = own_weights(machine, split_choices(logs, reader.machine))
        dtype = elements.float_dtype(prepared.machine.params)
        return dataclasses.replace(machine, **Params(*(_weights(machine.semiring, p, dtype) for p in own))._asdict())

    parts = _stretches(jax.device_put(reader), text, len(corpus), width)
    return Choices(np.concatenate(on_host(reader.machine.params)), choosers(reader.machine), parts, model)


_pushed = program(machines.Distribution.pushed, light=True)


def _stretches(reader: MachineReader, text: Text, strings: int, width: int | None) -> list[Chunk]:
    """Runs of whole strings that have nearly equally many symbols, and are padded to one shape."""
    starts = np.cumulative_sum(text.lengths[:strings], dtype=np.int64, include_initial=True)
    kept = min(reader.numbers, reader.machine.num_states)  # For each symbol.
    count = max(-(-starts[-1] // device.room(max(min(_MOST_TOKENS, _MOST_KEPT // kept), 1))), 1)
    bounds = np.unique(np.append(starts.searchsorted(np.arange(count) * starts[-1] // count), strings))
    tokens, places = sizes.EM_TOKENS(np.diff(starts[bounds]).max()), sizes.STRINGS(np.diff(bounds).max())
    memory.require(8 * kept * int(tokens), f"the forward weights of {tokens:,} symbols", "use shorter strings")

    def part(first: int, last: int) -> Chunk:
        labels = padded(text.labels[starts[first] : starts[last]], tokens, UNKNOWN)
        own = Text(labels, padded(text.lengths[first:last], places, 0))
        return Chunk(Partial(_by_reader(width), reader, own), padded(np.arange(first, last), places, -1))

    return list(itertools.starmap(part, itertools.pairwise(bounds)))


@functools.cache  # A program is found again by the identity of its function.
def _by_reader(width: int | None) -> Callable[[MachineReader, Text, Array], Array]:
    def weigh(reader: MachineReader, text: Text, logs: Array) -> Array:
        params = split_choices(logs, reader.machine)
        return reader.converted(lambda machine: dataclasses.replace(machine, **params._asdict())).weights(text, width)

    return weigh


def grammar_choices(grammar: Grammar, corpus: Corpus) -> Choices:
    """Costs one pathsum, and raises if the grammar defines no distribution. A part is one lane of a chart."""
    solved = grammars.distribution(grammar)
    grammars.finished(grammar, solved.status, None)
    syntax, packing = grammar.syntax, packing_of(grammar, corpus, None, snug=sizes.EM_CHART_WIDTHS)
    with derivatives(True):
        require_room(syntax, packing.groups)
    string_at = np.full(sum(lanes.label.size for lanes in packing.groups.values()), -1)
    string_at[packing.first + packing.lengths] = np.arange(len(corpus))

    parts = []
    for widths, lanes in packing.groups.items():
        own, string_at = np.split(string_at, [lanes.label.size])
        for label, length, strings in zip(*lanes, own.reshape(lanes.label.shape), strict=True):
            parts.append(Chunk(Partial(_by_chart(syntax, widths), Lane(label, length)), strings))

    def model(logs: Logs) -> Grammar:
        weights = _weights(grammar.semiring, logs[: len(syntax.lefts)], dtype_of(grammar))
        return dataclasses.replace(grammar, weights=weights)

    return Choices(on_host(solved.logs), on_host(solved.equations.parent), parts, model)


@functools.lru_cache(maxsize=64)
def _by_chart(syntax: Syntax, widths: int) -> Callable[[Lane, Array], Array]:
    def weigh(lane: Lane, logs: Array) -> Array:
        parser = parser_of(syntax, Log(), logs, float(np.finfo(float).eps))
        return read_chart(Partial(whole_prefixes), parser, lane, jax.tree.map(jnp.asarray, bands_of(syntax, widths)))

    return weigh


def _weights(s: Semiring, logs: Float[Any, " size"], dtype: Any) -> Element:
    """Elements of `s` in this dtype. A plain probability that it could not hold is raised, and stays possible."""
    logs = on_host(logs)
    if not s.linear:
        return s.from_log(jax.device_put(logs.astype(dtype)))
    least = np.finfo(dtype).tiny / np.finfo(dtype).eps  # A push may still scale this down.
    return jax.device_put(np.where(logs == -np.inf, 0, np.maximum(np.exp(logs), least)).astype(dtype))
