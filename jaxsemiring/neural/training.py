"""Training one model, or many side by side."""

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt32

from jaxsemiring.neural.config import Config, checked_layout, require_config
from jaxsemiring.neural.model import Model
from jaxsemiring.neural.packing import Text, longest_string, stacked_texts
from jaxsemiring.neural.schedule import fit_in_chunks, fit_traced
from jaxsemiring.neural.trainer import Job, Trainer
from jaxsemiring.numerics.staging import is_concrete, whole_number
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

Corpora = Corpus | Sequence[Corpus]
_LEARNING_RATE = 1e-3


def train(
    key: PRNGKeyArray,
    config: Config,
    corpus: Corpus,
    validation: Corpus | None = None,
    epochs: int | None = None,
    learning_rate: ArrayLike = _LEARNING_RATE,
    optimizer: optax.GradientTransformation | None = None,
    *,
    batch_size: int = 32,
    width: int | None = None,
    progress: bool = True,
) -> Model:
    """Fit a network to a corpus, every string whole. A loss that is not finite raises, or under a trace sets `failed`.

    Args:
        validation: If given, the model is that of the epoch with the lowest loss on it, and otherwise the last.
        epochs: By default 10, or 4 for the LSTM.
        optimizer: In place of Adam at `learning_rate` on gradients clipped to a norm of 0.25.
        batch_size: The strings in each update.
        width: A bound on the strings' lengths, which a traced call must give.
        progress: Whether to show a bar if standard error is a terminal.
    """
    for each in filter(lambda each: each is not None, (corpus, validation)):
        if not isinstance(each, Corpus):
            raise ValueError(f"train takes a Corpus, not a {type(each).__name__}; see Corpus.from_strings")
        each.require_single("train")
    options = epochs, learning_rate, optimizer, batch_size, width, None, None, progress
    model = _train(_seeds(key, None), config, [corpus], validation, *options)[0]
    return model.check() if is_concrete(model) else model


def train_many(
    key: PRNGKeyArray,
    config: Config,
    corpora: Corpora,
    validation: Corpora | None = None,
    epochs: int | None = None,
    learning_rate: ArrayLike = _LEARNING_RATE,
    optimizer: optax.GradientTransformation | None = None,
    *,
    batch_size: int = 32,
    width: int | None = None,
    mesh: Mesh | None = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> Model:
    """A batch of models, one for each of a batch or a list of corpora over one alphabet.

    Up to rounding, model `i` is `train(jax.random.split(key, len(corpora))[i], config, corpora[i], ...)`. One whose
    loss is not finite has `failed` set and is named in a warning; the others are unharmed.

    Args:
        key: One key, or one for each corpus. So too `validation` and `learning_rate`.
        mesh: Devices to share the models among.
        chunk_size: The models that a device trains side by side. By default one on a CPU, and otherwise all that fit.
    """
    options = epochs, learning_rate, optimizer, batch_size, width, mesh, chunk_size, progress
    if isinstance(corpora, Corpus) and corpora.lengths.ndim == 1:
        raise ValueError("train_many takes a batch or a list of corpora, but this is one corpus; use train")
    if not len(corpora):
        raise ValueError("train_many needs at least one corpus")
    models = _train(_seeds(key, len(corpora)), config, corpora, validation, *options)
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
    learning_rate: Any,
    optimizer: optax.GradientTransformation | None,
    batch_size: int,
    width: int | None,
    mesh: Mesh | None,
    chunk_size: int | None,
    progress: bool,
) -> Model:
    require_config(config)
    epochs = _positive(config.epochs if epochs is None else epochs, "epochs")
    batch_size, chunk_size = _positive(batch_size, "batch_size"), chunk_size and _positive(chunk_size, "chunk_size")
    count, rates = len(seeds), _rates(learning_rate, optimizer, len(seeds))
    if isinstance(validation, Corpus) and validation.lengths.ndim == 1:
        validation = [validation] * count
    if validation is not None and len(validation) != count:
        raise ValueError(f"there are {count} corpora, but {len(validation)} to validate on")

    parts = {"corpus": corpora} | ({} if validation is None else {"validation corpus": validation})
    parts = {name: _checked(part, name) for name, part in parts.items()}
    alphabet = _alphabet(parts["corpus"])
    longest = functools.reduce(np.maximum, (_longest(part, width) for part in parts.values())).tolist()
    trainers = [Trainer(config, checked_layout(config, each), alphabet, batch_size, optimizer) for each in longest]
    text, *rest = (_texts(part, alphabet, max(longest)) for part in parts.values())
    jobs = Job(seeds, text, rest[0] if rest else None, rates)
    if is_concrete(jobs):
        return fit_in_chunks(trainers, jax.device_get(jobs), epochs, mesh, chunk_size, progress)
    return fit_traced(trainers[np.argmax(longest)], jobs, epochs, mesh, chunk_size)


@functools.partial(jax.jit, static_argnums=1)
def _seeds(key: PRNGKeyArray, count: int | None) -> UInt32[Array, "models 2"]:
    """Two words for each model, which unlike a key are an ordinary array."""
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    if key.shape not in ((), (count,)):
        raise ValueError(f"give one key, or one for each corpus, not keys of shape {key.shape}")
    keys = key[None] if count is None else key if key.shape else jax.random.split(key, count)
    return jax.lax.map(lambda key: jax.random.bits(key, (2,), jnp.uint32), keys)


def _positive(value: Any, name: str) -> int:
    if (value := whole_number(value, name)) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return value


def _rates(learning_rate: Any, optimizer: optax.GradientTransformation | None, count: int) -> Any:
    if callable(learning_rate) or np.shape(learning_rate) not in ((), (count,)):
        raise ValueError("learning_rate is a number, or one for each corpus; give a schedule through optimizer=")
    if optimizer is not None and not (is_concrete(learning_rate) and np.all(learning_rate == _LEARNING_RATE)):
        raise ValueError("optimizer= has its own learning rate, so learning_rate= would be ignored; give only one")
    xp: Any = np if is_concrete(learning_rate) else jnp
    rates = xp.broadcast_to(xp.asarray(learning_rate, np.float32), (count,))
    if xp is np and not np.all(rates >= 0):
        raise ValueError(f"learning_rate must not be negative or NaN, but is {learning_rate}")
    return rates


def _checked(corpora: Corpora, name: str) -> Corpora:
    """The corpora as a list, unless they are a traced batch."""
    if isinstance(corpora, Corpus) and is_concrete(corpora):
        batch = jax.device_get(corpora)
        corpora = [jax.tree.map(operator.itemgetter(index), batch) for index in range(len(batch))]
    for index, corpus in enumerate([] if isinstance(corpora, Corpus) else corpora):
        called = f"{name} {index}" if len(corpora) > 1 else f"the {name}"
        if not isinstance(corpus, Corpus) or corpus.lengths.ndim != 1:
            raise ValueError(f"{called} must be one Corpus, not {corpus!r:.60}")
        if is_concrete(corpus.status) and (status := Status(int(jax.device_get(corpus.status)))) != Status.OK:
            raise status.error(f"{called} was never drawn: ")
        if not len(corpus):
            raise ValueError(f"{called} has no strings")
    return corpora


def _alphabet(corpora: Corpora) -> Alphabet:
    first, *others = [corpora] if isinstance(corpora, Corpus) else corpora
    for index, corpus in enumerate(others, 1):
        if corpus.alphabet != first.alphabet:
            raise ValueError(f"corpora 0 and {index} have different alphabets; make all with the same alphabet=")
    return first.alphabet


def _longest(corpora: Corpora, width: int | None) -> np.ndarray:
    if isinstance(corpora, Corpus):
        return np.full(len(corpora), longest_string(corpora, width))
    return np.array([longest_string(corpus, width) for corpus in corpora])


def _texts(corpora: Corpora, alphabet: Alphabet, longest: int) -> Text:
    if isinstance(corpora, Corpus):
        return jax.vmap(lambda corpus: Text.of(corpus, alphabet, longest).roomy())(corpora)
    return stacked_texts([Text.of(corpus, alphabet, longest) for corpus in corpora])
