"""Training one model, or many side by side."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt32

from jaxsemiring.neural import defaults
from jaxsemiring.neural.causality import require_causal
from jaxsemiring.neural.config import Config, Params, checked_layout, require_config
from jaxsemiring.neural.model import Model
from jaxsemiring.neural.packing import examples_of
from jaxsemiring.neural.schedule import fit_in_chunks, fit_traced
from jaxsemiring.neural.trainer import Job, Trainer
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import EPOCHS
from jaxsemiring.numerics.staging import is_concrete, numpy_for, on_host, static_count
from jaxsemiring.status import Status
from jaxsemiring.strings.corpus import Corpus, width_of

Corpora = Corpus | Sequence[Corpus]


def train(
    key: PRNGKeyArray,
    config: Config,
    corpus: Corpus,
    validation: Corpus | None = None,
    epochs: int | None = None,
    learning_rate: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    *,
    batch_size: int = defaults.BATCH_SIZE,
    patience: int | None = None,
    weight_decay: ArrayLike | None = None,
    checkpoints: Iterable[int] = (),
    init: Model | None = None,
    width: int | None = None,
    progress: bool = True,
) -> Model:
    """Fit a network to a corpus, reading every string whole. No string is set aside.

    Unless `epochs` is given, it trains until the validation loss has not fallen for 8 epochs, or for 200 at most.
    Without a validation corpus it then runs a fixed course: 12 epochs, in which the learning rate falls in a line to 0.

    Args:
        key: A JAX random key. It decides the first parameters, the order of the strings and the dropout.
        config: The network, such as `LSTMConfig()`.
        corpus: The training strings. Their alphabet becomes the model's, unless `init` is given.
        validation: If given, the model is that of the epoch with the lowest loss on it, and otherwise the last.
        epochs: The passes over the corpus, or with `patience` the most. The learning rate is then constant.
        learning_rate: That of Adam, by default 0.01. Adam gets gradients that are clipped to a norm of 0.25.
        optimizer: One of Optax's, in place of Adam and the clipping.
        batch_size: The strings in each update.
        patience: Stop when this many epochs in a row have not lowered the validation loss. The losses of the epochs
            that were not run are NaN.
        weight_decay: Each update also shrinks every parameter by this times the learning rate, as in AdamW
            (Loshchilov and Hutter, 2019). By default 0.2.
        checkpoints: The epochs after which to keep the parameters, for `model.at`. Epoch 0 is before any update.
        init: A model of the same config to start from. The result has its alphabet, to which the corpus is matched by
            name. The optimizer, the count of epochs and the record of losses start afresh.
        width: A bound on the strings' lengths, which a traced call must give.
        progress: Whether to show a bar if standard error is a terminal.

    Returns:
        The model, with the losses of its training.

    Raises:
        ValueError: An argument is out of range, a network of your own sees what it is to predict, or a loss was not
            finite. Under a trace the last sets `failed` instead.
    """
    options = epochs, learning_rate, optimizer, batch_size, patience, weight_decay, checkpoints, init, width, progress
    model = _train(_seeds(key, None), config, [corpus], None if validation is None else [validation], *options)[0]
    return model.check() if is_concrete(model) else model


def train_many(
    key: PRNGKeyArray,
    config: Config,
    corpora: Corpora,
    validation: Corpora | None = None,
    epochs: int | None = None,
    learning_rate: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    *,
    batch_size: int = defaults.BATCH_SIZE,
    patience: int | None = None,
    weight_decay: ArrayLike | None = None,
    checkpoints: Iterable[int] = (),
    init: Model | None = None,
    width: int | None = None,
    mesh: Mesh | None = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> Model:
    """Fit a network to each of many corpora.

    Up to rounding, model `i` is `train(jax.random.split(key, len(corpora))[i], config, corpora[i], ...)`.

    Args:
        key: One key, or one for each corpus.
        config: The network, which is the same for all.
        corpora: A list or a batch of corpora over one alphabet.
        validation: One corpus, or one for each.
        epochs: As in `train`.
        learning_rate: One number, or one for each corpus.
        optimizer: As in `train`.
        batch_size: As in `train`.
        patience: As in `train`. Each model stops by itself, and on a CPU then takes no more time.
        weight_decay: One number, or one for each corpus.
        checkpoints: As in `train`.
        init: One model, or a batch with one for each corpus.
        width: As in `train`.
        mesh: Devices to share the models among.
        chunk_size: The models that a device trains side by side. By default one on a CPU, and otherwise all that fit.
        progress: As in `train`.

    Returns:
        A `Model` with a leading axis. One whose loss is not finite has `failed` set and is named in a warning; the
        others are unharmed.

    Raises:
        ValueError: An argument is out of range, or the corpora do not fit together.
    """
    if isinstance(corpora, Corpus) and corpora.lengths.ndim == 1:
        raise ValueError("train_many takes a batch or a list of corpora, but this is one corpus; use train")
    if not len(corpora):
        raise ValueError("train_many needs at least one corpus")
    options = epochs, learning_rate, optimizer, batch_size, patience, weight_decay, checkpoints, init, width, progress
    models = _train(_seeds(key, len(corpora)), config, corpora, validation, *options, mesh, chunk_size)
    if is_concrete(models) and (failed := np.flatnonzero(jax.device_get(models.failed)).tolist()):
        message = f"the loss of models {failed} became NaN or infinite; models.failed marks them"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return models


def _train(
    seeds: UInt32[Array, "models 2"],
    config: Config,
    corpora: Corpora,
    validation: Corpora | None,
    epochs: int | None,
    learning_rate: ArrayLike | None,
    optimizer: optax.GradientTransformation | None,
    batch_size: int,
    patience: int | None,
    weight_decay: ArrayLike | None,
    checkpoints: Iterable[int],
    init: Model | None,
    width: int | None,
    progress: bool,
    mesh: Mesh | None = None,
    chunk_size: int | None = None,
) -> Model:
    require_config(config)
    count = len(seeds)
    epochs, patience, annealing = _course(epochs, patience, validation is not None)
    batch_size = static_count(batch_size, "batch_size", 1)
    chunk_size = chunk_size and static_count(chunk_size, "chunk_size", 1)
    rates = _of_adam("learning_rate", learning_rate, defaults.LEARNING_RATE, optimizer, count)
    decays = _of_adam("weight_decay", weight_decay, defaults.WEIGHT_DECAY, optimizer, count)
    checkpoints, first_params = _checkpoints(checkpoints, epochs), _first_params(init, config, count)
    if isinstance(validation, Corpus) and validation.lengths.ndim == 1:
        validation = [validation] * count
    if validation is not None and len(validation) != count:
        raise ValueError(f"there are {count} corpora, but {len(validation)} to validate on")

    members = _checked(corpora, "corpus")
    held_out = [] if validation is None else _checked(validation, "validation corpus")
    alphabet = (members[0] if init is None else init).alphabet
    for index, corpus in enumerate(members):
        if corpus.alphabet != members[0].alphabet:
            raise ValueError(f"corpora 0 and {index} have different alphabets; make all with the same alphabet=")
    require_causal(config, len(alphabet) + 1)
    widths = [[width_of(corpus, width) for corpus in part] for part in (members, held_out or members)]
    longest = np.maximum(widths[0], widths[1]).tolist()
    shared = alphabet, batch_size, optimizer, EPOCHS(epochs)
    trainers = [Trainer(config, checked_layout(config, each), *shared) for each in longest]
    text, validating = (examples_of(part, alphabet, max(longest)) if part else None for part in (members, held_out))
    course = np.int32(epochs), np.int32(patience), np.float32(annealing), np.array(checkpoints, np.int32)
    jobs = Job._make([seeds, text, validating, rates, decays, *_for_each(course, count), first_params])
    if is_concrete(jobs):
        models = fit_in_chunks(trainers, jax.device_get(jobs), epochs, mesh, chunk_size, progress)
    else:
        models = fit_traced(trainers[np.argmax(longest)], jobs, mesh, chunk_size)
    record = {"losses": models.losses, "validation_losses": models.validation_losses}
    record = jax.tree.map(lambda losses: losses[:, :epochs], record)
    return jax.device_put(dataclasses.replace(models, checkpoints=checkpoints, **record))


@program(light=True, static_argnums=1)
def _seeds(key: PRNGKeyArray, count: int | None) -> UInt32[Array, "models 2"]:
    """Two words for each model, which unlike a key are an ordinary array."""
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    if key.shape not in ((), (count,)):
        raise ValueError(f"give one key, or one for each corpus, not keys of shape {key.shape}")
    keys = key[None] if count is None else key if key.shape else jax.random.split(key, count)
    return jax.lax.map(lambda key: jax.random.bits(key, (2,), jnp.uint32), keys)


def _course(epochs: int | None, patience: int | None, is_validated: bool) -> tuple[int, int, float]:
    """The `epochs`, `patience` and `annealing` of a job. A patience as long as the training never ends it."""
    if patience is not None and not is_validated:
        raise ValueError("patience= counts epochs without a lower validation loss, so it needs a validation corpus")
    if epochs is None and not is_validated:
        return defaults.COURSE_EPOCHS, defaults.COURSE_EPOCHS, 1 / defaults.COURSE_EPOCHS
    most = defaults.MOST_EPOCHS if epochs is None else static_count(epochs, "epochs", 1)
    usual = defaults.PATIENCE if epochs is None else most
    return most, usual if patience is None else min(static_count(patience, "patience", 1), most), 0


def _checkpoints(given: Iterable[int], epochs: int) -> tuple[int, ...]:
    if not np.iterable(given):
        raise ValueError(f"checkpoints is a list of epochs, such as [1, 4, 16], not {given!r:.40}")
    checkpoints = tuple(sorted({static_count(epoch, "a checkpoint", 0) for epoch in given}))
    if checkpoints and checkpoints[-1] > epochs:
        raise ValueError(f"there is a checkpoint at epoch {checkpoints[-1]}, but only {epochs} are run; raise epochs=")
    return checkpoints


def _first_params(init: Model | None, config: Config, count: int) -> Params | None:
    """Those of `init`, for each model. A member of a batch that had failed is NaN, and so fails again."""
    if init is None:
        return None
    if not isinstance(init, Model):
        raise ValueError(f"init must be a neural.Model, as from train or load, not {init!r:.60}")
    if init.config != config:
        raise ValueError(f"init is a model of {init.config}, not of {config}; pass init.config as the config")
    if init.failed.shape == (count,):
        return init.params
    if init.failed.ndim:
        raise ValueError(f"init is a batch of {len(init)}; give one model, or one for each corpus")
    return _for_each(on_host((init.check() if is_concrete(init) else init).params), count)


def _for_each(tree: Any, count: int) -> Any:
    """The same arrays for each of so many models."""
    return jax.tree.map(lambda leaf: numpy_for(leaf).broadcast_to(leaf, (count, *leaf.shape)), tree)


def _of_adam(name: str, given: ArrayLike | None, default: float, optimizer: Any, count: int) -> Any:
    """A setting of the built-in optimizer, as a number for each model."""
    value: Any = default if given is None else given
    if callable(value) or np.shape(value) not in ((), (count,)):
        raise ValueError(f"{name} is a number, or one for each corpus; give a schedule through optimizer=")
    if optimizer is not None and given is not None:
        raise ValueError(f"optimizer= has its own {name.replace('_', ' ')}, so {name}= would be ignored; give only one")
    xp = numpy_for(value)
    each = xp.broadcast_to(xp.asarray(value, np.float32), (count,))
    if xp is np and not np.all(each >= 0):
        raise ValueError(f"{name} must not be negative or NaN, but is {value}")
    return each


def _checked(corpora: Corpora, name: str) -> list[Corpus]:
    """The corpora as a list, in which a traced batch is one item."""
    if isinstance(corpora, Corpus):
        if not is_concrete(corpora):
            return [corpora]
        corpora = list(jax.device_get(corpora))
    for index, corpus in enumerate(corpora):
        called = f"{name} {index}" if len(corpora) > 1 else f"the {name}"
        if not isinstance(corpus, Corpus):
            raise ValueError(f"training takes a Corpus, but {called} is {corpus!r:.60}; see Corpus.from_strings")
        corpus.require_single("training one model")
        if is_concrete(corpus.status) and (status := Status(int(jax.device_get(corpus.status)))) != Status.OK:
            raise status.error(f"{called} was never drawn: ")
        if not len(corpus):
            raise ValueError(f"{called} has no strings")
    return list(corpora)
