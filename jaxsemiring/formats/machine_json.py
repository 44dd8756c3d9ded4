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
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.formats.arcs import blocks, label_names, printed, sides_of
from jaxsemiring.formats.att_lines import Side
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
from jaxsemiring.transducers.transducer import Machine, Transducer, project

VERSION = 2
"""Version 2 added transducers and back-off arcs. A machine that needs neither is still written as version 1."""
MAX_JSON_BYTES = 1 << 27  # Parsed, JSON takes up to 25 times its size.

_BACKOFF = {"backoff": True}
_ALPHABETS = {Automaton: ("alphabet",), Transducer: ("input_alphabet", "output_alphabet")}
_ARC_FORMS = {
    Automaton: '[from, to, "symbol" or null or {"backoff": true}, weight]',
    Transducer: '[from, to, "input" or null, "output" or null, weight]',
}
_SEMIRINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (Real, Log, Tropical, Viterbi, Boolean, Expectation, Product, Marginal, KBest)
}
_ARGUMENTS = {"Product": ("first", "second"), "Marginal": ("base", "order", "method"), "KBest": ("k",)}
_SYMBOLS = (str, type(None))
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}


def _recognise(source: Source) -> Match:
    return Match.of(source.begins(COMMENTS + rb"[{\[]"))


def _read(source: Source, side: Side | None = None) -> Machine:
    _require_size(len(source.data), source.name)
    document = parse("".join(source.rows()), source.name, has_weights=True)
    try:
        machine = _machine(document)
    except (ValueError, OverflowError, RecursionError) as error:
        kind = TooLargeError if isinstance(error, TooLargeError) else FormatError
        raise kind(f"{source.name}: {error}") from None
    if isinstance(machine, Transducer):
        return machine if side is None or side == "both" else project(machine, side)
    return Transducer.identity(machine) if side == "both" else machine


def _require_size(size: int, name: str) -> None:
    if size > MAX_JSON_BYTES:
        raise TooLargeError(f"{name} is past the limit of {MAX_JSON_BYTES:,} bytes of JSON; use AT&T text")


def _machine(document: Any) -> Machine:
    kind = _kind(document)
    s, size = _semiring(document.get("semiring", "Real")), document.get("num_states")
    _require(size is None or type(size) is int, '"num_states" is a whole number', size)
    alphabets = {key: document.get(key) for key in _ALPHABETS[kind]}
    for key, alphabet in alphabets.items():
        named = alphabet is None or (type(alphabet) is list and all(type(symbol) is str for symbol in alphabet))
        _require(named, f'"{key}" is a list of symbols in quotes', alphabet)
    weight, arcs, width = _weight_reader(s.template()), document["arcs"], 3 + len(alphabets)
    for index, arc in enumerate(arcs):
        fits = type(arc) is list and len(arc) == width and type(arc[0]) is type(arc[1]) is int
        if fits and kind is Automaton and arc[2] == _BACKOFF:
            arc[2] = BACKOFF
        elif not (fits and type(arc[2]) in _SYMBOLS and type(arc[-2]) in _SYMBOLS):
            _require(False, f"arc {index} should be {_ARC_FORMS[kind]}", arc)
        arc[-1] = weight(arc[-1])
    initial, final = ({_state(key): weight(v) for key, v in document[part].items()} for part in ("initial", "final"))
    machine = kind.from_arcs(arcs, initial, final, semiring=s, num_states=size, **alphabets)
    if (version := _version_for(machine)) > document.get("version", VERSION):
        raise ValueError(f'a transducer or a back-off arc needs "version": {version}')
    return machine


def _kind(document: Any) -> Any:
    """Whether a document holds an `Automaton` or a `Transducer`, once its version and keys have been checked."""
    _require(isinstance(document, dict), 'a machine is an object with "initial", "final" and "arcs"', document)
    _require(type(version := document.get("version", 1)) is int, '"version" is a whole number', version)
    if not 1 <= version <= VERSION:
        raise ValueError(f"this is version {version!r:.20} of the format, not 1 to {VERSION}; upgrade jaxsemiring")
    arcs = document.get("arcs")
    has_two_labels = type(arcs) is list and any(type(arc) is list and len(arc) == 5 for arc in arcs[:1])
    kind = Transducer if has_two_labels or document.keys() & _ALPHABETS[Transducer] else Automaton
    keys = ("version", "semiring", "num_states", *_ALPHABETS[kind], "initial", "final", "arcs")
    for key in document:
        _require(
            key in keys, f"{'a machine' if kind is Automaton else 'a transducer'}'s keys are {', '.join(keys)}", key
        )
    for key, container, form in (
        ("initial", dict, "an object"),
        ("final", dict, "an object"),
        ("arcs", list, "a list"),
    ):
        _require(isinstance(document.get(key), container), f'"{key}" must be there, and be {form}', document.get(key))
    return kind


def _version_for(machine: Machine) -> int:
    return 2 if isinstance(machine, Transducer) or machine.has_backoff else 1


def _require(holds: bool, rule: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{rule}, unlike {_dumps(found):.60}")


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


def _write(machine: Machine) -> Iterator[str]:
    """An arc a line. What could not be read back is refused."""
    size = 0
    for piece in _pieces(machine):
        _require_size(size := size + len(piece.encode()), "the machine")
        yield piece


def _pieces(machine: Machine) -> Iterator[str]:
    sides = sides_of(machine, "save")
    m, s = sides[0], machine.semiring
    head = {"version": _version_for(machine), "semiring": _described(s), "num_states": m.num_states}
    keys = _ALPHABETS[Transducer if isinstance(machine, Transducer) else Automaton]
    head |= {key: side.alphabet for key, side in zip(keys, sides, strict=True)}
    yield "{\n" + "".join(f'  "{key}": {_dumps(value)},\n' for key, value in head.items())
    for key, weights, own in (("initial", m.initial, None), ("final", m.final, m.stops)):
        # A final weight of zero that is listed keeps its state from backing off to stop.
        states = np.flatnonzero(~algebra.is_zero(s, weights) if own is None else own)
        entries = zip(states.tolist(), _literals(elements.take(weights, states)), strict=True)
        yield f'  "{key}": {{' + ", ".join(f'"{state}": {weight}' for state, weight in entries) + "},\n"
    yield '  "arcs": ['
    names = [label_names(map(_dumps, side.alphabet), "null", _dumps(_BACKOFF)) for side in sides]
    columns = m.source, m.target, [side.label for side in sides], m.weights
    for index, (source, target, labels, weights) in enumerate(blocks(*columns)):
        spelt = (map(name.__getitem__, label.tolist()) for name, label in zip(names, labels, strict=True))
        arcs = zip(map(str, source.tolist()), map(str, target.tolist()), *spelt, _literals(weights), strict=True)
        yield "," * bool(index) + ",".join(f"\n    [{', '.join(arc)}]" for arc in arcs)
    yield "\n  ]\n}\n"


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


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


FORMAT = Format("json", Machine, (".json",), _recognise, _read, _write, keywords=("side",))
