"""What the labels of an AT&T file stand for: symbol tables, and the names of epsilon."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence

from jaxsemiring.formats.lines import Line, PathLike, Source, is_natural
from jaxsemiring.strings.alphabet import Alphabet

Meanings = dict[str, str | None]  # From labels to symbols. None is epsilon.

_EPSILON = re.compile(r"(?i:<eps>|<epsilon>)|@0@|@_EPSILON_SYMBOL_@|ε")
_SPECIAL = re.compile(r"@_(IDENTITY|UNKNOWN|DEFAULT)_SYMBOL_@|@[PNRDCU]\..+@")
_ESCAPES = {" ": "@_SPACE_@", "\t": "@_TAB_@"}  # As in HFST.
_ESCAPE = re.compile(r"@_(?:SPACE|TAB|U\+([0-9A-F]{4}))_@")
_UNSAFE = re.compile(r"[\s\0\ufeff]|@(?=_)")


def is_epsilon(label: str) -> bool:
    return bool(_EPSILON.fullmatch(label))


def escaped(symbol: str) -> str:
    """A label that is one field, and reads back as this symbol and as nothing special."""
    if not symbol:
        raise ValueError("AT&T text cannot hold the symbol ''; save the machine as .json")
    label = _UNSAFE.sub(lambda found: _escape(found[0]), symbol)
    return _escape(label[0]) + label[1:] if is_epsilon(label) or _SPECIAL.fullmatch(label) else label


def _escape(character: str) -> str:
    return _ESCAPES.get(character, f"@_U+{ord(character):04X}_@")


def _unescaped(label: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " \t"["TAB" in found[0]], label)


def to_table(names: Sequence[str]) -> Iterator[str]:
    return (f"{name}\t{number}\n" for number, name in enumerate(names))


def read_table(path: PathLike) -> dict[int, str]:
    """The names of a file of `name id` lines, by id."""
    names: dict[int, str] = {}
    ids: dict[str, int] = {}
    for line in Source.read(path).lines():
        if len(line.fields) != 2 or not is_natural(line.fields[1]):
            raise line.error("a symbol table's line is a name without spaces, and a whole number")
        name, number = line.fields[0], int(line.fields[1])
        if names.setdefault(number, name) != name or ids.setdefault(name, number) != number:
            raise line.error(f"{name!r} or its id {number} is in the table already, with another partner")
    return dict(sorted(names.items()))


def meanings(
    labels: dict[str, Line], table: dict[int, str] | None, epsilon: Collection[str] | None, from_k2: bool
) -> tuple[Meanings, Alphabet]:
    """The symbol of each label, and the alphabet. Each label comes with the first line that has it."""
    k2_ends: Meanings = {"-1": None} if from_k2 else {}
    labels = {label: line for label, line in labels.items() if label not in k2_ends}
    names = {label: label for label in labels} if table is None else _looked_up(labels, table)
    for label, name in names.items():
        if _SPECIAL.fullmatch(name):
            raise labels[label].error(f"{name} is a wildcard or a flag; expand it into ordinary arcs first")
    if epsilon is not None:
        silent = {names.get(label, label) for label in epsilon}
    elif table is not None:
        silent = {table[0]} if 0 in table else set(filter(is_epsilon, table.values()))
    else:
        silent = _customary_epsilons(labels)
    symbols = sorted(names.values()) if table is None else table.values()
    found: Meanings = {label: None if name in silent else _unescaped(name) for label, name in names.items()}
    return found | k2_ends, Alphabet(dict.fromkeys(_unescaped(symbol) for symbol in symbols if symbol not in silent))


def _looked_up(labels: dict[str, Line], table: dict[int, str]) -> dict[str, str]:
    """Labels are the table's names if they can be, and otherwise its ids."""
    names = set(table.values())
    not_names = [label for label in labels if label not in names]
    not_ids = [label for label in labels if not (is_natural(label) and int(label) in table)]
    if not not_names:
        return {label: label for label in labels}
    if not not_ids:
        return {label: table[int(label)] for label in labels}
    culprit = min(not_names, not_ids, key=len)[0]
    raise labels[culprit].error(f"the label {culprit!r} is not in the symbol table, or mixes its names and ids")


def _customary_epsilons(labels: dict[str, Line]) -> set[str]:
    if not all(is_natural(label) or label == "-1" for label in labels):
        return set(filter(is_epsilon, labels))
    if "-1" in labels:
        raise labels["-1"].error("the label -1 marks a file from k2; pass weights='score', or epsilon='' if it is not")
    if "0" in labels:
        advice = "pass epsilon='' if it is a symbol, or epsilon='0' to confirm"
        warnings.warn(f"{labels['0'].name}: every label is a number, so 0 is read as epsilon; {advice}", stacklevel=5)
    return {"0"}
