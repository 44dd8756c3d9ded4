"""N-gram models and transducers on the command line."""

import bz2
import json
import math

import pytest

import jaxsemiring as js
from tests.cli.test_commands import run  # noqa: F401
from tests.formats.ngrams import BASE
from tests.formats.test_backoff import KALDI, OPENGRM

# ruff: noqa: F811

CHANNEL = "0 0 a x 1\n0 0 a <eps> 2\n0 0"


def test_fit_a_text_set_a_count_and_draw_a_corpus(run, tmp_path):
    code, _, err = run("fit - --order 2 -o model.arpa.gz", "the cat sat\nthe dog sat down\na cat\n")
    assert (code, "Fitted 3 strings over 6 symbols" in err) == (0, True)
    code, out, err = run("sample model.arpa.gz --strings 20 --symbol dog --count 37")
    assert (code, len(out.splitlines()), out.split().count("dog")) == (0, 20, 37)
    assert "normalised" not in err


def test_score_reads_unknown_words_as_asked(run, tmp_path):
    (tmp_path / "m.arpa").write_text(BASE)
    code, out, err = run("score m.arpa -", "x y\nx q\n")
    known, unknown = map(float, out.split())
    assert (code, err, (known - unknown) / math.log(10)) == (0, "", pytest.approx(2.2 - 0.95, abs=1e-5))
    code, out, err = run("score m.arpa - --unknown=", "x y\nx q\n")
    assert (out.split()[1], "'q'" in err) == ("-inf", True)


def test_backoff_is_asked_for_by_its_flag(run, tmp_path):
    assert "pass --backoff '<epsilon>' if it is one, or --backoff ''" in run("convert - G.arpa", OPENGRM)[2]
    assert run("convert - G.arpa --backoff <epsilon>", OPENGRM) == run("convert - G.arpa", KALDI) == (0, "", "")
    assert "style=dashed" in run("draw G.arpa")[1]
    numbered = KALDI.replace("a", "1").replace("b", "2")
    assert "convert --remove-backoff" in run("convert - 1.pautomac_model.txt --backoff #0", numbered)[2]
    assert run("convert G.arpa G.json --remove-backoff")[0] == 0
    assert js.load(tmp_path / "G.json").has_epsilon


def test_inspect_counts_backoff_arcs(run):
    facts = json.loads(run("inspect - --json", BASE)[1])
    assert [facts[key] for key in ("states", "arcs", "epsilon_arcs", "backoff_arcs")] == [3, 7, 0, 2]
    assert facts["deterministic"]
    assert facts["pathsum"] > 0


def test_a_transducer_is_converted_drawn_and_inspected(run, tmp_path):
    assert "--side 'both'" in run("convert - t.json", CHANNEL)[2]
    assert run("convert - t.json --side both", CHANNEL)[0] == 0
    assert "a:x / 0.368" in run("draw t.json")[1]
    facts = json.loads(run("inspect t.json --json")[1])
    assert (facts["input_epsilons"], facts["output_epsilons"], facts["output_alphabet"]) == (0, 1, ["x"])
    assert facts["pathsum"] == pytest.approx(1 / (1 - math.exp(-1) - math.exp(-2)))

    for command in ("sample t.json", "inspect t.json --symbol x", "inspect t.json --transition 0 0 x"):
        code, _, err = run(command)
        assert (code, "pass --side input or --side output" in err) == (2, True)
    assert run("sample t.json --side output --symbol x --count 9")[1].split() == ["x"] * 9


def test_commands_read_and_write_compressed_text_and_token_ids(run, tmp_path):
    printed = run("sample parity")[1]
    assert run("sample parity -o c.txt.bz2")[0] == run("sample parity -o c.bin")[0] == 0
    assert bz2.decompress((tmp_path / "c.txt.bz2").read_bytes()).decode() == printed
    assert run("convert c.bin")[1] == printed
    assert run("fit c.txt.bz2")[1] == run("fit c.bin")[1] == run("fit -", printed)[1]
    assert "c.bin holds a corpus, where a machine" in run("inspect c.bin")[2]


def test_each_file_has_a_flag_for_its_encoding(run, tmp_path):
    (tmp_path / "m.att").write_bytes("0 1 é\n1\n".encode("latin-1"))
    (tmp_path / "c.txt").write_bytes("é\n".encode("utf-16"))
    assert " --encoding 'latin-1'" in run("score m.att c.txt")[2]
    assert " --corpus-encoding 'utf-16'" in run("score m.att c.txt --encoding latin-1")[2]
    assert run("score m.att c.txt --encoding latin-1 --format att --corpus-encoding utf-16")[:2] == (0, "0.0\n")
