"""What a study will cost, from a short real trial."""

import contextlib
import dataclasses
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsemiring as js
from jaxsemiring.formats.lines import PathLike
from jaxsemiring.studies.cells import Drawn, draw, evaluate
from jaxsemiring.studies.learners import fitter
from jaxsemiring.studies.spec import Network
from jaxsemiring.studies.study import Study

_MACHINES = 6
_TEST_STRINGS = 500


@dataclasses.dataclass(frozen=True)
class Plan:
    """The size of a study, and estimates for one process on this computer."""

    machines: int
    corpora: int
    models: int
    seconds: dict[str, float]
    """For sampling, for each learner's training and evaluation, and for the compiling that the trial met."""
    memory: int
    """The trial's peak in bytes, on the device if it reports that and otherwise in the process. 0 if unknown."""

    def __str__(self) -> str:
        lines = [f"{self.models:,} models, on {self.corpora:,} corpora from {self.machines:,} machines"]
        parts = [*self.seconds.items(), ("in all", sum(self.seconds.values()))]
        width = max(len(name) for name, _ in parts)
        lines += [f"  {name:<{width}}  {_duration(seconds)}" for name, seconds in parts]
        return "\n".join(lines + [f"memory: at least {self.memory / 2**30:.1f} GiB"] * bool(self.memory))


def plan(spec: PathLike) -> Plan:
    """Check a spec and estimate its cost. A learner that fails in the trial raises.

    The trial samples every corpus of a few machines. Each learner then takes the one of most typical size, a network
    for one epoch, and the time is scaled by tokens. Everything runs twice, to tell compiling from work.
    """
    study = Study.read(spec)
    cells, names = study.cells(), list(study.tables)
    tried = {names[index] for index in np.linspace(0, len(names) - 1, _MACHINES).astype(int)}
    scale, errors = len(names) / len(tried), []

    def sample() -> list[Drawn]:
        study.subject.cache_clear()
        drawn = []
        for cell in filter(lambda cell: cell.machine in tried, cells):
            try:
                drawn.append(draw(study, cell, {}))
            except ValueError as error:
                errors.append(error)
        return drawn

    drawn, sampling, compiling = _twice(sample)
    if not drawn:
        raise type(errors[0])(f"no corpus of the trial could be drawn: {errors[0]}")
    seconds = {"sampling": scale * sampling}
    sizes, tests = np.array([(_tokens(each.corpus), _tokens(each.subject.test)) for each in drawn]).T
    typical = drawn[np.abs(sizes - sizes.mean()).argmin()]
    for name, learner in study.spec.learners.items():
        subject, epochs = typical.subject, 1
        if isinstance(learner, Network):
            learner, epochs = learner.model_copy(update={"epochs": 1}), learner.epochs
            size = min(_TEST_STRINGS, len(subject.test))
            subject = subject._replace(test=js.sample(study.key("trial"), subject.machine, size))
        fit, lesson = fitter(learner, study.path.absolute().parent), typical.lesson(study, name)
        (model,), training, first = _twice(fit, [lesson])
        if isinstance(model, Exception):
            raise ValueError(f"learners.{name} failed in the trial: {type(model).__name__}: {model}") from model
        _, evaluating, second = _twice(evaluate, subject, model)
        work = training * epochs * sizes.sum() / _tokens(typical.corpus) + evaluating * tests.sum() / _tokens(
            subject.test
        )
        seconds[f"learner {name}"], compiling = float(scale * work), compiling + first + second
    seconds["compiling, at least"] = compiling
    return Plan(len(names), len(cells), len(cells) * len(study.fits), seconds, _peak_memory())


def _tokens(corpus: js.Corpus) -> int:
    return int(corpus.lengths.sum()) + len(corpus)


def _twice(function: Callable, *arguments: Any) -> tuple[Any, float, float]:
    """The result, the seconds of a second call, and how much longer the first took."""
    times = [time.perf_counter()]
    for _ in range(2):
        result = jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter())
    first, second = np.diff(times).tolist()
    return result, second, max(first - second, 0)


def _peak_memory() -> int:
    if "peak_bytes_in_use" in (statistics := jax.local_devices()[0].memory_stats() or {}):
        return statistics["peak_bytes_in_use"]
    # On Linux, ru_maxrss begins at the peak of the process that started this one, which may be a large notebook.
    if (status := Path("/proc/self/status")).exists() and (peak := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return 1024 * int(peak[1])
    with contextlib.suppress(ImportError):  # Windows has no such module.
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return 0


def _duration(seconds: float) -> str:
    """
    >>> _duration(42.4), _duration(600), _duration(9000)
    ('42 s', '10 min', '2.5 h')
    """
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )
