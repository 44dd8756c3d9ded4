"""The command line: one file a command."""

import sys
import warnings

import typer

from jaxsemiring.cli.inspect import inspect
from jaxsemiring.cli.options import as_flags
from jaxsemiring.cli.sample import sample
from jaxsemiring.cli.score import score

app = typer.Typer(
    help="Sample from weighted automata with exact counts, and score strings under them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (sample, score, inspect):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2 and a message."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {as_flags(str(message))}", file=sys.stderr)
        try:
            app(arguments, prog_name="jaxsemiring")
        except (ValueError, OSError) as error:
            message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
            print(f"error: {as_flags(str(message))}", file=sys.stderr)
            sys.exit(2)
