"""What the JSON of machines and of grammars share: the version, the semiring, its weights, and a limit on size."""

import contextlib
import gc
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsemiring.errors import FormatError, TooLargeError
from jaxsemiring.formats.arcs import printed
from jaxsemiring.formats.json_text import COMMENTS, parse
from jaxsemiring.formats.lines import Source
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

Model = TypeVar("Model")

VERSION = 2
"""Version 2 added transducers, back-off arcs and grammars."""
MAX_JSON_BYTES = 1 << 27  # Parsed, JSON takes up to 25 times its size.

_SEMIRINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (Real, Log, Tropical, Viterbi, Boolean, Expectation, Product, Marginal, KBest)
}
_ARGUMENTS = {"Product": ("first", "second"), "Marginal": ("base", "order", "method"), "KBest": ("k",)}
_ENCODER = json.JSONEncoder(ensure_ascii=False)  # `json.dumps` would make one anew for each symbol.
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}


def is_json(source: Source) -> bool:
    return source.begins(COMMENTS + rb"[{\[]")


def has_key(source: Source, key: str) -> bool:
    """Whether some object has this key. No string can pass for one, since its own quotes are escaped."""
    return re.search(rb'"%s"\s*:' % key.encode(), source.data) is not None


def read(source: Source, build: Callable[[Any], Model]) -> Model:
    """What `build` makes of a file's content. Its errors get the file's name."""
    _require_size(len(source.data), source.name)
    with _without_collecting():
        document = parse(source.text(), source.name, has_weights=True)
        try:
            return build(document)
        except (ValueError, OverflowError, RecursionError) as error:
            kind = TooLargeError if isinstance(error, TooLargeError) else FormatError
            raise kind(f"{source.name}: {error}") from None
        finally:
            del document  # While collecting is still off.


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """JSON has no cycles, but Python's collector would search its millions of lists for them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def within_limit(pieces: Iterable[str], name: str) -> Iterator[str]:
    """The pieces of a file, unless it would be too large to read back."""
    size = 0
    for piece in pieces:
        size += len(piece.encode())
        _require_size(size, name)
        yield piece


def _require_size(size: int, name: str) -> None:
    if size > MAX_JSON_BYTES:
        advice = "use AT&T text for a machine, or NLTK's notation for a grammar"
        raise TooLargeError(f"{name} is past the limit of {MAX_JSON_BYTES:,} bytes of JSON; {advice}")


def require(holds: bool, rule: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{rule}, unlike {dumps(found):.60}")


def require_version(document: dict[str, Any], needed: int, what: str) -> None:
    """Refuse a version that this release does not know, or that is too early for `what`. It may be left out."""
    version = document.get("version", VERSION)
    require(type(version) is int, '"version" is a whole number', version)
    if not 1 <= version <= VERSION:
        raise ValueError(f"this is version {version!r:.20} of the format, not 1 to {VERSION}; upgrade jaxsemiring")
    if version < needed:
        raise ValueError(f'{what} needs "version": {needed}')


def require_keys(document: dict[str, Any], keys: Sequence[str], what: str) -> None:
    """Refuse any other key, which is most often a misspelt one."""
    for key in document:
        require(key in keys, f"{what}'s keys are {', '.join(keys)}", key)


def names_of(document: dict[str, Any], key: str) -> list[str] | None:
    """A list of names that may be left out."""
    names = document.get(key)
    fits = names is None or (type(names) is list and all(type(name) is str for name in names))
    require(fits, f'"{key}" is a list of symbols in quotes', names)
    return names


def semiring_of(document: dict[str, Any]) -> Semiring:
    return _semiring(document.get("semiring", "Real"))


def _semiring(description: Any) -> Semiring:
    arguments = dict(description) if isinstance(description, dict) else {"name": description}
    name = arguments.pop("name", None)
    require(isinstance(name, str) and name in _SEMIRINGS, f"the semiring is one of {', '.join(_SEMIRINGS)}", name)
    arguments |= {key: _semiring(arguments[key]) for key in arguments.keys() & {"first", "second", "base"}}
    try:
        return _SEMIRINGS[name](**arguments)
    except TypeError:
        raise ValueError(f"{name} takes {', '.join(_ARGUMENTS.get(name, ['no arguments']))}") from None


def weight_reader(template: Element) -> Callable[[Any], Any]:
    """The function that checks one weight, and turns it into what `from_arcs` and `from_rules` take."""
    if isinstance(template, tuple) or template.shape:
        return _list_reader(template)
    if template.dtype == bool:
        return _truth
    return _number


def _list_reader(template: Element) -> Callable[[Any], Any]:
    is_tuple = isinstance(template, tuple)
    parts = template if is_tuple else [jax.ShapeDtypeStruct(template.shape[1:], template.dtype)]
    readers, size = list(map(weight_reader, parts)), len(template)

    def read(value: Any) -> Any:
        require(type(value) is list and len(value) == size, f"a weight here is a list of {size}", value)
        return (tuple if is_tuple else list)(readers[place % len(readers)](part) for place, part in enumerate(value))

    return read


def _truth(value: Any) -> bool:
    require(type(value) is bool, "a Boolean weight is true or false", value)
    return value


def _number(value: Any) -> float:
    if type(value) is float or type(value) is int:
        return float(value)
    require(type(value) is str and value in _INFINITIES, 'a weight is a number, "inf" or "-inf"', value)
    return _INFINITIES[value]


def opening(semiring: Semiring, others: Mapping[str, Any]) -> str:
    """The first lines of a file, with a key on each."""
    head = {"version": VERSION, "semiring": _described(semiring), **others}
    return "{\n" + "".join(f'  "{key}": {dumps(value)},\n' for key, value in head.items())


def dumps(value: Any) -> str:
    return _ENCODER.encode(value)


def _described(value: Any) -> Any:
    if not isinstance(value, Semiring):
        return value
    if _SEMIRINGS.get(name := type(value).__name__) is not type(value):
        raise ValueError(f"only the built-in semirings can be saved, and not {value!r}; convert with .to()")
    arguments = {key: _described(getattr(value, key)) for key in _ARGUMENTS.get(name, ())}
    return {"name": name, **arguments} if arguments else name


def literals(weights: Element) -> list[str]:
    """Each of a vector of elements as JSON, which has no literal for infinity."""
    if isinstance(weights, tuple) or weights.ndim > 1:
        parts = weights if isinstance(weights, tuple) else np.moveaxis(weights, 1, 0)
        return [f"[{', '.join(row)}]" for row in zip(*map(literals, parts), strict=True)]
    if weights.dtype == bool:
        return np.where(weights, "true", "false").tolist()
    texts = printed(weights)
    for place in np.flatnonzero(np.isinf(weights)).tolist():
        texts[place] = f'"{texts[place]}"'
    return texts
