"""AT&T text, as OpenFst, Kaldi, OpenGrm, MLRegTest, HFST and k2 write it."""

import array
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from jaxsemiring.atomic import replacing, write_atomically
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import FormatError
from jaxsemiring.formats.arcs import blocks, in_logs, largest_log, log_machine, printed, with_one_start, without_padding
from jaxsemiring.formats.lines import Line, PathLike, Source, fields_of, is_natural
from jaxsemiring.formats.record import Format, Match
from jaxsemiring.formats.symbols import Labels, escaped, meanings, read_table, to_table
from jaxsemiring.strings.alphabet import EPSILON

Weights = Literal["cost", "score", "probability"]
Side = Literal["input", "output"]

_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_OPENFST_DIGITS = 9
_LAST_SPACE = ""  # As a field: a lone space after the last tab, which is a label or a stray blank.


def _recognise(source: Source) -> Match:
    return Match.of(source.begins(rb"[0-9]"))


def _read(
    source: Source,
    symbols: PathLike | None = None,
    weights: Weights = "cost",
    acceptor: bool | None = None,
    side: Side | None = None,
    epsilon: str | Collection[str] | None = None,
    labels: Labels | None = None,
) -> Automaton:
    """See `load`."""
    beside = None if source.path is None else source.path.with_suffix(".syms")
    if symbols is None and beside is not None and beside.is_file():
        symbols = beside
    table = None if symbols is None else read_table(symbols)
    if table is None and labels == "ids":
        raise FormatError(f"{source.name} has no symbol table in which to look up ids; name one with symbols=")
    if acceptor is None:
        acceptor = _has_one_label(source, table, weights, side)
    arcs, logs, final, start = array.array("i"), array.array("d"), dict[int, float](), None
    ids, first_lines, largest = dict[str, int](), dict[str, Line](), largest_log()
    for line in source.lines(split=_fields):
        if line.fields[-1] == _LAST_SPACE:
            completes_an_arc = len(line.fields) == (3 if acceptor else 4)
            line.fields[-1:] = [" "] if completes_an_arc else []
        state = _first_state(line)
        start = state if start is None else start
        if len(line.fields) <= 2:
            final[state] = _log_weight(line, 1, weights, largest)
            continue
        target, label = line.state(line.fields[1]), _label(line, acceptor, side)
        if label not in ids:
            ids[label], first_lines[label] = len(ids), line
        arcs.extend((state, target, ids[label]))
        logs.append(_log_weight(line, 3 if acceptor else 4, weights, largest))
    if start is None:
        raise FormatError(f"{source.name} has no lines, so it has no start state")

    names = set() if table is None else set(table.values())
    is_doubtful = labels is None and names.issuperset(ids) and all(map(is_natural, ids))
    if is_doubtful and symbols is not None and Path(symbols) == beside and _is_as_saved(source):
        labels = "names"
    epsilon = [epsilon] if isinstance(epsilon, str) else epsilon
    symbol_of, alphabet = meanings(first_lines, table, epsilon, labels, from_k2=weights == "score")
    indices = np.array([EPSILON if (symbol := symbol_of[label]) is None else alphabet.ids[symbol] for label in ids])
    sources, targets, met = np.asarray(arcs).reshape(-1, 3).T
    ends = ([start], [0.0]), (list(final), list(final.values()))
    return log_machine(sources, targets, indices[met], np.asarray(logs), *ends, alphabet)


def _fields(row: str) -> list[str]:
    """A lone space after a tab is a label, where one can stand: OpenFst and foma print it as it is."""
    if "\t " not in row:
        return fields_of(row)
    fields: list[str] = []
    columns = row.split("\t")
    for place, column in enumerate(columns, 1):
        is_for_a_label = len(fields) in (2, 3) and is_natural(fields[1])
        is_last = place == len(columns)
        if is_last and fields[2:] == [" "] and column and not column.strip(" "):
            fields.append(" ")  # The label once more, whatever blanks follow it.
        elif is_for_a_label and column == " ":
            fields.append(_LAST_SPACE if is_last else " ")
        else:
            fields += fields_of(column)
    return fields


def _is_as_saved(source: Source) -> bool:
    """Whether every line is spelt as `_write` spells it, which gives labels by name.

    OpenFst leaves out a cost of 0, gives a whole one no decimal point, and gives most others more digits.
    """
    for row in source.rows():
        *fields, cost = row.removesuffix("\n").split("\t")
        is_arc = len(fields) == 4 and fields[2] == fields[3]
        if not (is_arc or len(fields) == 1) or not _is_cost_as_saved(cost):
            return False
    return True


def _is_cost_as_saved(cost: str) -> bool:
    if not _NUMBER.fullmatch(cost):
        return False
    digits = re.sub(r"e.*|\D", "", cost).lstrip("0")
    with np.errstate(over="ignore"):
        weight = np.array([-float(cost)], np.float64 if len(digits) > _OPENFST_DIGITS else np.float32)
    return _costs(weight) == [cost]


def _first_state(line: Line) -> int:
    if line.fields[0] == "--":
        raise line.error("a second machine begins here; put each in a file of its own")
    if len(line.fields) > 5:
        raise line.error(f"{len(line.fields)} fields, where an arc has at most five: from, to, input, output, weight")
    return line.state(line.fields[0])


def _has_one_label(source: Source, table: dict[int, str] | None, weights: Weights, side: Side | None) -> bool:
    """Whether a fourth field is a weight, and not a second label. The whole file decides, unless one line can."""
    pairs: dict[tuple[str, str], Line] = {}
    ends_in_a_space = False
    for line in source.lines(split=_fields):
        _first_state(line)
        if line.fields[-1] == _LAST_SPACE:  # Other lines must say what it is.
            ends_in_a_space |= len(line.fields) == 4
            continue
        if len(line.fields) in (3, 5):
            return len(line.fields) == 3
        if len(line.fields) == 4 and (pair := (line.fields[2], line.fields[3])) not in pairs:
            pairs[pair] = line
            if pair[0] == pair[1] and not _NUMBER.fullmatch(pair[1]):
                return False
            if pair[0] != pair[1] and side is None and "." in pair[1] and _NUMBER.fullmatch(pair[1]):
                return True
    if not pairs:
        return side is None or not ends_in_a_space
    if not all(_NUMBER.fullmatch(fourth.partition(",")[0]) for _, fourth in pairs):
        return False
    repeated = all(third == fourth for third, fourth in pairs)
    if repeated and (len(pairs) != 1 or ("0", "0") in pairs):
        return False
    if weights == "score" or not all(is_natural(fourth) for _, fourth in pairs):  # k2 never leaves out a score.
        return True
    if side is not None:
        return False
    could_be_names = table is not None and {fourth for _, fourth in pairs} <= set(table.values())
    if not could_be_names and not all(is_natural(third) for third, _ in pairs):
        return True
    raise next(iter(pairs.values())).error(
        "the fourth field may be a weight or a second label; pass acceptor=True for a weight, or acceptor=False"
    )


def _label(line: Line, acceptor: bool, side: Side | None) -> str:
    if len(line.fields) == (5 if acceptor else 3):
        raise line.error(
            f"{len(line.fields)} fields, in a file whose arcs have {'one label' if acceptor else 'two labels'}"
        )
    if acceptor:
        return line.fields[2]
    first, second = line.fields[2:4]
    if first != second and side is None:
        raise line.error(f"the labels {first!r:.40} and {second!r:.40} differ; pass side='input' or side='output'")
    return second if side == "output" else first


def _log_weight(line: Line, column: int, weights: Weights, largest: float) -> float:
    if column >= len(line.fields):
        return 0.0
    field = line.fields[column]
    value = line.log_of(field) if weights == "probability" else line.weight(field)
    value = 0.0 - value if weights == "cost" else value
    if not value < largest:
        raise line.error(f"the {weights} {field:.40} is NaN, or stands for an infinite probability")
    return value if value > -largest else -np.inf


def _save(path: Path, machine: Automaton) -> None:
    """The machine, and its table as NAME.syms."""
    beside, names = path.with_suffix(".syms"), ["<eps>", *map(escaped, machine.alphabet)]
    if beside == path:
        raise ValueError(f"{path} is the name of the machine's symbol table; end the machine's own in .att")
    with replacing(path) as file:
        file.writelines(map(str.encode, _write(machine)))
        file.flush()  # The table is not replaced until the machine is known to fit on the disk.
        if path.is_file() or not path.exists():
            table = "".join(to_table(names))
            _require_unshared(beside, table, path)
            write_atomically(beside, table)


def _require_unshared(beside: Path, table: str, path: Path) -> None:
    """Another table would change the meaning of any other file that is read with this one."""
    if beside.is_file() and not path.exists() and beside.read_bytes().split() != table.encode().split():
        for other in beside.parent.iterdir():
            if other != beside and other.stem == beside.stem and other.suffix not in (".json", ".jsonl", ".npz"):
                raise ValueError(f"{beside} may be the symbol table of {other}, and would change; choose another name")


def _write(machine: Automaton) -> Iterator[str]:
    """Costs, with each label by name and twice, as `fstprint` writes an acceptor."""
    m, start = with_one_start(in_logs(without_padding(machine, "save")))
    if np.any(m.weights == np.inf) or np.any(m.final == np.inf):
        raise ValueError("AT&T text cannot hold an infinite weight; save the machine as .json")
    names, listed = [*map(escaped, m.alphabet), "<eps>"], m.final > -np.inf
    listed[-1] |= m.num_states - 1 not in (start, m.source.max(initial=0), m.target.max(initial=0))
    if start not in m.source[:1]:  # The first line names the start.
        yield f"{start}\t{_costs(m.final[[start]])[0]}\n"
        listed[start] = False
    for source, target, label, weights in blocks(m.source, m.target, m.label, m.weights):
        arcs = zip(source.tolist(), target.tolist(), label.tolist(), _costs(weights), strict=True)
        yield "".join(f"{q}\t{r}\t{names[a]}\t{names[a]}\t{cost}\n" for q, r, a, cost in arcs)
    for states, weights in blocks(np.flatnonzero(listed), m.final[listed]):
        yield "".join(f"{state}\t{cost}\n" for state, cost in zip(states.tolist(), _costs(weights), strict=True))


def _costs(log_weights: np.ndarray) -> list[str]:
    return ["Infinity" if cost == "inf" else cost for cost in printed(0 - log_weights)]


_KEYWORDS = ("symbols", "weights", "acceptor", "side", "epsilon", "labels")
FORMAT = Format("att", Automaton, (".att", ".txt"), _recognise, _read, _write, _save, _KEYWORDS)
