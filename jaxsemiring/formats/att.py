"""AT&T text, as OpenFst, Kaldi, OpenGrm, MLRegTest, HFST and k2 write it."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import jax.numpy as jnp

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import FormatError
from jaxsemiring.formats.lines import Line, PathLike, is_natural, read_lines
from jaxsemiring.formats.symbols import meanings, read_table
from jaxsemiring.semirings.log import Log

Weights = Literal["cost", "score", "probability"]
Side = Literal["input", "output"]

_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)


def read_att(
    path: PathLike,
    symbols: PathLike | None,
    weights: Weights,
    acceptor: bool | None,
    side: Side | None,
    epsilon: Collection[str] | None,
) -> Automaton:
    """See `load`."""
    lines = [line for line in read_lines(path) if line.fields]
    if not lines:
        raise FormatError(f"{path} has no lines, so it has no start state")
    for line in lines:
        _check_states(line)
    if symbols is None and (beside := Path(path).with_suffix(".syms")).is_file():
        symbols = beside
    table = None if symbols is None else read_table(symbols)

    arc_lines = [line for line in lines if len(line.fields) > 2]
    if acceptor is None:
        acceptor = _has_one_label(arc_lines, table, weights, side)
    largest = float(jnp.finfo(jnp.result_type(float)).max) / 2
    arcs, final, labels = [], {}, dict[str, Line]()
    for line in lines:
        if len(line.fields) <= 2:
            final[int(line.fields[0])] = _log_weight(line, 1, weights, largest)
            continue
        labels.setdefault(label := _label(line, acceptor, side), line)
        weight = _log_weight(line, 3 if acceptor else 4, weights, largest)
        arcs.append((int(line.fields[0]), int(line.fields[1]), label, weight))
    symbol_of, alphabet = meanings(labels, table, epsilon, from_k2=weights == "score")
    return Automaton.from_arcs(
        [(source, target, symbol_of[label], weight) for source, target, label, weight in arcs],
        {int(lines[0].fields[0]): 0.0},
        final,
        semiring=Log(),
        alphabet=alphabet,
    )


def _check_states(line: Line) -> None:
    if line.fields == ["--"]:
        raise line.error("a second machine begins here; put each in a file of its own")
    if len(line.fields) > 5:
        raise line.error(f"{len(line.fields)} fields, where an arc has at most five: from, to, input, output, weight")
    for state in line.fields[: 1 if len(line.fields) <= 2 else 2]:
        if not is_natural(state):
            raise line.error(f"a state is a whole number, not {state!r:.40}")


def _has_one_label(arcs: list[Line], table: dict[int, str] | None, weights: Weights, side: Side | None) -> bool:
    """Whether a fourth field is a weight, and not a second label. The whole file decides."""
    for line in arcs:
        if len(line.fields) != 4:
            return len(line.fields) == 3
    pairs = {(line.fields[2], line.fields[3]) for line in arcs}
    if not all(_NUMBER.fullmatch(fourth.partition(",")[0]) for _, fourth in pairs):
        return False
    repeated = all(third == fourth for third, fourth in pairs)
    if repeated and (len(pairs) != 1 or pairs == {("0", "0")}):
        return False
    if weights == "score" or not all(is_natural(fourth) for _, fourth in pairs):  # k2 never leaves out a score.
        return True
    if side is not None:
        return False
    could_be_names = table is not None and {fourth for _, fourth in pairs} <= set(table.values())
    if not could_be_names and not all(is_natural(third) for third, _ in pairs):
        return True
    raise arcs[0].error(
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
    if not _NUMBER.fullmatch(field):
        hint = "; tuple weights and decimal commas cannot be read" if "," in field else ""
        raise line.error(f"the weight {field!r:.40} is not a number{hint}")
    value = float(field)
    if weights == "probability":
        if value < 0:
            raise line.error(f"the probability {field} is negative")
        value = math.log(value) if value else -math.inf
    value = -value if weights == "cost" else value
    if not value < largest:
        raise line.error(f"the {weights} {field} is NaN, or stands for an infinite probability")
    return value if value > -largest else -math.inf
