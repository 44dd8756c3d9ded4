import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.machines import machine

MODEL = """\
I: (state)
\t(0) 1.0
F: (state)
\t(1) 0.25
S: (state,symbol)
\t(0,0) 1.0
\t(1,1) 1.0
T: (state,symbol,state)
\t(0,0,1) 1.0
\t(1,1,1) 1.0
"""


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        "\ufeff\r\n" + MODEL.replace("\n", " \r\n").replace("\t", "  ").replace(",", ", ").replace("0.25", "2.5E-01"),
        MODEL + "\t(0,1,0) 1.0\n",  # It has no S entry.
    ],
)
def test_an_arc_is_the_product_of_three_entries(file, text):
    m = js.load(file(text))
    assert (m.semiring, m.alphabet, m.has_epsilon, len(m.label)) == (js.Log(), ("0", "1"), False, 2)
    assert reference.string_weight(m, ["0", "1"]) == pytest.approx(3 / 16)


def test_several_starts_and_an_unreachable_loop(file):
    text = MODEL.replace("(0) 1.0", "(0) 0.5\n(1) 0.5").replace("T:", "(2,10) 1\nT:") + "(2,10,2) 1"
    m = js.load(file(text))
    assert m.alphabet == ("0", "1", "10")
    assert js.pathsum(m) == pytest.approx(0, abs=1e-6)
    assert js.log_prob(m, [["1"] * 2000]) == pytest.approx(np.log(0.125) + 2000 * np.log(0.75))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.25", "1.25", "line 4: .* from 0 to 1"),
        ("0.25", "-0.25", "line 4: .* negative"),
        ("0.25", "nan", "line 4: .* from 0 to 1"),
        ("0.25", "0,25", "line 4: .* decimal commas"),
        ("(1,1) ", "(0,0) ", "line 7: .* already"),
        ("(0,0,1)", "(0,1)", r"line 9: .*\(state,symbol,state\) probability"),
        ("F:", "I:", "line 3: a second section"),
        ("F: (state)\n", "", "no section F"),
    ],
)
def test_a_malformed_model_names_its_line(file, old, new, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load(file(MODEL.replace(old, new)))


def test_a_model_is_written_as_the_competition_does(file, tmp_path):
    js.save(tmp_path / "7.pautomac_model.txt", machine([(0, 1, "0", 1.0), (1, 1, "1", 0.75)], {1: 0.25}))
    assert (tmp_path / "7.pautomac_model.txt").read_text() == MODEL


def test_any_distribution_is_saved_with_a_warning(tmp_path):
    m = machine([(0, 1, None, 0.5), (0, 1, "0", 0.25), (1, 1, "1", 0.5)], {1: 0.5})
    with pytest.warns(UserWarning, match="normalised and has no epsilons"):
        js.save(tmp_path / "m", m, format="pautomac")
    found = [reference.string_weight(js.load(tmp_path / "m"), list(text)) for text in ("", "0", "01", "10")]
    assert found == pytest.approx([1 / 3, 1 / 6, 1 / 12, 0])


def test_a_probability_that_cannot_be_written_is_refused(tmp_path):
    m = machine([(0, 1, "0", 0.0), (0, 1, "1", -900.0)], {1: 0.0}, {0: 0.0}, semiring=js.Log())
    with pytest.raises(ValueError, match="too small for a PAutomaC model"):
        js.save(tmp_path / "m", m, format="pautomac")


def test_strings(file):
    corpus = js.load_corpus(file("3 11 \r\n2 0 10\r\n0\r\n1  3\r\n\r\n", "7.pautomac.train"))
    assert (corpus.strings(), corpus.alphabet[-2:]) == ([["0", "10"], [], ["3"]], ("9", "10"))


def test_strings_under_another_name_are_not_taken_for_text(file):
    path = file("2 2\n2 0 1\n0\n")
    with pytest.raises(js.FormatError, match="format='pautomac'"):
        js.load_corpus(path)
    assert [len(js.load_corpus(path, format=format)) for format in ("pautomac", "text")] == [2, 3]


def test_strings_are_not_taken_for_a_machine(file):
    with pytest.raises(js.FormatError, match="named as a corpus"):
        js.load(file("2 2\n2 0 1\n0\n", "7.TRAIN"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1: .*format='text'"),
        ("the cat\n", "line 1: .*format='text'"),
        ("2 2\n1 0\n", "2 strings are announced, but 1 follow"),
        ("1 2\n3 0 1\n", "line 2: the length is given as 3"),
        ("1 2\n1 2\n", "line 2: the symbol '2'"),
    ],
)
def test_malformed_strings(file, text, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load_corpus(file(text, "x.test"))
