"""Back-off arcs in AT&T text, JSON and drawings."""

import io
import json

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.formats.ngrams import SENTENCES, as_arpa, followed, random_model

KALDI = "1 0 #0 <eps> 0.5\n1 2 a a 1\n0 2 a a 2\n0 0 b b 3\n0 4\n2 0 #0 <eps> 0.25\n"
OPENGRM = KALDI.replace("#0 <eps>", "<epsilon> <epsilon>")
BY_IDS = "1 0 3 0 0.5\n1 2 1 1 1\n0 2 1 1 2\n0 0 2 2 3\n0 4\n2 0 3 0 0.25\n"
TABLE = "<eps> 0\na 1\nb 2\n#0 3\n"


def assert_equal(first, second):
    assert jax.tree.all(jax.tree.map(np.array_equal, first, second))


def blocked(**changes):
    """State 1 has zeros that keep it from backing off, and `#0` is a symbol."""
    arcs = [
        (0, 0, "#0", -1.0),
        (0, 1, "a", -2.0),
        (1, 0, js.BACKOFF, -0.5),
        (1, 0, "a", -np.inf),
        (2, 1, js.BACKOFF, 0.5),
    ]
    given = {"initial": {0: 0.0}, "final": {0: -3.0, 1: -np.inf}} | changes
    return js.Automaton.from_arcs(arcs, **given, semiring=js.Log())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *((KALDI, {"backoff": "#0", "side": side}) for side in (None, "input", "output")),
        *((KALDI, {"side": side}) for side in (None, "input", "output")),
        (BY_IDS, {"symbols": TABLE}),
        (KALDI, {"backoff": "<eps>", "side": "output"}),
        (KALDI.replace("<eps>", "#0"), {"backoff": "#0"}),
        (OPENGRM, {"backoff": "<epsilon>"}),
        (OPENGRM, {"backoff": "<eps>"}),
        (KALDI.replace(" <eps>", "").replace("a a", "a").replace("b b", "b"), {"backoff": "#0"}),
        (BY_IDS, {"backoff": "#0", "symbols": TABLE}),
        (BY_IDS, {"backoff": "3", "symbols": TABLE}),
        (BY_IDS.replace("3 0", "0 0"), {"backoff": "0", "symbols": TABLE.replace("#0 3", "")}),
    ],
)
def test_each_way_to_mark_them_gives_one_machine(file, text, options):
    if "symbols" in options:
        options = options | {"symbols": file(options["symbols"], "words")}
    arcs = [(1, 0, js.BACKOFF, -0.5), (1, 2, "a", -1), (0, 2, "a", -2), (0, 0, "b", -3), (2, 0, js.BACKOFF, -0.25)]
    assert_equal(js.load(file(text), **options), js.Automaton.from_arcs(arcs, {1: 0}, {0: -4}, semiring=js.Log()))


@pytest.mark.parametrize("side", [None, "input", "output", "both"])
@pytest.mark.parametrize(
    ("text", "epsilon", "label"),
    [
        *((OPENGRM, epsilon, "<epsilon>") for epsilon in (None, "", "<epsilon>")),
        *((KALDI, epsilon, "#0") for epsilon in ("", "<eps>", ["<eps>", "#0"])),
        *((BY_IDS, epsilon, "3") for epsilon in (None, "", "0", ["0", "3"])),
        *((BY_IDS.replace("3 0", "0 0"), epsilon, "0") for epsilon in (None, "0")),
        (KALDI.replace("<eps>", "#0"), None, "#0"),
        ("3 1 <s> <s>\n" + OPENGRM, None, "<epsilon>"),
    ],
)
def test_a_model_is_never_read_without_them_unasked(file, text, side, epsilon, label):
    with pytest.raises(js.FormatError, match=f"line [12]: .*pass backoff='{label}' if it is one, or backoff=''"):
        js.load(file(text), side=side, epsilon=epsilon)
    if side == "input":
        assert not js.load(file(text), side=side, epsilon=epsilon, backoff="").has_backoff
        assert js.load(file(text), side=side, epsilon=epsilon, backoff=label).label.tolist().count(js.BACKOFF) == 2
    if epsilon is None and side != "both":
        assert js.load(file(text), side=side, backoff=label).label.tolist().count(js.BACKOFF) == 2


def test_kaldis_mark_is_not_lost_in_a_transducer_unasked(file):
    with pytest.raises(js.FormatError, match="backoff=''"):
        js.load(file(KALDI), side="both")
    assert "#0" in js.load(file(KALDI), side="both", backoff="").input_alphabet
    assert "#0" in js.load(file("0 0 #0 <eps>\n0 0 a a\n0\n"), side="input").alphabet  # A loop cannot back off.


def test_other_epsilons_need_no_keyword(file, tmp_path):
    js.save(tmp_path / "ours.att", js.load(file(OPENGRM), backoff=""))
    assert js.load(tmp_path / "ours.att").has_epsilon
    assert js.load(file("0 1 a\n0 1 <eps>\n1 1 a\n1\n")).has_epsilon
    for line in ("1 1 a a", "2 2 c c", "1 2 b b", "0 1 <epsilon> <epsilon>"):
        assert js.load(file(OPENGRM + line)).has_epsilon


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (KALDI + "\n1 2 #0 <eps>", {"backoff": "#0"}, "line 8: state 1 has a second back-off arc"),
        (KALDI + "0 2 #0 <eps>", {"backoff": "#0"}, "line 7: .*cycle, through the states 0 -> 2 -> 0"),
        (KALDI + "0 2 c d", {"backoff": "#0"}, "line 7: the labels 'c' and 'd' differ"),
        (KALDI + "0 2 #0 a", {"backoff": "#0"}, "line 7: the labels '#0' and 'a' differ"),
        (OPENGRM, {"backoff": "#0"}, "has no label '#0'"),
        (KALDI, {"backoff": "#0", "side": "both"}, "a transducer has no back-off arcs"),
        (KALDI, {"backoff": True}, "backoff is a label"),
    ],
)
def test_a_fault_names_its_place(file, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        js.load(file(text), **options)


@pytest.mark.parametrize(("name", "options"), [("m.json", {}), ("m.att", {}), ("m.att", {"backoff": "#0"})])
def test_zeros_still_block_once_saved(tmp_path, name, options):
    js.save(tmp_path / name, blocked())
    assert_equal(js.load(tmp_path / name, **options), blocked())


@pytest.mark.parametrize("start", [1, 2])
def test_the_line_that_names_the_start_does_not_block_it(tmp_path, start):
    machine = blocked(initial={start: -1.0}, final={0: -3.0})
    js.save(tmp_path / "m.att", machine)
    again, strings = js.load(tmp_path / "m.att", backoff="#0"), [[], ["#0"], ["a"], ["#0", "a"]]
    assert again.stops.tolist() == [True, False, False]
    assert followed(again, strings) == pytest.approx(followed(machine, strings))


def test_a_model_keeps_its_weights_through_every_format(tmp_path):
    machine = first = js.load(io.BytesIO(as_arpa(random_model(0, order=4)).encode()))
    for name, options in (("m.att", {"backoff": "#0"}), ("m.json", {}), ("m.arpa", {})):
        js.save(tmp_path / name, machine)
        machine = js.load(tmp_path / name, **options)
    np.testing.assert_allclose(followed(machine, SENTENCES), followed(first, SENTENCES), atol=1e-5)


def test_json_is_of_version_2_and_names_a_faulty_arc(tmp_path, file):
    js.save(tmp_path / "m.json", blocked())
    text = (tmp_path / "m.json").read_text()
    assert json.loads(text)["version"] == 2
    with pytest.raises(js.FormatError, match='needs "version": 2'):
        js.load(file(text.replace('"version": 2', '"version": 1')))
    with pytest.raises(js.FormatError, match="arc 4: state 1 has a second back-off arc"):
        js.load(file(text.replace("[2, 1,", "[1, 2,")))


def test_they_are_drawn_dashed(tmp_path):
    js.save(tmp_path / "m.dot", blocked())
    lines = (tmp_path / "m.dot").read_text().splitlines()
    assert {'  1 -> 0 [label="back-off / 0.607", style=dashed]', '  1 -> 0 [label="a / 0"]'} <= set(lines)
    assert '  1 [shape=doublecircle, label="1\\n0"]' in lines


def test_pautomac_refuses_them(tmp_path):
    machine = js.Automaton.from_arcs([(1, 0, js.BACKOFF, 0.5), (0, 0, "0", 0.5)], {1: 1.0}, {0: 0.5})
    with pytest.raises(ValueError, match="remove_backoff"):
        js.save(tmp_path / "1.pautomac_model.txt", machine)
