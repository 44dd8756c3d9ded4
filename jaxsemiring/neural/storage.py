"""Models as safetensors files, which hold no code.

A file has the arrays, and in its metadata a JSON header with a version and every field of the config. The version
rises only where an earlier release would misread a file. It passes over checkpoints, and refuses an unknown network.
"""

import dataclasses
import json
import operator
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxsemiring.atomic import write_atomically
from jaxsemiring.errors import FormatError
from jaxsemiring.neural.config import Config, param_shapes
from jaxsemiring.neural.linear_rnn import LinearRNNConfig
from jaxsemiring.neural.lstm import LSTMConfig
from jaxsemiring.neural.model import Model
from jaxsemiring.neural.transformer import TransformerConfig
from jaxsemiring.strings.alphabet import Alphabet

Header = dict[str, Any]
Arrays = dict[str, Any]
_Stored = TypeVar("_Stored")

_KEY, _NEWEST = "jaxsemiring.neural", 2
BUILT_IN: dict[str, type[Config]] = {
    "lstm": LSTMConfig,
    "transformer": TransformerConfig,
    "linear_rnn": LinearRNNConfig,
}
_RECORD = ("losses", "validation_losses", "epoch", "failed")


def save(path: str | os.PathLike[str], model: Model) -> None:
    """Write a model, or a batch of models, as one safetensors file.

    Args:
        path: Where to write. A file that is there is replaced all at once, so a failure leaves it as it was.
        model: What `train` or `train_many` gave. Its config, alphabet, losses and checkpoints are saved with it.

    Raises:
        ValueError: The model is not a `Model`.
        OSError: The file cannot be written.
    """
    if not isinstance(model, Model):
        raise ValueError(f"neural.save takes a path and then a neural.Model, but got {model!r:.60}")
    write_file(path, _KEY, *taken_apart(model))


def load(path: str | os.PathLike[str], config: Config | None = None) -> Model:
    """Read what `save` wrote. No code is run from the file.

    Args:
        path: The file.
        config: For a network of your own, the config that it was trained with. A built-in one needs none.

    Returns:
        The model, or the batch of models.

    Raises:
        FormatError: The file is damaged, is of a later version, or holds another network than `config` describes.
        OSError: The file cannot be read.
    """
    return read_file(path, _KEY, _NEWEST, "neural.save", lambda header, arrays: assembled(header, arrays, config))


def write_file(path: str | os.PathLike[str], key: str, header: Header, arrays: Arrays) -> None:
    """Write the arrays, with the header as JSON under `key` in the metadata."""
    tensors = {name: np.asarray(array, order="C") for name, array in jax.device_get(arrays).items()}
    write_atomically(path, safetensors.numpy.save(tensors, {key: json.dumps(header)}))


def read_file(
    path: str | os.PathLike[str], key: str, newest: int, writer: str, build: Callable[[Header, Arrays], _Stored]
) -> _Stored:
    """What `build` makes of a file from `write_file`. Whatever it finds missing or wrong becomes a `FormatError`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[key])
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        _require_version(header, newest)
        return build(header, arrays)
    except (safetensors.SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise FormatError(f"{path} is damaged, or was not written by {writer}: {error!r}") from None
    except ValueError as error:
        raise FormatError(f"{path}: {error}") from None


def _require_version(header: Header, newest: int) -> None:
    if header["version"] not in range(1, newest + 1):
        raise FormatError(f"it has version {header['version']}, but the newest known is {newest}; upgrade jaxsemiring")


def taken_apart(model: Model) -> tuple[Header, Arrays]:
    """A model as a file holds it."""
    arrays = {f"params.{name}": array for name, array in model.params.items()}
    arrays |= {f"checkpoints.{name}": array for name, array in model.checkpoint_params.items()}
    arrays |= {name: getattr(model, name) for name in _RECORD if getattr(model, name) is not None}
    header = {"version": _NEWEST, "alphabet": model.alphabet, **_described(model.config)}
    return header | ({"checkpoints": model.checkpoints} if model.checkpoints else {}), arrays


def assembled(header: Header, arrays: Arrays, config: Config | None) -> Model:
    """The inverse of `taken_apart`."""
    _require_version(header, _NEWEST)  # A file of another kind may hold a network, whose version is its own.
    saved = {name: header[name] for name in ("network", "config")}
    if header["version"] == 1 and (saved["network"] == "transformer" or isinstance(config, TransformerConfig)):
        saved["config"] = saved["config"] | {"positions": "sinusoidal"}  # Version 1 has no other kind, and no field.
    if config is None:
        if saved["network"] not in BUILT_IN:
            raise FormatError(f"its network is not built in; pass its {saved['network']} as config=")
        config = BUILT_IN[saved["network"]](**saved["config"])
    elif _described(config) != saved:
        raise FormatError(f"it holds {saved['network']} with {saved['config']}, not {config}")

    alphabet, batch = Alphabet(header["alphabet"]), arrays["failed"].shape

    def fitting(prefix: str, axes: tuple[int, ...]) -> Arrays:
        params = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        shapes = {name: axes + array.shape for name, array in param_shapes(config, len(alphabet) + 1).items()}
        if differing := shapes.items() ^ {name: array.shape for name, array in params.items()}.items():
            raise FormatError(f"its parameters do not fit {config}, starting with {prefix}{min(differing)[0]}")
        return params

    checkpoints = tuple(map(operator.index, header.get("checkpoints", ())))
    earlier = fitting("checkpoints.", (*batch, len(checkpoints))) if checkpoints else {}
    record = arrays["losses"], arrays.get("validation_losses"), arrays["epoch"], arrays["failed"]
    return jax.device_put(Model(fitting("params.", batch), config, alphabet, *record, checkpoints, earlier))


def _described(config: Config) -> Header:
    """The kind of network and its fields, as JSON gives them back. Of a field that is no plain data, only the name."""
    names = {kind: name for name, kind in BUILT_IN.items()}
    fields = dataclasses.asdict(config)
    text = json.dumps(fields, default=lambda x: getattr(x, "__name__", type(x).__name__))
    return {"network": names.get(type(config), type(config).__name__), "config": json.loads(text)}
