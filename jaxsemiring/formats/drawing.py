"""Machines as Graphviz drawings."""

import collections
import functools
import html
import shutil
import subprocess
import typing
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from jaxsemiring.atomic import write_atomically
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.errors import TooLargeError
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.formats.arcs import label_names, sides_of
from jaxsemiring.formats.record import Format
from jaxsemiring.graphs.arrays import Ids
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.ranges import shown
from jaxsemiring.transducers.transducer import Machine

PICTURES = ("svg", "png", "pdf")
MAX_DRAWN = 100_000
MAX_LAID_OUT = 2_000
_MOST_IN_A_NOTEBOOK = 200
_SECONDS, _SECONDS_IN_A_NOTEBOOK = 60, 5


def has_graphviz() -> bool:
    return shutil.which("dot") is not None


def to_dot(machine: Machine) -> Iterator[str]:
    """States are circles, doubled if final. Arcs between the same two states share an arrow. Back-off is dashed.

    Weights are probabilities if the semiring has them. Weights of one are left out, as are states that nothing uses.
    """
    _require_size(machine, MAX_DRAWN)
    sides = sides_of(machine, "draw")
    m, s, nonzero = sides[0], machine.semiring, host.nonzero(sides[0])
    yield 'digraph {\n  rankdir=LR\n  node [shape=circle, fontname="sans-serif"]\n  edge [fontname="sans-serif"]\n'
    for state, weight in _weights(s, m.initial, np.flatnonzero(nonzero.initial)):
        yield f"  start{state} [shape=point]\n  start{state} -> {state} [label={_quoted([weight])}]\n"
    for state, weight in _weights(s, m.final, np.flatnonzero(nonzero.final if m.stops is None else m.stops)):
        yield f"  {state} [shape=doublecircle, label={_quoted([f'{state}', weight])}]\n"
    names = [
        label_names((_shown(symbol, len(sides) > 1) for symbol in side.alphabet), "ε", "back-off") for side in sides
    ]
    arrows = collections.defaultdict(list)
    for arc, weight in _weights(s, m.weights, np.arange(len(m.label))):
        label = ":".join(name[side.label[arc]] for name, side in zip(names, sides, strict=True))
        style = ", style=dashed" if m.label[arc] == BACKOFF.value else ""
        arrows[m.source[arc], m.target[arc], style].append(label + (weight and f" / {weight}"))
    for (source, target, style), texts in arrows.items():
        yield f"  {source} -> {target} [label={_quoted(texts)}{style}]\n"
    yield "}\n"


def picture(machine: Machine, kind: str, seconds: int = _SECONDS) -> bytes:
    """An svg, png or pdf file, laid out by Graphviz's `dot`."""
    _require_size(machine, MAX_LAID_OUT)
    if not has_graphviz():
        raise ValueError(f"{kind} needs the program dot; install Graphviz, or save the drawing as .dot")
    drawing = "".join(to_dot(machine)).encode()
    try:
        return subprocess.run(
            ["dot", f"-T{kind}"], input=drawing, capture_output=True, timeout=seconds, check=True
        ).stdout
    except subprocess.TimeoutExpired:
        raise TooLargeError(f"dot did not finish in {seconds} seconds; save as .dot, and try sfdp on that") from None
    except subprocess.CalledProcessError as error:
        raise ValueError(f"dot failed: {error.stderr.decode(errors='replace').strip():.300}") from None


def preview(machine: Machine) -> str | None:
    """SVG for a notebook, or None where the `repr` serves better."""
    if not is_concrete(machine) or np.ndim(machine.source) != 1 or _size(machine) > _MOST_IN_A_NOTEBOOK:
        return None
    try:
        return picture(machine, "svg", _SECONDS_IN_A_NOTEBOOK).decode()
    except ValueError:
        return None


def _size(machine: Machine) -> int:
    return max(machine.num_states, int(np.sum(np.asarray(machine.present))))


def _require_size(machine: Machine, most: int) -> None:
    if _size(machine) > most:
        way_out = "draw a part of it" if most == MAX_DRAWN else "save the drawing as .dot"
        raise TooLargeError(f"the machine is past the limit of {most:,} states or arcs for this; {way_out}")


def _weights(s: Semiring, vector: Element, places: Ids) -> Iterator[tuple[int, str]]:
    """Each place with its weight to three digits, or with nothing if that is exactly one."""
    chosen = elements.take(vector, places)
    if Law.PROBABILISTIC in s.laws and not s.linear:
        texts = [shown(log, 3) if log else "" for log in algebra.to_log(s, chosen).tolist()]
    else:
        rows, (one,) = (np.column_stack(jax.tree.leaves(part)).tolist() for part in (chosen, s.ones((1,))))
        texts = ["" if row == one else ", ".join(f"{number:.3g}" for number in row) for row in rows]
    return zip(places.tolist(), texts, strict=True)


def _shown(symbol: str, is_paired: bool) -> str:
    """In quotes if it could not be seen, or could be taken for epsilon or for a pair of symbols."""
    is_plain = symbol.isprintable() and symbol == symbol.strip() and symbol not in ("", "ε")
    return symbol if is_plain and not (is_paired and ":" in symbol) else repr(symbol)


def _quoted(lines: list[str]) -> str:
    """Graphviz reads both backslashes and HTML entities in a label."""
    return '"' + "\\n".join(html.escape(line.replace("\\", "\\\\")) for line in lines if line) + '"'


def _save_picture(kind: str, path: Path, machine: Machine) -> None:
    write_atomically(path, picture(machine, kind))


FORMATS = (
    Format("dot", Machine, (".dot",), write=to_dot),
    *(Format(kind, Machine, (f".{kind}",), save=functools.partial(_save_picture, kind)) for kind in PICTURES),
)

# A notebook asks a value for its picture by this method. It is set here, since formats are built on the machines.
for _kind in typing.get_args(Machine):
    _kind._repr_svg_ = preview
