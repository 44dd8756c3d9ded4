"""Reading a spec of any version, and saying what is wrong with one."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pydantic

from jaxsemiring.errors import FormatError
from jaxsemiring.studies import spec as tables
from jaxsemiring.studies.spec import PAPER, VERSION, Spec, with_kinds

_NETWORK_KEYS_OF_VERSION_2 = "preset", "patience", "weight_decay", "positions"
_TABLES: dict[str, type[pydantic.BaseModel]] = {
    "target": tables.Target,
    "<random>": tables.Random,
    "<random_grammars>": tables.RandomGrammars,
    "<named>": tables.Named,
    "<file>": tables.File,
    "<counts>": tables.Counting,
    "<unigram>": tables.Counting,
    "<ngram>": tables.NGram,
    "<lstm>": tables.Network,
    "<transformer>": tables.Transformer,
    "<function>": tables.Imported,
}
"""By the step before a key, in the place that Pydantic gives for an error."""


def parse(text: str, name: str) -> Spec:
    """Raises a `FormatError` that names every key at fault."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"{name} is not TOML: {error}") from None
    if isinstance(version := table.get("version"), int) and not 1 <= version <= VERSION:
        advice = "upgrade it" if version > VERSION else f"write version = {VERSION}"
        raise FormatError(f"{name} has version = {version}, and this jaxsemiring reads 1 to {VERSION}; {advice}")
    problems = [f"{place} needs version = 2" for place in _since_version_2(table)] if version == 1 else []
    try:
        spec = Spec.model_validate(from_version_1(table) if version == 1 else _with_validation(table))
    except pydantic.ValidationError as error:
        problems += map(_problem, error.errors())
    if problems:
        raise FormatError("\n  ".join([f"{name} is not a valid spec:", *problems[:20]]))
    return spec


def from_version_1(table: dict[str, Any]) -> dict[str, Any]:
    """The table with the defaults of version 1 spelt out, so that it means what it meant."""
    defaults = {"validation_strings": 0, "validation": "ancestral", "repeats": 1}
    return defaults | _with_networks(table, lambda network: PAPER[network["kind"]] | network)


def _with_validation(table: dict[str, Any]) -> dict[str, Any]:
    """Fill in the defaults that depend on other keys."""
    strings = table.get("strings", Spec.model_fields["strings"].default)
    a_fifth = -(-strings // 5) if isinstance(strings, int) and strings > 0 else 1
    if table.get("validation_strings") == 0:
        table = _with_networks(table, lambda network: {"patience": None} | network if "epochs" in network else network)
    return {"validation_strings": a_fifth} | table


def _with_networks(table: dict[str, Any], change: Callable[[dict], dict]) -> dict[str, Any]:
    networks = {name: change(each) for name, each in _learners(table).items() if each["kind"] in tuple(PAPER)}
    return table | {"learners": table["learners"] | networks} if networks else table


def _learners(table: dict[str, Any]) -> dict[str, dict]:
    """The learners that are tables, with their kinds. Whatever else is there is left for validation to name."""
    learners = with_kinds(table.get("learners"))
    pairs = learners.items() if isinstance(learners, dict) else ()
    return {name: each for name, each in pairs if isinstance(each, dict)}


def _since_version_2(table: dict[str, Any]) -> Iterator[str]:
    """What a table holds that version 1 lacks."""
    yield from (key for key in ("validation", "repeats") if key in table)
    if isinstance(target := table.get("target"), dict) and target.get("kind") in ("rule", "nonterminal"):
        yield f"target, a {target['kind']},"
    for index, machines in enumerate(table["machines"] if isinstance(table.get("machines"), list) else ()):
        keys = machines if isinstance(machines, dict) else ()
        yield from (f"machines[{index}].{key}" for key in ("random_grammars",) if key in keys)
    for name, learner in _learners(table).items():
        if learner["kind"] == "ngram":
            yield f"learners.{name}, an n-gram model,"
        yield from (f"learners.{name}.{key}" for key in _NETWORK_KEYS_OF_VERSION_2 if key in learner)


def _problem(error: Mapping[str, Any]) -> str:
    steps = [step for step in error["loc"] if not re.fullmatch(r"<\w+>|\[key\]", str(step))]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if error["type"] == "missing":
        return f"{place} is missing" + (f"; begin with version = {VERSION}" if place == "version" else "")
    if error["type"] == "extra_forbidden":
        return f"{place} is not a key; {_advice(error['loc'])}"
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}".removeprefix(": ")
    message = re.sub(r"^(Input|List|Dictionary|Tuple) | after validation.*", "", error["msg"])
    message = re.sub(r"dictionary.*", "table", message).replace("string", "string, in quotes")
    hint = "; write [[machines]]" if place == "machines" and isinstance(error["input"], dict) else ""
    return f"{place} {message}, but is {error['input']!r:.80}{hint}"


def _advice(path: tuple) -> str:
    keys = list((_TABLES[path[-2]] if path[1:] else Spec).model_fields)
    if path[-1] in Spec.model_fields:
        return "move it above the first [table]"
    close = difflib.get_close_matches(path[-1].lower(), keys, n=1)
    return f"did you mean {close[0]}?" if close else f"the keys there are {', '.join(keys)}"
