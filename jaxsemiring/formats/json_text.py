"""Parsing JSON, with errors that name the place."""

import collections
import json
from typing import Any

from jaxsemiring.errors import FormatError


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        repeated = collections.Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated!r:.40} is there twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise FormatError(f"{name}, {place}: this is not JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{name}, in the JSON from line {first_line}: {error}") from None
