"""`jaxsemiring sample`."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Annotated, Any

import jax
import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring.cli import conditions, options, streams
from jaxsemiring.cli.inspect import log_pathsum
from jaxsemiring.formats import files, jsonl
from jaxsemiring.semirings.ranges import shown


def sample(
    machine: options.Machine,
    read: options.Opener,
    event: options.Target,
    condition: Annotated[js.Constraint | None, conditions.constraint],
    limits: Annotated[dict[str, Any], conditions.length_limits],
    strings: Annotated[int | None, typer.Option(min=0, help="How many: 10, or as many as there are lengths.")] = None,
    also: Annotated[
        list[str] | None, typer.Option(metavar="MACHINE", help="Draw from this machine too, into one .npz batch.")
    ] = None,
    trees: Annotated[
        bool, typer.Option("--trees", help="Write a grammar's derivations in brackets, in place of the strings.")
    ] = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Draw only part I, counted from 0, of N that make up the corpus.")
    ] = None,
    seed: options.Seed = 0,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Draw strings, one per line, freely or from their exact distribution given conditions.

    Example: jaxsemiring sample parity --strings 5 --symbol 1 --count 21

    Example: jaxsemiring sample english --nonterminal ObjectRelative --count 3 --trees
    """
    format = files.format_for(output, js.Corpus) if streams.is_file(output) else "jsonl" if as_json else "text"
    if also and format != "npz":
        raise ValueError("--also draws a batch of corpora, which needs -o FILE.npz")
    if also and shard is not None:
        raise ValueError("--shard draws a part of one corpus, so it cannot be used with --also")
    if trees and format not in ("text", "jsonl", "npz"):
        raise ValueError(f"{output} has no place for --trees; end its name in .txt, .jsonl or .npz")
    grammar = options.grammar(machine, "--trees") if trees else None
    if strings is None:
        strings = len(limits["lengths"]) if isinstance(limits["lengths"], list) else 10

    key, machines = jax.random.key(seed), [machine, *(options.language(read(name)) for name in also or ())]
    if also:
        mesh = jax.make_mesh((jax.device_count(),), ("machines",)) if jax.device_count() > 1 else None
        batch = js.stack([each.to(js.Log()) for each in machines])
        corpus = js.sample_many(key, batch, strings, condition, mesh, **limits)
    else:
        corpus = js.sample(key, machine, strings, condition, shard=_pair(shard), **limits)

    if grammar is None or format == "npz":  # That always keeps the derivations.
        streams.deliver(corpus, output, format)
    else:
        streams.write(_with_trees(corpus, grammar.trees(corpus), format), output)
    for number, each in enumerate(machines):
        _note_normalising(each, whose=f" of machine {number}" if also else "")
    summary = f"Drew {corpus.lengths.size:,} strings with {np.sum(np.asarray(corpus.lengths), dtype=int):,} symbols"
    if shard is not None:
        summary += f", as shard {shard} of {strings:,} strings"
    typer.echo(f"{summary}, given {condition}." if condition else f"{summary}.", err=True)


def _pair(shard: str | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    if not (numbers := re.fullmatch(r"(\d+)/(\d+)", shard)):
        raise ValueError(f"--shard takes two whole numbers such as 0/20, for the first of 20 shards, not {shard!r}")
    return int(numbers[1]), int(numbers[2])


def _with_trees(corpus: js.Corpus, trees: list[str], format: str) -> Iterator[str]:
    """A tree per line, or JSON Lines with one more key."""
    return jsonl.records(corpus, tree=trees) if format == "jsonl" else (f"{tree}\n" for tree in trees)


def _note_normalising(model: options.Language, whose: str) -> None:
    with contextlib.suppress(js.DivergenceError):  # Strings of limited length need no pathsum.
        if 1e-4 < abs(log := log_pathsum(model)) < math.inf:
            typer.echo(f"The pathsum{whose} is {shown(log, 7)}, so the weights were normalised.", err=True)
