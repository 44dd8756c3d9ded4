"""`jaxsemiring sample`."""

import math
from pathlib import Path
from typing import Annotated

import jax
import typer

import jaxsemiring as js
from jaxsemiring.automata.distribution import distribution
from jaxsemiring.cli import options
from jaxsemiring.cli.inspect import from_log
from jaxsemiring.formats.files import require_text_corpus, write_atomically
from jaxsemiring.formats.symbols import is_epsilon
from jaxsemiring.formats.text import to_text
from jaxsemiring.numerics import fine


def sample(
    name: options.Machine,
    strings: Annotated[int, typer.Option(min=0, help="How many strings to draw.")] = 10,
    symbol: Annotated[str | None, typer.Option(help="Count this symbol.")] = None,
    state: Annotated[int | None, typer.Option(help="Count the arcs taken into this state.")] = None,
    transition: Annotated[
        tuple[int, int, str] | None, typer.Option(metavar="FROM TO SYMBOL", help="Count this transition.")
    ] = None,
    count: Annotated[int | None, typer.Option(min=0, help="The exact total in the whole corpus.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same corpus.")] = 0,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this text file.")] = None,
    symbols: options.Symbols = None,
    weights: options.Weights = "cost",
    acceptor: options.Acceptor = None,
    side: options.Side = None,
    epsilon: options.Epsilon = None,
) -> None:
    """Draw strings, one a line, freely or with an exact count.

    Example: jaxsemiring sample parity --strings 5 --symbol 1 --count 21
    """
    targets = sum(target is not None for target in (symbol, state, transition))
    if targets != (count is not None):
        raise ValueError("--count goes with exactly one of --symbol, --state and --transition")
    if output is not None:
        require_text_corpus(output)
    machine = options.open_machine(
        name, symbols=symbols, weights=weights, acceptor=acceptor, side=side, epsilon=epsilon
    )
    given = None if count is None else js.Total(_event(machine, symbol, state, transition), count)
    corpus = js.sample(jax.random.key(seed), machine, strings, given)
    if output is None:
        typer.echo(to_text(corpus).encode(), nl=False)
    else:
        write_atomically(output, to_text(corpus))
    log_pathsum = float(jax.jit(fine.to_log)(distribution(machine, "sample").pathsum))
    if not math.isclose(log_pathsum, 0, abs_tol=1e-4):
        typer.echo(f"The pathsum is {from_log(log_pathsum)}, so the weights were normalised.", err=True)
    summary = f"Drew {strings:,} strings with {sum(corpus.lengths.tolist()):,} symbols"
    typer.echo(f"{summary}, given {given}." if given else f"{summary}.", err=True)


def _event(
    machine: js.Automaton, symbol: str | None, state: int | None, transition: tuple[int, int, str] | None
) -> js.Event:
    if transition is None:
        return js.Symbol(symbol) if state is None else js.State(state)
    source, target, label = transition
    event = js.Transition(source, target, None if is_epsilon(label) and label not in machine.alphabet else label)
    if not event.mask(machine).any():
        raise ValueError(f"the machine has no arc from {source} to {target} that reads {label!r}")
    return event
