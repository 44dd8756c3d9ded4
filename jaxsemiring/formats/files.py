"""Opening and writing users' files."""

import os
import typing
from collections.abc import Collection, Iterable
from pathlib import Path

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import FormatError
from jaxsemiring.formats.att import Side, Weights, read_att
from jaxsemiring.formats.lines import PathLike
from jaxsemiring.formats.text import read_text
from jaxsemiring.strings.corpus import Corpus


def load(
    path: PathLike,
    *,
    symbols: PathLike | None = None,
    weights: Weights = "cost",
    acceptor: bool | None = None,
    side: Side | None = None,
    epsilon: str | Collection[str] | None = None,
) -> Automaton:
    """Read a machine from AT&T text. It is over `Log`, and keeps the file's state numbers and order of arcs.

    Args:
        symbols: A table of `name id` lines. By default NAME.syms beside the file, if there is one.
        weights: Whether numbers are costs (-ln p), scores (+ln p, as in k2) or plain probabilities.
        acceptor: Whether arcs have one label and not two, for a file that can be read either way.
        side: Which label to keep, if the two differ.
        epsilon: The label or labels that are epsilon, in place of the customary ones. "" means that none is.
    """
    if weights not in typing.get_args(Weights):
        raise ValueError(f"weights must be 'cost', 'score' or 'probability', not {weights!r}")
    if side not in (None, *typing.get_args(Side)):
        raise ValueError(f"side must be 'input' or 'output', not {side!r}")
    return read_att(path, symbols, weights, acceptor, side, [epsilon] if isinstance(epsilon, str) else epsilon)


def load_corpus(path: PathLike, alphabet: Iterable[str] | None = None) -> Corpus:
    """Read a text corpus: a string a line, with spaces between symbols. The alphabet defaults to the sorted symbols."""
    require_text_corpus(path)
    return read_text(path, alphabet)


def require_text_corpus(path: PathLike) -> None:
    """Refuse the name of another format, whose lines would pass for strings."""
    if (suffix := Path(path).suffix.lower()) in (".json", ".jsonl", ".npz", ".train", ".test"):
        raise FormatError(f"{path}: {suffix} names a format that is not supported; a text corpus ends in .txt or .tok")


def write_atomically(path: PathLike, text: str) -> None:
    """Replace a file all at once, so that a failure leaves what was there."""
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
        Path(path).write_text(text, encoding="utf-8")
        return
    path = Path(path).resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
