"""What PAutomaC's and Abbadingo's strings share: a header `strings alphabet_size`, and a length before each string."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxsemiring.errors import FormatError, TooLargeError
from jaxsemiring.formats.lines import Line, Source, is_natural
from jaxsemiring.formats.record import Match
from jaxsemiring.strings.alphabet import Alphabet

MAX_SYMBOLS = 1_000_000


class Header(NamedTuple):
    line: Line
    strings: int
    alphabet_size: int

    @classmethod
    def take(cls, source: Source, lines: Iterator[Line]) -> "Header":
        line = next(lines, Line(source.name, 1, []))
        if len(line.fields) != 2 or not all(map(is_natural, line.fields)):
            raise line.error("this format begins with `strings alphabet_size`; for plain text, pass format='text'")
        strings, size = map(int, line.fields)
        if size > MAX_SYMBOLS:
            raise line.error(f"an alphabet of {size:,} is past the limit of {MAX_SYMBOLS:,}", TooLargeError)
        return cls(line, strings, size)

    def alphabet(self) -> Alphabet:
        return Alphabet(map(str, range(self.alphabet_size)))

    def require(self, found: int) -> None:
        if found != self.strings:
            raise self.line.error(f"{self.strings:,} strings are announced, but {found:,} follow; is the file whole?")


def is_symbol_number(symbol: str, limit: int = MAX_SYMBOLS) -> bool:
    return is_natural(symbol) and str(int(symbol)) == symbol and int(symbol) < limit


def without_length(line: Line) -> Line:
    """The symbols of a line whose first field says how many there are."""
    length, *symbols = line.fields
    if length != str(len(symbols)):
        raise line.error(f"the length is given as {length:.40}, but {len(symbols):,} symbols follow")
    return line._replace(fields=symbols)


def likeness(source: Source, fits: Callable[[Line, Header], bool]) -> Match:
    """Such a file is valid plain text too, so its content is never proof. `fits` may raise for a line that does not."""
    if not source.begins(rb"\d+[ \t]+\d+[ \t]*[\r\n]"):
        return Match.NO
    lines, found = source.lines(), 0
    try:
        header = Header.take(source, lines)
        for line in lines:
            if found == header.strings or not fits(line, header):
                return Match.NO
            found += 1
    except FormatError:  # A file that was cut short may end within a string.
        if next(lines, None) is not None:
            return Match.NO
    except TooLargeError:
        return Match.NO
    return Match.EITHER if found else Match.NO
