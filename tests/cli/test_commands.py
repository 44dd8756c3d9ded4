import subprocess
import sys

import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop.att").write_text("0 0 [b] 0.6931472\n0\n")

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return (stop.value.code, *capsys.readouterr())

    return command


@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("--symbol 1", lambda string: string.count("1")),
        ("--transition 1 0 1", lambda string: string.count("1") // 2),
        ("--state 1", lambda string: int(np.sum(np.cumsum([int(bit) for bit in string]) % 2))),
    ],
)
def test_sample_meets_its_count(run, target, count):
    code, out, err = run(f"sample parity --strings 6 {target} --count 12 --seed 3")
    strings = [line.split(" ") for line in out.splitlines()]
    assert (code, len(strings), sum(map(count, strings))) == (0, 6, 12)
    assert "Drew 6 strings" in err
    assert "normalised" not in err


def test_the_seed_decides_the_corpus_and_score_reads_it_back(run, tmp_path):
    _, out, err = run("sample loop.att --strings 12")
    assert "The pathsum is 2, so the weights were normalised" in err
    assert run("sample loop.att --strings 12 --seed 1")[1] != out
    assert run("sample loop.att --strings 12 -o corpus.txt")[:2] == (0, "")
    assert (tmp_path / "corpus.txt").read_text() == out
    scores = [float(line) for line in run("score loop.att corpus.txt")[1].splitlines()]
    assert scores == pytest.approx([-np.log(2) * (1 + len(line.split())) for line in out.splitlines()])


def test_empty_strings_survive_writing_and_reading(run, tmp_path):
    (tmp_path / "empty.att").write_text("0\n")
    run("sample empty.att --strings 3 -o corpus.txt")
    assert js.load_corpus(tmp_path / "corpus.txt").strings() == [[], [], []]


def test_a_corpus_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "corpus.txt").write_bytes("\ufeffa  é \r\n\r\n\tb".encode())
    assert js.load_corpus(tmp_path / "corpus.txt").strings() == [["a", "é"], [], ["b"]]
    with pytest.raises(js.FormatError, match="line 3: the symbol 'b'"):
        js.load_corpus(tmp_path / "corpus.txt", alphabet="aé")


def test_inspect_shows_the_pathsum(run, tmp_path):
    facts = {line[:14].strip(): line[14:] for line in run("inspect loop.att")[1].splitlines()}
    assert (facts["states"], facts["arcs"], facts["pathsum"]) == ("1", "1", "2")
    (tmp_path / "endless.att").write_text("0 0 a\n0\n")
    assert "divergent" in run("inspect endless.att")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sample parity --strings 6 --symbol 1 --count 7 -o kept.txt", "nearest feasible totals are 6 and 8"),
        ("sample parity --symbol [x] --count 7", "unknown symbol '[x]'"),
        ("sample parity --state 5 --count 7", "unknown state 5"),
        ("sample parity --transition 0 1 0 --count 0", "no arc from 0 to 1"),
        ("sample parity --symbol 1", "--count goes with"),
        ("sample parity --symbol 1 --state 0 --count 1", "exactly one"),
        ("sample parity -o corpus.npz", "not supported"),
        ("sample parity -o nowhere/corpus.txt", "nowhere/corpus.txt: No such file"),
        ("sample partiy", "neither a file nor a built-in"),
        ("inspect kept.txt", "--side 'input'"),
        ("score parity missing.txt", "missing.txt: No such file"),
    ],
)
def test_bad_input_exits_with_two_and_loses_nothing(run, tmp_path, line, cause):
    (tmp_path / "kept.txt").write_text("0 1 a b\n")
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert cause in err
    assert (tmp_path / "kept.txt").read_text() == "0 1 a b\n"


def test_importing_loads_nothing_heavy_and_starts_no_backend():
    script = (
        "import sys, jax; before = dict(jax.config.values); import jaxsemiring.cli;"
        "print(before == jax.config.values, jax._src.xla_bridge.backends_are_initialized(),"
        "{'flax', 'pandas', 'matplotlib', 'statsmodels', 'greenery'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True False set()"
