"""A machine of a study, with its target and the variables that may explain how well it is learnt."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxsemiring as js
from jaxsemiring.evaluation.prediction import predictor
from jaxsemiring.studies.spec import File, Named, Target


class Subject(NamedTuple):
    machine: js.Automaton
    event: js.Event
    variables: dict[str, float]
    test: js.Corpus
    validation: js.Corpus | None
    """The ancestral corpus that all its cells validate on, if the spec asks for one."""


def opened(table: Named | File, base: Path) -> js.Automaton:
    """Paths are relative to `base`."""
    if isinstance(table, Named):
        try:
            return js.named(table.named, **table.parameters)
        except TypeError as error:
            raise ValueError(f"a parameter has the wrong type: {error}") from None
    options = table.model_dump(include={"weights", "acceptor", "side", "epsilon", "labels"})
    symbols = None if table.symbols is None else base / Path(table.symbols).expanduser()
    try:
        machine = js.load(base / Path(table.file).expanduser(), symbols=symbols, **options)
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}; paths are relative to the spec's folder") from None
    return js.uniform(machine) if table.uniform else machine


def as_keys(message: str) -> str:
    """Advice about keywords, in the words of a spec."""
    message = message.replace("acceptor=True", "acceptor=true").replace("acceptor=False", "acceptor=false")
    message = message.replace("uniform(machine)", "uniform=true")
    return re.sub(r"\b(side|weights|epsilon|acceptor|labels|symbols|uniform)=", r"\1 = ", message)


def event_of(kind: str, value: Any) -> js.Event:
    return js.Transition(*value) if kind == "transition" else js.State(value) if kind == "state" else js.Symbol(value)


def targeted(machine: js.Automaton, target: Target, draw: int) -> tuple[js.Event, dict[str, float]]:
    """The target and the explanatory variables. Unless the spec fixes it, `draw` picks among those that can occur."""
    if target.kind != "symbol" and not predictor(machine, "a study").deterministic:
        raise ValueError(f"the divergence on a {target.kind} needs a deterministic machine; use js.determinize")
    visits, pushed = np.asarray(js.expected_visits(machine)), js.push(machine)
    source, end, label = map(np.asarray, (machine.source, machine.target, machine.label))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a weight of")  # An arc too rare for a float is no candidate, and adds 0.
        weights = np.asarray(pushed.to(js.Real()).graph.weights)
    flow = visits[source] * weights
    arcs = [
        (int(source[i]), int(end[i]), machine.alphabet[label[i]]) for i in np.flatnonzero((flow > 0) & (label >= 0))
    ]
    candidates = sorted({{"symbol": arc[2], "state": arc[1], "transition": arc}[target.kind] for arc in arcs})
    if not candidates:
        raise js.InfeasibleError("the machine reads no symbol, so it has nothing to count")
    if (chosen := getattr(target, target.kind)) is None:
        chosen = candidates[draw % len(candidates)]
    elif chosen not in candidates:
        raise js.InfeasibleError(
            f"the {target.kind} {chosen!r} occurs in no string; one that does is {candidates[0]!r}"
        )

    event = event_of(target.kind, chosen)
    states = {"target": chosen} if target.kind == "state" else {}
    mask = np.asarray(event.mask(machine))
    variables = {
        "expected_length": flow[label >= 0].sum(),
        "machine_entropy": js.entropy(machine),
        "frequency": flow[mask].sum(),
    }
    if target.kind == "transition":
        variables["weight"], states = weights[mask].sum(), {"source": chosen[0], "target": chosen[1]}
    for role, state in states.items():
        variables[f"{role}_entropy"] = np.asarray(js.state_entropy(machine))[state]
        variables[f"{role}_entropy_pathsum"] = np.asarray(js.entropy_pathsum(machine))[state]
    return event, variables
