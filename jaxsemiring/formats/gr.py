"""Grammars as `.gr`: on each line a weight, a left side and a right side, with tabs between them."""

import collections
import math
import re
from typing import NamedTuple

from jaxsemiring.errors import FormatError
from jaxsemiring.formats.lines import Line, Source, is_natural
from jaxsemiring.formats.record import Format, Match
from jaxsemiring.formats.rules import grammar_of, line_weight
from jaxsemiring.grammars.grammar import Grammar

_ROOT = "ROOT"
# A lone # may be a terminal, but symbols have one space between them, so one that is set off begins a remark.
_REMARK = re.compile(r"^[ \t]*#.*|(?<=\S) {2,}#.*")


class _Rule(NamedTuple):
    line: Line
    left: str
    right: list[str]
    weight: float


def _recognise(source: Source) -> Match:
    """In AT&T text the second field is a number too."""
    comments, weight, name = rb"(?:#[^\r\n]*+\s*+)*+", rb"[0-9.][0-9.eE+-]*+", rb"(?![0-9+.-]|(?i:inf|nan))\S++"
    return Match.of(source.begins(rb"%s%s *\t *%s *\t *\S" % (comments, weight, name)))


def _read(source: Source) -> Grammar:
    rules = list(map(_rule, source.lines(split=_fields)))
    if not rules:
        raise FormatError(f"{source.name} has no rules; a rule is a weight, a left side and a right side")
    totals = collections.defaultdict[str, float](float)
    for rule in rules:
        totals[rule.left] += rule.weight
    for rule in rules:
        if not 0 < totals[rule.left] < math.inf:
            raise rule.line.error(f"weights are relative, but those of {rule.left:.40} sum to {totals[rule.left]:g}")
    shares = [(rule.left, rule.right, rule.weight / totals[rule.left]) for rule in rules]
    return grammar_of(shares, _ROOT if _ROOT in totals else None)


def _fields(row: str) -> list[str]:
    row = _REMARK.sub("", row).strip(" \t")
    return [field.strip(" ") for field in row.split("\t")] if row else []


def _rule(line: Line) -> _Rule:
    weight, left, right, tag, *rest = [*line.fields, "", "", ""]
    if len(left.split()) != 1 or any(rest):
        raise line.error(
            "a rule is a weight, one nonterminal, the right side and perhaps a tag, with tabs between them"
        )
    if not right and tag and not is_natural(tag):
        raise line.error(f"{tag!r:.40} may be the right side, or an empty rule's tag; put one tab between fields")
    if not 0 <= line.weight(weight) < math.inf:
        raise line.error(f"a weight is a finite number that is not negative, unlike {weight:.40}")
    return _Rule(line, left, right.split(), line_weight(line, weight))


FORMAT = Format("gr", Grammar, (".gr",), _recognise, _read)
