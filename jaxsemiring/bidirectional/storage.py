"""Masked and latent models as safetensors files, which hold no code.

The header has a `version` and a `kind`, which is "masked" or "latent". A network is stored as `neural.save` stores it,
with its own header under `network`. A latent model adds its `alphabet` and these arrays:

- `encoder.table` and `encoder.start`: the encoder's target for each state and symbol, and its initial state;
- `codebook.written`: which pairs of a tag and a letter the generator may write;
- `generator.source`, `generator.target` and so on, if the generator is a machine. The header names its `semiring`.
"""

import dataclasses
import os
from typing import Any

import numpy as np

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.bidirectional.latent.codebook import Codebook
from jaxsemiring.bidirectional.latent.model import LatentModel
from jaxsemiring.bidirectional.latent.network import RestrictedConfig
from jaxsemiring.bidirectional.masked.transformer import MaskedConfig, MaskedTransformer
from jaxsemiring.errors import FormatError
from jaxsemiring.neural import Config, storage
from jaxsemiring.neural.storage import Arrays, Header
from jaxsemiring.numerics.staging import require_concrete
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.real import Real
from jaxsemiring.strings.alphabet import Alphabet

_KEY, _VERSION = "jaxsemiring.bidirectional", 1
_SEMIRINGS = {"real": Real(), "log": Log()}
_MACHINE_ARRAYS = ("source", "target", "label", "weights", "initial", "final")


def save(path: str | os.PathLike[str], model: LatentModel | MaskedTransformer) -> None:
    """Write a masked or a latent model as one safetensors file.

    Args:
        path: Where to write. A file that is there is replaced all at once, so a failure leaves it as it was.
        model: What `train_masked`, `fit_latent` or `decompose` gave. A network is saved with the losses of its
            training. A generator over a semiring of your own is saved over `Log`.

    Raises:
        ValueError: The model is of another kind, or is traced.
        OSError: The file cannot be written.

    >>> import tempfile
    >>> from jaxsemiring import bidirectional as bi, named
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bi.save(f"{folder}/p-bar.safetensors", bi.decompose(named("p-bar")))
    ...     bi.load(f"{folder}/p-bar.safetensors").encode([["0", "1", "1"]])
    [[('0', 2), ('1', 2), ('1', 0)]]
    """
    if not isinstance(model, LatentModel | MaskedTransformer):
        raise ValueError(
            f"bidirectional.save takes a path and then a masked or a latent model, but got {model!r:.60}; "
            "js.save writes a machine, from which a bimachine or a flow can be built again, and neural.save a network"
        )
    require_concrete(model, "bidirectional.save writes a file")
    if isinstance(model, LatentModel):
        header, arrays = _latent_parts(model)
    else:
        network, arrays = storage.taken_apart(model.trained)
        header = {"kind": "masked", "network": network}
    storage.write_file(path, _KEY, {"version": _VERSION, **header}, arrays)


def load(path: str | os.PathLike[str], config: Config | None = None) -> LatentModel | MaskedTransformer:
    """Read what `save` wrote. No code is run from the file.

    Args:
        path: The file.
        config: For a latent model whose generator is a network of your own, the config that `fit_latent` was given.
            Any other model needs none.

    Returns:
        The masked or the latent model.

    Raises:
        FormatError: The file is damaged, is of a later version, or holds another network than `config` describes.
        OSError: The file cannot be read.
    """

    def build(header: Header, arrays: Arrays) -> LatentModel | MaskedTransformer:
        is_masked = header["kind"] == "masked"
        if not is_masked and header["kind"] != "latent":
            raise FormatError(f"it holds a model of the unknown kind {header['kind']!r:.40}")
        if config is not None and (is_masked or "network" not in header):
            raise FormatError("it holds no latent model with a neural generator, so leave out config=")
        if not is_masked:
            return _latent_from(header, arrays, config)
        network = header["network"]
        return MaskedTransformer(storage.assembled(network, arrays, MaskedConfig(**network["config"])))

    return storage.read_file(path, _KEY, _VERSION, "bidirectional.save", build)


def _latent_parts(model: LatentModel) -> tuple[Header, Arrays]:
    table, start = encoders.table_of(model.encoder)
    header: Header = {"kind": "latent", "alphabet": model.alphabet}
    arrays = {"encoder.table": table, "encoder.start": start, "codebook.written": model.codebook.written}
    given: Any = model.generator
    if isinstance(given, Automaton) and given.alphabet == model.codebook.alphabet:
        header["semiring"], generator = _machine_parts(given)
    elif isinstance(getattr(given, "config", None), RestrictedConfig):
        header["network"], generator = storage.taken_apart(dataclasses.replace(given, config=given.config.inner))
    else:
        raise ValueError("only a generator that decompose or fit_latent made can be saved")
    return header, arrays | generator


def _machine_parts(machine: Automaton) -> tuple[str, Arrays]:
    """The name of a semiring that a file can state, and the machine's arrays over it."""
    name = "real" if machine.semiring == Real() else "log"
    machine = machine.to(_SEMIRINGS[name])
    # Padding is stored as arcs of weight zero, which change no probability.
    fields = vars(machine) | {"weights": machine.graph.weights}
    return name, {f"generator.{field}": fields[field] for field in _MACHINE_ARRAYS}


def _latent_from(header: Header, arrays: Arrays, config: Config | None) -> LatentModel:
    encoder = _encoder_from(arrays["encoder.table"], arrays["encoder.start"], Alphabet(header["alphabet"]))
    written = arrays["codebook.written"]
    if written.shape != arrays["encoder.table"].shape:
        raise FormatError("its codebook does not fit its encoder")
    codebook, _ = Codebook.of(encoder, *np.nonzero(written))

    if "network" in header:
        network = storage.assembled(header["network"], arrays, config)
        if network.alphabet != codebook.alphabet:
            raise FormatError("its network does not fit its codebook")
        restricted = RestrictedConfig.of(network.config, encoder, codebook)
        return LatentModel(encoder, dataclasses.replace(network, config=restricted), codebook)
    fields: list[Any] = [arrays[f"generator.{field}"] for field in _MACHINE_ARRAYS]
    machine = Automaton.from_arrays(*fields, alphabet=codebook.alphabet, semiring=_SEMIRINGS[header["semiring"]])
    return LatentModel(encoder, machine, codebook)


def _encoder_from(table: np.ndarray, start: np.ndarray, alphabet: Alphabet) -> Automaton:
    """JAX clamps an index that is out of range, so a damaged table would give wrong tags without these checks."""
    if table.ndim != 2 or table.shape[1] != len(alphabet) or start.ndim:
        raise FormatError("its encoder does not fit its alphabet")
    states = np.append(table, start)
    if states.dtype.kind != "i" or states.min() < 0 or states.max() >= len(table):
        raise FormatError("its encoder leads to a state that it does not have")
    return encoders.from_table(table, alphabet, int(start))
