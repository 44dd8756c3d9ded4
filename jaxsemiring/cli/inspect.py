"""`jaxsemiring inspect`."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from jaxsemiring.automata.constructions.graphs import grouped
from jaxsemiring.automata.distribution import log_normaliser
from jaxsemiring.cli import options, streams
from jaxsemiring.formats.drawing import from_log
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.transducers.transducer import SIDES

Facts = Iterator[tuple[str, Any]]

_MOST_SHOWN = 12


@options.expand(machine=options.open_any_machine, event=options.target)
def inspect(
    machine: js.Automaton | js.Transducer,
    event: js.Event | None,
    strings: Annotated[int, typer.Option(min=0, max=2**53, help="The size of corpus for the natural total.")] = 500,
    directions: Annotated[
        bool, typer.Option("--directions", help="Also show ambiguity, sequentiality both ways, and least lookahead.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show a machine's sizes and statistics, and how often a target occurs if it is left alone.

    Example: jaxsemiring inspect parity --symbol 1 --strings 500
    """
    if event is not None or directions:
        machine = options.automaton(machine, "--directions" if event is None else "a target")
    facts: dict[str, Any] = dict(_structure(machine))
    has_lengths = isinstance(machine, js.Automaton)
    if isinstance(machine, js.Transducer):  # Its sides have the same paths, and so one pathsum and entropy.
        machine = js.project(machine, "input")
    if event is not None:
        event.mask(machine)  # A mistyped target is an error even where there is nothing to count.
    facts |= dict.fromkeys(("pathsum", "log_pathsum", "expected_length", "entropy"))
    if event is not None:
        facts |= {"target": str(event), "natural_count": None, "strings": strings, "natural_total": None}
    parts = {
        "note": _statistics(machine, event, strings, has_lengths),
        "directions_note": _directions(machine) if directions else (),
    }
    for note, part in parts.items():
        try:
            facts.update(part)
        except ValueError as error:  # What was found before it still stands.
            facts[note] = options.as_flags(str(error))
    if as_json:
        streams.write([streams.json_line(facts)])
        return
    if (log := facts["log_pathsum"]) is not None:
        facts |= {
            "pathsum": "inf (divergent)" if log == math.inf else from_log(log),
            "log_pathsum": round(log, 6) + 0.0,
        }
    streams.write(f"{key.replace('_', ' '):<17}{_shown(v)}\n" for key, v in facts.items() if v is not None)


def _structure(machine: js.Automaton | js.Transducer) -> Facts:
    sides = (
        {"": machine}
        if isinstance(machine, js.Automaton)
        else {f"{side}_": js.project(machine, side) for side in SIDES}
    )
    s, present = machine.semiring, np.asarray(machine.present)
    source = np.asarray(machine.source)[present]
    starts, stops = (np.flatnonzero(~np.asarray(s.is_zero(part))) for part in (machine.initial, machine.final))
    yield "semiring", repr(s)
    yield "states", machine.num_states
    yield "arcs", len(source)
    labels = [np.asarray(side.label)[present] for side in sides.values()]
    for (prefix, side), label in zip(sides.items(), labels, strict=True):
        yield f"{prefix}epsilons" if prefix else "epsilon_arcs", int(np.sum(label == EPSILON))
        if side.has_backoff:
            yield "backoff_arcs", int(np.sum(label == js.BACKOFF.value))
        yield f"{prefix}symbols", len(side.alphabet)
        yield f"{prefix}alphabet", list(side.alphabet)
    yield "start", starts.tolist()
    yield "final_states", len(stops)
    distinct = len(grouped(source, labels[0])[1]) == len(source)
    yield "deterministic", len(starts) <= 1 and EPSILON not in labels[0] and distinct


def _probabilistic(machine: js.Automaton) -> js.Automaton:
    return machine if js.Law.PROBABILISTIC in machine.semiring.laws else machine.to(js.Log())


def _statistics(machine: js.Automaton, event: js.Event | None, strings: int, has_lengths: bool) -> Facts:
    machine = _probabilistic(machine)
    try:
        yield from _pathsum(log_pathsum(machine))
    except (js.DivergenceError, js.InfeasibleError) as error:
        yield from _pathsum(math.inf if isinstance(error, js.DivergenceError) else -math.inf)
        raise
    yield "expected_length", _number(js.expected_length(machine)) if has_lengths else None
    yield "entropy", _number(js.entropy(machine))
    if event is not None:
        yield "natural_count", (count := _number(js.expected_count(machine, event)))
        yield "natural_total", count * strings


def _directions(machine: js.Automaton) -> Facts:
    word = bi.ambiguity(machine)
    yield "ambiguous", word is not None
    if word is not None:  # The rest is decided only for unambiguous machines.
        yield "ambiguous_word", word
        return
    machine = _probabilistic(machine)
    for prefix, reverse in (("", False), ("co_", True)):
        holds, drift, _ = bi.sequentiality(machine, reverse)
        yield f"{prefix}sequential", holds
        yield f"{prefix}drift", None if holds else drift
    least = bi.lookahead(machine)
    yield "lookahead", least.num_states
    yield "proven_least", least.is_minimal


def log_pathsum(machine: js.Automaton) -> float:
    """Of a machine that defines a distribution. It is right even if the pathsum is past the range of floats."""
    return _number(log_normaliser(machine))


def _pathsum(log: float) -> Facts:
    yield "log_pathsum", log
    yield "pathsum", None if 700 < abs(log) < math.inf else math.exp(log)


def _number(value: Any) -> float:
    """With no more digits than its dtype has."""
    return float(str(np.asarray(value)))


def _shown(value: Any) -> str:
    if isinstance(value, list):
        items = (item if isinstance(item, str) and item.isprintable() else repr(item) for item in value[:_MOST_SHOWN])
        return " ".join(items) + " ..." * (len(value) > _MOST_SHOWN)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
