"""The tables of learners. A table in which a setting is a list stands for a learner with each value."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, JsonValue, Tag

from jaxsemiring.fitting.smoothing import Smoothing
from jaxsemiring.neural import LinearRNNConfig, LSTMConfig, TransformerConfig, defaults, paper_preset
from jaxsemiring.neural.positions import Positions
from jaxsemiring.neural.storage import BUILT_IN
from jaxsemiring.studies.keys import Keys, Positive, one_of

_UNSWEPT = "kind", "preset", "function", "config"  # They say which settings there are.


class Counting(Keys):
    kind: Literal["counts", "unigram"]
    smoothing: Annotated[float, Field(ge=0)] = 0.5


class NGram(Keys):
    kind: Literal["ngram"]
    order: Positive = 3
    smoothing: Smoothing = "witten-bell"
    min_word_count: Positive | None = None
    min_ngram_count: Positive = 1
    markers: bool = False


class Training(Keys):
    """The keywords of `train`."""

    epochs: Positive | None = defaults.MOST_EPOCHS
    """None stands for the fixed course."""
    patience: Positive | None = defaults.PATIENCE
    learning_rate: Annotated[float, Field(gt=0)] = defaults.LEARNING_RATE
    weight_decay: Annotated[float, Field(ge=0)] = defaults.WEIGHT_DECAY
    batch_size: Positive = defaults.BATCH_SIZE


class _Layered(Training):
    num_layers: Positive = LSTMConfig.num_layers
    hidden_size: Positive = LSTMConfig.hidden_size
    dropout: Annotated[float, Field(ge=0, lt=1)] = LSTMConfig.dropout
    init_std: Annotated[float, Field(gt=0)] = LSTMConfig.init_std


class LSTM(_Layered):
    kind: Literal["lstm"]
    preset: Literal["paper"] | None = Field(None, exclude=True)  # It only stands for other keys' values.


class Transformer(_Layered):
    kind: Literal["transformer"]
    preset: Literal["paper"] | None = Field(None, exclude=True)
    num_layers: Positive = TransformerConfig.num_layers
    hidden_size: Positive = TransformerConfig.hidden_size
    num_heads: Positive = TransformerConfig.num_heads
    feed_forward_size: Positive = TransformerConfig.feed_forward_size
    positions: Positions = TransformerConfig.positions


class LinearRNN(_Layered):
    kind: Literal["linear_rnn"]
    num_layers: Positive = LinearRNNConfig.num_layers
    hidden_size: Positive = LinearRNNConfig.hidden_size
    eigenvalues: Literal["signed", "positive"] = LinearRNNConfig.eigenvalues


class OwnNetwork(Training):
    """Its other keys are fields of the config, and are checked when that is imported."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]

    kind: Literal["config"]
    config: str


class OwnFunction(Keys):
    kind: Literal["function"]
    function: str
    options: dict[str, JsonValue] = Field({})


Network = LSTM | Transformer | LinearRNN | OwnNetwork
Learner = Annotated[
    Annotated[Counting, Tag("<counts>")]
    | Annotated[Counting, Tag("<unigram>")]
    | Annotated[NGram, Tag("<ngram>")]
    | Annotated[LSTM, Tag("<lstm>")]
    | Annotated[Transformer, Tag("<transformer>")]
    | Annotated[LinearRNN, Tag("<linear_rnn>")]
    | Annotated[OwnNetwork, Tag("<config>")]
    | Annotated[OwnFunction, Tag("<function>")],
    one_of(
        lambda table: table.get("kind") if isinstance(table, dict) else getattr(table, "kind", ""),
        "should be a table with a function or a config, "
        "or whose name or kind is transformer, lstm, linear_rnn, ngram, counts or unigram",
    ),
]


class Swept(Keys):
    """Where one learner of a sweep came from."""

    table: str
    values: dict[str, JsonValue]


class Whole(NamedTuple):
    """A list that is one value, and no sweep."""

    value: list


def with_tables(spec: dict[str, Any], change: Callable[[dict], dict]) -> dict[str, Any]:
    """A spec with each learner's table given its kind, and changed. What is malformed is left for validation."""

    def changed(name: str, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return change({"kind": next((key for key in ("function", "config") if key in table), name)} | table)

    if not isinstance(learners := spec.get("learners"), dict):
        return spec
    return spec | {"learners": {name: changed(name, table) for name, table in learners.items()}}


def with_implied(table: dict[str, Any], validates: bool) -> dict[str, Any]:
    """A learner's table with the keys that its preset stands for, and the defaults of a study without validation."""
    if table["kind"] in ("lstm", "transformer") and table.get("preset") == "paper":
        config, training = paper_preset(table["kind"])
        own = {key: value for key, value in table.items() if key != "preset"}
        return dataclasses.asdict(config) | training | {"patience": None} | own
    is_network = table["kind"] in (*BUILT_IN, "config")
    return {"epochs": None, "patience": None} | table if is_network and not validates else table


def lists_in(table: Any) -> dict[str, list]:
    """The settings that a table sweeps. Those of a function are its options."""
    if isinstance(table, dict) and table["kind"] == "function":
        table = table.get("options")
        return (
            {key: value for key, value in table.items() if isinstance(value, list)} if isinstance(table, dict) else {}
        )
    settings = table.items() if isinstance(table, dict) else ()
    return {key: value for key, value in settings if isinstance(value, list) and key not in _UNSWEPT}


def sweep_size(table: Any) -> int:
    return math.prod(map(len, lists_in(table).values()))


def learners_of(name: str, table: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """The name, the table and the swept values of each learner that a table stands for.

    >>> [name for name, *_ in learners_of("gru", {"kind": "config", "size": [8, 16], "gate": ["tanh"], "depth": 2})]
    ['gru[size=8,gate=tanh]', 'gru[size=16,gate=tanh]']
    """
    lists = lists_in(table)
    for chosen in itertools.product(*lists.values()):
        values = dict(zip(lists, chosen, strict=True))
        suffix = ",".join(f"{key}={value}" for key, value in values.items())
        yield f"{name}[{suffix}]" if values else name, _with_values(table, values), values


def _with_values(table: Any, values: dict[str, Any]) -> Any:
    if not isinstance(table, dict):
        return table
    if table["kind"] != "function" or not isinstance(options := table.get("options"), dict):
        return table | values
    plain = {key: value.value if isinstance(value, Whole) else value for key, value in options.items()}
    return table | {"options": plain | values}
