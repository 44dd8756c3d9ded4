"""A machine or a grammar of a study, and how a spec names it."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

import jaxsemiring as js
from jaxsemiring.formats.files import as_text
from jaxsemiring.studies.spec import READING_KEYS, File, Named, Random, RandomGrammars
from jaxsemiring.studies.targets import Source


class Subject(NamedTuple):
    machine: Source
    event: js.Event
    variables: dict[str, float]
    test: js.Corpus
    validation: js.Corpus | None
    """The ancestral corpus that all its cells validate on, if the spec asks for one."""
    draw: Callable[..., js.Corpus]
    """Its `sampler`, so that all its counts and repeats share one count table."""
    given: Callable[[int], tuple[js.Constraint, Float[Array, ""]]]
    """From a count to the condition and its log-evidence. They too are found once."""


def drawn(key: PRNGKeyArray, table: Random | RandomGrammars) -> Source:
    draw = js.random_pdfa if isinstance(table, Random) else js.random_pcfg
    return draw(key, **table.model_dump(exclude={"random", "random_grammars", "name"}))


def opened(table: Named | File, base: Path) -> Source:
    """Paths are relative to `base`."""
    if isinstance(table, Named):
        try:
            return js.named(table.named, **table.parameters)
        except TypeError as error:
            raise ValueError(f"a parameter has the wrong type: {error}") from None
    options = table.model_dump(include=READING_KEYS - {"symbols"})
    symbols = None if table.symbols is None else path_of(table.symbols, base)
    try:
        machine = js.load(path_of(table.file, base), symbols=symbols, **options)
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}; paths are relative to the spec's folder") from None
    if isinstance(machine, js.Corpus):
        raise ValueError("it is a corpus, where a machine or a grammar is needed")
    if isinstance(machine, js.Transducer):
        raise ValueError(
            'it is a transducer, which gives no distribution over strings; choose side="input" or "output"'
        )
    return js.uniform(machine) if table.uniform else machine


def path_of(name: str, base: Path) -> Path:
    return base / Path(name).expanduser()


def digest(machine: Source) -> str:
    """Folders keep this, so it must not change with the version in which JSON is written."""
    is_plain = isinstance(machine, js.Automaton) and not machine.has_backoff
    text = re.sub(r'"version": \d+', f'"version": {1 if is_plain else 2}', "".join(as_text(machine, "json")), count=1)
    return hashlib.sha256(text.encode()).hexdigest()


def as_keys(message: str) -> str:
    """Advice about keywords, in the words of a spec."""
    message = message.replace("acceptor=True", "acceptor=true").replace("acceptor=False", "acceptor=false")
    message = message.replace("uniform(machine)", "uniform=true")
    return re.sub(rf"\b(uniform|{'|'.join(READING_KEYS)})=", r"\1 = ", message)
