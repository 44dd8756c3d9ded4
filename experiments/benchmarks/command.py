"""What a user waits for: whole processes, with an empty cache or a full one."""

import compileall
import tempfile
from collections.abc import Iterator

from experiments.benchmarks.measure import Pair, Row, race
from experiments.benchmarks.processes import CHECKOUT, RELEASE, python, release

SAMPLE = "-m", "jaxsemiring", "sample", "parity", "--symbol", "1"
DRAWS = """
import jax, jaxsemiring as js
for states in {sizes}:
    machine = js.random_pdfa(jax.random.key(0), states)
    for total in {totals}:
        corpus = js.sample(jax.random.key(1), machine, 500, js.Total(js.Symbol("a"), total))
        assert (jax.device_get(corpus.symbols) == 0).sum() == total
"""
# The examples are run but not compared, since releases draw different corpora.
TUTORIAL = f"""
import doctest, pathlib
names = {{}}
for example in doctest.DocTestParser().get_examples(pathlib.Path({str(CHECKOUT / "docs/tutorial.md")!r}).read_text()):
    exec(example.source, names)
"""


def repeated_command() -> Iterator[Row]:
    compileall.compile_dir(CHECKOUT / "jaxsemiring", quiet=1)
    with tempfile.TemporaryDirectory() as cache:

        def sample() -> str:
            return python(CHECKOUT, *SAMPLE, "--strings", "500", "--count", "1000", cache=cache).output

        def trivial() -> str:
            return python(CHECKOUT, "-c", "import jax; print(jax.jit(lambda x: x + 1)(1))").output

        first = sample()
        assert (len(first.splitlines()), first.count("1"), sample(), trivial()) == (500, 1000, first, "2\n")
        pair = race(sample, trivial, turns=7)
    yield Row("A repeated `jaxsemiring sample parity ...`", "Python and one trivial `jit`", [pair], within=2.2)


def _from_cold(job: str, target: float, *arguments: str, turns: int = 1) -> Iterator[Row]:
    with release() as old:
        pairs = [Pair(*(python(tree, *arguments).cpu_seconds for tree in (CHECKOUT, old))) for _ in range(turns)]
    yield Row(f"{job}, with an empty cache, in CPU time", f"Release {RELEASE}", pairs, faster=target)


def first_command() -> Iterator[Row]:
    return _from_cold("The README's first command", 1.5, *SAMPLE, "--strings", "5", "--count", "21", turns=2)


def first_sample() -> Iterator[Row]:
    return _from_cold("A first `sample` on 100 states", 1.5, "-c", DRAWS.format(sizes=[100], totals=[100]), turns=2)


def first_sweep() -> Iterator[Row]:
    draws = DRAWS.format(sizes=[6, 25, 90], totals=[0, 10, 100, 600, 2500])
    return _from_cold("Machines of 6, 25 and 90 states, at five totals from 0 to 2,500", 1, "-c", draws)


def first_tutorial() -> Iterator[Row]:
    return _from_cold("The tutorial", 1, "-c", TUTORIAL)
