"""Whole processes, of this checkout or of an earlier release."""

import compileall
import contextlib
import io
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from experiments.benchmarks.measure import Absent

RELEASE = "fa4b4f7"
CHECKOUT = Path(__file__).parents[2]


class Finished(NamedTuple):
    output: str
    cpu_seconds: float


@contextlib.contextmanager
def release() -> Iterator[Path]:
    """A folder that holds the package as it was released."""
    archive = subprocess.run(["git", "archive", RELEASE, "jaxsemiring"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise Absent(f"the history of this checkout does not have {RELEASE}")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        for tree in (folder, CHECKOUT):  # As an installer would, so that neither side is timed parsing its source.
            compileall.compile_dir(Path(tree, "jaxsemiring"), quiet=1)
        yield Path(folder)


def python(tree: Path, *arguments: str, cache: str | None = None) -> Finished:
    """Run Python on the package in a folder. Unless a cache is given, the process starts with an empty one."""
    with tempfile.TemporaryDirectory() as empty:
        # On an accelerator this process must leave room for the others.
        environment = {**os.environ, "XDG_CACHE_HOME": cache or empty, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        before = _children_seconds()
        done = subprocess.run([sys.executable, *arguments], cwd=tree, env=environment, check=True, capture_output=True)
    return Finished(done.stdout.decode(), _children_seconds() - before)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
