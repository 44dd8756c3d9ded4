"""Chunks as a job array. A job leaves its rows in the folder's inbox, so they outlive the runner that sent it."""

import functools
import shutil
import time
from collections.abc import Generator, Iterable
from pathlib import Path

import jax
import submitit
from submitit.core.utils import FailedJobError

from jaxsemiring.studies.cells import work
from jaxsemiring.studies.folder import Folder, unfinished
from jaxsemiring.studies.rows import Row, read_csv
from jaxsemiring.studies.study import Cell, Study

_MOST_IN_ARRAY = 1000  # Slurm's default MaxArraySize.


def slurm(folder: Path, options: Iterable[str]) -> submitit.Executor:
    """An executor with these options of sbatch, each `name=value` or a bare `name`."""
    if shutil.which("sbatch") is None:
        raise ValueError("there is no sbatch here; run this on a Slurm cluster's login node, or without Slurm")
    pairs = (option.lstrip("-").partition("=") for option in options)
    extra = {name.replace("-", "_"): value if equals else True for name, equals, value in pairs}
    executor = submitit.SlurmExecutor(folder / "slurm")
    own = {"time": 60, "job_name": "jaxsemiring", "array_parallelism": int(extra.pop("array_parallelism", 256))}
    executor.update_parameters(**own, additional_parameters=extra)
    return executor


def results(
    executor: submitit.Executor, study: Study, folder: Folder, chunks: list[list[Cell]]
) -> Generator[list[Row], None, None]:
    """Rows as they come in. The caller must have saved them when it asks for more. Closing cancels what is left."""
    job = functools.partial(_job, study.text, study.path.absolute(), folder.path.absolute(), jax.enable_x64.value)
    jobs: list[submitit.Job] = []
    try:
        for first in range(0, len(chunks), _MOST_IN_ARRAY):
            jobs += executor.map_array(job, chunks[first : first + _MOST_IN_ARRAY])
        waiting = jobs
        while waiting:
            time.sleep(1)
            waiting = [each for each in waiting if not each.done()]
            if delivered := folder.delivered():
                yield [row for path in delivered for row in read_csv(path)]
                for path in delivered:
                    path.unlink()
    except FailedJobError as error:
        raise ValueError(f"the cluster refused the jobs: {error}") from None
    finally:
        for each in jobs:
            if not each.done():
                each.cancel(check=False)
    if left := set(unfinished(study, study.cells(), folder.rows())):
        lost = [each for each, chunk in zip(jobs, chunks, strict=True) if left.intersection(chunk)]
        raise ValueError(
            f"{len(lost):,} of {len(jobs):,} jobs ended without results; see {lost[0].paths.stderr}. The rest are "
            "saved: run the same command again, with more time or memory if that was the cause"
        )


def _job(text: str, path: Path, place: Path, x64: bool, cells: list[Cell]) -> None:
    with jax.enable_x64(x64):
        study, folder = Study(text, path), Folder(place)
        folder.require(study)
        done = folder.rows()  # The jobs of a runner that was killed may have got here first.
        folder.deliver(work(study, unfinished(study, cells, done), done.keys()))
