"""Every kind of learner, as a function from lessons to models."""

import collections
import functools
import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from submitit.core.utils import UncompletedJobError

import jaxsemiring as js
from jaxsemiring.studies.spec import Counting, Imported, Learner, Network


class Lesson(NamedTuple):
    key: PRNGKeyArray
    corpus: js.Corpus
    machine: js.Automaton
    validation: js.Corpus | None


Fit = Callable[[Sequence[Lesson]], list[Any]]
"""For each lesson, a model that `kl` takes, or the exception that its training raised."""


def attempt(function: Callable, *arguments: Any) -> Any:
    """The result, or the exception: one cell's failure must not end a study of thousands."""
    try:
        return function(*arguments)
    except Exception as error:
        if type(error) is UncompletedJobError:  # Submitit ends a job that is out of time so. No cell has failed.
            raise
        return error


def fitter(learner: Learner, base: Path) -> Fit:
    """Raises if the learner cannot be built, so that no work is done in vain."""
    if isinstance(learner, Network):
        return functools.partial(_train_many, _trainer(learner))
    fit = functools.partial(_count, learner) if isinstance(learner, Counting) else _imported(learner, base)
    return lambda lessons: [attempt(fit, lesson) for lesson in lessons]


def _count(learner: Counting, lesson: Lesson) -> js.Automaton:
    if learner.kind == "unigram":
        return js.fit_unigram(lesson.corpus, learner.smoothing)
    return js.fit_counts(lesson.machine, lesson.corpus, learner.smoothing)


def _trainer(learner: Network) -> Fit:
    from jaxsemiring import neural

    options = learner.model_dump(include={"epochs", "learning_rate", "batch_size"})
    kind = neural.LSTMConfig if learner.kind == "lstm" else neural.TransformerConfig
    config = kind(**learner.model_dump(exclude={"kind", *options}))

    def train(lessons: Sequence[Lesson]) -> list[Any]:
        keys, corpora, _, validation = map(list, zip(*lessons, strict=True))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the loss of models")  # Each such model gets a row that says so.
            held_out = None if validation[0] is None else validation
            models = neural.train_many(jnp.stack(keys), config, corpora, held_out, progress=False, **options)
        return [attempt(model.check) for model in models]

    return train


def _train_many(train: Fit, lessons: Sequence[Lesson]) -> list[Any]:
    """One batch for each alphabet. If a batch raises, its members train alone, so that none fails for a neighbour."""
    batches = collections.defaultdict(list)
    models: dict[int, Any] = {}
    for index, lesson in enumerate(lessons):
        batches[lesson.corpus.alphabet].append(index)
    for batch in batches.values():
        if isinstance(trained := attempt(train, [lessons[index] for index in batch]), Exception):
            trained = [_train_many(train, [lessons[index]])[0] for index in batch] if batch[1:] else [trained]
        models |= dict(zip(batch, trained, strict=True))
    return [models[index] for index in range(len(lessons))]


def _imported(learner: Imported, base: Path) -> Callable[[Lesson], Any]:
    if str(base) not in sys.path:
        sys.path.append(str(base))
    if isinstance(function := attempt(pkgutil.resolve_name, learner.function), Exception):
        advice = 'write "module:function", for a module that is installed or beside the spec'
        raise ValueError(f"cannot import {learner.function} ({type(function).__name__}: {function}); {advice}")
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
