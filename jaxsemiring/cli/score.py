"""`jaxsemiring score`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring.cli import options


def score(
    name: options.Machine,
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS", help="A string a line, with spaces between symbols.")],
    symbols: options.Symbols = None,
    weights: options.Weights = "cost",
    acceptor: options.Acceptor = None,
    side: options.Side = None,
    epsilon: options.Epsilon = None,
) -> None:
    """Print each string's natural log-probability, one a line.

    Example: jaxsemiring score parity corpus.txt
    """
    machine = options.open_machine(
        name, symbols=symbols, weights=weights, acceptor=acceptor, side=side, epsilon=epsilon
    )
    strings = js.load_corpus(corpus)
    typer.echo("".join(f"{value!s}\n" for value in np.asarray(js.log_prob(machine, strings))), nl=False)
    if unknown := [symbol for symbol in strings.alphabet if symbol not in machine.alphabet.ids]:
        typer.echo(f"The machine lacks {len(unknown):,} of the corpus's symbols, such as {unknown[0]!r:.40}.", err=True)
