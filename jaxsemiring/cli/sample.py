"""`jaxsemiring sample`."""

import contextlib
import math
from typing import Annotated, Any

import jax
import typer

import jaxsemiring as js
from jaxsemiring.cli import conditions, options, streams
from jaxsemiring.cli.inspect import log_pathsum
from jaxsemiring.formats.drawing import from_log


def _first(name: options.Machine, read: options.Reader) -> js.Automaton:
    return read(name)


@options.expand(
    read=options.reader,
    machine=_first,
    event=options.target,
    condition=conditions.constraint,
    limits=conditions.length_limits,
)
def sample(
    machine: js.Automaton,
    read: options.Reader,
    event: js.Event | None,
    condition: js.Constraint | None,
    limits: dict[str, Any],
    strings: Annotated[int | None, typer.Option(min=0, help="How many: 10, or as many as there are lengths.")] = None,
    also: Annotated[
        list[str] | None, typer.Option(metavar="MACHINE", help="Draw from this machine too, into one .npz batch.")
    ] = None,
    seed: options.Seed = 0,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Draw strings, one a line, freely or from their exact law given conditions.

    Example: jaxsemiring sample parity --strings 5 --symbol 1 --count 21
    """
    streams.check_output(output, js.Corpus)
    if also and (output is None or output.suffix != ".npz"):
        raise ValueError("--also draws a batch of corpora, which needs -o FILE.npz")
    if strings is None:
        strings = len(limits["lengths"]) if isinstance(limits["lengths"], list) else 10
    key, machines = jax.random.key(seed), [machine, *map(read, also or ())]
    if also:
        mesh = jax.make_mesh((jax.device_count(),), ("machines",)) if jax.device_count() > 1 else None
        corpus = js.sample_many(key, js.stack(m.to(js.Log()) for m in machines), strings, condition, mesh, **limits)
    else:
        corpus = js.sample(key, machine, strings, condition, **limits)
    streams.deliver(corpus, output, "jsonl" if as_json and not streams.is_file(output) else None)
    for number, drawn in enumerate(machines):
        with contextlib.suppress(js.DivergenceError):  # Strings of limited length need no pathsum.
            if not math.isclose(log := log_pathsum(drawn), 0, abs_tol=1e-4):
                whose = f" of machine {number}" if also else ""
                typer.echo(f"The pathsum{whose} is {from_log(log)}, so the weights were normalised.", err=True)
    summary = f"Drew {strings * len(machines):,} strings with {sum(corpus.lengths.ravel().tolist()):,} symbols"
    typer.echo(f"{summary}, given {condition}." if condition else f"{summary}.", err=True)
