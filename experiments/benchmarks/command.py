"""A whole command, beside the least that any JAX program costs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from experiments.benchmarks.measure import Row, race


def repeated_command() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        # On an accelerator this process must leave room for the others.
        environment = {**os.environ, "XDG_CACHE_HOME": cache, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)

        def python(*arguments: str) -> str:
            command = [sys.executable, *arguments]
            return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout

        def sample() -> str:
            return python(
                "-m", "jaxsemiring", "sample", "parity", "--strings", "500", "--symbol", "1", "--count", "1000"
            )

        def trivial() -> str:
            return python("-c", "import jax; print(jax.jit(lambda x: x + 1)(1))")

        first = sample()
        assert (len(first.splitlines()), first.count("1"), sample(), trivial()) == (500, 1000, first, "2\n")
        pair = race(sample, trivial, turns=5)
    yield Row("A repeated `jaxsemiring sample parity ...`", "Python and one trivial `jit`", [pair], within=5)
