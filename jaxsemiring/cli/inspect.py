"""`jaxsemiring inspect`."""

import math

import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring.cli import options
from jaxsemiring.strings.alphabet import EPSILON


@options.expand(machine=options.open_machine)
def inspect(
    machine: js.Automaton,
) -> None:
    """Show a machine's sizes and its pathsum.

    Example: jaxsemiring inspect parity
    """
    machine = machine.to(js.Log())
    log_pathsum = float(js.pathsum(machine))
    facts = {
        "states": machine.num_states,
        "arcs": len(machine.label),
        "epsilon arcs": np.sum(np.asarray(machine.label) == EPSILON),
        "symbols": len(machine.alphabet),
        "start": ", ".join(map(str, np.flatnonzero(np.asarray(machine.initial) > -np.inf))),
        "final states": np.sum(np.asarray(machine.final) > -np.inf),
        "pathsum": "inf (divergent)" if log_pathsum == math.inf else from_log(log_pathsum),
        "log pathsum": f"{round(log_pathsum, 6) + 0.0:.7g}",
    }
    typer.echo("\n".join(f"{fact:<14}{value}" for fact, value in facts.items()))


def from_log(log: float) -> str:
    """A number for display, which may be past the range of floats."""
    return f"exp({log:.7g})" if 700 < abs(log) < math.inf else f"{math.exp(log):.7g}"
