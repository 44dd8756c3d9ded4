"""Text files as lines of fields."""

import os
from pathlib import Path
from typing import NamedTuple

from jaxsemiring.errors import FormatError

PathLike = str | os.PathLike[str]


class Line(NamedTuple):
    path: PathLike
    number: int
    fields: list[str]

    def error(self, problem: str) -> FormatError:
        return FormatError(f"{self.path}, line {self.number}: {problem}")


def read_lines(path: PathLike) -> list[Line]:
    """Every line, blank ones too. Only tabs and spaces separate fields: any other character can be in a symbol."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"{path} is not UTF-8 text (byte {error.start}); save or print it as that") from None
    rows = text.replace("\t", " ").removesuffix("\n").split("\n") if text else []
    return [Line(path, number, list(filter(None, row.split(" ")))) for number, row in enumerate(rows, 1)]


def is_natural(field: str) -> bool:
    return field.isascii() and field.isdigit() and len(field) < 20
