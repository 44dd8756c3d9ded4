import io
import json
import os
import re
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop.att").write_text("0 0 [b] 0.6931472\n0\n")

    def command(line, given=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        with pytest.raises(SystemExit) as stop:
            main(line.split() if isinstance(line, str) else line)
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


def test_shards_of_token_ids_join_to_the_whole_file(run, tmp_path):
    command = "sample parity --strings 7 --symbol 1 --count 13"
    assert run(f"{command} -o whole.bin")[0] == 0
    for index in range(3):
        assert f"as shard {index}/3 of 7 strings" in run(f"{command} --shard {index}/3 -o {index}.bin")[2]
    assert b"".join((tmp_path / f"{i}.bin").read_bytes() for i in range(3)) == (tmp_path / "whole.bin").read_bytes()
    for flags, cause in {"3/3": "count from 0", "3": "such as 0/20", "0/2 --also parity -o a.npz": "--also"}.items():
        code, _, err = run(f"{command} --shard {flags}")
        assert code != 0
        assert cause in err


def test_sample_meets_ranges_and_several_conditions(run):
    code, out, err = run(
        "sample parity --strings 6 --symbol 0 --count 9.. --each ..3 --given Containing(Symbol('0'),3)"
    )
    assert (code, sorted(line.count("0") for line in out.splitlines())) == (0, [0, 0, 0, 3, 3, 3])
    assert "Total(Symbol('0'), at_least=9) & Each(Symbol('0'), at_most=3) & Containing(Symbol('0'), 3)" in err


@pytest.mark.thorough
def test_lengths_make_an_unweighted_acceptor_sampleable(run, tmp_path):
    (tmp_path / "like.txt").write_text("x y\n\nz\n")
    for flags, lengths in {
        "--lengths 4": [4] * 10,
        "--lengths 3,0": [3, 0],
        "--lengths-of like.txt": [2, 0, 1],
    }.items():
        assert run(f"sample - {flags}", "0 0 a\n0")[1].splitlines() == [" ".join("a" * size) for size in lengths]
    assert set(run("sample - --max-length 1", "0 0 a\n0")[1].splitlines()) == {"", "a"}


@pytest.mark.thorough
def test_sample_draws_from_several_machines(run, tmp_path):
    assert run("sample parity --also loop.att --strings 3 --given Total(AnySymbol(),7) -o both.npz")[0] == 0
    first, second = js.load_corpus(tmp_path / "both.npz")
    assert (first.lengths.sum(), [symbol for string in second for symbol in string]) == (7, ["[b]"] * 7)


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


@pytest.mark.parametrize("name", ["c.jsonl", "c.npz", "c.train"])
def test_sample_writes_every_format(run, name):
    _, text, _ = run("sample parity --strings 6")
    assert run(f"sample parity --strings 6 -o {name}")[:2] == (0, "")
    assert run(f"convert {name}")[1] == text


def test_commands_join_in_a_pipe(run):
    machine = run("convert parity")[1]
    corpus = run("sample - --strings 6 --json", machine)[1] + '{"text": "0"}'
    records = [json.loads(line) for line in run("score parity - --json", corpus)[1].splitlines()]
    assert [record["tokens"] for record in records[:6]] == [json.loads(x)["tokens"] for x in corpus.splitlines()[:6]]
    assert all(record["log_prob"] < 0 for record in records[:6])
    assert records[6] == {"tokens": ["0"], "log_prob": "-inf"}
    assert "only once" in run("score - -", machine)[2]


def test_inspect_gives_what_a_count_is_chosen_by(run):
    facts = json.loads(run("inspect loop.att --symbol [b] --strings 40 --json")[1])
    assert (facts["states"], facts["arcs"], facts["alphabet"], facts["deterministic"]) == (1, 1, ["[b]"], True)
    right = {"pathsum": 2, "expected_length": 1, "entropy": np.log(4), "natural_count": 1, "natural_total": 40}
    assert {key: facts[key] for key in right} == pytest.approx(right)
    assert "\npathsum          2\n" in run("inspect loop.att")[1]


def test_inspect_shows_directions_when_asked(run):
    facts = json.loads(run("inspect p-bar --directions --json")[1])
    right = {"ambiguous": False, "sequential": False, "co_sequential": True, "lookahead": 3, "proven_least": True}
    assert {key: facts[key] for key in right} == right
    assert (facts["drift"], facts["co_drift"]) == (pytest.approx(np.log(4 / 3)), None)
    assert run("inspect - --directions", "0 1 a\n0 2 a\n1\n2")[1].endswith("ambiguous        yes\nambiguous word   a\n")
    assert "ambiguous" not in run("inspect p-bar")[1]


@pytest.mark.parametrize(
    ("text", "shown", "in_json"),
    [
        ("0 0 a\n0 0 a\n0", "inf (divergent)", "inf"),
        ("0 0 <eps> 1", "0", 0),
        ("0 0 a 900\n0 0 a 900\n0 800", "exp(-800)", None),
    ],
)
def test_inspect_shows_any_pathsum(run, text, shown, in_json):
    code, out, _ = run("inspect -", text)
    assert (code, f"deterministic    no\npathsum          {shown}\n" in out) == (0, True)
    facts = json.loads(run("inspect - --json", text)[1], parse_constant=pytest.fail)
    assert (facts["pathsum"], facts["entropy"] is None) == (in_json, "note" in facts)


def test_an_unweighted_machine_needs_weights(run):
    assert "--uniform" in run("sample -", "0 0 a\n0")[2]
    assert run("convert - --uniform --to att", "0 0 a\n0")[1] == "0\t0\ta\ta\t0.6931472\n0\t0.6931472\n"


def test_score_says_why_a_symbol_that_looks_right_is_unknown(run, tmp_path):
    (tmp_path / "accent.att").write_bytes("0 0 \u00e9 1\n0\n".encode())
    _, out, err = run("score accent.att -", "e\u0301")
    assert (out, "accents encoded otherwise" in err) == ("-inf\n", True)


def test_convert_reads_with_options_and_writes_by_name(run, tmp_path):
    assert run("convert - m.json --side output --weights probability", "0 0 a b 0.5\n0 0.5")[0] == 0
    assert run("convert m.json -o m.att")[0] == 0
    assert (tmp_path / "m.att").read_text() == "0\t0\tb\tb\t0.6931472\n0\t0.6931472\n"
    assert run("convert m.json --to att")[1] == (tmp_path / "m.att").read_text()
    record = json.loads(run("convert - --from pautomac --to jsonl", "1 2\n1 0")[1])
    assert record == {"tokens": ["0"], "text": "0", "ids": [0], "alphabet": ["0", "1"]}
    assert run("convert - --from abbadingo", "1 2\n1 2 0 1")[1] == "0 1\n"
    assert run("convert - --to abbadingo", "0 1\n")[1] == "1 2\n1 2 0 1\n"


def test_the_flags_that_a_message_names_settle_the_doubt(run, tmp_path):
    k2 = "0 1 1 0.5\n1 2 0 0\n2 3 -1 0\n3"
    assert "--epsilon '-1' --epsilon '0' if they are costs" in run("convert -", k2)[2]
    arcs = json.loads(run("convert - --epsilon -1 --epsilon 0", k2)[1])["arcs"]
    assert arcs == [[0, 1, "1", -0.5], [1, 2, None, 0], [2, 3, None, 0]]
    (tmp_path / "digits").write_text("<eps> 0\n0 1\n1 2\n")
    with warnings.catch_warnings(action="default", category=UserWarning):
        assert "--labels 'ids'" in run("convert - --symbols digits", "0 1 1\n1")[2]
    assert json.loads(run("convert - --symbols digits --labels ids", "0 1 1\n1")[1])["arcs"] == [[0, 1, "0", 0]]


def test_random_is_the_librarys_machine_without_its_padding(run):
    assert run("random --states 5 --symbols 3 --accept-prob 0.5 --seed 7 -o m.json")[:2] == (0, "")
    right = js.random_pdfa(jax.random.key(7), 5, 3, accept_prob=0.5)
    assert js.load("m.json").weights.tolist() == np.asarray(right.weights)[np.asarray(right.present)].tolist()


def test_draw_gives_dot_when_graphviz_is_missing(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    code, _, err = run("draw loop.att -o loop.svg")
    assert (code, "loop.dot" in err, (tmp_path / "loop.svg").exists()) == (0, True, False)
    assert run("draw loop.att")[1] == (tmp_path / "loop.dot").read_text()
    assert '0 -> 0 [label="[b] / 0.5"]' in run("draw loop.att")[1]
    assert "to replace that file" in run("draw parity -o loop.svg")[2]


def test_version_and_examples(run):
    assert re.fullmatch(r"jaxsemiring \d+\.\d+\S*\n", run("--version")[1])
    for command in ("sample", "score", "inspect", "convert", "draw", "random"):
        assert "Example: jaxsemiring" in run(f"{command} --help")[1]


@pytest.mark.thorough
def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    (tmp_path / "c.tok").write_text("a b\n" * 100_000)
    command = [sys.executable, "-m", "jaxsemiring", "convert", tmp_path / "c.tok"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a b\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sample parity --strings 6 --symbol 1 --count 7 -o kept.txt", "nearest feasible totals are 6 and 8"),
        ("sample parity --symbol [x] --count 7", "unknown symbol '[x]'"),
        ("sample parity --state 5 --count 7", "unknown state 5"),
        ("sample parity --transition 0 1 0 --count 0", "no arc from 0 to 1"),
        ("sample parity --symbol 1", "--count goes with"),
        ("sample parity --symbol 1 --state 0 --count 1", "exactly one"),
        ("sample parity --symbol 1 --each 1-3", "a range is written 5..9"),
        ("sample parity --strings 3 --lengths 1,2", "each of the 3 strings, but has 2"),
        ("sample parity --given Total(Symbol(a),1)", "a is not a count, a quoted symbol"),
        ("sample parity --given print('a')", "print('a') is not a count"),
        ("sample parity --given Total(", "cannot read the condition"),
        ("sample parity --given State(1)", "is no condition"),
        ("sample parity --also parity", "needs -o FILE.npz"),
        ("sample parity -o corpus.csv", "ends in one of .txt"),
        ("sample parity --symbol 1 --count 1000000000000", "past the limit"),
        ("sample parity --strings 1000000000000", "past the limit"),
        ("sample sticky.att -o kept.txt", "past the limit"),
        ("random --states 4000000000", "past the limit"),
        ("random --states 100000 --symbols 100000", "more arcs than the limit"),
        ("inspect parity --symbol a", "unknown symbol 'a'"),
        ("convert parity c.jsonl", "a machine ends in one of"),
        ("convert kept.txt --from text --to att", "a corpus is written as"),
        ("convert parity --to png", "to a file"),
        ("convert parity kept.txt -o other.txt", "name the output once"),
        ("draw parity -o kept.txt", "the name of a drawing"),
        ("score parity kept.txt --from pautomac", "--from 'text'"),
        ("sample parity -o nowhere/corpus.txt", "nowhere/corpus.txt: No such file"),
        ("sample partiy", "neither a file nor a built-in"),
        ("inspect kept.txt", "--side 'input'"),
        ("score parity missing.txt", "missing.txt: No such file"),
    ],
)
def test_bad_input_exits_with_two_and_loses_nothing(run, tmp_path, line, cause):
    (tmp_path / "kept.txt").write_text("0 1 a b\n")
    (tmp_path / "sticky.att").write_text("0 0 a 1e-13\n0\n")
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert cause in err
    assert (tmp_path / "kept.txt").read_text() == "0 1 a b\n"


@pytest.mark.thorough
def test_importing_loads_nothing_heavy_and_starts_no_backend():
    script = (
        "import sys, jax; before = dict(jax.config.values); import jaxsemiring.cli;"
        "print(before == jax.config.values, jax._src.xla_bridge.backends_are_initialized(),"
        "{'flax', 'pandas', 'matplotlib', 'statsmodels'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True False set()"


@pytest.mark.thorough
def test_compiled_programs_are_kept_in_the_users_cache_if_that_can_be_written(tmp_path):
    def random(cache):
        environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
        command = [sys.executable, "-m", "jaxsemiring", "random", "--states", "2", "--symbols", "1"]
        done = subprocess.run(command, env=environment | {"XDG_CACHE_HOME": str(cache)}, capture_output=True)
        return done.returncode, done.stdout, done.stderr

    (tmp_path / "file").touch()
    uncached = random(tmp_path / "file")
    assert uncached[0] == 0
    assert random(tmp_path) == uncached
    assert list((tmp_path / "jaxsemiring").glob("*-cache"))
