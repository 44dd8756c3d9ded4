import dataclasses
import io
import json

import jax
import numpy as np
import pytest

import jaxsemiring as js

STRINGS = [["a", "é"], [], ["b"]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa  é \r\n\r\n\tb",
        "\ufeff\ufeffa é\n\ufeff\n\ufeffb\n\ufeff",
        '\ufeff{"text": "a é"}\n\ufeff{"text": ""}\n\ufeff{"text": "b"}\n',
        '{"tokens": ["a", "\\u00e9"], "text": "ignored"}\n{"tokens": []}\n{"id": 3, "tokens": ["b"]}\n',
        '\ufeff {"text":"a  é"} \r\n\r\n{"text": ""}\r\n{"text": "b"}',
    ],
)
def test_a_corpus_reads_the_same_however_it_was_saved(file, text):
    assert js.load_corpus(file(text)).strings() == js.load_corpus(io.BytesIO(text.encode())).strings() == STRINGS
    assert js.load_corpus(file(text), alphabet="éxba").symbols.tolist() == [3, 0, 2]
    with pytest.raises(js.FormatError, match=r"line [34]: the symbol 'b'"):
        js.load_corpus(file(text), alphabet="aé")


def test_a_file_must_be_open_for_bytes():
    with pytest.raises(ValueError, match="open for reading bytes"):
        js.load_corpus(io.StringIO("a b"))


def test_brackets_are_symbols_and_not_json(file):
    assert js.load_corpus(file("{ }\n[ ]\n")).strings() == [["{", "}"], ["[", "]"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"tokens": []}\n{"tokens": ["a"\n', "line 2, column 16"),
        ('{"tokens": [1, 2], "text": "1 2"}', r"line 1: .*in quotes, unlike \[1, 2\]"),
        ('{"sentence": "a"}', 'line 1: .*"tokens"'),
        ('[{"tokens": ["a"]}]', "each line is one object"),
        ('# Drawn today\n{"tokens": ["a"]}', "line 1, column 1: JSON has no comments.*format='text'"),
    ],
)
def test_malformed_json_lines(file, text, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load_corpus(file(text))


def test_pandas_reads_and_writes_json_lines(tmp_path):
    pandas = pytest.importorskip("pandas")
    js.save(tmp_path / "ours.jsonl", js.Corpus.from_strings(STRINGS))
    frame = pandas.read_json(tmp_path / "ours.jsonl", lines=True)
    table = {"tokens": STRINGS, "text": ["a é", "", "b"], "ids": [[0, 2], [], [1]]}
    assert frame.to_dict("list") == table | {"alphabet": [["a", "b", "é"], None, None]}
    frame.to_json(tmp_path / "theirs.json", orient="records", lines=True)
    assert js.load_corpus(tmp_path / "theirs.json").strings() == STRINGS


def test_json_lines_keep_the_alphabet(tmp_path):
    js.save(path := tmp_path / "c.jsonl", js.Corpus.from_strings(STRINGS, "éxba"))
    rows = path.read_text().splitlines(keepends=True)
    assert [json.loads(row)["ids"] for row in rows] == [[3, 0], [], [2]]
    back = js.load_corpus(path)
    assert (back.alphabet, back.symbols.tolist()) == (tuple("éxba"), [3, 0, 2])
    assert js.load_corpus(path, "abé").symbols.tolist() == [0, 2, 1]

    path.write_text("".join(reversed(rows)) + '{"text": "z c", "alphabet": "latin"}\n{"text": "", "alphabet": ["q"]}')
    back = js.load_corpus(path)
    assert (back.alphabet, back.strings()) == (tuple("éxbaqcz"), [*reversed(STRINGS), ["z", "c"], []])


@pytest.mark.parametrize("first", ['{ "k" :', '{ "k" : 1 }', '[ { "k" : 1 } ]', "PK\x03\x04"])
def test_text_that_begins_like_another_format_names_the_way_out(tmp_path, first):
    js.save(path := tmp_path / "c.txt", js.Corpus.from_strings([first.split()]))
    with pytest.raises(js.FormatError, match="format='text'"):
        js.load_corpus(path)
    assert js.load_corpus(path, format="text").strings() == [first.split()]


def test_text_that_is_also_a_record_needs_its_format(file):
    with pytest.raises(js.FormatError, match="pass format='jsonl', or format='text'"):
        js.load_corpus(file('{ "text" : "a" }'))
    assert js.load_corpus(file('{ "text" : "a" }', "c.jsonl")).strings() == [["a"]]


def test_files_that_were_joined_within_a_line_are_refused(file):
    with pytest.raises(js.FormatError, match=r"byte-order mark\. If files were joined"):
        js.load_corpus(file("\ufeffa b" + "\ufeffc d"))


@pytest.mark.parametrize("text", ["a,b\n", "a;b\n", 'text\n"a b"\n'])
def test_a_table_is_not_taken_for_text(file, text):
    with pytest.raises(js.FormatError, match=r"named as a table.*format='text'"):
        js.load_corpus(file(text, "corpus.CSV"))
    assert js.load_corpus(file(text, "corpus.csv"), format="text").strings() == list(map(str.split, text.splitlines()))


def test_many_strings_keep_their_order(tmp_path):
    strings = [list(str(number))[1:] for number in range(3000)]
    js.save(tmp_path / "c.tok", js.Corpus.from_strings(strings))
    assert (tmp_path / "c.tok").read_text() == "".join(" ".join(string) + "\n" for string in strings)


def test_only_npz_holds_a_batch_or_a_failure(tmp_path):
    corpus = js.Corpus.from_strings([[], []])
    failed = dataclasses.replace(corpus, status=np.int32(js.Status.INFEASIBLE))
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), corpus, failed)
    with pytest.raises(js.InfeasibleError):
        js.save(tmp_path / "c.txt", failed)
    with pytest.raises(ValueError, match=r"but \.npz takes one corpus"):
        js.save(tmp_path / "c.jsonl", batch)
    js.save(tmp_path / "c.npz", batch)
    assert js.load_corpus(tmp_path / "c.npz").status.tolist() == [js.Status.OK, js.Status.INFEASIBLE]


def test_npz_is_matched_to_an_alphabet_by_name(tmp_path):
    js.save(tmp_path / "c.npz", js.Corpus.from_strings(STRINGS, "abcé"))
    assert js.load_corpus(tmp_path / "c.npz", "éba").symbols.tolist() == [2, 0, 1]
    with pytest.raises(js.FormatError, match="the symbol 'b'"):
        js.load_corpus(tmp_path / "c.npz", "éa")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 3}, "version 3 .*upgrade"),
        ({"version": 2, "conditioned": 2}, "truth value"),
        ({"version": 2, "fingerprint": [1]}, "two numbers"),
        ({"lengths": None}, "lacks lengths"),
        ({"arcs": [0, 1]}, "lacks path_lengths"),
        ({"arcs": [0, 1], "path_lengths": [1, 1]}, "shapes"),
        ({"alphabet": np.array(["a", "b"], object)}, "plain arrays"),
        ({"alphabet": ["a", "a"]}, "more than once"),
        ({"symbols": [0, 2, -1]}, "symbols must be whole numbers from -1 to 1"),
        ({"symbols": [0.0, 1.0]}, "whole numbers"),
        ({"symbols": [0, -1, 1]}, "add up"),
        ({"lengths": [3]}, "add up"),
        ({"lengths": [2**32 + 2]}, "whole numbers"),
        ({"status": [0]}, "shapes"),
    ],
)
def test_malformed_npz(tmp_path, changes, cause):
    arrays = {"version": 1, "alphabet": ["a", "b"], "symbols": [0, 1, -1], "lengths": [2], "status": 0} | changes
    np.savez(tmp_path / "c.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(js.FormatError, match=cause):
        js.load_corpus(tmp_path / "c.npz")
