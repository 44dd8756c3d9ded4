"""What the trainer needs to know of a kind of network."""

import abc
import dataclasses
import functools
import json
from typing import Any, Literal, NamedTuple, get_args, get_origin

import jax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsemiring.numerics.sizes import LONE_ROW, PACKED_ROW

Params = dict[str, Array]


class Layout(NamedTuple):
    """The shape of what a network reads at once."""

    rows: int
    """How many rows a pass of training has. Prediction on an accelerator may take more."""
    width: int
    """The tokens in a row."""
    packed: bool
    """Whether strings may share a row. If so, the network must forget all that came before a position of 0."""


@dataclasses.dataclass(frozen=True)
class Config(abc.ABC):
    """A kind of network and its sizes. A subclass is a frozen dataclass that writes `build`."""

    @abc.abstractmethod
    def build(self, num_tokens: int, rngs: nnx.Rngs) -> nnx.Module:
        """Make the network, with its first parameters.

        Args:
            num_tokens: The symbols, and one more token. That last one stands for the beginning of a string in the
                input, and for its end in the output.
            rngs: The source of the parameters' random values.

        Returns:
            A module that maps `tokens, positions, dropout` to logits of shape `[row, place, num_tokens]`. Tokens and
            positions are `[row, place]`. Positions count from 0 in each string, and are -1 in the padding of a row.
            For `Model.hidden_states`, it may also have a method `hidden_states(tokens, positions)` that returns an
            array `[layer, row, place, feature]`.
        """

    def layout(self, longest: int) -> Layout:
        """The shape in which the network reads strings. By default there are 32 rows, with one string in each.

        Args:
            longest: The most symbols in a string.

        Returns:
            A layout whose width is above `longest`. Each new one compiles the network again, so keep them few.
        """
        return Layout(32, LONE_ROW(longest + 1), packed=False)

    def restricted_logits(self, logits: Float[Array, "*places tokens"], previous: Int[Array, "*places"]) -> Array:
        """The network's logits, with -inf for each token that may not follow the previous one. By default all may."""
        return logits


@dataclasses.dataclass(frozen=True)
class LayeredConfig(Config):
    """What the built-in networks have in common."""

    num_layers: int = 1
    hidden_size: int = 64
    dropout: float = 0.1
    init_std: float = 0.1

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), get_args(field.type)
            if field.type is int and (not isinstance(value, int) or value < 1):
                raise ValueError(f"{field.name} must be a positive int, not {value!r}")
            if get_origin(field.type) is Literal and value not in choices:
                raise ValueError(f"{field.name} must be {' or '.join(map(json.dumps, choices))}, not {value!r:.40}")
        if not (0 <= self.dropout < 1 and self.init_std > 0):
            raise ValueError(f"dropout must be in [0, 1) and init_std above 0, not {self.dropout} and {self.init_std}")

    def layout(self, longest: int) -> Layout:
        # With no product inside a loop over time, one row is as fast as many, and leaves the least room unused.
        return Layout(1, PACKED_ROW(longest + 1), packed=True)


def require_config(config: Any) -> None:
    if not isinstance(config, Config):
        raise ValueError(f"config must be a neural.Config, such as neural.LSTMConfig(), not {config!r:.60}")
    # Configs with equal fields share compiled programs, so a setting that is no field would be lost.
    if others := vars(config).keys() - {field.name for field in dataclasses.fields(config)}:
        raise ValueError(f"{min(others)} is not a field of {type(config).__name__}; make it a frozen dataclass")


def checked_layout(config: Config, longest: int) -> Layout:
    layout = config.layout(longest)
    if layout.rows < 1 or layout.width <= longest:
        raise ValueError(f"{layout} has no room for {longest} symbols and their marker; mend the config's layout")
    return layout


def initial_params(key: PRNGKeyArray, config: Config, num_tokens: int) -> Params:
    return _named(_split(config.build(num_tokens, nnx.Rngs(key)))[1])


def param_shapes(config: Config, num_tokens: int) -> dict[str, Any]:
    return _named(_skeleton(config, num_tokens)[1])


def network(config: Config, num_tokens: int, params: Params) -> Any:
    """The Flax module that holds these parameters."""
    graph, shapes = _skeleton(config, num_tokens)
    return nnx.merge(graph, jax.tree.map_with_path(lambda path, _: params[_name(path)], shapes))


@functools.lru_cache(maxsize=64)
def _skeleton(config: Config, num_tokens: int) -> tuple[nnx.GraphDef, nnx.State]:
    return jax.eval_shape(lambda: _split(config.build(num_tokens, nnx.Rngs(0))))


def _split(module: nnx.Module) -> tuple[nnx.GraphDef, nnx.State]:
    for path, _ in nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.Param))):
        raise ValueError(
            f"a network's only state may be nnx.Param, but {'.'.join(map(str, path))} is not; "
            "use the dropout argument in place of nnx.Dropout, and make constants in the call"
        )
    return nnx.split(module)


def _named(state: nnx.State) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")  # The last step is into the nnx.Param.
