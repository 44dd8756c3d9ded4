"""`jaxsemiring sample`."""

import math
from typing import Annotated

import jax
import typer

import jaxsemiring as js
from jaxsemiring.cli import options, streams
from jaxsemiring.cli.inspect import log_pathsum
from jaxsemiring.formats.drawing import from_log


@options.expand(machine=options.open_machine, event=options.target)
def sample(
    machine: js.Automaton,
    event: js.Event | None,
    strings: Annotated[int, typer.Option(min=0, help="How many strings to draw.")] = 10,
    count: Annotated[int | None, typer.Option(min=0, help="The exact total in the whole corpus.")] = None,
    seed: options.Seed = 0,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Draw strings, one a line, freely or with an exact count.

    Example: jaxsemiring sample parity --strings 5 --symbol 1 --count 21
    """
    if (event is None) != (count is None):
        raise ValueError("--count goes with exactly one of --symbol, --state and --transition")
    streams.check_output(output, js.Corpus)
    given = None if event is None or count is None else js.Total(event, count)
    corpus = js.sample(jax.random.key(seed), machine, strings, given)
    streams.deliver(corpus, output, "jsonl" if as_json and not streams.is_file(output) else None)
    if not math.isclose(log := log_pathsum(machine), 0, abs_tol=1e-4):
        typer.echo(f"The pathsum is {from_log(log)}, so the weights were normalised.", err=True)
    summary = f"Drew {strings:,} strings with {sum(corpus.lengths.tolist()):,} symbols"
    typer.echo(f"{summary}, given {given}." if given else f"{summary}.", err=True)
