"""The arguments that commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import jaxsemiring as js
from jaxsemiring.cli import streams
from jaxsemiring.formats import att_lines, files
from jaxsemiring.formats.symbols import Labels as LabelKind
from jaxsemiring.formats.symbols import is_epsilon

Command = Callable[..., Any]
Reader = Callable[[str], js.Automaton]
AnyReader = Callable[[str], js.Automaton | js.Transducer]

if TYPE_CHECKING:
    FormatName = str
    CorpusFormatName = str
else:  # Typer takes a flag's choices from its type, and a type checker cannot follow choices that are computed.
    FormatName = Literal[*(format.name for format in files.FORMATS)]
    CorpusFormatName = Literal[*files.formats_of(js.Corpus)]


def _reading(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Reading the machine")


Machine = Annotated[str, typer.Argument(metavar="MACHINE", help="A file, the name of a built-in, or - for stdin.")]
Symbols = Annotated[Path | None, _reading(help="A symbol table. By default, NAME.syms beside the file.")]
Weights = Annotated[att_lines.Weights, _reading(help="Whether numbers are -ln p, +ln p (k2) or p.")]
Acceptor = Annotated[bool | None, _reading("--acceptor/--no-acceptor", help="Whether arcs have one label, not two.")]
Side = Annotated[
    att_lines.Side | None, _reading(help="Which label to keep if the two differ, or both for a transducer.")
]
Epsilon = Annotated[list[str] | None, _reading(help="A label that is epsilon, or '' if none is. Repeatable.")]
Labels = Annotated[LabelKind | None, _reading(help="Whether labels are the symbol table's names or its ids.")]
Backoff = Annotated[
    str | None, _reading(help="The label of back-off arcs: '#0' for Kaldi, '<eps>' for OpenGrm, or '' if none is.")
]
OutputSymbols = Annotated[Path | None, _reading(help="A table for the output labels, if they have their own.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same draw.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="A file, whose name shows the format.")]
Corpus = Annotated[str, typer.Argument(metavar="CORPUS", help="A file of strings, or - for stdin.")]
CorpusFormat = Annotated[
    CorpusFormatName | None, typer.Option("--from", help="The corpus's format, if the file does not show it.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def expand(**makers: Callable) -> Callable[[Command], Command]:
    """Replace each of these parameters of a command by the flags of the function that makes its value.

    A maker may take the value of an earlier one: `@expand(machine=open_machine, event=target)`.
    """

    def decorate(command: Command) -> Command:
        wanted = {name: inspect.signature(maker).parameters for name, maker in makers.items()}
        own = inspect.signature(command).parameters
        flags = [flag for name in own for flag in wanted.get(name, {name: own[name]}).values()]

        flags = [flag for flag in flags if flag.name not in makers]
        signature = inspect.Signature(sorted(flags, key=lambda flag: (flag.kind, flag.default is not flag.empty)))

        @functools.wraps(command)
        def run(*arguments: Any, **keywords: Any) -> Any:
            given = signature.bind(*arguments, **keywords)
            given.apply_defaults()
            values = given.arguments
            for name, maker in makers.items():
                values[name] = maker(**{flag: values[flag] for flag in wanted[name]})
            return command(**{name: values[name] for name in own})

        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return run

    return decorate


def any_reader(
    symbols: Symbols = None,
    output_symbols: OutputSymbols = None,
    weights: Weights = "cost",
    acceptor: Acceptor = None,
    side: Side = None,
    epsilon: Epsilon = None,
    labels: Labels = None,
    backoff: Backoff = None,
) -> AnyReader:
    """The function that opens the file of a name, or else the built-in."""

    def read(name: str) -> js.Automaton | js.Transducer:
        if name in js.names() and not Path(name).is_file():
            return js.Transducer.identity(js.named(name)) if side == "both" else js.named(name)
        if name != "-" and not Path(name).exists():
            raise ValueError(f"{name} is neither a file nor a built-in machine ({', '.join(js.names())})")
        with streams.opened(name) as file:
            return js.load(
                file,
                symbols=symbols,
                output_symbols=output_symbols,
                weights=weights,
                acceptor=acceptor,
                side=side,
                epsilon=epsilon or None,
                labels=labels,
                backoff=backoff,
            )

    return read


@expand(read_any=any_reader)
def reader(read_any: AnyReader) -> Reader:
    """`any_reader`, for a command that takes no transducer."""
    return lambda name: automaton(read_any(name), "this command")


def automaton(machine: js.Automaton | js.Transducer, purpose: str) -> js.Automaton:
    if isinstance(machine, js.Transducer):
        raise ValueError(f"{purpose} takes one side of a transducer; pass --side input or --side output")
    return machine


@expand(read=reader)
def open_machine(name: Machine, read: Reader) -> js.Automaton:
    return read(name)


@expand(read=any_reader)
def open_any_machine(name: Machine, read: AnyReader) -> js.Automaton | js.Transducer:
    return read(name)


def open_corpus(corpus_name: Corpus, corpus_format: CorpusFormat = None) -> js.Corpus:
    with streams.opened(corpus_name) as file:
        return js.load_corpus(file, format=corpus_format)


def target(
    machine: js.Automaton | js.Transducer,
    symbol: Annotated[str | None, typer.Option(help="Count this symbol.")] = None,
    state: Annotated[int | None, typer.Option(help="Count the arcs taken into this state.")] = None,
    transition: Annotated[
        tuple[int, int, str] | None, typer.Option(metavar="FROM TO SYMBOL", help="Count this transition.")
    ] = None,
) -> js.Event | None:
    """The event that the flags name, if they name one."""
    if sum(flag is not None for flag in (symbol, state, transition)) > 1:
        raise ValueError("a target is exactly one of --symbol, --state and --transition")
    if transition is None:
        return js.Symbol(symbol) if symbol is not None else js.State(state) if state is not None else None
    (source, end, label), machine = transition, automaton(machine, "a target")
    event = js.Transition(source, end, None if is_epsilon(label) and label not in machine.alphabet else label)
    if not event.mask(machine).any():
        raise ValueError(f"the machine has no arc from {source} to {end} that reads {label!r}")
    return event


def as_flags(message: str) -> str:
    """Advice about keywords, in the words of the command line."""
    message = message.replace("acceptor=True", "--acceptor").replace("acceptor=False", "--no-acceptor")
    message = message.replace("format='", "--from '").replace("uniform(machine)", "jaxsemiring convert --uniform")
    message = message.replace("epsilon=['-1', '0']", "epsilon='-1' epsilon='0'").replace(
        "with symbols=", "with --symbols"
    )
    message = message.replace("remove_backoff(machine)", "jaxsemiring convert --remove-backoff")
    return re.sub(r"\b(side|weights|epsilon|labels|backoff|unknown)=(?=')", r"--\1 ", message)
