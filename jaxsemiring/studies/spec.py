"""The spec file. Its defaults are part of the format, so they are spelt out here and not borrowed."""

import collections
import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Strict, Tag

from jaxsemiring.errors import FormatError
from jaxsemiring.formats.att import Side, Weights
from jaxsemiring.formats.symbols import Labels

VERSION = 1


def _printable(name: str) -> str:
    if not name or not name.isprintable():
        raise ValueError(f"a name is one line of printable text, not {name!r:.40}")
    return name


def _distinct(values: Iterable) -> Any:
    for value, times in collections.Counter(values).most_common(1):
        if times > 1:
            raise ValueError(f"{value!r} is there twice")
    return values


Name = Annotated[str, AfterValidator(_printable)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[int, Field(ge=1, lt=2**31)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Random(_Table):
    random: Annotated[int, Field(ge=1, le=1_000_000)]
    name: Name = "random"
    num_states: Positive = 100
    num_symbols: Positive = 10
    arc_prob: Annotated[float, Field(ge=0, le=1)] = 0.5
    accept_prob: Annotated[float, Field(gt=0, le=1)] = 0.1

    @property
    def names(self) -> list[str]:
        return [f"{self.name}-{index}" for index in range(self.random)]


class Named(_Table):
    named: Name
    name: Name | None = None
    parameters: dict[str, int | float | str | list[float]] = {}

    @property
    def names(self) -> list[str]:
        return [self.name or self.named]


class File(_Table):
    file: Name
    name: Name | None = None
    uniform: bool = False
    symbols: str | None = None
    weights: Weights = "cost"
    acceptor: bool | None = None
    side: Side | None = None
    epsilon: str | list[str] | None = None
    labels: Labels | None = None

    @property
    def names(self) -> list[str]:
        return [self.name or self.file]


class Target(_Table):
    kind: Literal["symbol", "state", "transition"]
    symbol: str | None = None
    state: Natural | None = None
    transition: Annotated[tuple[Natural, Natural, str], Strict(False)] | None = None

    @pydantic.model_validator(mode="after")
    def _fits_kind(self) -> Self:
        for key in sorted(self.model_dump(exclude_none=True).keys() - {"kind", self.kind}):
            raise ValueError(f'{key} does not go with kind = "{self.kind}"')
        return self


class Counting(_Table):
    kind: Literal["counts", "unigram"]
    smoothing: Annotated[float, Field(ge=0)] = 0.5


class Network(_Table):
    kind: Literal["lstm", "transformer"]
    epochs: Positive = 4
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    batch_size: Positive = 32
    num_layers: Positive = 6
    hidden_size: Positive = 64
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    init_std: Annotated[float, Field(gt=0)] = 0.1


class Transformer(Network):
    epochs: Positive = 10
    num_heads: Positive = 4
    feed_forward_size: Positive = 256


class Imported(_Table):
    kind: Literal["function"]
    function: str
    options: dict[str, pydantic.JsonValue] = {}


def _source(table: Any) -> str:
    keys = table if isinstance(table, dict) else vars(table) if isinstance(table, _Table) else {}
    return next((f"<{key}>" for key in ("random", "named", "file") if key in keys), "")


def _kind(table: Any) -> str:
    return f"<{table.get('kind') if isinstance(table, dict) else getattr(table, 'kind', '')}>"


def _with_kinds(learners: Any) -> Any:
    """A learner's name is also its kind, unless it says otherwise."""
    if not isinstance(learners, dict):
        return learners
    return {
        name: {"kind": "function" if "function" in table else name} | table if isinstance(table, dict) else table
        for name, table in learners.items()
    }


def _one_of(choose: Any, message: str) -> Discriminator:
    return Discriminator(choose, custom_error_type="choice", custom_error_message=message)


Machines = Annotated[
    Annotated[Random, Tag("<random>")] | Annotated[Named, Tag("<named>")] | Annotated[File, Tag("<file>")],
    _one_of(_source, "should be a table with one of the keys random, named and file"),
]
Learner = Annotated[
    Annotated[Counting, Tag("<counts>")]
    | Annotated[Counting, Tag("<unigram>")]
    | Annotated[Network, Tag("<lstm>")]
    | Annotated[Transformer, Tag("<transformer>")]
    | Annotated[Imported, Tag("<function>")],
    _one_of(_kind, "should be a table with a function, or whose name or kind is transformer, lstm, counts or unigram"),
]


class Spec(_Table):
    version: int
    title: str = "A causal learnability study"
    seed: Annotated[int, Field(ge=0)] = 0
    strings: Positive = 500
    test_strings: Positive = 10_000
    validation_strings: Natural = 0
    counts: Annotated[list[Natural], Field(min_length=1), AfterValidator(_distinct)]
    controls: Annotated[list[Literal["lengths", "ancestral"]], AfterValidator(_distinct)] = []
    target: Target
    machines: Annotated[list[Machines], Field(min_length=1)]
    learners: Annotated[dict[Name, Learner], Field(min_length=1), BeforeValidator(_with_kinds)]

    @pydantic.field_validator("machines")
    @classmethod
    def _named_apart(cls, machines: list[Machines]) -> list[Machines]:
        try:
            _distinct([name for table in machines for name in table.names])
        except ValueError as error:
            raise ValueError(f"{error}; give each table its own name") from None
        return machines


def parse(text: str, name: str) -> Spec:
    """Raises a `FormatError` that names every key at fault."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"{name} is not TOML: {error}") from None
    if isinstance(version := table.get("version"), int) and version != VERSION:
        raise FormatError(f"{name} has version = {version}, and this jaxsemiring reads version {VERSION}; upgrade it")
    try:
        return Spec.model_validate(table)
    except pydantic.ValidationError as error:
        raise FormatError("\n  ".join([f"{name} is not a valid spec:", *map(_problem, error.errors()[:20])])) from None


def _problem(error: Mapping[str, Any]) -> str:
    steps = [step for step in error["loc"] if not re.fullmatch(r"<\w+>|\[key\]", str(step))]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if error["type"] == "missing":
        return f"{place} is missing" + (f"; begin with version = {VERSION}" if place == "version" else "")
    if error["type"] == "extra_forbidden":
        return f"{place} is not a key; {_advice(error['loc'])}"
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}"
    message = re.sub(r"^(Input|List|Dictionary|Tuple) | after validation.*", "", error["msg"])
    message = re.sub(r"dictionary.*", "table", message).replace("string", "string, in quotes")
    hint = "; write [[machines]]" if place == "machines" and isinstance(error["input"], dict) else ""
    return f"{place} {message}, but is {error['input']!r:.80}{hint}"


def _advice(path: tuple) -> str:
    tables: dict[str, type[_Table]] = {"target": Target, "<random>": Random, "<named>": Named, "<file>": File}
    tables |= {"<counts>": Counting, "<unigram>": Counting, "<lstm>": Network, "<transformer>": Transformer}
    keys = list((tables.get(path[-2], Imported) if path[1:] else Spec).model_fields)
    if path[-1] in Spec.model_fields:
        return "move it above the first [table]"
    close = difflib.get_close_matches(path[-1].lower(), keys, n=1)
    return f"did you mean {close[0]}?" if close else f"the keys there are {', '.join(keys)}"
