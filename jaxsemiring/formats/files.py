"""Opening and saving users' files: which format each is in."""

import inspect
import os
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import FormatError
from jaxsemiring.formats import (
    arpa,
    att,
    counted,
    drawing,
    gr,
    grammar_json,
    jsonl,
    machine_json,
    mrg,
    nltk,
    npz,
    pautomac,
    text,
    token_ids,
)
from jaxsemiring.formats.compression import CODECS, is_compressed_name, plain_name, write_text
from jaxsemiring.formats.lines import InputFile, PathLike, Readable, name_of, naming, read_file
from jaxsemiring.formats.record import Format
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import require_concrete
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.transducers.transducer import Machine, Transducer

# The first of each kind is for a name without a suffix. Of two that fit a name or a content, the earlier is taken.
FORMATS = (
    *(machine_json.FORMAT, arpa.FORMAT, pautomac.FORMAT, att.FORMAT, *drawing.FORMATS),
    *(grammar_json.FORMAT, nltk.FORMAT, gr.FORMAT, mrg.FORMAT),
    *(text.FORMAT, npz.FORMAT, jsonl.FORMAT, token_ids.FORMAT, *counted.FORMATS),
)

# The formats that `load` reads, in the order in which they are tried. Any text may come before an ARPA model, so
# another format may seem to begin there. A grammar's JSON would pass for a machine's, and a rule for an arc.
MODEL_FORMATS = (
    *(arpa.FORMAT, grammar_json.FORMAT, nltk.FORMAT, gr.FORMAT, mrg.FORMAT),
    *(machine_json.FORMAT, pautomac.FORMAT, att.FORMAT),
)

Savable = Machine | Grammar | Corpus

_OPENFST_MAGIC = (2125659606).to_bytes(4, "little")
_NOUNS = {Automaton: "machine", Transducer: "transducer", Grammar: "grammar", Corpus: "corpus"}


class Options(att.Options, nltk.Options, mrg.Options, total=False):
    encoding: Annotated[str | None, "The encoding of the file and its symbol tables, such as latin-1, if not UTF-8."]


OPTIONS = {name: typing.get_args(hint) for name, hint in Options.__annotations__.items()}
"""The type and the help of each keyword of `load`. A spec's keys and the command line's flags are made from them."""


def formats_of(kind: type) -> dict[str, Format]:
    """The formats of automata, transducers, grammars or corpora, by name."""
    return {format.name: format for format in FORMATS if issubclass(kind, format.holds)}


def load(path: Readable, *, format: str | None = None, **options: Unpack[Options]) -> Machine | Grammar | Corpus:
    """Read a machine or a grammar from a file, in the format that its content shows.

    A machine may be JSON, AT&T text, an ARPA n-gram model or a PAutomaC model. A grammar may be JSON, `.gr`, in
    NLTK's notation, or a treebank, which is read as by `Grammar.from_trees`. The time is linear in the size of the
    file, but for a sort of an ARPA model's n-grams.

    The keywords from `symbols` to `alphabet` are for AT&T text, and `side` is for JSON too.

    {options}

    Args:
        path: A path, or a file that is open for reading bytes. It may be compressed.
        format: "json", "att", "arpa", "pautomac", "nltk", "gr" or "mrg", in place of what the content shows.
        **options: The keywords above.

    Returns:
        An `Automaton`, or a `Transducer` if `side` is "both" or the file is JSON that holds one. It has the file's
        state numbers and order of arcs, and is over `Log` unless the file is JSON. Or a `Grammar`, which has the
        file's order of rules, and is over `Real` unless the file is JSON, or has a weight that only `Log` can hold. A
        name that ends in `.bin` gives the `Corpus` that `load_corpus` does.

    Raises:
        FormatError: The file is malformed, or needs a keyword that the message names.
        TooLargeError: The file or the machine is past a limit.

    >>> import io
    >>> load(io.BytesIO(b"0 1 a a 0.5\\n1"))
    Automaton(2 states, 1 arcs, 1 symbols, Log())
    >>> load(io.BytesIO(b"S -> 'a' S [0.25] | [0.75]")).rules
    [('S', ['a', 'S'], 0.25), ('S', [], 0.75)]
    """
    _require_among("format", format, (None, *dict.fromkeys(each.name for each in MODEL_FORMATS)))
    given = _given(options)
    encoding = given.pop("encoding", None)
    if _named_format(name_of(path), Corpus) is token_ids.FORMAT and format is None and not given:
        return load_corpus(path)
    file = read_file(path, encoding)
    record = _model_format(file, format)
    if record is not att.FORMAT and given.get("weights") == "cost":  # That asks for nothing but the default.
        del given["weights"]
    if needless := sorted(given.keys() - record.keywords):
        meant_for = {"nonterminals": "in NLTK's notation", "parents": "a treebank"}.get(needless[0], "AT&T text")
        raise FormatError(f"{file.name} is not {meant_for}, so the options for reading that do not apply; drop them")
    return _read(record, file, **given)


if load.__doc__:  # Python's -OO strips it.
    _listed = "\n".join(f"- `{name}`: {help}" for name, (_, help) in OPTIONS.items())
    load.__doc__ = inspect.cleandoc(load.__doc__).replace("{options}", _listed)


def _given(options: Options) -> dict[str, Any]:
    """The keywords that are not None, once their names and their choices have been checked."""
    for name, value in options.items():
        if name not in OPTIONS:
            raise TypeError(f"load has no keyword {name!r}; it takes format, {', '.join(OPTIONS)}")
        kind, *_ = typing.get_args(OPTIONS[name][0])
        if typing.get_origin(kind) is Literal:
            _require_among(name, value, (None, *typing.get_args(kind)))
    return {name: value for name, value in options.items() if value is not None}


def _model_format(file: InputFile, name: str | None) -> Format:
    candidates = [format for format in MODEL_FORMATS if name in (None, format.name)]
    recognised = next((format for format in candidates if format.recognise(file)), None)
    if name is not None:
        return recognised or candidates[-1]  # JSON that has no rules is a machine's.
    # A file that none recognises may be malformed, and the reader that its name suggests can best say how.
    format = recognised or _named_format(file.name, Automaton) or _named_format(file.name, Grammar)
    if format is att.FORMAT and file.plain_name.lower().endswith(".gr"):
        return gr.FORMAT
    if format in (att.FORMAT, None) and names_a_corpus(file.name):  # Strings of digits can pass for AT&T text.
        raise FormatError(f"{file.name} is named as a corpus is; if it is a machine, end its name in .att")
    is_any_text = recognised is None and format is att.FORMAT and file.plain_name.lower().endswith(".txt")
    if format is None or is_any_text:
        raise _unknown(file)
    return format


def _unknown(file: InputFile) -> FormatError:
    if file.data.startswith(_OPENFST_MAGIC):
        return FormatError(f"{file.name} is in OpenFst's binary format; print it as text, with fstprint")
    first = next(file.lines(), None)
    if first is None:
        return FormatError(f"{file.name} has no lines, so it holds no machine or grammar")
    return FormatError(
        f"{file.name}, line {first.number}: no format that can be read begins with {' '.join(first.fields)!r:.40}. "
        "A machine is JSON, AT&T text, an ARPA model or a PAutomaC model, "
        "and a grammar is JSON, .gr, in NLTK's notation or trees in brackets"
    )


def load_corpus(
    path: Readable, alphabet: Iterable[str] | None = None, *, format: str | None = None, encoding: str | None = None
) -> Corpus:
    """Read a corpus in the format that the content or else the name shows. Takes linear time.

    Args:
        path: A path, or a file that is open for reading bytes. It may be compressed.
        alphabet: The corpus's alphabet. By default the file's own if it has one, and otherwise the sorted symbols.
        format: "text", "jsonl", "npz", "bin", "pautomac" or "abbadingo", for a file that can be read in two ways.
        encoding: That of the text, such as "latin-1", if it is not UTF-8.

    Returns:
        The strings in the file's order. Of labelled strings it has those labelled 1, and a warning counts the rest.

    Raises:
        FormatError: The file is malformed, has a symbol outside `alphabet`, or needs `format`.
        TooLargeError: The file is past a limit.

    >>> import io
    >>> load_corpus(io.BytesIO(b"a b\\n\\nb\\n")).strings()
    [['a', 'b'], [], ['b']]
    """
    _require_among("format", format, (None, *formats_of(Corpus)))
    alphabet = None if alphabet is None else Alphabet(alphabet)
    stated = _named_format(name_of(path), Corpus) if format is None else formats_of(Corpus)[format]
    if stated is token_ids.FORMAT:  # The ids may spell anything, even the first bytes of a compressed file.
        file = read_file(path, may_be_packed=is_compressed_name(name_of(path)))
    else:
        file = read_file(path, encoding)
    if stated is not None and (format is not None or stated is token_ids.FORMAT):
        corpus = _read(stated, file, alphabet)
    else:
        corpus = _read_unknown_corpus(file, stated or text.FORMAT, alphabet)
    with naming(file.name):  # A binary format is read over its own alphabet.
        return corpus if alphabet is None else text.relabelled(corpus, alphabet)


def _read_unknown_corpus(file: InputFile, named: Format, alphabet: Alphabet | None) -> Corpus:
    """Nearly any file is valid plain text, so that is the other reading wherever the content leaves a doubt."""
    formats = formats_of(Corpus).values()
    recognised = next((format for format in formats if format.recognise(file)), None)
    # The name decides if the content shows nothing, or if it shows a choice of which the named format is one.
    likely = [] if recognised else [format for format in formats if format.resembles(file)]
    if likely and named not in likely:
        choices = ", or ".join(f"format={format.name!r}" for format in (*likely, text.FORMAT))
        raise FormatError(f"{file.name} can be read as {likely[0].name} or as plain text; pass {choices}")
    if not recognised and file.plain_name.lower().endswith(".csv"):
        raise FormatError(
            f"{file.name} is named as a table, whose commas, quotes and header would be read as symbols. Write one "
            "string on each line, with spaces between symbols; if the file is like that already, pass format='text'"
        )
    if not recognised and _named_format(file.name, Grammar) is mrg.FORMAT:
        raise FormatError(
            f"{file.name} is named as a treebank, whose brackets and labels would be read as symbols. It can be loaded "
            "as a grammar; if the file is plain text, pass format='text'"
        )
    try:
        return _read(recognised or named, file, alphabet)
    except FormatError as error:
        if recognised in (None, named):
            raise
        raise FormatError(f"{error}. If the file is plain text, pass format='text'") from None


def _read(format: Format, file: InputFile, *arguments: Any, **keywords: Any) -> Any:
    if format.read is None:
        raise FormatError(f"{file.name} is named as {format.name}, which can be written but not read")
    return format.read(file, *arguments, **keywords)


def save(path: PathLike, value: Savable, *, format: str | None = None) -> None:
    """Write a machine, a grammar or a corpus, in the format that the name's ending shows.

    A failure leaves the file as it was. The time is linear in the size of the file.

    Args:
        path: For a machine `.json`, AT&T text (`.att`, `.txt`) with its table in NAME.syms, `.arpa`,
            `*pautomac_model.txt`, or a drawing (`.dot`, `.svg`, `.png`, `.pdf`). For a grammar `.json`, or
            NLTK's notation (`.pcfg`, `.cfg`). For a corpus `.txt`, `.tok`, `.jsonl`, `.npz`, `.train`, `.test`,
            `.abbadingo`, or `.bin` with its alphabet in NAME.bin.json. A name without a suffix gets JSON, or text for
            a corpus. After the name of any text format, `.gz`, `.bz2` or `.xz` compresses the file.
        value: One automaton, transducer, grammar or corpus. Only `.npz` holds a batch of corpora.
        format: The format's name, such as "att" or "jsonl", in place of what the ending shows.

    Raises:
        ValueError: The name shows no format, the format cannot hold the value, or the value is traced.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/corpus.jsonl", Corpus.from_strings([["a", "b"]]))
    ...     load_corpus(f"{folder}/corpus.jsonl").strings()
    [['a', 'b']]
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(value, Savable):
        given = f"{path!r:.60} and {value!r:.60}"
        raise ValueError(f"save takes a path and then a machine, a grammar or a corpus, not {given}")
    require_concrete(value, "save writes a file", "call it on the result")
    format = format or format_for(path, type(value))
    record = formats_of(type(value)).get(format)
    if record is None or record.save is None:
        write_text(path, as_text(value, format))
        return
    _require_compressible(path, record)
    if isinstance(value, Corpus) and record is not npz.FORMAT:
        _require_plain_strings(value)
    record.save(Path(path), value)


def _require_compressible(path: PathLike, format: Format) -> None:
    if format.write is None and format.save is not None and is_compressed_name(path):
        raise ValueError(f"{path}: only text is compressed, and {format.name} is binary; drop the {Path(path).suffix}")


def _require_plain_strings(corpus: Corpus) -> None:
    """Only `.npz` holds a batch or a failure, and no format holds a symbol without a name."""
    corpus.require_single("every format but .npz")
    corpus.check()
    in_strings = np.asarray(corpus.symbols)[: np.asarray(corpus.lengths).sum()]
    if in_strings.min(initial=0) < 0:
        raise ValueError("a string of the corpus has a symbol of -1, which stands for one outside its alphabet")


def as_text(value: Savable, format: str) -> Iterator[str]:
    """The pieces of the file that holds a value."""
    formats = formats_of(type(value))
    writers = {name: each.write for name, each in formats.items() if each.write is not None}
    if format not in writers:
        binary = ", ".join(name for name in formats if name not in writers and formats[name].save)
        choices = ", ".join(writers) + f" or, to a file, {binary}" * bool(binary)
        raise ValueError(f"a {_noun(type(value))} is written as {choices}; not {format}")
    if isinstance(value, Corpus):
        _require_plain_strings(value)
    return writers[format](value)


def format_for(path: PathLike, kind: type) -> str:
    """The format in which a value of this kind is saved under this name. With no suffix, it is JSON or text."""
    formats = formats_of(kind)
    if format := _named_format(path, kind):
        _require_compressible(path, format)
        return format.name
    if not Path(plain_name(path)).suffix:
        return next(iter(formats))
    suffixes = ", ".join(suffix for each in formats.values() if each.write or each.save for suffix in each.suffixes)
    raise ValueError(f"{path}: the name of a {_noun(kind)} ends in one of {suffixes}, and perhaps {'/'.join(CODECS)}")


def names_a_corpus(path: PathLike) -> bool:
    """Whether no machine's name ends as this one does."""
    return _named_format(path, Corpus) is not None and _named_format(path, Automaton) is None


def _named_format(path: PathLike, kind: type) -> Format | None:
    name = plain_name(path).lower()
    return next((format for format in formats_of(kind).values() if name.endswith(format.suffixes)), None)


def _noun(kind: type) -> str:
    return next(noun for known, noun in _NOUNS.items() if issubclass(kind, known))


def _require_among(keyword: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{keyword} must be one of {', '.join(map(repr, choices))}, not {value!r}")
