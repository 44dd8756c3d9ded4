"""Allen-Zhu and Li's layered grammar cfg3f, whose strings have hundreds of symbols, beside an earlier release."""

import functools
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Absent, Pair, Row, race
from experiments.benchmarks.processes import CHECKOUT, RELEASE, python, release

SCORE = """
import json, sys, time, numpy as np, jaxsemiring as js
name, grammar, strings, results = sys.argv[1:]
score, grammar, strings = getattr(js, name), js.load(grammar), json.load(open(strings))
# One string from each octave of lengths compiles every size of chart.
score(grammar, js.Corpus.from_strings({len(string).bit_length(): string for string in strings}.values()))
corpus, start = js.Corpus.from_strings(strings), time.process_time()
found = np.asarray(score(grammar, corpus))
print(time.process_time() - start)
np.save(results, found)
"""


def _cfg3f() -> Path:
    path = Path(os.environ.get("JAXSEMIRING_TEST_DATA", ""), "grammars", "cfg3f.pcfg")
    if not path.exists():
        raise Absent("JAXSEMIRING_TEST_DATA names no folder with grammars/cfg3f.pcfg")
    return path.resolve()


def layered_scores() -> Iterator[Row]:
    """The release takes minutes, so each side runs once."""
    path = _cfg3f()
    with release() as old, tempfile.TemporaryDirectory() as folder:
        strings, results = Path(folder, "strings.json"), Path(folder, "results.npy")
        strings.write_text(json.dumps(js.sample(KEY, js.load(path), 100).strings()))
        for name in "log_prob", "next_log_probs":
            seconds, found = [], []
            for tree in CHECKOUT, old:
                seconds.append(float(python(tree, "-c", SCORE, name, *map(str, (path, strings, results))).output))
                found.append(np.load(results))
            np.testing.assert_allclose(*found, rtol=2e-7, atol=1e-12)
            yield Row(f"`{name}` of 100 strings of cfg3f, in CPU time", f"Release {RELEASE}", [Pair(*seconds)], 10)


def layered_total() -> Iterator[Row]:
    grammar, rule = js.load(_cfg3f()), js.Rule("N7", ["3", "2"])
    lengths = np.asarray(js.sample(KEY, grammar, 100).lengths)
    alone = functools.partial(js.sample, KEY, grammar, 100, lengths=lengths)
    both = functools.partial(alone, js.Total(rule, 712))
    corpus = both()
    assert js.occurrences(grammar, rule, corpus).sum() == 712
    np.testing.assert_array_equal([corpus.lengths, alone().lengths], [lengths, lengths])
    yield Row("cfg3f: 100 strings of given lengths, with 712 uses of a rule", "The lengths alone", [race(both, alone)])
