"""`jaxsemiring score`."""

from unicodedata import normalize

import numpy as np
import typer

import jaxsemiring as js
from jaxsemiring.cli import options, streams


@options.expand(machine=options.open_machine, corpus=options.open_corpus)
def score(machine: js.Automaton, corpus: js.Corpus, as_json: options.Json = False) -> None:
    """Print each string's natural log-probability, one a line.

    Example: jaxsemiring sample parity | jaxsemiring score parity -
    """
    scores = map(str, np.asarray(js.log_prob(machine, corpus)))
    if as_json:
        records = ({"tokens": string, "log_prob": float(text)} for string, text in zip(corpus, scores, strict=True))
        streams.write(map(streams.json_line, records))
    else:
        streams.write(f"{text}\n" for text in scores)
    if unknown := [symbol for symbol in corpus.alphabet if symbol not in machine.alphabet.ids]:
        typer.echo(f"The machine lacks {len(unknown):,} of the corpus's symbols, such as {unknown[0]!r:.40}.", err=True)
        if {normalize("NFC", symbol) for symbol in unknown} & {normalize("NFC", symbol) for symbol in machine.alphabet}:
            typer.echo("It has some with the accents encoded otherwise; save both files in Unicode's NFC.", err=True)
