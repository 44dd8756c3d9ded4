"""`jaxsemiring random`."""

from typing import Annotated

import jax
import typer

import jaxsemiring as js
from jaxsemiring.cli import options, streams


def random(
    states: Annotated[int, typer.Option(min=1, help="How many states.")] = 100,
    symbols: Annotated[int, typer.Option(min=1, help="How many symbols: a, b, and so on.")] = 10,
    arc_prob: Annotated[float, typer.Option(help="The chance that a state has an arc for a symbol.")] = 0.5,
    accept_prob: Annotated[float, typer.Option(help="The chance that a state may stop.")] = 0.1,
    seed: options.Seed = 0,
    output: options.Output = None,
) -> None:
    """Make a random probabilistic deterministic machine. Without --output it is printed as JSON.

    Example: jaxsemiring random --states 20 --symbols 4 --seed 1 -o machine.json
    """
    streams.check_output(output, js.Automaton)
    streams.deliver(js.random_pdfa(jax.random.key(seed), states, symbols, arc_prob, accept_prob), output)
