"""The arguments that name a machine, which every command shares."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxsemiring as js
from jaxsemiring.formats import att


def _reading(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Reading the machine")


Machine = Annotated[str, typer.Argument(metavar="MACHINE", help="An AT&T text file, or the name of a built-in.")]
Symbols = Annotated[Path | None, _reading(help="A symbol table. By default, NAME.syms beside the file.")]
Weights = Annotated[att.Weights, _reading(help="Whether numbers are -ln p, +ln p (k2) or p.")]
Acceptor = Annotated[bool | None, _reading("--acceptor/--no-acceptor", help="Whether arcs have one label, not two.")]
Side = Annotated[att.Side | None, _reading(help="Which label to keep, if the two differ.")]
Epsilon = Annotated[str | None, _reading(help="The label that is epsilon, or '' if none is.")]


def open_machine(name: str, **reading: Any) -> js.Automaton:
    """The file of that name, or else the built-in."""
    if name in js.names() and not Path(name).is_file():
        return js.named(name)
    if not Path(name).exists():
        raise ValueError(f"{name} is neither a file nor a built-in machine ({', '.join(js.names())})")
    return js.load(name, **reading)


def as_flags(message: str) -> str:
    """Advice about `load`'s keywords, in the words of the command line."""
    message = message.replace("acceptor=True", "--acceptor").replace("acceptor=False", "--no-acceptor")
    return re.sub(r"\b(side|weights|epsilon)=(?=')", r"--\1 ", message)
