"""Our own format for grammars: the arguments of `from_rules` as JSON, over any built-in semiring."""

import difflib
from collections.abc import Iterator
from typing import Any

import jax

from jaxsemiring.events.labels import Terminal
from jaxsemiring.formats import json_models
from jaxsemiring.formats.json_models import dumps, require
from jaxsemiring.formats.lines import Source
from jaxsemiring.formats.record import Format, Match
from jaxsemiring.grammars.grammar import Grammar

_FIRST_VERSION = 2  # Grammars share their versions with machines.
_LIKENESS = 0.75  # The share of their letters that two names have in common.
_KEYS = ("version", "semiring", "start", "nonterminals", "alphabet", "rules")
_RULE_FORM = '["left", ["symbol" or {"terminal": "symbol"}, ...], weight]'


def _recognise(source: Source) -> Match:
    return Match.of(json_models.is_json(source) and json_models.has_key(source, "rules"))


def _read(source: Source) -> Grammar:
    return json_models.read(source, _grammar)


def _grammar(document: Any) -> Grammar:
    require(isinstance(document, dict), 'a grammar is an object with "rules"', document)
    json_models.require_version(document, _FIRST_VERSION, "a grammar")
    json_models.require_keys(document, _KEYS, "a grammar")
    require(type(document.get("rules")) is list, '"rules" must be there, and be a list', document.get("rules"))
    start = document.get("start")
    require(start is None or type(start) is str, '"start" is a name in quotes', start)

    s = json_models.semiring_of(document)
    weight = json_models.weight_reader(s.template())
    rules = []
    for index, rule in enumerate(document["rules"]):
        match rule:
            case [str(left), list(right), given] if None not in (symbols := list(map(_symbol, right))):
                rules.append((left, symbols, weight(given)))
            case _:
                require(False, f"rule {index} should be {_RULE_FORM}", rule)
    alphabet, nonterminals = (json_models.names_of(document, key) for key in ("alphabet", "nonterminals"))
    grammar = Grammar.from_rules(rules, start, semiring=s, alphabet=alphabet, nonterminals=nonterminals or ())
    if alphabet is None:
        _require_no_misspelling(rules, grammar)
    return grammar


def _require_no_misspelling(rules: list[tuple[str, list[Any], Any]], grammar: Grammar) -> None:
    """Any name without rules is a terminal, and so would be a nonterminal that is misspelt."""
    used = {grammar.start, *(name for left, right, _ in rules for name in right if name != left)}
    folded = {name.casefold(): name for name in grammar.nonterminals}
    unused = [name.casefold() for name in grammar.nonterminals if name not in used]
    # The terminals of a rule that is never used, such as a in A -> a, cannot stand for its left side.
    terminals = (name for left, right, _ in rules if left in used for name in right if name in grammar.alphabet.ids)
    for terminal in dict.fromkeys(terminals):
        if terminal in grammar.nonterminals.ids:
            continue
        # It is usual for a terminal to be its nonterminal's name in lower case.
        in_other_case = [terminal.casefold()] if terminal.casefold() in folded and not terminal.islower() else []
        for name in in_other_case or difflib.get_close_matches(terminal.casefold(), unused, 1, _LIKENESS):
            raise ValueError(
                f"{terminal!r:.40} has no rules, but {folded[name]!r:.40} has; mend the spelling, or if it is a "
                'terminal, list the terminals under "alphabet"'
            )


def _symbol(value: Any) -> Any:
    """None if it is none."""
    match value:
        case str():
            return value
        case {"terminal": str(name)} if len(value) == 1:
            return Terminal(name)
    return None


def _write(grammar: Grammar) -> Iterator[str]:
    return json_models.within_limit(_pieces(grammar), "the grammar")


def _pieces(grammar: Grammar) -> Iterator[str]:
    """A rule per line."""
    grammar.require_single()
    grammar.check_weights()
    names = {"start": grammar.start, "nonterminals": grammar.nonterminals, "alphabet": grammar.alphabet}
    yield json_models.opening(grammar.semiring, names)
    yield '  "rules": ['
    rules = zip(grammar.syntax.spelt(), json_models.literals(jax.device_get(grammar.weights)), strict=True)
    for index, ((left, right), weight) in enumerate(rules):
        symbols = [{"terminal": symbol.name} if isinstance(symbol, Terminal) else symbol for symbol in right]
        yield "," * bool(index) + f"\n    [{dumps(left)}, {dumps(symbols)}, {weight}]"
    yield "\n  ]\n}\n"


FORMAT = Format("json", Grammar, (".json",), _recognise, _read, _write)
