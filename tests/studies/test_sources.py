"""Studies of grammars and of back-off machines."""

import re

import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import studies
from jaxsemiring.studies import corpora
from jaxsemiring.studies.findings import Findings
from jaxsemiring.studies.spec import Target
from jaxsemiring.studies.study import Study
from jaxsemiring.studies.targets import targeted

BINARY = [("S", ["S", "S"], 0.4), ("S", ["a"], 0.6)]
# Each of a and b comes with probability 1/4, and the stop with 1/2, but b only by backing off.
BACKING_OFF = [(0, 0, "a", 0.25), (0, 1, js.BACKOFF, 0.5), (1, 0, "a", 0.5), (1, 0, "b", 0.5)]
SOURCES = {
    "binary": lambda: js.Grammar.from_rules(BINARY),
    "critical": lambda: js.Grammar.from_rules([("S", ["S", "S"], 0.5), ("S", ["a"], 0.5)]),
    "backoff": lambda: js.Automaton.from_arcs(BACKING_OFF, {0: 1.0}, {0: 0.5}),
    "transducer": lambda: js.Transducer.from_arcs([(0, 0, "a", "x", 0.5)], {0: 1.0}, {0: 0.5}),
}


def spec_of(folder, source, target, learner="unigram"):
    js.save(folder / "source.json", SOURCES[source]())
    (path := folder / "study.toml").write_text(
        f"version = 2\nstrings = 20\ntest_strings = 20\ncounts = [0, 30]\ntarget = {{ {target} }}\n"
        f'[[machines]]\nfile = "source.json"\n[learners.{learner}]\n'
    )
    return path


def test_a_study_of_a_rule(tmp_path):
    spec = spec_of(tmp_path, "binary", 'kind = "rule", rule = ["S", ["S", "S"]]', "counts")
    results = studies.run(spec, tmp_path / "out", progress=False)
    assert results.tokens.tolist() == [20, 50]  # Each use of the rule adds a leaf.
    np.testing.assert_allclose(results[["frequency", "expected_length"]], [[2, 3]] * 2, rtol=1e-6)
    assert results.log_evidence[0] == pytest.approx(20 * np.log(0.6), abs=1e-4)
    assert results.kl[1] < 0.01 < results.kl[0]  # 30 of 80 expansions is near the true share of 0.4.

    study = Study.read(spec)
    (drawn,) = corpora.draw(study, study.cells()[1:])
    assert results.largest_share[1] == pytest.approx((drawn.corpus.lengths.max() - 1) / 30)
    assert np.isnan(results.largest_share[0])
    warnings = Findings(results.assign(largest_share=0.9), {"counts": {"kind": "counts"}}, None).warnings()
    assert any(each.startswith("At a count of 30, one string holds 90%") for each in warnings)


def test_a_drawn_target_of_a_grammar_is_one_that_can_occur():
    grammar = js.Grammar.from_rules([*BINARY, ("S", ["X"], 0.0), ("X", ["b"], 1.0)])
    right = {
        "symbol": {"Symbol('a')"},
        "nonterminal": {"Nonterminal('S')"},
        "rule": {"Rule('S', ['S', 'S'])", "Rule('S', ['a'])"},
    }
    for kind, events in right.items():
        assert {repr(targeted(grammar, Target(kind=kind), draw)[0]) for draw in range(4)} == events


def test_a_study_honours_back_off_arcs(tmp_path):
    spec = spec_of(tmp_path, "backoff", 'kind = "symbol", symbol = "b"')
    results = studies.run(spec, tmp_path / "out", progress=False)
    np.testing.assert_allclose(results[["frequency", "expected_length"]], [[0.5, 1]] * 2, rtol=1e-6)
    assert results.log_evidence[0] == pytest.approx(20 * np.log(2 / 3), abs=1e-4)
    assert results.divergence[1] < results.divergence[0]


def test_random_grammars_are_named_and_differ(tmp_path):
    spec = spec_of(tmp_path, "binary", 'kind = "nonterminal"')
    spec.write_text(spec.read_text().replace('file = "source.json"', "random_grammars = 2\nnum_nonterminals = 3"))
    grammars = studies.machines(spec)
    assert list(grammars) == ["grammar-0", "grammar-1"]
    assert grammars["grammar-0"].rules != grammars["grammar-1"].rules


@pytest.mark.parametrize(
    ("source", "target", "learner", "message"),
    [
        ("binary", 'kind = "state"', "unigram", "a grammar has no state to count"),
        ("binary", 'kind = "rule", rule = ["S", ["a", "a"]]', "unigram", "occurs in no string"),
        ("critical", 'kind = "symbol"', "unigram", "the grammar is critical"),
        ("backoff", 'kind = "rule"', "unigram", "a machine has no rule to count"),
        ("backoff", 'kind = "state"', "unigram", "is split by symbols, not by states"),
        ("backoff", 'kind = "symbol"', "counts", "learners.counts cannot count the arcs of a back-off machine"),
        ("transducer", 'kind = "symbol"', "unigram", "it is a transducer"),
    ],
)
def test_what_does_not_fit_is_named_before_any_work(tmp_path, source, target, learner, message):
    with pytest.raises(ValueError, match=rf"machines\[0\]: .*{re.escape(message)}"):
        Study.read(spec_of(tmp_path, source, target, learner))
