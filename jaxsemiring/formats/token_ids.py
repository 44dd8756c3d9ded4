"""Corpora as `.bin`: token ids end to end, which `numpy.memmap` reads, and NAME.bin.json to say what they mean.

The JSON holds nothing that depends on the strings. So shards can be joined with `cat`, and any one's JSON serves.
"""

import json
from pathlib import Path

import jax
import numpy as np
from jaxtyping import UInt

from jaxsemiring.atomic import is_special, replacing, write_atomically
from jaxsemiring.errors import FormatError
from jaxsemiring.formats.json_text import parse, require, require_forms
from jaxsemiring.formats.lines import InputFile, naming, read_file, require_version
from jaxsemiring.formats.record import Format
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.tokens import corpus_of, token_blocks

VERSION = 1

_DTYPES: dict[str, np.dtype] = {"uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}


def _save(path: Path, corpus: Corpus) -> None:
    end = len(corpus.alphabet)
    dtype = "uint16" if end <= np.iinfo(np.uint16).max else "uint32"
    description = {"version": VERSION, "dtype": dtype, "end": end, "alphabet": corpus.alphabet}
    with replacing(path) as file:
        for block in token_blocks(corpus, _DTYPES[dtype]):
            file.write(block.data)
        file.flush()  # The description is not replaced until the tokens are known to fit on the disk.
        if not is_special(path):
            write_atomically(f"{path}.json", json.dumps(description) + "\n")


def _read(file: InputFile, _: Alphabet | None) -> Corpus:
    alphabet, dtype = _description(file)
    tokens = _tokens(file, dtype, end=len(alphabet))
    return jax.device_put(corpus_of(tokens, alphabet))


def _description(file: InputFile) -> tuple[Alphabet, np.dtype]:
    if file.path is None:
        raise FormatError(f"{file.name}: token ids are read with the JSON beside them, so give the file's path")
    beside = Path(f"{file.plain_name}.json")
    if not beside.is_file():
        raise FormatError(
            f"{file.name} is named as a corpus of token ids, but {beside}, which has their alphabet, is missing; "
            "if it joins several shards, copy the JSON of any one of them"
        )
    document = parse(read_file(beside).text.decode(), str(beside))
    with naming(str(beside)):
        require(isinstance(document, dict), "token ids are described by an object", document)
        require_version(document.get("version"), VERSION)
        require_forms(document, {"dtype": str, "end": int, "alphabet": Alphabet})
        alphabet, end = Alphabet(document["alphabet"]), document["end"]
        require(document["dtype"] in _DTYPES, f'"dtype" is {" or ".join(_DTYPES)}', document["dtype"])
        require(end == len(alphabet), f'"end" is the size of the alphabet, {len(alphabet)}', end)
    return alphabet, _DTYPES[document["dtype"]]


def _tokens(file: InputFile, dtype: np.dtype, end: int) -> UInt[np.ndarray, " tokens"]:
    count, stray_bytes = divmod(len(file.data), dtype.itemsize)
    tokens = np.frombuffer(file.data, dtype, count)
    if tokens.max(initial=0) > end:
        place = int(np.argmax(tokens > end))
        raise FormatError(
            f"{file.name}: token {place:,} is {tokens[place]}, but ids end at {end}; is the JSON another corpus's?"
        )
    if stray_bytes or (count and tokens[-1] != end):
        raise FormatError(f"{file.name} does not end with the id {end}: it was cut short, or the JSON is another's")
    return tokens


FORMAT = Format("bin", Corpus, (".bin",), read=_read, save=_save)
