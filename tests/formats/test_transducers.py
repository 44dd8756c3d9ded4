"""Transducers in JSON, AT&T text and drawings."""

import json

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.transducers import reference as ref

ARCS = [(0, 1, "a", "x y", 0.5), (1, 1, None, "b:c", 0.25), (1, 0, "a", None, 1.0)]
TYPED = '{"initial": {"0": 1}, "final": {"1": 1}, "arcs": ' + json.dumps(ARCS) + "}"


@pytest.fixture
def machine():
    return js.Transducer.from_arcs(ARCS, {0: 1.0}, {1: 1.0})


def assert_equal(first, second):
    assert jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_json_keeps_a_transducer_exactly_and_can_give_one_side(tmp_path, file, machine):
    assert_equal(js.load(file(TYPED)), machine)
    for each in (machine, js.Transducer.from_arcs([], {}, {}, output_alphabet="zy")):
        js.save(tmp_path / "t.json", each)
        assert json.loads((tmp_path / "t.json").read_text())["version"] == 2
        assert_equal(js.load(tmp_path / "t.json"), each)
        assert_equal(js.load(tmp_path / "t.json", side="both"), each)
        assert_equal(js.load(tmp_path / "t.json", side="output"), js.project(each, "output"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('null, "b:c"', "null", r'arc 1 should be \[from, to, "input"'),
        ('"b:c"', "7", "arc 1 should be"),
        ("[1, 1, null", '[1, 1, {"backoff": true}', "arc 1 should be"),
        ('{"initial"', '{"alphabet": [], "initial"', "a transducer's keys are"),
        ('{"initial"', '{"version": 1, "initial"', 'needs "version": 2'),
        ('{"initial"', '{"output_alphabet": ["x y"], "initial"', "unknown symbol 'b:c'"),
    ],
)
def test_malformed_json_names_the_cause(file, old, new, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load(file(TYPED.replace(old, new)))


@pytest.mark.parametrize("seed", range(5))
def test_att_text_keeps_the_relation_even_of_digits(tmp_path, seed):
    machine = ref.random_transducer(seed, inputs="01", outputs="1 ")
    js.save(tmp_path / "t.att", machine)
    again = js.load(tmp_path / "t.att", side="both")
    np.testing.assert_allclose(ref.relation(again, "01", "1 "), ref.relation(machine, "01", "1 "), rtol=1e-5)
    assert_equal(js.load(tmp_path / "t.att", side="output"), js.project(again, "output"))


def test_openfst_reads_what_is_written_and_writes_what_is_read(tmp_path, file):
    fst, machine = pytest.importorskip("pywrapfst"), ref.random_transducer(0, outputs="xa")
    js.save(tmp_path / "t.att", machine)
    table = fst.SymbolTable.read_text(str(tmp_path / "t.syms"))
    compiler = fst.Compiler(arc_type="log", isymbols=table, osymbols=table)
    compiler.write((tmp_path / "t.att").read_text())
    by_ids = js.load(file(compiler.compile().print()), side="both", symbols=tmp_path / "t.syms")
    np.testing.assert_allclose(ref.relation(by_ids, "ab", "xa"), ref.relation(machine, "ab", "xa"), rtol=1e-5)


def test_each_side_may_have_its_own_table(file):
    tables = {"symbols": file("<eps> 0\nk 1\nt 2\n", "phones"), "output_symbols": file("<eps> 0\ncat 1\n", "words")}
    lexicon = js.load(file("0 1 1 1\n1 2 2 0\n2\n"), side="both", **tables)
    assert ref.arcs_of(lexicon)[0] == [(0, 1, "k", "cat", 1), (1, 2, "t", None, 1)]
    assert (lexicon.input_alphabet, lexicon.output_alphabet) == (("k", "t"), ("cat",))


def test_an_acceptor_is_its_identity_and_a_transducer_must_be_asked_for(file):
    assert ref.arcs_of(js.load(file("0 1 a\n1"), side="both"))[0] == [(0, 1, "a", "a", 1)]
    with pytest.raises(js.FormatError, match=r"line 1: .*side='both'"):
        js.load(file("0 1 a x\n1"))


def test_a_drawing_shows_both_labels(tmp_path, machine):
    js.save(tmp_path / "t.dot", machine)
    lines = (tmp_path / "t.dot").read_text().splitlines()
    assert lines[-4:-1] == [
        '  0 -> 1 [label="a:x y / 0.5"]',
        '  1 -> 1 [label="ε:&#x27;b:c&#x27; / 0.25"]',
        '  1 -> 0 [label="a:ε"]',
    ]


def test_a_format_of_automata_alone_is_refused(tmp_path, machine):
    with pytest.raises(ValueError, match=r"the name of a transducer ends in one of \.json, \.att"):
        js.save(tmp_path / "t.arpa", machine)
    with pytest.raises(ValueError, match="a transducer is written as json, att"):
        js.save(tmp_path / "t", machine, format="pautomac")
