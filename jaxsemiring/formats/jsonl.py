"""Corpora as JSON Lines, for pandas and Hugging Face `datasets`: `{"tokens": ["a", "b"], "text": "a b"}`."""

import json
from collections.abc import Iterator

from jaxsemiring.errors import FormatError
from jaxsemiring.formats.json_text import parse
from jaxsemiring.formats.lines import Line, Source, fields_of
from jaxsemiring.formats.text import corpus_of
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus


def is_jsonl(source: Source) -> bool:
    """An array of records counts too, so that it is refused and not read as text."""
    return source.begins(rb'(\[\s*)?\{\s*"[^"\n]*"\s*:')


def read_jsonl(source: Source, alphabet: Alphabet | None) -> Corpus:
    if source.begins(rb"\["):
        raise FormatError(f"{source.name} is a JSON array; in JSON Lines each line is one object (pandas: lines=True)")
    rows = ((number, row) for number, row in enumerate(source.rows(), 1) if not row.isspace())
    return corpus_of((_string(source.name, number, row) for number, row in rows), alphabet)


def _string(name: str, number: int, row: str) -> Line:
    match parse(row.rstrip(), name, number):
        case {"tokens": list(tokens)} if all(isinstance(token, str) for token in tokens):
            return Line(name, number, tokens)
        case {"tokens": tokens}:
            problem = f'"tokens" is a list of symbols in quotes, unlike {json.dumps(tokens):.40}'
        case {"text": str(text)}:
            return Line(name, number, fields_of(text))
        case _:
            problem = 'each line is one object, with a list of "tokens" or a "text" with spaces between symbols'
    raise Line(name, number, []).error(problem)


def to_jsonl(corpus: Corpus) -> Iterator[str]:
    return (json.dumps({"tokens": string, "text": " ".join(string)}) + "\n" for string in corpus)
