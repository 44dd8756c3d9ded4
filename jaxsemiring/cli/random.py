"""`jaxsemiring random`."""

from typing import Annotated, Any

import jax
import typer

import jaxsemiring as js
from jaxsemiring.cli import options, streams


def _of(kind: str, help: str, **limits: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=f"For a {kind}", **limits)


def random(
    states: Annotated[int | None, _of("machine", "How many states: by default 100.", min=1)] = None,
    symbols: Annotated[int, typer.Option(min=1, help="How many symbols: a, b, and so on.")] = 10,
    arc_prob: Annotated[float | None, _of("machine", "The chance of an arc for a symbol: by default 0.5.")] = None,
    accept_prob: Annotated[float | None, _of("machine", "The chance that a state may stop: by default 0.1.")] = None,
    nonterminals: Annotated[int | None, _of("grammar", "Make a grammar, with so many nonterminals.", min=1)] = None,
    mean_length: Annotated[float | None, _of("grammar", "The mean length of its strings: by default 5.")] = None,
    seed: options.Seed = 0,
    output: options.Output = None,
) -> None:
    """Make a random probabilistic deterministic machine, or a grammar. Without --output it is printed as JSON.

    Example: jaxsemiring random --states 20 --symbols 4 --seed 1 -o machine.json

    Example: jaxsemiring random --nonterminals 20 -o grammar.pcfg
    """
    of_machine = _given(num_states=states, arc_prob=arc_prob, accept_prob=accept_prob)
    of_grammar = _given(num_nonterminals=nonterminals, mean_length=mean_length)
    if of_machine and of_grammar:
        raise ValueError(
            "--states, --arc-prob and --accept-prob are for a machine, and --nonterminals and --mean-length for a "
            "grammar; give one kind"
        )
    streams.check_output(output, js.Grammar if of_grammar else js.Automaton)
    draw = js.random_pcfg if of_grammar else js.random_pdfa
    streams.deliver(draw(jax.random.key(seed), num_symbols=symbols, **of_machine, **of_grammar), output)


def _given(**keywords: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}
