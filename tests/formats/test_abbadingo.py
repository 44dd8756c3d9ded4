import pytest

import jaxsemiring as js

TEXT = "3 2\n1 0\n1 2 1 0\n1 1 1\n"
STRINGS = [[], ["1", "0"], ["1"]]


@pytest.mark.parametrize("text", [TEXT, "\ufeff3\t2 \r\n1 0 \r\n\r\n1  2 1 0\r\n1 1 1"])
def test_labelled_strings(file, text):
    assert js.load_corpus(file(text), format="abbadingo").strings() == STRINGS
    assert js.load_corpus(file(text, "c.abbadingo")).strings() == STRINGS


@pytest.mark.parametrize("name", ["c.txt", "c.dat", "c.train"])
def test_they_are_not_taken_for_another_format(file, name):
    with pytest.raises(js.FormatError, match="pass format='abbadingo', or format='text'"):
        js.load_corpus(file(TEXT, name))
    assert len(js.load_corpus(file(TEXT, name), format="text")) == 4


def test_a_file_that_fits_both_counted_formats(file):
    with pytest.raises(js.FormatError, match="format='pautomac', or format='abbadingo', or format='text'"):
        js.load_corpus(file("2 2\n1 0\n1 0\n"))
    assert js.load_corpus(file("2 2\n1 0\n1 0\n", "c.train")).strings() == [["0"], ["0"]]


@pytest.mark.parametrize(
    ("text", "format"),
    [("9" + TEXT, "abbadingo"), ("1 2\n2 0 1\n", "pautomac"), ("9 2\n2 0 1\n3 1 0 0\n5 1 1", "pautomac")],
)
def test_a_file_that_is_cut_short_or_tiny_needs_its_format(file, text, format):
    with pytest.raises(js.FormatError, match=f"pass format='{format}', or format='text'"):
        js.load_corpus(file(text))
    assert js.load_corpus(file(text), format="text").strings() == [line.split() for line in text.splitlines()]


def test_only_the_accepted_strings_are_the_corpus(file):
    with pytest.warns(UserWarning, match="3 of 4 were left out: 2 labelled 0, and 1 labelled -1"):
        corpus = js.load_corpus(file("4 3\n0 1 c\n1 2 b a\n-1 0\n0 1 a\n"), format="abbadingo")
    assert (corpus.strings(), corpus.alphabet) == ([["b", "a"]], ("a", "b", "c"))


def test_they_are_written_with_the_size_of_the_alphabet(tmp_path):
    js.save(path := tmp_path / "c.abbadingo", js.Corpus.from_strings(STRINGS, "012"))
    assert path.read_text() == TEXT.replace("3 2", "3 3")
    assert js.load_corpus(path).alphabet == ("0", "1", "2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2\n2 1 0\n", "line 2: a line is a label"),
        ("1 2\n1\n", "line 2: a line is a label"),
        ("1 2\n0 2 1\n", "line 2: the length is given as 2"),
        ("2 2\n0 1 1\n", "2 strings are announced, but 1 follow"),
    ],
)
def test_a_malformed_file_names_its_line(file, text, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load_corpus(file(text), format="abbadingo")
