"""All that `load`, `save` and the command line know of a format."""

import enum
from collections.abc import Callable, Iterator
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple

from jaxsemiring.formats.lines import Source


class Match(enum.IntEnum):
    """How surely a file's content is in a format. The doubt is always whether it is a corpus in plain text."""

    NO = 0
    EITHER = 1
    """The user is asked, unless the name decides."""
    YES = 2

    @classmethod
    def of(cls, certain: bool) -> "Match":
        return cls.YES if certain else cls.NO


class Format(NamedTuple):
    name: str
    """What `format=` calls it."""
    holds: type | UnionType
    """`Automaton`, `Automaton | Transducer`, `Grammar` or `Corpus`."""
    suffixes: tuple[str, ...]
    recognise: Callable[[Source], Match] = lambda source: Match.NO
    read: Callable[..., Any] | None = None
    """Takes a `Source`, and then the alphabet of a corpus or the `keywords` of a machine."""
    write: Callable[[Any], Iterator[str]] | None = None
    """The pieces of the file, if it is text."""
    save: Callable[[Path, Any], None] | None = None
    """Takes the place of `write` for a file on disk, if that is binary or has another beside it."""
    keywords: tuple[str, ...] = ()
    """Those of `load` that apply."""
