"""Models as safetensors files, which hold no code."""

import dataclasses
import json
import os

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxsemiring.atomic import write_atomically
from jaxsemiring.errors import FormatError
from jaxsemiring.neural.config import Config, param_shapes
from jaxsemiring.neural.lstm import LSTMConfig
from jaxsemiring.neural.model import Model
from jaxsemiring.neural.transformer import TransformerConfig
from jaxsemiring.strings.alphabet import Alphabet

_KEY, _VERSION = "jaxsemiring.neural", 1
_BUILT_IN: dict[str, type[Config]] = {"lstm": LSTMConfig, "transformer": TransformerConfig}
_RECORD = ("losses", "validation_losses", "epoch", "failed")


def save(path: str | os.PathLike[str], model: Model) -> None:
    """Write a model or a batch of models. The file is replaced all at once, so a failure leaves what was there."""
    arrays = {f"params.{name}": array for name, array in model.params.items()}
    arrays |= {name: getattr(model, name) for name in _RECORD if getattr(model, name) is not None}
    header = {"version": _VERSION, "alphabet": model.alphabet, **_described(model.config)}
    tensors = {name: np.asarray(array, order="C") for name, array in jax.device_get(arrays).items()}
    write_atomically(path, safetensors.numpy.save(tensors, {_KEY: json.dumps(header)}))


def load(path: str | os.PathLike[str], config: Config | None = None) -> Model:
    """Read what `save` wrote. A network of your own needs the `config` that it was trained with."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if header["version"] != _VERSION:
            raise FormatError(f"it has version {header['version']}, not {_VERSION}; upgrade jaxsemiring")
        return jax.device_put(_assembled(header, arrays, config))
    except (safetensors.SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise FormatError(f"{path} is damaged, or was not written by neural.save: {error!r}") from None
    except ValueError as error:
        raise FormatError(f"{path}: {error}") from None


def _assembled(header: dict, arrays: dict, config: Config | None) -> Model:
    saved = {name: header[name] for name in ("network", "config")}
    if config is None:
        if saved["network"] not in _BUILT_IN:
            raise FormatError(f"its network is not built in; pass its {saved['network']} as config=")
        config = _BUILT_IN[saved["network"]](**saved["config"])
    elif _described(config) != saved:
        raise FormatError(f"it holds {saved['network']} with {saved['config']}, not {config}")

    alphabet, batch = Alphabet(header["alphabet"]), arrays["failed"].shape
    params = {name.removeprefix("params."): array for name, array in arrays.items() if name.startswith("params.")}
    shapes = {name: batch + array.shape for name, array in param_shapes(config, len(alphabet) + 1).items()}
    if differing := shapes.items() ^ {name: array.shape for name, array in params.items()}.items():
        raise FormatError(f"its parameters do not fit {config}, starting with {min(differing)[0]}")
    record = arrays["losses"], arrays.get("validation_losses"), arrays["epoch"], arrays["failed"]
    return Model(params, config, alphabet, *record)


def _described(config: Config) -> dict:
    """The kind of network and its fields, as JSON gives them back. Of a field that is no plain data, only the name."""
    names = {kind: name for name, kind in _BUILT_IN.items()}
    fields = json.dumps(dataclasses.asdict(config), default=lambda x: getattr(x, "__name__", type(x).__name__))
    return {"network": names.get(type(config), type(config).__name__), "config": json.loads(fields)}
