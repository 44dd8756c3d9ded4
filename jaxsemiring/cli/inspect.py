"""`jaxsemiring inspect`."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, cast

import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring import bidirectional as bi
from jaxsemiring.automata.sums.distribution import log_normaliser
from jaxsemiring.cli import options, streams
from jaxsemiring.graphs.arrays import grouped
from jaxsemiring.semirings.ranges import shown
from jaxsemiring.strings.alphabet import EPSILON
from jaxsemiring.transducers.transducer import SIDES

Facts = Iterator[tuple[str, Any]]

_MOST_SHOWN = 12


def inspect(
    machine: options.AnyMachine,
    event: options.Target,
    strings: Annotated[int, typer.Option(min=0, max=2**53, help="The size of corpus for the natural total.")] = 500,
    directions: Annotated[
        bool, typer.Option("--directions", help="Also show ambiguity, sequentiality both ways, and least lookahead.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show the sizes and statistics of a machine or a grammar, and how often a target occurs if it is left alone.

    Example: jaxsemiring inspect parity --symbol 1 --strings 500
    """
    # The facts that may turn out to be unknown are listed first, so that JSON always has the same keys.
    facts = dict(_rules(machine) if isinstance(machine, js.Grammar) else _structure(machine))
    facts |= dict.fromkeys(("pathsum", "log_pathsum", "expected_length", "entropy"))
    if event is not None:
        facts |= {"target": str(event), "natural_count": None, "strings": strings, "natural_total": None}

    parts = {"note": _statistics(machine, event, strings)}
    if directions:
        parts["directions_note"] = _directions(options.automaton(machine, "--directions"))
    for note, part in parts.items():
        try:
            facts.update(part)
        except ValueError as error:  # What was found before it still stands.
            facts[note] = options.as_flags(str(error))
    streams.write([streams.json_line(facts)] if as_json else _table(facts))


def _table(facts: dict[str, Any]) -> Iterator[str]:
    if (log := facts["log_pathsum"]) is not None:
        pathsum = "inf (divergent)" if log == math.inf else shown(log, 7)
        facts = facts | {"pathsum": pathsum, "log_pathsum": round(log, 6) + 0.0}  # Adding zero turns -0 into 0.
    return (f"{key.replace('_', ' '):<17}{_shown(value)}\n" for key, value in facts.items() if value is not None)


def _rules(grammar: js.Grammar) -> Facts:
    yield "semiring", repr(grammar.semiring)
    yield "rules", len(grammar.syntax.rights)
    yield "empty_rules", grammar.syntax.rights.count(())
    yield "nonterminals", len(grammar.nonterminals)
    yield "symbols", len(grammar.alphabet)
    yield "alphabet", list(grammar.alphabet)
    yield "start", grammar.start


def _structure(machine: js.Automaton | js.Transducer) -> Facts:
    if isinstance(machine, js.Automaton):
        sides = {"": machine}
    else:
        sides = {f"{side}_": js.project(machine, side) for side in SIDES}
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


def _probabilistic(model: options.Language) -> options.Language:
    return model if js.Law.PROBABILISTIC in model.semiring.laws else model.to(js.Log())


def _statistics(model: options.Model, event: js.Event | None, strings: int) -> Facts:
    # A transducer's sides have the same paths, and so one pathsum and one entropy. Their lengths differ.
    machine = _probabilistic(js.project(model, "input") if isinstance(model, js.Transducer) else model)
    try:
        yield from _pathsum(log_pathsum(machine))
    except (js.DivergenceError, js.InfeasibleError) as error:
        yield from _pathsum(math.inf if isinstance(error, js.DivergenceError) else -math.inf)
        raise
    if not isinstance(model, js.Transducer):
        yield "expected_length", (length := _number(js.expected_length(machine)))
        if length == math.inf and isinstance(model, js.Grammar):
            yield "note", "the grammar is critical, so its strings have no finite mean length; sample with --max-length"
    yield "entropy", _number(js.entropy(machine))
    if event is not None:
        yield "natural_count", (count := _number(js.expected_count(machine, event)))
        yield "natural_total", count * strings if strings else 0.0  # The count may be infinite.


def _directions(machine: js.Automaton) -> Facts:
    word = bi.ambiguity(machine)
    yield "ambiguous", word is not None
    if word is not None:  # The rest is decided only for unambiguous machines.
        yield "ambiguous_word", word
        return
    machine = cast("js.Automaton", _probabilistic(machine))
    for prefix, reverse in (("", False), ("co_", True)):
        holds, drift, _ = bi.sequentiality(machine, reverse)
        yield f"{prefix}sequential", holds
        yield f"{prefix}drift", None if holds else drift
    least = bi.lookahead(machine)
    yield "lookahead", least.num_states
    yield "proven_least", least.is_minimal


def log_pathsum(model: options.Language) -> float:
    """It is right even if the pathsum is past the range of floats. A machine that defines no distribution raises."""
    return _number(js.pathsum(model.to(js.Log())) if isinstance(model, js.Grammar) else log_normaliser(model))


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
