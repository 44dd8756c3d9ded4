import io
import itertools

import pytest

import jaxsemiring as js
from jaxsemiring.automata import automaton, literals
from jaxsemiring.formats import json_models, lines, npz
from tests.formats.test_pautomac import MODEL
from tests.machines import loop

ENDS = '"initial": {}, "final": {}'


@pytest.mark.parametrize(
    "text",
    [
        "0 4000000000 a",
        "9" * 5000,
        MODEL.replace("(0,0,1)", "(0,0,4000000000)"),
        MODEL.replace("(1,1) ", "(1,4000000000) "),
        f'{{{ENDS}, "arcs": [[0, 4000000000, "a", 1]]}}',
        f'{{{ENDS}, "arcs": [], "num_states": 4000000000}}',
        f'{{{ENDS}, "arcs": [], "semiring": {{"name": "KBest", "k": 4000000000}}}}',
        "0\n" * 20_000_001,
    ],
    ids=lambda text: f"{len(text)} characters",
)
def test_a_machine_past_a_limit(text):
    with pytest.raises(js.TooLargeError, match="limit"):
        js.load(io.BytesIO(text.encode()))


def test_an_alphabet_past_the_limit(file):
    with pytest.raises(js.TooLargeError, match="line 1: an alphabet"):
        js.load_corpus(file("0 4000000000\n", "x.train"))


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [
        (lines, "MAX_BYTES", "c.txt"),
        (lines, "MAX_LINE_LENGTH", "c.txt"),
        (npz, "MAX_UNPACKED_BYTES", "c.npz"),
    ],
)
def test_a_corpus_past_a_limit(tmp_path, monkeypatch, module, limit, name):
    js.save(tmp_path / name, js.Corpus.from_strings([["a"] * 100]))
    monkeypatch.setattr(module, limit, 100)
    for source in (tmp_path / name, io.BytesIO((tmp_path / name).read_bytes())):
        with pytest.raises(js.TooLargeError, match="limit of 100 "):
            js.load_corpus(source)


def test_json_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    js.save(tmp_path / "m.json", loop())
    monkeypatch.setattr(json_models, "MAX_JSON_BYTES", 100)
    for call in (js.load, lambda path: js.save(path, loop())):
        with pytest.raises(js.TooLargeError, match="use AT&T text"):
            call(tmp_path / "m.json")


def test_endless_arcs(monkeypatch):
    for module in (automaton, literals):
        monkeypatch.setattr(module, "MAX_ARCS", 100)
    with pytest.raises(js.TooLargeError, match="more arcs than the limit"):
        js.Automaton.from_arcs(itertools.repeat((0, 0, "a", 0.5)), {}, {})
