"""Whatever is saved reads back the same, and whatever is read gives a result or a `FormatError`."""

import io
import random
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsemiring as js
from tests import reference
from tests.formats.test_pautomac import MODEL

AWKWARD = ["0", "-1", "1.5", "a b", "<eps>", "ε", "@0@", "@_SPACE_@", "@P.x@", "--", "#", "\n", "\ufeff", "\u2028", '"']
SYMBOLS = st.sampled_from(AWKWARD) | st.text(
    st.sampled_from("@_ \t\r\0U+TAB") | st.characters(codec="utf-8"), min_size=1
)
NUMBERS = st.sampled_from(["0", "1", "2", "10"])
STATES = st.integers(0, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def same(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))


@st.composite
def machines(draw, width):
    """Three states and three arcs, so that they share compiled programs."""
    alphabet = draw(st.lists(SYMBOLS, unique=True, max_size=4))
    logs = st.floats(-(2.0**100), 2.0**100, width=width, allow_subnormal=False) | st.just(-np.inf)
    arcs = draw(st.lists(st.tuples(STATES, STATES, st.sampled_from([None, *alphabet]), logs), min_size=3, max_size=3))
    ends = {draw(STATES): 0.0}, draw(st.dictionaries(STATES, logs))
    return js.Automaton.from_arcs(arcs, *ends, semiring=js.Log(), alphabet=alphabet, num_states=3)


@pytest.mark.thorough_but("32")
@pytest.mark.parametrize("name", ["m.json", "m.att"])
@pytest.mark.parametrize("width", [32, 64])
@settings(max_examples=50)
@given(data=st.data())
def test_machines_round_trip(folder, name, width, data):
    with jax.enable_x64(width == 64):
        js.save(folder / name, m := data.draw(machines(width)))
        assert same(js.load(folder / name, weights="cost"), m)  # Drawn costs may happen to sum to 1.


@settings(max_examples=30)
@given(arcs=st.lists(st.tuples(STATES, STATES, NUMBERS, st.floats(1e-9, 0.25)), min_size=3, max_size=3))
def test_pautomac_models_round_trip(folder, arcs):
    final = {state: 1 - sum(arc[3] for arc in arcs if arc[0] == state) for state in range(3)}
    js.save(folder / "pautomac_model.txt", m := js.Automaton.from_arcs(arcs, {0: 0.25, 2: 0.75}, final))
    back = js.load(folder / "pautomac_model.txt")
    for string in ([arc[2] for arc in arcs[start:end]] for start in range(3) for end in range(start, 4)):
        assert reference.string_weight(back, string) == pytest.approx(reference.string_weight(m, string), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "symbols"),
    [
        ("c.jsonl", SYMBOLS | st.just("")),
        ("c.npz", SYMBOLS.filter(lambda symbol: symbol[-1] != "\0") | st.just("")),
        ("c.txt", SYMBOLS.filter(lambda symbol: not set(symbol) & set(" \t\r\n\0\ufeff"))),
        ("c.train", NUMBERS),
        ("c.abbadingo", NUMBERS | st.sampled_from(["a", "-1", "01"])),
    ],
    ids=["jsonl", "npz", "text", "pautomac", "abbadingo"],
)
@settings(max_examples=40)
@given(data=st.data())
def test_corpora_round_trip(folder, name, symbols, data):
    strings = data.draw(st.lists(st.lists(symbols, max_size=4), max_size=4))
    js.save(folder / name, js.Corpus.from_strings(strings))
    assert js.load_corpus(folder / name).strings() == strings


def mutated(rng, data):
    pieces = [
        *b'0 1 9 - . e , : ( ) [ ] { } " \\ nan inf null true 1e999 @_TAB_@ \xff \0 \xc2\xb2'.split(),
        b" ",
        b"\n",
    ]
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.choice(pieces), data[other : other + rng.randint(1, 12)]])
        data = data[:start] + new + data[start + rng.choice([0, len(new), len(new), 1, 4]) :]
    return data


SAVED = Path(__file__).with_name("saved")
COMPOUND = b"""{"semiring": {"name": "Marginal", "base": "Expectation", "order": 1}, "initial": {}, "final": {},
"arcs": [[0, 0, "a", [[1, 0], [0.5, 0]]]]}"""


@pytest.mark.parametrize(
    ("read", "sample"),
    [
        (js.load, (SAVED / "machine-1.att").read_bytes()),
        (lambda file: js.load(file, weights="probability"), b"0 1 1 0.5\n1 2 2 1e-3\n2 1\n"),
        (js.load, (SAVED / "machine-1.json").read_bytes()),
        (js.load, COMPOUND),
        (js.load, MODEL.encode()),
        (js.load_corpus, b"a b\n\nb\n"),
        (js.load_corpus, b'{"tokens": ["a", "b"]}\n{"text": "a"}\n'),
        (js.load_corpus, (SAVED / "corpora-1.npz").read_bytes()),
        (lambda file: js.load_corpus(file, format="pautomac"), b"3 2\n2 0 1\n0\n1 1\n"),
        (lambda file: js.load_corpus(file, format="abbadingo"), b"3 2\n1 2 0 1\n0 0\n-1 1 1\n"),
    ],
    ids=[
        "att",
        "att-probability",
        "json",
        "json-compound",
        "pautomac",
        "text",
        "jsonl",
        "npz",
        "pautomac-strings",
        "abbadingo",
    ],
)
def test_a_damaged_file_gives_a_result_or_a_format_error(read, sample):
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            try:
                outcomes.add(type(read(io.BytesIO(mutated(rng, sample)))))
            except js.FormatError:
                outcomes.add(js.FormatError)
    assert outcomes in ({js.Automaton, js.FormatError}, {js.Corpus, js.FormatError})


def test_a_damaged_table_gives_a_result_or_a_format_error(file):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        try:
            js.load(io.BytesIO(b"0 1 1\n1 1 2\n"), symbols=file(mutated(rng, b"<eps> 0\na 1\nb 2\nc 3\n")))
        except js.FormatError:
            refused += 1
    assert 0 < refused < 300
