import errno
import os

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.machines import loop, machine

CORPUS = js.Corpus.from_strings


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("m.npz", loop, r"a machine ends in one of \.json"),
        ("c.csv", lambda: CORPUS([]), r"a corpus ends in one of \.txt"),
        ("m.json", lambda: [["a"]], "a machine, a grammar or a corpus"),
        ("m.json", lambda: js.stack([loop(), loop()]), "batch of 2"),
        ("m.att", lambda: loop(np.inf), "infinite weight"),
        ("m.att", lambda: loop(alphabet=["a", ""]), "cannot hold the symbol ''"),
        ("m.pautomac_model.txt", loop, "whole numbers .* unlike 'a'"),
        ("c.train", lambda: CORPUS([["01"]]), "unlike '01'"),
        ("c.txt", lambda: CORPUS([["a"], ["a b"]]), r"cannot hold 'a b'; use \.jsonl"),
        ("c.txt", lambda: CORPUS([[""]]), "cannot hold ''"),
        ("c.npz", lambda: CORPUS([["a\0"]]), "null character"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_nothing_is_lost(file, name, make, cause):
    path = file("kept", name)
    with pytest.raises(ValueError, match=cause):
        js.save(path, make())
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "kept")


@pytest.mark.parametrize("name", ["m.json", "m.att"])
def test_a_full_disk_leaves_the_old_files(tmp_path, monkeypatch, name):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    js.save(tmp_path / name, loop())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*m\.(json|syms)"):
        js.save(tmp_path / name, loop(0.25, alphabet="ab"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_links_and_permissions_are_kept(file, tmp_path):
    file("old").chmod(0o600)
    (tmp_path / "link.txt").symlink_to("file.txt")
    js.save(tmp_path / "link.txt", CORPUS([["a"]], ["a", "not used"]))
    assert ((tmp_path / "file.txt").read_text(), (tmp_path / "file.txt").stat().st_mode & 0o777) == ("a\n", 0o600)


@pytest.mark.parametrize("name", ["m.json", "m.att"])
def test_padding_is_not_saved(tmp_path, name):
    m = machine([(0, 0, "a", 0.5), (0, 0, "b", 0.25)], {0: 0.5}).replace(present=[False, True])
    js.save(tmp_path / name, m)
    assert js.load(tmp_path / name).label.tolist() == [1]


@pytest.mark.parametrize("name", ["m.json", "m.att"])
def test_a_machine_without_arcs_or_symbols(tmp_path, name):
    js.save(tmp_path / name, machine([], {0: 1.0}))
    assert repr(js.load(tmp_path / name)).startswith("Automaton(1 states, 0 arcs, 0 symbols")


def test_a_traced_value_cannot_be_saved(tmp_path):
    with pytest.raises(ValueError, match="under jit"):
        jax.eval_shape(lambda corpus: js.save(tmp_path / "c.npz", corpus), CORPUS([["a"]]))
