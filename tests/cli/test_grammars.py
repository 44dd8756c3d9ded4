"""Grammars on the command line."""

import gzip
import json
import math
import re

import pytest

import jaxsemiring as js
from tests.cli.test_commands import run  # noqa: F401

# ruff: noqa: F811

BINARY = "S -> S S [0.6] | 'x' [0.4]"
CRITICAL = "S -> S S [0.5] | 'x' [0.5]"


def leaves(tree):
    return re.sub(r"\(\S+|\)", " ", tree).split()


@pytest.mark.parametrize(
    ("target", "mark"),
    [(["--symbol", "x"], " x"), (["--nonterminal", "S"], "(S"), (["--rule", "S -> S S"], "(S (S")],
)
def test_sample_meets_its_count_in_the_trees_that_it_prints(run, target, mark):
    command = ["sample", "-", "--strings", "21", *target, "--count", "55"]
    code, trees, err = run([*command, "--trees"], BINARY)
    assert (code, len(trees.splitlines()), len(re.findall(f"(?={re.escape(mark)})", trees))) == (0, 21, 55)
    assert "The pathsum is 0.666666" in err
    assert list(map(leaves, trees.splitlines())) == [line.split() for line in run(command, BINARY)[1].splitlines()]


def test_every_file_that_can_keeps_the_trees(run, tmp_path):
    command = "sample anbn:p=0.5 --strings 21 --symbol a --count 55 --trees"
    trees = run(command)[1].splitlines()
    for name in ("c.txt", "c.txt.gz", "c.jsonl", "c.npz"):
        assert run(f"{command} -o {name}")[:2] == (0, "")
    assert (tmp_path / "c.txt").read_text().splitlines() == trees
    assert gzip.decompress((tmp_path / "c.txt.gz").read_bytes()).decode().splitlines() == trees
    assert [json.loads(line)["tree"] for line in (tmp_path / "c.jsonl").read_text().splitlines()] == trees
    assert js.load_corpus(tmp_path / "c.jsonl").strings() == list(map(leaves, trees))
    assert run("convert c.npz again.npz")[0] == 0
    assert js.named("anbn").trees(js.load_corpus(tmp_path / "again.npz")) == trees


def test_score_gives_normalised_log_probabilities(run, tmp_path):
    (tmp_path / "g.pcfg").write_text(BINARY)
    code, out, _ = run("score g.pcfg -", "x x x\n\n")
    assert (code, [math.exp(float(score)) for score in out.split()]) == (0, pytest.approx([0.06912, 0], rel=1e-5))


def test_inspect(run):
    facts = json.loads(run(["inspect", "-", "--rule", "S -> S S | x", "--strings", "10", "--json"], BINARY)[1])
    sizes = {"rules": 2, "empty_rules": 0, "nonterminals": 1, "alphabet": ["x"], "start": "S"}
    numbers = {"pathsum": 2 / 3, "expected_length": 3, "entropy": 3.365058, "natural_total": 50}
    assert {key: facts[key] for key in sizes} == sizes
    assert {key: facts[key] for key in numbers} == pytest.approx(numbers, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "pathsum", "note"),
    [(CRITICAL, 1, "critical.*--max-length"), ("S -> S S | 'x'", "inf", "infinite"), ("S -> S 'x'", 0, "no string")],
)
def test_inspect_says_why_there_are_no_statistics(run, text, pathsum, note):
    code, out, _ = run("inspect - --json", text)
    assert (code, json.loads(out)["pathsum"]) == (0, pathsum)
    assert re.search(note, json.loads(out)["note"])


def test_convert_and_random(run, tmp_path):
    assert run("convert dyck:k=1,p=0.25,spelling=flare --to nltk")[1] == "S -> '(0' S ')0' S [0.25]\nS -> [0.75]\n"
    assert json.loads(run("convert p-bar:p=[0.25,0.125],w=0.5")[1])["arcs"][3][3] == 0.125
    assert run("random --nonterminals 3 --symbols 2 -o g.pcfg")[0] == run("convert g.pcfg g.json")[0] == 0
    assert js.load(tmp_path / "g.json").rules == js.load(tmp_path / "g.pcfg").rules
    assert len(js.load(tmp_path / "g.json").rules) == 18


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("draw dyck", "draw is for a machine, and cannot take a grammar"),
        ("inspect dyck --directions", "--directions is for a machine"),
        ("convert dyck --remove-backoff", "--remove-backoff is for a machine"),
        ("convert dyck g.att", "the name of a grammar ends in"),
        ("convert parity g.pcfg", "the name of a machine ends in"),
        ("sample dyck --state 0 --count 1", "--state is for a machine"),
        ("sample parity --rule S->S --count 1", "--rule is for a grammar"),
        ("sample parity --trees", "--trees is for a grammar"),
        ("sample dyck --trees -o c.train", "has no place for --trees"),
        ("sample dyck --rule S->S --count 1", "no rule S -> ['S']; jaxsemiring convert --to nltk lists"),
        ("sample dyck --rule S --count 1", "a rule is one nonterminal"),
        ("inspect dyck --nonterminal T", "unknown nonterminal 'T'"),
        ("inspect dyck:3", "written as in dyck:k=3,p=0.3"),
        ("inspect dyck:k=two", "k must be one whole number"),
        ("inspect dyck:p={}", "wrong type"),
        ("random --states 3 --nonterminals 3", "give one kind"),
    ],
)
def test_what_cannot_be_done_is_said(run, command, cause):
    code, out, err = run(command)
    assert (code, out) == (2, "")
    assert cause in err
