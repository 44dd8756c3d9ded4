"""What the labels of an AT&T file stand for: symbol tables, and the names of epsilon."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from jaxsemiring.cautions import warn
from jaxsemiring.events.labels import BACKOFF, Label
from jaxsemiring.formats.compression import plain_name
from jaxsemiring.formats.lines import Line, PathLike, Source, fields_of, is_natural
from jaxsemiring.strings.alphabet import Alphabet

Labels = Literal["names", "ids"]
Meanings = dict[str, str | Label | None]  # From labels to symbols. None is epsilon.
Table = dict[int, str]

KALDI_BACKOFF = "#0"

_EPSILON = re.compile(r"(?i:<eps>|<epsilon>)|@0@|@_EPSILON_SYMBOL_@|ε")
_SPECIAL = re.compile(r"@_(IDENTITY|UNKNOWN|DEFAULT)_SYMBOL_@|@[PNRDCU]\..+@")
_ESCAPES = {" ": "@_SPACE_@", "\t": "@_TAB_@"}  # As in HFST.
_CHARACTERS = {"SPACE": " ", "TAB": "\t", "COLON": ":"}  # HFST escapes a colon too, which no other tool would undo.
_ESCAPE = re.compile(r"@_(?:(SPACE|TAB|COLON)|U\+([0-9A-F]{4}))_@")
_SPACE_ENTRY = re.compile(r" \t[0-9]+\s*")
_K2_END = "-1"  # The label of the arcs into k2's final state.
_UNSAFE = re.compile(r"[\s\0\ufeff]|@(?=_)")


def is_epsilon(label: str) -> bool:
    return bool(_EPSILON.fullmatch(label))


def escaped(symbol: str, has_backoff: bool = False) -> str:
    """A label that is one field, and reads back as this symbol and as nothing special."""
    if not symbol:
        raise ValueError("AT&T text cannot hold the symbol ''; save the machine as .json")
    label = _UNSAFE.sub(lambda found: _escape(found[0]), symbol)
    is_special = is_epsilon(label) or _SPECIAL.fullmatch(label) or (has_backoff and label == KALDI_BACKOFF)
    return _escape(label[0]) + label[1:] if is_special else label


def _escape(character: str) -> str:
    return _ESCAPES.get(character, f"@_U+{ord(character):04X}_@")


def _unescaped(label: str) -> str:
    return _ESCAPE.sub(lambda found: _CHARACTERS[found[1]] if found[1] else chr(int(found[2], 16)), label)


def table_beside(path: Path) -> Path:
    """The table that is read and saved with a machine of this name. It is never compressed."""
    return Path(plain_name(path)).with_suffix(".syms")


def to_table(names: Sequence[str]) -> Iterator[str]:
    return (f"{name}\t{number}\n" for number, name in enumerate(names))


def _entry(row: str) -> list[str]:
    """OpenFst writes the name that is a space as it is, before a tab."""
    return [" ", row.strip()] if _SPACE_ENTRY.fullmatch(row) else fields_of(row)


def read_table(path: PathLike, encoding: str | None) -> Table:
    """The names of a file of `name id` lines, by id."""
    names: Table = {}
    ids: dict[str, int] = {}
    for line in Source.read(path, encoding).lines(split=_entry):
        if len(line.fields) != 2 or not is_natural(line.fields[1]):
            raise line.error("a symbol table's line is a name without spaces, and a whole number")
        name, number = line.fields[0], int(line.fields[1])
        if names.setdefault(number, name) != name or ids.setdefault(name, number) != number:
            raise line.error(f"{name!r} or its id {number} is in the table already, with another partner")
    return dict(sorted(names.items()))


def meanings(
    labels: dict[str, Line],
    table: Table | None,
    epsilon: Collection[str] | None,
    reading: Labels | None,
    from_k2: bool,
    backoff: str | None,
) -> tuple[Meanings, Alphabet]:
    """The symbol of each label, and the alphabet. Each label comes with the first line that has it."""
    # No table lists k2's last label, so it is set aside before the rest are looked up.
    is_named = table is not None and _K2_END in table.values()
    has_k2_end = from_k2 or (_K2_END in (epsilon or ()) and not is_named)
    k2_ends: Meanings = {_K2_END: None} if has_k2_end else {}
    labels = {label: line for label, line in labels.items() if label not in k2_ends}
    if epsilon is None and not is_named:
        _require_no_k2_end(labels, table)

    names = {label: label for label in labels} if table is None else _looked_up(labels, table, reading)
    for label in labels:
        if _SPECIAL.fullmatch(name := names[label]):
            raise labels[label].error(f"{name} is a wildcard or a flag; expand it into ordinary arcs first")

    silent = _silent(labels, names, table, epsilon, backoff)
    special: Meanings = dict.fromkeys(silent)
    if backoff is not None:  # Any customary name of epsilon stands for the file's own.
        means_epsilon = is_epsilon(backoff) and backoff not in names
        special |= dict.fromkeys(silent if means_epsilon else [names.get(backoff, backoff)], BACKOFF)

    found = {label: special.get(names[label], _unescaped(names[label])) for label in labels}
    listed = sorted(names.values()) if table is None else table.values()
    alphabet = Alphabet(dict.fromkeys(_unescaped(name) for name in listed if name not in special))
    return found | k2_ends, alphabet


def _silent(
    labels: dict[str, Line],
    names: dict[str, str],
    table: Table | None,
    epsilon: Collection[str] | None,
    backoff: str | None,
) -> set[str]:
    """The names of epsilon: those that the user gave, or else the table's, or else the customary ones."""
    if epsilon is not None:
        return {names.get(label, label) for label in epsilon}
    if table is not None:
        return {table[0]} if 0 in table else set(filter(is_epsilon, table.values()))
    return _customary_epsilons(labels, is_confirmed=backoff == "0")


def _require_no_k2_end(labels: dict[str, Line], table: Table | None) -> None:
    """k2 writes scores, or with `openfst=True` costs, and nothing in the file says which."""
    if _K2_END in labels and all(is_natural(label) or label == _K2_END for label in labels):
        epsilon = [_K2_END, "0"] if "0" in labels or table is not None else _K2_END
        raise labels[_K2_END].error(
            "the label -1 marks a file from k2. Pass weights='score' if its numbers are scores, as is k2's default; "
            f"epsilon={epsilon!r} if they are costs, as with openfst=True; or epsilon='' if -1 is a symbol"
        )


def _looked_up(labels: dict[str, Line], table: Table, reading: Labels | None) -> dict[str, str]:
    """The name that each label stands for. Unless `reading` says, labels are names if they can be, and else ids."""
    by_name = {name: name for name in table.values()}
    by_id = {str(number): name for number, name in table.items()}
    by_id |= {label: table[int(label)] for label in labels if is_natural(label) and int(label) in table}  # As "007".
    readings = {"names": by_name, "ids": by_id}
    if reading is not None:
        readings = {reading: readings[reading]}
    unfit = {kind: [label for label in labels if label not in names] for kind, names in readings.items()}
    fitting = [names for kind, names in readings.items() if not unfit[kind]]
    if not fitting:
        culprit = min(unfit.values(), key=len)[0]
        place = f"among the symbol table's {reading}" if reading else "in the symbol table, or mixes its names and ids"
        raise labels[culprit].error(f"the label {culprit!r} is not {place}")
    if differing := [label for label in labels if fitting[0][label] != fitting[-1][label]]:
        label = differing[0]
        warn(
            f"{labels[label].name}: every label is both a name and an id in the symbol table. They are read as names, "
            f"but as an id {label} is {by_id[label]!r:.40}; pass labels='ids' for that, or labels='names' to confirm"
        )
    return fitting[0]


def _customary_epsilons(labels: dict[str, Line], is_confirmed: bool) -> set[str]:
    if not all(map(is_natural, labels)):
        return set(filter(is_epsilon, labels))
    if "0" in labels and not is_confirmed:
        advice = "pass epsilon='' if it is a symbol, or epsilon='0' to confirm"
        warn(f"{labels['0'].name}: every label is a number, so 0 is read as epsilon; {advice}")
    return {"0"}
