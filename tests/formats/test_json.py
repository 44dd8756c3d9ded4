import json

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.machines import machine

TYPED = '{"initial": {"0": 1}, "final": {"1": 5e-1}, "arcs": [[0, 1, "é", 0.5], [1, 1, null, 0.25]]}'


def test_a_person_need_type_only_the_arcs_and_ends(file):
    m = js.load(file("\ufeff\r\n " + TYPED.replace(", ", ",\r\n\t")))
    right = machine([(0, 1, "é", 0.5), (1, 1, None, 0.25)], {1: 0.5})
    assert jax.tree.all(jax.tree.map(np.array_equal, m, right))


@pytest.mark.parametrize(
    ("s", "weight"),
    [
        (js.Real(), np.inf),
        (js.Log(), -np.inf),
        (js.Tropical(), 0.1),
        (js.Viterbi(), 0.1),
        (js.Boolean(), False),
        (js.KBest(2), [1.0, np.inf]),
        (js.Product(js.Boolean(), js.Marginal(js.Expectation(), 1, "fft")), (True, ([0.5, 0.0], [-1.0, 0.0]))),
    ],
    ids=repr,
)
def test_every_built_in_semiring_is_kept(tmp_path, s, weight):
    m = machine([(0, 1, "a", weight), (1, 1, None, s.ones())], {1: s.ones()}, {0: s.ones()}, semiring=s)
    js.save(tmp_path / "m.json", m)
    assert json.loads((tmp_path / "m.json").read_text(), parse_constant=pytest.fail)["version"] == 2
    assert jax.tree.all(jax.tree.map(np.array_equal, m, js.load(tmp_path / "m.json")))


def test_a_subclass_is_not_saved_as_its_parent(tmp_path):
    class Real(js.Real):
        pass

    with pytest.raises(ValueError, match="only the built-in semirings"):
        js.save(tmp_path / "m.json", js.Automaton.from_arcs([], {}, {}, semiring=Real()))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("]]}", "],\n]}", "line [12], column .*not JSON"),
        ('{"initial"', '{"version": 3, "initial"', "version 3 .*upgrade"),
        ('"final"', '"finals"', 'keys are .*"finals"'),
        ('"final"', '"initial"', "'initial' is there twice"),
        ('"final": {"1": 5e-1}, ', "", '"final" must be there'),
        ('"1": 5e-1', '"1": 0.5, "01": 0.1', 'whole number, unlike "01"'),
        ("[0, 1,", "[0, true,", "arc 0 should be"),
        ("[0, 1,", "[0, -1,", "whole numbers from 0"),
        ("null", "7", "arc 1 should be"),
        ("0.25", '"0.25"', 'a weight is a number.*"0.25"'),
        ("0.25", "-0.25", "arc 1 is NaN, negative"),
        ("0.25", "NaN", "arc 1 is NaN"),
        ("0.25", "9" * 400, "too large"),
        ("0.25", "[" * 100_000, "recursion"),
        ('{"initial"', '{"alphabet": ["a"], "initial"', "unknown symbol 'é'"),
        ('{"initial"', '{"semiring": "real", "initial"', "one of Real, Log"),
        ('{"initial"', '{"semiring": "Boolean", "initial"', "true or false"),
        ('{"initial"', '{"semiring": "Marginal", "initial"', "takes base, order"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_machine_names_the_cause(file, old, new, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load(file(TYPED.replace(old, new)))


def test_options_that_would_be_ignored_are_refused(file):
    with pytest.raises(js.FormatError, match="not AT&T text"):
        js.load(file(TYPED), weights="score")


@pytest.mark.parametrize("comment", ["// A machine\n", "# A\r\n# machine\r\n", "\ufeff/* A\nmachine */ "])
def test_a_comment_gets_an_error_about_json(file, comment):
    with pytest.raises(js.FormatError, match="line 1, column 1: JSON has no comments"):
        js.load(file(comment + '{"initial": {}, "final": {}, "arcs": []}'))


def test_a_malformed_file_gets_the_error_of_the_format_that_it_is_named_for(file):
    with pytest.raises(js.FormatError, match="this is not JSON"):
        js.load(file('machine = {"initial": {}}', "m.json"))
    with pytest.raises(js.FormatError, match="not a heading"):
        js.load(file("Problem 7\nI: (state)", "7.pautomac_model.txt"))
    with pytest.raises(js.FormatError, match="written but not read"):
        js.load(file("digraph {}", "m.dot"))
