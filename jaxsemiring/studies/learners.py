"""Every kind of learner, as a function from lessons to models."""

import dataclasses
import functools
import hashlib
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

import jaxsemiring as js
from jaxsemiring import neural
from jaxsemiring.neural.config import require_config
from jaxsemiring.neural.defaults import PATIENCE
from jaxsemiring.neural.storage import BUILT_IN
from jaxsemiring.studies.attempts import attempt, in_batches
from jaxsemiring.studies.parsing import nearest_key
from jaxsemiring.studies.settings import Counting, Learner, Network, NGram, OwnFunction, OwnNetwork, Training
from jaxsemiring.studies.targets import Language


class Lesson(NamedTuple):
    key: PRNGKeyArray
    corpus: js.Corpus
    machine: Language | None
    """None if the source is a text."""
    validation: js.Corpus | None


class Fitted(NamedTuple):
    model: Any
    """Anything that `kl` takes."""
    record: dict[str, Any]
    """The columns that tell how its training went."""


Fit = Callable[[Sequence[Lesson]], list[Fitted | Exception]]
"""For each lesson a model, or the exception that its training raised."""


def fitter(learner: Learner, base: Path) -> Fit:
    """Raises if the learner cannot be built, so that no work is done in vain."""
    if isinstance(learner, Network):
        train = _trainer(learner, config_of(learner, base))
        return functools.partial(in_batches, train, batch_of=lambda each: (each.corpus.alphabet, len(each.corpus)))
    fit = _own_function(learner, base) if isinstance(learner, OwnFunction) else functools.partial(_count, learner)
    return lambda lessons: [attempt(lambda lesson: _fitted(fit(lesson), PATIENCE), lesson) for lesson in lessons]


def validates(learner: Learner) -> bool:
    """Whether it may read a validation corpus."""
    return isinstance(learner, Network | OwnFunction)


def _count(learner: Counting | NGram, lesson: Lesson) -> Language:
    if isinstance(learner, NGram):
        return js.fit_ngram(lesson.corpus, **learner.model_dump(exclude={"kind"}))
    if learner.kind == "unigram":
        return js.fit_unigram(lesson.corpus, learner.smoothing)
    return js.fit_counts(lesson.machine, lesson.corpus, learner.smoothing)  # type: ignore[type-var, return-value]


def config_of(learner: Network, base: Path) -> neural.Config:
    fields = learner.model_dump(exclude={"kind", "config", *Training.model_fields})
    if not isinstance(learner, OwnNetwork):
        return BUILT_IN[learner.kind](**fields)
    kind = _imported(learner.config, "Class", base)
    if not (isinstance(kind, type) and issubclass(kind, neural.Config)):
        raise ValueError(f"{learner.config} is not a subclass of neural.Config")
    keys = [field.name for field in dataclasses.fields(kind) if field.init]
    for key in (key for key in fields if key not in keys):
        raise ValueError(f"{key} is not a key; {nearest_key(key, [*keys, *Training.model_fields])}")
    for key in (key for key in keys if key in Training.model_fields):
        raise ValueError(f"{key} is both a field of {learner.config} and a setting of training; rename the field")
    try:
        config = kind(**{key: _hashable(value) for key, value in fields.items()})
        hash(config)
    except TypeError as error:
        raise ValueError(f"cannot make {learner.config}: {error}") from None
    require_config(config)
    return config


def _hashable(value: Any) -> Any:
    """A config is a static argument of its programs."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _trainer(learner: Network, config: neural.Config) -> Fit:
    options = learner.model_dump(include=set(Training.model_fields))

    def train(lessons: Sequence[Lesson]) -> list[Fitted | Exception]:
        keys, corpora, _, validation = map(list, zip(*lessons, strict=True))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the loss of models")  # Each such model gets a row that says so.
            held_out = None if validation[0] is None else validation
            models = neural.train_many(jnp.stack(keys), config, corpora, held_out, progress=False, **options)
        return [attempt(_fitted, model, learner.patience or PATIENCE) for model in models]

    return train


def _fitted(model: Any, patience: int) -> Fitted:
    is_trained = isinstance(model, neural.Model) and int(model.check().epoch) > 0
    return Fitted(model, _record(model, patience) if is_trained else {})


def _record(model: neural.Model, patience: int) -> dict[str, Any]:
    """A network has converged if it stopped by itself, or if `patience` epochs followed the one that was kept."""
    kept, training = int(model.epoch), np.asarray(model.losses)
    epochs_run = int(np.sum(~np.isnan(training)))
    record: dict[str, Any] = {"epoch": kept}
    if model.validation_losses is not None:
        record["converged"] = epochs_run < len(training) or epochs_run - kept >= patience
    for name, losses in {"train": training, "validation": model.validation_losses}.items():
        if losses is not None:
            losses = np.asarray(losses)
            record |= {f"{name}_loss": losses[kept - 1], f"{name}_curve": _curve(losses, kept, epochs_run)}
    return record


def _curve(losses: np.ndarray, kept: int, epochs_run: int) -> dict[int, float]:
    """The losses of about four epochs per doubling, which is enough for a logarithmic axis and keeps a row short."""
    spaced = np.round(2 ** np.arange(0, np.log2(epochs_run), 0.25)).astype(int).tolist()
    return {epoch: float(losses[epoch - 1]) for epoch in sorted({*spaced, kept, epochs_run})}


def code_digest(learner: OwnFunction | OwnNetwork) -> str:
    """Of the module that defines what `fitter` has imported, or "" if that has no source."""
    module = inspect.getmodule(
        pkgutil.resolve_name(learner.function if isinstance(learner, OwnFunction) else learner.config)
    )
    try:
        return hashlib.sha256(inspect.getsource(module).encode()).hexdigest()  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""


def _imported(name: str, what: str, base: Path) -> Any:
    if str(base) not in sys.path:
        sys.path.append(str(base))
    if isinstance(found := attempt(pkgutil.resolve_name, name), Exception):
        advice = f'write "module:{what}", for a module that is installed or beside the spec'
        raise ValueError(f"cannot import {name} ({type(found).__name__}: {found}); {advice}")
    return found


def _own_function(learner: OwnFunction, base: Path) -> Callable[[Lesson], Any]:
    function = _imported(learner.function, "function", base)
    try:
        signature = inspect.signature(function)
        wanted = [name for name in ("machine", "validation") if name in signature.parameters]
        signature.bind("key", "corpus", **dict.fromkeys(wanted), **learner.options)
    except TypeError as error:
        raise ValueError(f"cannot call {learner.function}(key, corpus, **options): {error}") from None

    def fit(lesson: Lesson) -> Any:
        return function(
            lesson.key, lesson.corpus, **{name: getattr(lesson, name) for name in wanted}, **learner.options
        )

    return fit
