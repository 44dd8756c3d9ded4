"""`jaxsemiring score`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring.cli import options


@options.expand(machine=options.open_machine)
def score(
    machine: js.Automaton,
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS", help="A string a line, with spaces between symbols.")],
) -> None:
    """Print each string's natural log-probability, one a line.

    Example: jaxsemiring score parity corpus.txt
    """
    strings = js.load_corpus(corpus)
    typer.echo("".join(f"{value!s}\n" for value in np.asarray(js.log_prob(machine, strings))), nl=False)
    if unknown := [symbol for symbol in strings.alphabet if symbol not in machine.alphabet.ids]:
        typer.echo(f"The machine lacks {len(unknown):,} of the corpus's symbols, such as {unknown[0]!r:.40}.", err=True)
