"""Opening and saving users' files: which format each is in."""

import os
import typing
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import FormatError
from jaxsemiring.formats import (
    abbadingo,
    arpa,
    att,
    drawing,
    gr,
    grammar_json,
    jsonl,
    machine_json,
    nltk,
    npz,
    pautomac,
    pautomac_strings,
    text,
    token_ids,
)
from jaxsemiring.formats.att_lines import Side, Weights
from jaxsemiring.formats.compression import CODECS, is_compressed_name, plain_name, write_text
from jaxsemiring.formats.lines import PathLike, Readable, Source
from jaxsemiring.formats.record import Format, Match
from jaxsemiring.formats.symbols import Labels
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.transducers.transducer import Machine, Transducer

# The first of each kind is for a name without a suffix. Of two that fit a name or a content, the earlier is taken.
FORMATS = (
    *(machine_json.FORMAT, arpa.FORMAT, pautomac.FORMAT, att.FORMAT, *drawing.FORMATS),
    *(grammar_json.FORMAT, nltk.FORMAT, gr.FORMAT),
    *(text.FORMAT, npz.FORMAT, jsonl.FORMAT, token_ids.FORMAT, pautomac_strings.FORMAT, abbadingo.FORMAT),
)

# The formats that `load` reads, in the order in which they are tried. Any text may come before an ARPA model, so
# another format may seem to begin there. A grammar's JSON would pass for a machine's, and a rule for an arc.
MODEL_FORMATS = (
    *(arpa.FORMAT, grammar_json.FORMAT, nltk.FORMAT, gr.FORMAT),
    *(machine_json.FORMAT, pautomac.FORMAT, att.FORMAT),
)

Savable = Machine | Grammar | Corpus

_OPENFST_MAGIC = (2125659606).to_bytes(4, "little")
_NOUNS = {Automaton: "machine", Transducer: "transducer", Grammar: "grammar", Corpus: "corpus"}


def formats_of(kind: type) -> dict[str, Format]:
    """The formats of automata, transducers, grammars or corpora, by name."""
    return {format.name: format for format in FORMATS if issubclass(kind, format.holds)}


def load(
    path: Readable,
    *,
    format: str | None = None,
    encoding: str | None = None,
    symbols: PathLike | None = None,
    weights: Weights | None = None,
    acceptor: bool | None = None,
    side: Side | None = None,
    epsilon: str | Collection[str] | None = None,
    labels: Labels | None = None,
    backoff: str | None = None,
    output_symbols: PathLike | None = None,
    alphabet: Iterable[str] | None = None,
    nonterminals: Iterable[str] | None = None,
) -> Any:
    """Read a machine or a grammar from a file, in the format that its content shows.

    A machine may be JSON, AT&T text, an ARPA n-gram model or a PAutomaC model. A grammar may be JSON, `.gr`, or
    in NLTK's notation. The time is linear in the size of the file, but for a sort of an ARPA model's n-grams.

    Args:
        path: A path, or a file that is open for reading bytes. It may be compressed. The keywords from `symbols`
            to `alphabet` are for AT&T text, and `side` is for JSON too.
        format: "json", "att", "arpa", "pautomac", "nltk" or "gr", in place of what the content shows.
        encoding: That of the text and of its symbol tables, such as "latin-1", if it is not UTF-8.
        symbols: A table of `name id` lines. By default NAME.syms beside the file, if there is one.
        weights: Whether numbers are costs (-ln p), scores (+ln p, as in k2) or plain probabilities. By default
            they are costs, unless every state's would sum to 1 as one of the others.
        acceptor: Whether arcs have one label and not two, for a file that can be read either way.
        side: Which label to keep if the two differ: "input", "output", or "both" for a transducer.
        epsilon: The label or labels that are epsilon, in place of the customary ones. "" means that none is.
        labels: Whether labels are the table's "names" or its "ids", for a file whose labels can be either.
        backoff: The label of back-off arcs, such as "<eps>" for OpenGrm. "" means that there are none. Kaldi's arcs
            `#0 <eps>` are known without it.
        output_symbols: A table for the output labels, if they have one of their own.
        alphabet: The symbols in order, which the file's others then follow. The wildcards of foma and HFST stand for
            those of them that the file does not name.
        nonterminals: For a grammar in NLTK's notation, the names that are meant to have no rules.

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
    _require_among("weights", weights, (None, *typing.get_args(Weights)))
    _require_among("side", side, (None, *typing.get_args(Side)))
    _require_among("labels", labels, (None, *typing.get_args(Labels)))
    options: dict[str, Any] = {
        "symbols": symbols,
        "acceptor": acceptor,
        "side": side,
        "epsilon": epsilon,
        "labels": labels,
    }
    if not isinstance(backoff, str | None):
        raise ValueError(f"backoff is a label as the file spells it, such as '#0', not {backoff!r:.40}")
    options |= {"weights": weights, "backoff": backoff, "output_symbols": output_symbols, "alphabet": alphabet}
    if isinstance(nonterminals, str):
        raise ValueError(f"nonterminals is a list of names, such as [{nonterminals!r:.40}]")
    options["nonterminals"] = None if nonterminals is None else list(nonterminals)
    given = {keyword: value for keyword, value in options.items() if value is not None}

    source = Source.as_it_is(path)
    if _named_format(source.name, Corpus) is token_ids.FORMAT and format is None and not given:
        return _read_token_ids(source, None)
    source = source.unpacked().decoded(encoding)
    record = _model_format(source, format)
    if record is not att.FORMAT and weights == "cost":  # That asks for nothing but the default.
        del given["weights"]
    if needless := sorted(given.keys() - record.keywords):
        meant_for = "in NLTK's notation" if needless == ["nonterminals"] else "AT&T text"
        raise FormatError(f"{source.name} is not {meant_for}, so the options for reading that do not apply; drop them")
    return _read(record, source, **given)


def _model_format(source: Source, name: str | None) -> Format:
    candidates = [format for format in MODEL_FORMATS if name in (None, format.name)]
    recognised = next((format for format in candidates if format.recognise(source)), None)
    if name is not None:
        return recognised or candidates[-1]  # JSON that has no rules is a machine's.
    # A file that none recognises may be malformed, and the reader that its name suggests can best say how.
    format = recognised or _named_format(source.name, Automaton) or _named_format(source.name, Grammar)
    if format is att.FORMAT and source.plain_name.lower().endswith(".gr"):
        return gr.FORMAT
    if format in (att.FORMAT, None) and names_a_corpus(source.name):  # Strings of digits can pass for AT&T text.
        raise FormatError(f"{source.name} is named as a corpus is; if it is a machine, end its name in .att")
    is_any_text = recognised is None and format is att.FORMAT and source.plain_name.lower().endswith(".txt")
    if format is None or is_any_text:
        raise _unknown(source)
    return format


def _unknown(source: Source) -> FormatError:
    if source.data.startswith(_OPENFST_MAGIC):
        return FormatError(f"{source.name} is in OpenFst's binary format; print it as text, with fstprint")
    first = next(source.lines(), None)
    if first is None:
        return FormatError(f"{source.name} has no lines, so it holds no machine or grammar")
    return FormatError(
        f"{source.name}, line {first.number}: no format that can be read begins with {' '.join(first.fields)!r:.40}. "
        "A machine is JSON, AT&T text, an ARPA model or a PAutomaC model, "
        "and a grammar is JSON, .gr or in NLTK's notation"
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
    source = Source.as_it_is(path)
    alphabet = None if alphabet is None else Alphabet(alphabet)
    stated = _named_format(source.name, Corpus) if format is None else formats_of(Corpus)[format]
    if stated is token_ids.FORMAT:
        return _read_token_ids(source, alphabet)
    source = source.unpacked().decoded(encoding)
    if format is None:
        return _read_unknown_corpus(source, alphabet)
    return _read(formats_of(Corpus)[format], source, alphabet)


def _read_token_ids(source: Source, alphabet: Alphabet | None) -> Corpus:
    """Only the name can tell: the ids may spell anything, even the first bytes of a compressed file."""
    return _read(token_ids.FORMAT, source.unpacked() if is_compressed_name(source.name) else source, alphabet)


def _read_unknown_corpus(source: Source, alphabet: Alphabet | None) -> Corpus:
    """Nearly any file is valid plain text, so that is the other reading wherever the content leaves a doubt."""
    named = _named_format(source.name, Corpus) or text.FORMAT
    matches = {format: format.recognise(source) for format in formats_of(Corpus).values()}
    match = max(matches.values())
    likeliest = [format for format in matches if matches[format] == match]

    # The name decides if the content shows nothing, or if it shows a choice of which the named format is one.
    if match != Match.YES and named in likeliest and named is not text.FORMAT:
        return _read(named, source, alphabet)
    if match == Match.EITHER:
        choices = ", or ".join(f"format={format.name!r}" for format in (*likeliest, text.FORMAT))
        raise FormatError(f"{source.name} can be read as {likeliest[0].name} or as plain text; pass {choices}")
    if match == Match.NO and source.plain_name.lower().endswith(".csv"):
        raise FormatError(
            f"{source.name} is named as a table, whose commas, quotes and header would be read as symbols. Write one "
            "string on each line, with spaces between symbols; if the file is like that already, pass format='text'"
        )
    format = likeliest[0] if match == Match.YES else text.FORMAT
    try:
        return _read(format, source, alphabet)
    except FormatError as error:
        if format in (named, text.FORMAT):
            raise
        raise FormatError(f"{error}. If the file is plain text, pass format='text'") from None


def _read(format: Format, source: Source, *arguments: Any, **keywords: Any) -> Any:
    if format.read is None:
        raise FormatError(f"{source.name} is named as {format.name}, which can be written but not read")
    return format.read(source, *arguments, **keywords)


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
    if not is_concrete(value):
        raise ValueError("save cannot run under jit, vmap or grad; call it on the result")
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
