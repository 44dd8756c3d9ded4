"""Millions of lines of fields, a block at a time, with no step of Python for each line."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from jaxsemiring.automata.constructions.graphs import Floats, Ids
from jaxsemiring.errors import FormatError, TooLargeError
from jaxsemiring.formats.lines import Line

_BLOCK = 1 << 18  # Bytes. The objects that are made of so many stay in the processor's cache.
_LONGEST_LINE = 1 << 20
_AS_SPACES = bytes.maketrans(b"\t\n", b"  ")
_NEWLINE = re.compile(rb"\n")


class Columns(NamedTuple):
    """The lines of a block that are not blank. Only tabs and spaces separate fields."""

    name: str
    numbers: Ids
    widths: Ids
    """How many fields each line has."""
    starts: Ids
    """Where in `tokens` its first field is."""
    tokens: Shaped[np.ndarray, " fields"]

    def fields(self, rows: Int[np.ndarray, "..."], columns: Ids | int) -> list[bytes]:
        """Some fields of some lines, row by row."""
        return self.tokens[self.starts[rows] + columns].ravel().tolist()

    def floats(self, rows: Ids, column: int) -> Floats:
        fields = self.fields(rows, column)
        with contextlib.suppress(ValueError):
            if b"_" not in b"".join(fields):  # Python reads more than other programs write.
                return np.fromiter(map(float, fields), float, len(fields))
        # One of them is no number, and this finds its line.
        return np.array([line.weight(line.fields[column]) for line in map(self.line, rows)])

    def line(self, row: int) -> Line:
        fields = self.tokens[self.starts[row] :][: self.widths[row]]
        return Line(self.name, int(self.numbers[row]), [field.decode() for field in fields])


def columns_of(text: memoryview, name: str, first_number: int) -> Iterator[Columns]:
    """The lines of a text in which each ends in a newline."""
    while text:
        newline = _NEWLINE.search(text, min(_BLOCK, len(text) - 1))
        if newline is None or newline.end() > _BLOCK + _LONGEST_LINE:
            raise TooLargeError(f"{name} has a line past the limit of {_LONGEST_LINE:,} bytes")
        block, text = bytes(text[: newline.end()]), text[newline.end() :]
        try:
            block.decode()
        except UnicodeDecodeError as error:
            number = first_number + block.count(b"\n", 0, error.start)
            raise FormatError(f"{name}, line {number}: this is not UTF-8 text; save the file as that") from None
        yield _split(block, name, first_number)
        first_number += block.count(b"\n")


def _split(block: bytes, name: str, first_number: int) -> Columns:
    spaced = block.translate(_AS_SPACES)
    # Splitting at every blank gives a token for each, which is empty unless a field ends there.
    tokens = spaced.split(b" ")
    blanks = np.flatnonzero(np.frombuffer(spaced, np.uint8) == ord(" "))
    is_field = np.diff(blanks, prepend=-1) > 1
    line_ends = np.flatnonzero(np.frombuffer(block, np.uint8)[blanks] == ord("\n"))
    ends = is_field.cumsum()[line_ends]
    widths = np.diff(ends, prepend=0)
    rows = np.flatnonzero(widths)
    fields = np.fromiter(filter(None, tokens), object, ends[-1])
    return Columns(name, first_number + rows, widths[rows], (ends - widths)[rows], fields)
