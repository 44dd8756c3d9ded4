"""Files as bytes, as text, and as lines of fields."""

import contextlib
import io
import lzma
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from jaxsemiring.automata.literals import MAX_ARCS, MAX_STATES
from jaxsemiring.errors import FormatError, TooLargeError
from jaxsemiring.formats import compression
from jaxsemiring.numerics import memory

PathLike = str | os.PathLike[str]
Readable = PathLike | BinaryIO

MAX_BYTES = 1 << 30
MAX_LINES = MAX_ARCS
MAX_LINE_LENGTH = 1 << 26
BYTE_ORDER_MARK = "\ufeff"

_MARKS = re.compile(f"^{BYTE_ORDER_MARK}+", re.MULTILINE)
_SMALL = 1 << 27  # So many bytes are unpacked without asking how many more there are.


class Line(NamedTuple):
    name: str
    number: int
    fields: list[str]

    def error(self, problem: str, kind: type[ValueError] = FormatError) -> ValueError:
        return kind(f"{self.name}, line {self.number}: {problem}")

    def state(self, field: str) -> int:
        if not (field.isdigit() and field.isascii()):
            raise self.error(f"a state is a whole number, not {field!r:.40}")
        if len(field) >= 20 or (state := int(field)) >= MAX_STATES:
            problem = f"state {field:.40} is past the limit of {MAX_STATES:,} states; number them from 0"
            raise self.error(problem, TooLargeError)
        return state

    def weight(self, field: str) -> float:
        try:
            if field.isascii() and "_" not in field:  # Python reads more than other programs write.
                return float(field)
        except ValueError:
            pass
        hint = "; tuple weights and decimal commas cannot be read" if "," in field else ""
        raise self.error(f"the weight {field!r:.40} is not a number{hint}")

    def log_of(self, field: str) -> float:
        """The logarithm of a probability, which may be past the range of floats."""
        if 1e-300 < (value := self.weight(field)) < 1e300:
            return math.log(value)
        mantissa, _, exponent = field.lower().partition("e")
        if (value := float(mantissa)) < 0:
            raise self.error(f"the probability {field:.40} is negative")
        return math.log(value) + float(exponent or 0) * math.log(10) if value else -math.inf


class Source(NamedTuple):
    """A whole file, read once so that it may be a pipe, and unpacked if it was compressed."""

    name: str
    data: bytes
    path: Path | None
    encoding: str | None = None
    """That which the user named. `data` has been turned from it into UTF-8."""

    @classmethod
    def read(cls, file: Readable, encoding: str | None = None) -> "Source":
        return cls.as_it_is(file).unpacked().decoded(encoding)

    @classmethod
    def as_it_is(cls, file: Readable) -> "Source":
        with contextlib.ExitStack() as stack:
            path = Path(file) if isinstance(file, str | os.PathLike) else None
            stream: Any = file if path is None else stack.enter_context(path.open("rb"))
            if not hasattr(stream, "read") or stream.read(0) != b"":
                raise ValueError(f"expected a path, or a file that is open for reading bytes, but got {file!r:.60}")
            name, data = str(getattr(stream, "name", "<stream>")), io.BytesIO()
            size = 0 if path is None else path.stat().st_size
            while max(size, data.tell()) <= MAX_BYTES:
                if not data.write(stream.read(1 << 24)):
                    return cls(name, data.getvalue(), path)
        raise _too_large(name)

    def unpacked(self) -> "Source":
        codec = compression.codec_of(self.data)
        return self if codec is None else self._replace(data=_unpacked(self.data, codec, self.name))

    def decoded(self, encoding: str | None) -> "Source":
        if encoding is None:
            return self
        try:
            return self._replace(data=self.data.decode(encoding).encode(), encoding=encoding)
        except UnicodeDecodeError as error:
            before = self.data[: error.start].decode(encoding, "replace").encode()
            raise not_text(self.name, _line_after(before), encoding) from None
        except LookupError:
            raise ValueError(f"encoding={encoding!r} is unknown; name one such as 'latin-1' or 'utf-16'") from None

    @property
    def plain_name(self) -> str:
        """The name whose ending shows the format."""
        return compression.plain_name(self.name)

    def begins(self, pattern: bytes) -> bool:
        """Whether the first that is not blank matches a regular expression."""
        return re.match(rb"(?:\xef\xbb\xbf|\s)*+" + pattern, self.data) is not None

    def plain_text(self) -> bytes:
        """The bytes, with a newline for every kind of line ending."""
        self._require_text()
        return self.data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in self.data else self.data

    def text(self) -> str:
        """The whole text, as `rows` gives it."""
        self.require_utf8()
        text = self.plain_text().decode()
        return _MARKS.sub("", text) if BYTE_ORDER_MARK in text else text

    def rows(self) -> Iterator[str]:
        """Each line of text. It ends in a newline, whatever the file has there, unless it is the last."""
        self._require_text()
        try:
            for row in io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8"):
                if len(row) > MAX_LINE_LENGTH:
                    raise TooLargeError(f"{self.name} has a line past the limit of {MAX_LINE_LENGTH:,} characters")
                # Files that were joined have a mark wherever one of them began.
                if row := row.lstrip(BYTE_ORDER_MARK):
                    yield row
        except UnicodeDecodeError:
            self.require_utf8()  # This finds the line.

    def lines(self, blanks: bool = False, split: Callable[[str], list[str]] | None = None) -> Iterator[Line]:
        """Only tabs and spaces separate fields, unless `split` finds them: any other character can be in a symbol."""
        split = split or fields_of
        for number, row in enumerate(self.rows(), 1):
            if (fields := split(row.removesuffix("\n"))) or blanks:
                yield Line(self.name, number, fields)

    def _require_text(self) -> None:
        if max(self.data.count(b"\n"), self.data.count(b"\r")) > MAX_LINES:
            raise TooLargeError(f"{self.name} is past the limit of {MAX_LINES:,} lines; split or prune it")
        if b"\0" in self.data:
            self.require_utf8()

    def require_utf8(self) -> None:
        """This costs a pass over the file, so a reader that has decoded its lines without a fault need not ask."""
        text, null, _ = self.data.partition(b"\0")  # No text has one, and UTF-16 has many.
        try:
            text.decode()
        except UnicodeDecodeError as error:
            raise not_text(self.name, _line_after(text[: error.start]), self.encoding) from None
        if null:
            raise not_text(self.name, _line_after(text), self.encoding)


def not_text(name: str, number: int, encoding: str | None = None) -> FormatError:
    return FormatError(
        f"{name}, line {number}: this is not {encoding or 'UTF-8'} text; "
        "if it is text, name its encoding, as in encoding='latin-1' or encoding='utf-16'"
    )


def _line_after(before: bytes) -> int:
    """The number of the line that goes on after these bytes."""
    return 1 + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")


def _unpacked(packed: bytes, codec: compression.Codec, name: str) -> bytes:
    """A small file can unpack to any size, so a large content is measured before it is kept."""
    try:
        with codec.reader(io.BytesIO(packed)) as stream:
            if len(content := stream.read(_SMALL)) < min(_SMALL, MAX_BYTES):
                return content
            del content
            if (size := stream.seek(MAX_BYTES + 1)) > MAX_BYTES:
                raise _too_large(f"{name}, unpacked,")
            memory.require(size, f"{name}, unpacked,", "split or prune it", on="host")
            stream.seek(0)
            return stream.read(size)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"{name} is compressed with {codec.program}, but damaged or cut short: {error}") from None


def _too_large(name: str) -> TooLargeError:
    return TooLargeError(f"{name} is past the limit of {MAX_BYTES:,} bytes; split or prune it")


def fields_of(row: str) -> list[str]:
    fields = row.replace("\t", " ").split(" ")
    return list(filter(None, fields)) if "" in fields else fields


def is_natural(field: str) -> bool:
    return field.isascii() and field.isdigit() and len(field) < 20
