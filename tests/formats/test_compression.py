import bz2
import gzip
import io
import lzma

import pytest

import jaxsemiring as js
from tests.machines import loop

MODULES = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
CORPUS = js.Corpus.from_strings([["0", "1"], [], ["1"]])
VALUES = {
    **dict.fromkeys(["c", "c.txt", "c.jsonl", "c.train", "c.abbadingo"], lambda: CORPUS),
    **dict.fromkeys(["m", "m.json", "m.att"], loop),
    **dict.fromkeys(["g.json", "g.pcfg"], lambda: js.Grammar.from_rules([("S", ["é", "S"], 0.25), ("S", [], 0.75)])),
    "m.arpa": lambda: js.fit_ngram(CORPUS, 2),
}


@pytest.mark.parametrize("suffix", MODULES)
@pytest.mark.parametrize("name", VALUES)
def test_a_compressed_file_holds_the_plain_one(tmp_path, name, suffix):
    plain, packed, value = tmp_path / name, tmp_path / (name + suffix), VALUES[name]()
    js.save(packed, value)
    js.save(plain, value)
    assert MODULES[suffix].decompress(packed.read_bytes()) == plain.read_bytes()
    if value is CORPUS:
        assert js.load_corpus(packed).strings() == CORPUS.strings()
    else:
        js.save(tmp_path / "first.json", js.load(packed))
        js.save(tmp_path / "second.json", js.load(plain))
        assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()


@pytest.mark.parametrize("module", MODULES.values())
def test_compressed_files_can_be_joined_and_piped(module):
    joined = module.compress(b"a b\n") + module.compress(b"c\n")
    assert js.load_corpus(io.BytesIO(joined)).strings() == [["a", "b"], ["c"]]


@pytest.mark.parametrize("suffix", MODULES)
def test_a_cut_or_damaged_file_is_refused(file, suffix):
    packed = MODULES[suffix].compress(b"a b c\n" * 20)
    cut = [packed[:size] for size in range(10, len(packed))]
    for content in (*cut, packed[:15] + bytes([packed[15] ^ 1]) + packed[16:]):
        with pytest.raises(js.FormatError, match="damaged or cut short"):
            js.load_corpus(file(content, f"c.txt{suffix}"))


def test_the_table_beside_a_compressed_machine_is_plain(tmp_path):
    js.save(tmp_path / "m.att.xz", loop(alphabet="ba"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.att.xz", "m.syms"]
    assert js.load(tmp_path / "m.att.xz").alphabet == ("b", "a")


@pytest.mark.parametrize("name", ["c.npz.gz", "c.bin.xz"])
def test_a_binary_format_is_not_compressed(tmp_path, name):
    with pytest.raises(ValueError, match="only text is compressed"):
        js.save(tmp_path / name, CORPUS)
    assert not list(tmp_path.iterdir())
