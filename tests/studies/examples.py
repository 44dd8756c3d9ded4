"""A study that is small enough to run many times. Every test shares its shapes, and so its compiled programs."""

import pandas as pd

import jaxsemiring as js

SPEC = """\
version = 1
seed = 7
strings = 10
test_strings = 16
counts = [4, 10, 14]
controls = ["ancestral"]

[target]
kind = "symbol"
symbol = "1"

[[machines]]
named = "parity"

[[machines]]
file = "loops.json"

[learners.counts]
[learners.unigram]
"""

# Strings of 0 and 1 in two states. State 0 is visited 8/3 times on average, and state 1 4/3 times.
ARCS = [(0, 0, "0", 0.5), (0, 1, "1", 0.25), (1, 1, "0", 0.5), (1, 0, "1", 0.25)]


def write_spec(folder, text=SPEC):
    js.save(folder / "loops.json", js.Automaton.from_arcs(ARCS, {0: 1.0}, {0: 0.25, 1: 0.25}))
    (path := folder / "study.toml").write_text(text, encoding="utf-8")
    return path


def spec_of_file(name, version=2):
    """Further lines are keys of the file's table."""
    head = f'version = {version}\ncounts = [1]\ntarget.kind = "symbol"\n[learners.unigram]\n'
    return f'{head}[[machines]]\nfile = "{name}"\n'


def assert_same_rows(left, right):
    untimed = [name for name in left if "seconds" not in name]
    pd.testing.assert_frame_equal(*(t[untimed].reset_index(drop=True) for t in (left, right)), check_exact=True)
