"""Opening and saving users' files: which format each is in."""

import os
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from jaxsemiring.atomic import replacing, write_atomically
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import FormatError
from jaxsemiring.formats import att, drawing, jsonl, machine_json, npz, pautomac, pautomac_strings, text
from jaxsemiring.formats.att import Side, Weights
from jaxsemiring.formats.lines import PathLike, Readable, Source
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus

CorpusFormat = Literal["text", "jsonl", "npz", "pautomac"]
Format = Literal["json", "att", "pautomac", "dot", "svg", "png", "pdf", "text", "jsonl", "npz"]

PICTURES = ("svg", "png", "pdf")
_ENDINGS: dict[type, dict[str, Any]] = {
    Automaton: {
        ".json": "json",
        ".att": "att",
        "pautomac_model.txt": "pautomac",
        ".txt": "att",
        **{f".{kind}": kind for kind in ("dot", *PICTURES)},
    },
    Corpus: {
        ".txt": "text",
        ".tok": "text",
        ".jsonl": "jsonl",
        ".npz": "npz",
        ".train": "pautomac",
        ".test": "pautomac",
    },
}
_AS_TEXT: dict[type, dict[str, Callable[[Any], Iterator[str]]]] = {
    Automaton: {"json": machine_json.to_json, "att": att.to_att, "pautomac": pautomac.to_model, "dot": drawing.to_dot},
    Corpus: {"text": text.to_text, "jsonl": jsonl.to_jsonl, "pautomac": pautomac_strings.to_strings},
}
_READERS = {
    "text": text.read_text,
    "jsonl": jsonl.read_jsonl,
    "npz": npz.read_npz,
    "pautomac": pautomac_strings.read_strings,
}


def load(
    path: Readable,
    *,
    symbols: PathLike | None = None,
    weights: Weights = "cost",
    acceptor: bool | None = None,
    side: Side | None = None,
    epsilon: str | Collection[str] | None = None,
) -> Automaton:
    """Read a machine from JSON, AT&T text or a PAutomaC model, as the content shows. Takes linear time.

    It keeps the file's state numbers and order of arcs, and is over `Log` unless the file is JSON.

    Args:
        path: A path, or a file that is open for reading bytes. The keywords are for AT&T text.
        symbols: A table of `name id` lines. By default NAME.syms beside the file, if there is one.
        weights: Whether numbers are costs (-ln p), scores (+ln p, as in k2) or plain probabilities.
        acceptor: Whether arcs have one label and not two, for a file that can be read either way.
        side: Which label to keep, if the two differ.
        epsilon: The label or labels that are epsilon, in place of the customary ones. "" means that none is.
    """
    _require_among("weights", weights, typing.get_args(Weights))
    _require_among("side", side, (None, *typing.get_args(Side)))
    source, options = Source.read(path), (symbols, weights, acceptor, side)
    if not (is_json := machine_json.is_json(source)) and not pautomac.is_model(source):
        if names_a_corpus(source.name):  # Strings of digits can pass for AT&T text.
            raise FormatError(f"{source.name} is named as a corpus is; if it is a machine, end its name in .att")
        return att.read_att(source, *options, [epsilon] if isinstance(epsilon, str) else epsilon)
    if (*options, epsilon) != (None, "cost", None, None, None):
        raise FormatError(f"{source.name} is not AT&T text, so the options for reading that do not apply; drop them")
    return machine_json.read_json(source) if is_json else pautomac.read_model(source)


def load_corpus(path: Readable, alphabet: Iterable[str] | None = None, *, format: CorpusFormat | None = None) -> Corpus:
    """Read text, JSON Lines, `.npz` or PAutomaC's strings, as the content or else the name shows. Takes linear time.

    The alphabet defaults to the file's own if it has one, and otherwise to the sorted symbols.
    """
    _require_among("format", format, (None, *_READERS))
    source = Source.read(path)
    return _READERS[format or _corpus_format(source)](source, None if alphabet is None else Alphabet(alphabet))


def _corpus_format(source: Source) -> str:
    if npz.is_npz(source):
        return "npz"
    if jsonl.is_jsonl(source) or source.name.lower().endswith(".json"):
        return "jsonl"
    named = _named_format(source.name, _ENDINGS[Corpus]) or "text"
    if named == "text" and pautomac_strings.could_be_strings(source):
        raise FormatError(f"{source.name} is laid out as PAutomaC's strings; pass format='pautomac', or format='text'")
    return named


def save(path: PathLike, value: Automaton | Corpus, *, format: Format | None = None) -> None:
    """Write a machine or a corpus in the format that the name's ending shows. A failure leaves the file as it was.

    A machine goes to `.json`, to AT&T text (`.att`, `.txt`) with its table in NAME.syms, to `*pautomac_model.txt`, or
    to a drawing (`.dot`, `.svg`, `.png`, `.pdf`). A corpus goes to `.txt`, `.tok`, `.jsonl`, `.npz`, `.train`, `.test`.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(value, Automaton | Corpus):
        raise ValueError(f"save takes a path and then a machine or a corpus, not {path!r:.60} and {value!r:.60}")
    if not is_concrete(value):
        raise ValueError("save cannot run under jit, vmap or grad; call it on the result")
    format = format or format_for(path, type(value))
    if isinstance(value, Corpus) and format == "npz":
        with replacing(path) as file:
            npz.write_npz(file, value)
    elif isinstance(value, Automaton) and format == "att":
        att.write_att(Path(path), value)
    elif isinstance(value, Automaton) and format in PICTURES:
        write_atomically(path, drawing.picture(value, format))
    else:
        write_atomically(path, as_text(value, format))


def as_text(value: Automaton | Corpus, format: str) -> Iterator[str]:
    """The pieces of the file that holds a machine or a corpus."""
    writers = _AS_TEXT[type(value)]
    if format not in writers:
        noun, others = ("corpus", ["npz"]) if isinstance(value, Corpus) else ("machine", list(PICTURES))
        raise ValueError(
            f"a {noun} is written as {', '.join(writers)} or, to a file, {', '.join(others)}; not {format}"
        )
    if isinstance(value, Corpus):
        value.require_single("every format but .npz")
        value.check()
    return writers[format](value)


def format_for(path: PathLike, kind: type) -> Format:
    """The format in which a machine or a corpus is saved under this name. With no suffix, it is JSON or text."""
    endings = _ENDINGS[kind]
    if format := _named_format(os.fspath(path), endings):
        return format
    if not Path(path).suffix:
        return next(iter(endings.values()))
    noun = "corpus" if kind is Corpus else "machine"
    raise ValueError(f"{path}: the name of a {noun} ends in one of {', '.join(endings)}")


def names_a_corpus(path: PathLike) -> bool:
    """Whether no machine's name ends as this one does."""
    as_machine, as_corpus = (_named_format(os.fspath(path), endings) for endings in _ENDINGS.values())
    return as_corpus is not None and as_machine is None


def _named_format(name: str, endings: Mapping[str, Format]) -> Format | None:
    return next((format for ending, format in endings.items() if name.lower().endswith(ending)), None)


def _require_among(keyword: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{keyword} must be one of {', '.join(map(repr, choices))}, not {value!r}")
