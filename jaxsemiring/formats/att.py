"""AT&T text, as OpenFst, Kaldi, OpenGrm, MLRegTest, HFST and k2 write it.

This reads it. `att_lines` takes a line apart, `symbols` says what labels mean, and `att_writing` writes.
"""

import array
import functools
import itertools
import operator
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.skeleton import BackoffError
from jaxsemiring.automata.constructions.graphs import Floats, Ids
from jaxsemiring.automata.literals import label_of
from jaxsemiring.cautions import warn
from jaxsemiring.errors import FormatError
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.formats import att_writing
from jaxsemiring.formats.arcs import ByState, largest_log, log_machine
from jaxsemiring.formats.att_lines import Side, Weights, first_state, has_one_label, lines_of, log_weight
from jaxsemiring.formats.lines import Line, PathLike, Source, is_natural
from jaxsemiring.formats.ngrams import looks_like_a_model
from jaxsemiring.formats.record import Format, Match
from jaxsemiring.formats.symbols import KALDI_BACKOFF, Labels, Table, is_epsilon, meanings, read_table, table_beside
from jaxsemiring.strings.alphabet import EPSILON, Alphabet
from jaxsemiring.transducers.transducer import Machine, joined

_INPUT, _OUTPUT = 2, 3  # The fields of an arc's line.


class _Text(NamedTuple):
    """A file whose labels are still as they were spelt."""

    file: Source
    acceptor: bool
    source: Ids
    target: Ids
    kind: Ids
    """For each arc, an index into `kinds`."""
    weights: Floats
    initial: ByState
    final: ByState
    kinds: list[Line]
    """The first line with each label, or with each pair of them if both sides are read."""

    def machine(self, label: Ids, alphabet: Alphabet) -> Automaton:
        """Given the label of each kind."""
        return log_machine(self.source, self.target, label[self.kind], self.weights, self.initial, self.final, alphabet)

    def line_of(self, arc: int) -> Line:
        arcs = (line for line in lines_of(self.file, self.acceptor) if len(line.fields) > 2)
        return next(itertools.islice(arcs, arc, None))


def _recognise(source: Source) -> Match:
    return Match.of(source.begins(rb"[0-9]++(?!\S)"))


def _read(
    source: Source,
    symbols: PathLike | None = None,
    output_symbols: PathLike | None = None,
    weights: Weights = "cost",
    acceptor: bool | None = None,
    side: Side | None = None,
    epsilon: str | Collection[str] | None = None,
    labels: Labels | None = None,
    backoff: str | None = None,
) -> Machine:
    """See `load`."""
    if backoff and side == "both":
        raise ValueError(
            "a transducer has no back-off arcs; drop side='both', and compose takes the automaton as it is"
        )
    beside = None if source.path is None else table_beside(source.path)
    if symbols is None and beside is not None and beside.is_file():
        symbols = beside
    table = None if symbols is None else read_table(symbols, source.encoding)
    tables = {_INPUT: table, _OUTPUT: table if output_symbols is None else read_table(output_symbols, source.encoding)}
    if tables[_OUTPUT] is None and labels == "ids":
        raise FormatError(f"{source.name} has no symbol table in which to look up ids; name one with symbols=")
    if acceptor is None:
        acceptor = has_one_label(source, table, weights, side)

    # Kaldi marks a back-off arc on one side only, so finding them takes both.
    fields = [_INPUT, _OUTPUT] if side == "both" or backoff else [_OUTPUT if side == "output" else _INPUT]
    text = _parsed(source, weights, acceptor, fields, must_agree=side is None and not backoff, table=table)

    @functools.cache
    def is_ours() -> bool:
        """Whether `save` wrote the file. That takes another pass over it, so it is asked only to settle a doubt."""
        return symbols is not None and Path(symbols) == beside and att_writing.is_as_saved(source)

    def side_of(field: int) -> tuple[Ids, Alphabet]:
        """The label of each kind of arc on one side, and that side's alphabet."""
        spelt = [line.fields[_INPUT if acceptor else field] for line in text.kinds]
        first_lines = dict[str, Line]()
        for label, line in zip(spelt, text.kinds, strict=True):
            first_lines.setdefault(label, line)
        reading = labels or ("names" if _could_be_ids(first_lines, tables[field]) and is_ours() else None)
        silent = [epsilon] if isinstance(epsilon, str) else epsilon
        symbol_of, alphabet = meanings(first_lines, tables[field], silent, reading, weights == "score", backoff or None)
        return np.array([label_of(symbol_of[label], alphabet) for label in spelt], np.int32), alphabet

    sides = list(map(side_of, fields))
    if side == "both":
        return joined(*itertools.starmap(text.machine, sides))
    if backoff:
        return _with_backoff(text, sides, side, backoff, table)
    label, alphabet = sides[0]
    if backoff is None:
        _warn_of_backoff(text, label, alphabet, epsilon is not None, is_ours)
    return text.machine(label, alphabet)


def _parsed(
    source: Source, weights: Weights, acceptor: bool, fields: list[int], must_agree: bool, table: Table | None
) -> _Text:
    """Arcs are of one kind if they are alike in these fields."""
    wanted = operator.itemgetter(*([_INPUT] if acceptor else fields))
    arcs, logs, final, start = array.array("i"), array.array("d"), dict[int, float](), None
    ids, kinds, largest = dict[str | tuple[str, ...], int](), list[Line](), largest_log()
    for line in lines_of(source, acceptor):
        state = first_state(line)
        start = state if start is None else start
        if len(line.fields) <= 2:
            final[state] = log_weight(line, 1, weights, largest)
            continue
        target = line.state(line.fields[1])
        if len(line.fields) == (5 if acceptor else 3):
            labelled = "one label" if acceptor else "two labels"
            raise line.error(f"{len(line.fields)} fields, in a file whose arcs have {labelled}")
        if must_agree and not acceptor and line.fields[_INPUT] != line.fields[_OUTPUT]:
            raise _differing(line, may_back_off=_is_kaldis_backoff(line.fields[_INPUT], table))
        if (kind := ids.setdefault(wanted(line.fields), len(ids))) == len(kinds):
            kinds.append(line)
        arcs.extend((state, target, kind))
        logs.append(log_weight(line, 3 if acceptor else 4, weights, largest))
    if start is None:
        raise FormatError(f"{source.name} has no lines, so it has no start state")
    sources, targets, met = np.asarray(arcs).reshape(-1, 3).T
    ends = ([start], [0.0]), (list(final), list(final.values()))
    return _Text(source, acceptor, sources, targets, met, np.asarray(logs), *ends, kinds)


def _is_kaldis_backoff(label: str, table: Table | None) -> bool:
    return label == KALDI_BACKOFF or (
        table is not None and is_natural(label) and table.get(int(label)) == KALDI_BACKOFF
    )


def _differing(line: Line, may_back_off: bool = False) -> ValueError:
    first, second = line.fields[_INPUT : _OUTPUT + 1]
    advice = "pass side='input' or side='output' for one of them, or side='both' for a transducer"
    hint = f". If this is a back-off arc, pass backoff={KALDI_BACKOFF!r} instead" * may_back_off
    return line.error(f"the labels {first!r:.40} and {second!r:.40} differ; {advice}{hint}")


def _could_be_ids(labels: Collection[str], table: Table | None) -> bool:
    """Whether every label is a name in the table, and yet a number."""
    return table is not None and all(map(is_natural, labels)) and set(table.values()).issuperset(labels)


def _with_backoff(
    text: _Text, sides: list[tuple[Ids, Alphabet]], side: Side | None, backoff: str, table: Table | None
) -> Automaton:
    """An arc backs off if the side that is kept says so, or if that has epsilon and the other side says so."""
    (kept, alphabet), (other, _) = reversed(sides) if side == "output" else sides
    label = np.where((kept == EPSILON) & (other == BACKOFF.value), other, kept)
    if side is None and not text.acceptor:
        is_marked = (label == BACKOFF.value) & (kept < 0) & (other < 0)
        for line in itertools.compress(text.kinds, ~is_marked):
            if line.fields[_INPUT] != line.fields[_OUTPUT]:
                raise _differing(line)
    if BACKOFF.value not in label and not (is_epsilon(backoff) or (table is not None and backoff in table.values())):
        raise FormatError(
            f"{text.file.name} has no label {backoff!r:.40}; name that of its back-off arcs, which is "
            f"backoff={KALDI_BACKOFF!r} in Kaldi and backoff='<eps>' in OpenGrm, or give its table with symbols="
        )
    try:
        return text.machine(label, alphabet)
    except BackoffError as error:
        raise text.line_of(error.arc).error(error.fault) from None


def _warn_of_backoff(
    text: _Text, label: Ids, alphabet: Alphabet, names_epsilon: bool, is_ours: Callable[[], bool]
) -> None:
    """Read as anything else, back-off arcs give a model the wrong probabilities."""
    suspects = {} if names_epsilon else {"<eps>": EPSILON}
    if KALDI_BACKOFF in alphabet.ids:
        suspects[KALDI_BACKOFF] = alphabet.ids[KALDI_BACKOFF]
    for spelling, suspect in suspects.items():
        if suspect in label and looks_like_a_model(text.source, text.target, label[text.kind], suspect):
            if suspect == EPSILON and is_ours():  # `save` marks true back-off arcs otherwise.
                continue
            warn(
                f"{text.file.name} looks like an n-gram model, but its back-off arcs are read as "
                f"{'epsilons' if suspect == EPSILON else 'a symbol'}, which gives other probabilities; "
                f"pass backoff={spelling!r} for the model's own, or backoff='' to confirm"
            )


_KEYWORDS = ("symbols", "output_symbols", "weights", "acceptor", "side", "epsilon", "labels", "backoff")
FORMAT = Format("att", Machine, (".att", ".txt"), _recognise, _read, att_writing.write, att_writing.save, _KEYWORDS)
