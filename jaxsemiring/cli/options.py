"""The arguments that commands share."""

import contextlib
import functools
import inspect
import json
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import jaxsemiring as js
from jaxsemiring.cli import streams
from jaxsemiring.formats import att_lines, files, nltk
from jaxsemiring.formats.symbols import Labels as LabelKind
from jaxsemiring.formats.symbols import is_epsilon

Command = Callable[..., Any]
Language = js.Automaton | js.Grammar
"""What gives each string a weight."""
Model = Language | js.Transducer
Reader = Callable[[str], Language]
AnyReader = Callable[[str], Model]

TARGET_FLAGS = "--symbol, --state, --transition, --rule and --nonterminal"

if TYPE_CHECKING:
    FormatName = str
    CorpusFormatName = str
    ModelFormatName = str
else:  # Typer takes a flag's choices from its type, and a type checker cannot follow choices that are computed.
    FormatName = Literal[*dict.fromkeys(format.name for format in files.FORMATS)]
    CorpusFormatName = Literal[*files.formats_of(js.Corpus)]
    ModelFormatName = Literal[*dict.fromkeys(format.name for format in files.MODEL_FORMATS)]


def _reading(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Reading the machine")


_MACHINE = "A file with a machine or a grammar, - for stdin, or a built-in such as parity, english or dyck:k=3,p=0.3."

Machine = Annotated[str, typer.Argument(metavar="MACHINE", help=_MACHINE)]
ModelFormat = Annotated[ModelFormatName | None, _reading("--format", help="The format, if the file does not show it.")]
Encoding = Annotated[str | None, _reading(help="The file's encoding, such as latin-1, if it is not UTF-8.")]
Symbols = Annotated[Path | None, _reading(help="A symbol table. By default, NAME.syms beside the file.")]
Weights = Annotated[att_lines.Weights | None, _reading(help="Whether numbers are -ln p (the custom), +ln p (k2) or p.")]
Acceptor = Annotated[bool | None, _reading("--acceptor/--no-acceptor", help="Whether arcs have one label, not two.")]
Side = Annotated[
    att_lines.Side | None, _reading(help="Which label to keep if the two differ, or both for a transducer.")
]
Epsilon = Annotated[list[str] | None, _reading(help="A label that is epsilon, or '' if none is. Repeatable.")]
Labels = Annotated[LabelKind | None, _reading(help="Whether labels are the symbol table's names or its ids.")]
Backoff = Annotated[
    str | None, _reading(help="The label of back-off arcs, such as '<eps>' for OpenGrm, or '' if none is.")
]
OutputSymbols = Annotated[Path | None, _reading(help="A table for the output labels, if they have their own.")]
Alphabet = Annotated[str | None, _reading(help="The symbols that wildcards may stand for, with spaces between them.")]
WithoutRules = Annotated[list[str] | None, _reading(help="A nonterminal that is meant to have no rules. Repeatable.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same draw.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="A file, whose name shows the format.")]
Corpus = Annotated[str, typer.Argument(metavar="CORPUS", help="A file of strings, or - for stdin.")]
CorpusFormat = Annotated[
    CorpusFormatName | None, typer.Option("--from", help="The corpus's format, if the file does not show it.")
]
CorpusEncoding = Annotated[str | None, typer.Option(help="The corpus's encoding, if it is not UTF-8.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def expand(**makers: Callable) -> Callable[[Command], Command]:
    """Replace each of these parameters of a command by the flags of the function that makes its value.

    A maker may take the value of an earlier one: `@expand(machine=open_machine, event=target)`.
    """

    def decorate(command: Command) -> Command:
        wanted = {name: inspect.signature(maker).parameters for name, maker in makers.items()}
        own = inspect.signature(command).parameters
        spread = [flag for name in own for flag in wanted.get(name, {name: own[name]}).values()]
        flags = [flag for flag in spread if flag.name not in makers]  # What another maker supplies is no flag.
        # Python wants the parameters without defaults first. The sort is stable, so the rest keep their order.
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
    model_format: ModelFormat = None,
    encoding: Encoding = None,
    symbols: Symbols = None,
    output_symbols: OutputSymbols = None,
    weights: Weights = None,
    acceptor: Acceptor = None,
    side: Side = None,
    epsilon: Epsilon = None,
    labels: Labels = None,
    backoff: Backoff = None,
    alphabet: Alphabet = None,
    without_rules: WithoutRules = None,
) -> AnyReader:
    """The function that opens the file of a name, or else the built-in."""

    def read(name: str) -> Model:
        if is_built_in(name):
            model = _built_in(name)
            return js.Transducer.identity(automaton(model, "--side both")) if side == "both" else model
        if name != "-" and not Path(name).exists():
            machines, grammars = ", ".join(js.names()), ", ".join(js.names("grammar"))
            raise ValueError(f"{name} is neither a file nor a built-in machine ({machines}) or grammar ({grammars})")
        with streams.opened(name) as file:
            loaded = js.load(
                file,
                format=model_format,
                encoding=encoding,
                symbols=symbols,
                output_symbols=output_symbols,
                weights=weights,
                acceptor=acceptor,
                side=side,
                epsilon=epsilon or None,
                labels=labels,
                backoff=backoff,
                alphabet=None if alphabet is None else alphabet.split(),
                nonterminals=without_rules or None,
            )
        if isinstance(loaded, js.Corpus):
            raise ValueError(f"{name} holds a corpus, where a machine or a grammar is needed")
        return loaded

    return read


def is_built_in(name: str) -> bool:
    """A file of that name comes first."""
    return name.partition(":")[0] in [*js.names(), *js.names("grammar")] and not Path(name).is_file()


def _built_in(text: str) -> Language:
    """From `NAME`, or `NAME:key=value,key=value`."""
    name, _, given = text.partition(":")
    parameters = {}
    for pair in re.split(r",(?=\w+=)", given) if given else ():  # A comma within a list begins no new pair.
        key, is_pair, value = pair.partition("=")
        if not is_pair:
            raise ValueError(f"{text}: the parameters of a built-in are written as in dyck:k=3,p=0.3")
        parameters[key] = value
        with contextlib.suppress(ValueError):  # What is no number and no list is a word.
            parameters[key] = json.loads(value)
    try:
        return js.named(name, **parameters)
    except TypeError as error:
        raise ValueError(f"{text}: a parameter has the wrong type: {error}") from None


@expand(read_any=any_reader)
def reader(read_any: AnyReader) -> Reader:
    """`any_reader`, for a command that takes no transducer."""
    return lambda name: language(read_any(name), "this command")


def language(model: Model, purpose: str) -> Language:
    if isinstance(model, js.Transducer):
        raise ValueError(f"{purpose} takes one side of a transducer; pass --side input or --side output")
    return model


def automaton(model: Model, purpose: str) -> js.Automaton:
    if isinstance(machine := language(model, purpose), js.Grammar):
        raise ValueError(f"{purpose} is for a machine, and cannot take a grammar")
    return machine


def grammar(model: Model, purpose: str) -> js.Grammar:
    if not isinstance(model, js.Grammar):
        raise ValueError(f"{purpose} is for a grammar, and cannot take a machine")
    return model


@expand(read=reader)
def open_machine(name: Machine, read: Reader) -> Language:
    return read(name)


@expand(read=any_reader)
def open_any_machine(name: Machine, read: AnyReader) -> Model:
    return read(name)


def open_corpus(
    corpus_name: Corpus, corpus_format: CorpusFormat = None, corpus_encoding: CorpusEncoding = None
) -> js.Corpus:
    with streams.opened(corpus_name) as file:
        try:
            return js.load_corpus(file, format=corpus_format, encoding=corpus_encoding)
        except js.FormatError as error:  # A command may read a machine too, and `--encoding` is for that.
            raise js.FormatError(str(error).replace("encoding='", "--corpus-encoding '")) from None


def target(
    machine: Model,
    symbol: Annotated[str | None, typer.Option(help="Count this symbol.")] = None,
    state: Annotated[int | None, typer.Option(help="Count the arcs taken into this state of a machine.")] = None,
    transition: Annotated[
        tuple[int, int, str] | None, typer.Option(metavar="FROM TO SYMBOL", help="Count this transition of a machine.")
    ] = None,
    rule: Annotated[str | None, typer.Option(help="Count this rule of a grammar: \"S -> 'a' S 'b'\".")] = None,
    nonterminal: Annotated[str | None, typer.Option(help="Count the expansions of this nonterminal.")] = None,
) -> js.Event | None:
    """The event that the flags name, if they name one. One that the model lacks is refused before any work is done."""
    if sum(flag is not None for flag in (symbol, state, transition, rule, nonterminal)) > 1:
        raise ValueError(f"a target is exactly one of {TARGET_FLAGS}")
    if symbol is not None:
        language(machine, "--symbol").alphabet.id_of(symbol)
        return js.Symbol(symbol)
    if state is not None:
        js.State(state).mask(automaton(machine, "--state"))
        return js.State(state)
    if transition is not None:
        return _transition(automaton(machine, "--transition"), *transition)
    if rule is not None:
        return _rules(grammar(machine, "--rule"), rule)
    if nonterminal is not None:
        js.Nonterminal(nonterminal).selects(grammar(machine, "--nonterminal"))
        return js.Nonterminal(nonterminal)
    return None


def _transition(machine: js.Automaton, source: int, end: int, label: str) -> js.Event:
    event = js.Transition(source, end, None if is_epsilon(label) and label not in machine.alphabet else label)
    if not event.mask(machine).any():
        raise ValueError(f"the machine has no arc from {source} to {end} that reads {label!r}")
    return event


def _rules(grammar: js.Grammar, text: str) -> js.Event:
    """Alternatives are counted together."""
    rules = (js.Rule(*sides) for sides in nltk.parse_rules(text, grammar.nonterminals))
    event = functools.reduce(operator.or_, rules)
    event.selects(grammar)
    return event


_ADVICE = {
    "acceptor=True": "--acceptor",
    "acceptor=False": "--no-acceptor",
    "format='": "--from '",
    "epsilon=['-1', '0']": "epsilon='-1' epsilon='0'",
    "with alphabet=": "with --alphabet",
    "with nonterminals=": "with --without-rules",
    "with symbols=": "with --symbols",
    "uniform(machine)": "jaxsemiring convert --uniform",
    "remove_backoff(machine)": "jaxsemiring convert --remove-backoff",
    "grammar.rules": "jaxsemiring convert --to nltk",
}


def as_flags(message: str) -> str:
    """Advice about keywords, in the words of the command line."""
    for in_python, as_typed in _ADVICE.items():
        message = message.replace(in_python, as_typed)
    message = re.sub(r"\bmax_length=(?!\d)", "--max-length", message)
    return re.sub(r"\b(side|weights|epsilon|labels|backoff|encoding|unknown)=(?=')", r"--\1 ", message)
