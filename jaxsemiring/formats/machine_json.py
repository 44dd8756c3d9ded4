"""Our own format for machines: the arguments of `from_arcs` as JSON, over any built-in semiring."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra
from jaxsemiring.errors import FormatError, TooLargeError
from jaxsemiring.formats.arcs import blocks, printed, without_padding
from jaxsemiring.formats.json_text import COMMENTS, parse
from jaxsemiring.formats.lines import Source, is_natural
from jaxsemiring.formats.record import Format, Match
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.expectation import Expectation
from jaxsemiring.semirings.kbest import KBest
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.marginal import Marginal
from jaxsemiring.semirings.product import Product
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.tropical import Tropical
from jaxsemiring.semirings.viterbi import Viterbi

VERSION = 1
MAX_JSON_BYTES = 1 << 27  # Parsed, JSON takes up to 25 times its size.

_KEYS = ("version", "semiring", "num_states", "alphabet", "initial", "final", "arcs")
_SEMIRINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (Real, Log, Tropical, Viterbi, Boolean, Expectation, Product, Marginal, KBest)
}
_ARGUMENTS = {"Product": ("first", "second"), "Marginal": ("base", "order", "method"), "KBest": ("k",)}
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}


def _recognise(source: Source) -> Match:
    return Match.of(source.begins(COMMENTS + rb"[{\[]"))


def _read(source: Source) -> Automaton:
    _require_size(len(source.data), source.name)
    document = parse("".join(source.rows()), source.name, has_weights=True)
    try:
        return _machine(document)
    except (ValueError, OverflowError, RecursionError) as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else FormatError
        raise kind(f"{source.name}: {error}") from None


def _require_size(size: int, name: str) -> None:
    if size > MAX_JSON_BYTES:
        raise TooLargeError(f"{name} is past the limit of {MAX_JSON_BYTES:,} bytes of JSON; use AT&T text")


def _machine(document: Any) -> Automaton:
    _require(isinstance(document, dict), 'a machine is an object with "initial", "final" and "arcs"', document)
    _require(type(version := document.get("version", 1)) is int, '"version" is a whole number', version)
    if version != VERSION:
        raise ValueError(f"this is version {version!r:.20} of the format, not {VERSION}; upgrade jaxsemiring")
    for key in document:
        _require(key in _KEYS, f"a machine's keys are {', '.join(_KEYS)}", key)
    for key, kind, form in (("initial", dict, "an object"), ("final", dict, "an object"), ("arcs", list, "a list")):
        _require(isinstance(document.get(key), kind), f'"{key}" must be there, and be {form}', document.get(key))
    s, alphabet, size = _semiring(document.get("semiring", "Real")), *map(document.get, ("alphabet", "num_states"))
    named = alphabet is None or (type(alphabet) is list and all(type(symbol) is str for symbol in alphabet))
    _require(named, '"alphabet" is a list of symbols in quotes', alphabet)
    _require(size is None or type(size) is int, '"num_states" is a whole number', size)
    weight, arcs = _weight_reader(s.template()), document["arcs"]
    for index, arc in enumerate(arcs):
        fits = type(arc) is list and len(arc) == 4 and type(arc[0]) is type(arc[1]) is int
        if not (fits and (arc[2] is None or type(arc[2]) is str)):
            _require(False, f'arc {index} should be [from, to, "symbol" or null, weight]', arc)
        arc[3] = weight(arc[3])
    initial, final = ({_state(key): weight(v) for key, v in document[part].items()} for part in ("initial", "final"))
    return Automaton.from_arcs(arcs, initial, final, semiring=s, alphabet=alphabet, num_states=size)


def _require(holds: bool, rule: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{rule}, unlike {json.dumps(found, ensure_ascii=False):.60}")


def _state(key: str) -> int:
    _require(is_natural(key) and str(int(key)) == key, "a state is a whole number", key)
    return int(key)


def _semiring(description: Any) -> Semiring:
    arguments = dict(description) if isinstance(description, dict) else {"name": description}
    name = arguments.pop("name", None)
    _require(isinstance(name, str) and name in _SEMIRINGS, f"the semiring is one of {', '.join(_SEMIRINGS)}", name)
    arguments |= {key: _semiring(arguments[key]) for key in arguments.keys() & {"first", "second", "base"}}
    try:
        return _SEMIRINGS[name](**arguments)
    except TypeError:
        raise ValueError(f"{name} takes {', '.join(_ARGUMENTS.get(name, ['no arguments']))}") from None


def _weight_reader(template: Element) -> Callable[[Any], Any]:
    """The function that checks one weight, and turns it into what `from_arcs` takes."""
    if isinstance(template, tuple) or template.shape:
        return _list_reader(template)
    if template.dtype == bool:
        return _truth
    return _number


def _list_reader(template: Element) -> Callable[[Any], Any]:
    is_tuple = isinstance(template, tuple)
    parts = template if is_tuple else [jax.ShapeDtypeStruct(template.shape[1:], template.dtype)]
    readers, size = list(map(_weight_reader, parts)), len(template)

    def read(value: Any) -> Any:
        _require(type(value) is list and len(value) == size, f"a weight here is a list of {size}", value)
        return (tuple if is_tuple else list)(readers[place % len(readers)](part) for place, part in enumerate(value))

    return read


def _truth(value: Any) -> bool:
    _require(type(value) is bool, "a Boolean weight is true or false", value)
    return value


def _number(value: Any) -> float:
    if type(value) is float or type(value) is int:
        return float(value)
    _require(type(value) is str and value in _INFINITIES, 'a weight is a number, "inf" or "-inf"', value)
    return _INFINITIES[value]


def _write(machine: Automaton) -> Iterator[str]:
    """An arc a line. What could not be read back is refused."""
    size = 0
    for piece in _pieces(machine):
        _require_size(size := size + len(piece.encode()), "the machine")
        yield piece


def _pieces(machine: Automaton) -> Iterator[str]:
    m = without_padding(machine, "save")
    head = zip(_KEYS, (VERSION, _described(m.semiring), m.num_states, m.alphabet), strict=False)
    yield "{\n" + "".join(f'  "{key}": {json.dumps(value, ensure_ascii=False)},\n' for key, value in head)
    for key, weights in (("initial", m.initial), ("final", m.final)):
        states = np.flatnonzero(~algebra.is_zero(m.semiring, weights))
        entries = zip(states.tolist(), _literals(elements.take(weights, states)), strict=True)
        yield f'  "{key}": {{' + ", ".join(f'"{state}": {weight}' for state, weight in entries) + "},\n"
    yield '  "arcs": ['
    names = [json.dumps(symbol, ensure_ascii=False) for symbol in (*m.alphabet, None)]
    for index, (source, target, label, weights) in enumerate(blocks(m.source, m.target, m.label, m.weights)):
        arcs = zip(source.tolist(), target.tolist(), label.tolist(), _literals(weights), strict=True)
        yield "," * bool(index) + ",".join(f"\n    [{q}, {r}, {names[a]}, {weight}]" for q, r, a, weight in arcs)
    yield "\n  ]\n}\n"


def _described(value: Any) -> Any:
    if not isinstance(value, Semiring):
        return value
    if _SEMIRINGS.get(name := type(value).__name__) is not type(value):
        raise ValueError(f"only the built-in semirings can be saved, and not {value!r}; convert with .to()")
    arguments = {key: _described(getattr(value, key)) for key in _ARGUMENTS.get(name, ())}
    return {"name": name, **arguments} if arguments else name


def _literals(weights: Element) -> list[str]:
    """Each of a vector of elements as JSON, which has no literal for infinity."""
    if isinstance(weights, tuple) or weights.ndim > 1:
        parts = weights if isinstance(weights, tuple) else np.moveaxis(weights, 1, 0)
        return [f"[{', '.join(row)}]" for row in zip(*map(_literals, parts), strict=True)]
    if weights.dtype == bool:
        return np.where(weights, "true", "false").tolist()
    return [f'"{text}"' if text in _INFINITIES else text for text in printed(weights)]


FORMAT = Format("json", Automaton, (".json",), _recognise, _read, _write)
