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
from jaxsemiring.formats.text import to_text
from jaxsemiring.numerics import fine


@options.expand(machine=options.open_machine, event=options.target)
def sample(
    machine: js.Automaton,
    event: js.Event | None,
    strings: Annotated[int, typer.Option(min=0, help="How many strings to draw.")] = 10,
    count: Annotated[int | None, typer.Option(min=0, help="The exact total in the whole corpus.")] = None,
    seed: options.Seed = 0,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this text file.")] = None,
) -> None:
    """Draw strings, one a line, freely or with an exact count.

    Example: jaxsemiring sample parity --strings 5 --symbol 1 --count 21
    """
    if (event is None) != (count is None):
        raise ValueError("--count goes with exactly one of --symbol, --state and --transition")
    if output is not None:
        require_text_corpus(output)
    given = None if event is None or count is None else js.Total(event, count)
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
