import io
import re

import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring.formats.files import as_text
from tests import reference
from tests.machines import machine


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, table=None, **options):
        path = tmp_path / "machine.att"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        if table is not None:
            path.with_suffix(".syms").write_bytes(table.encode())
        return js.load(path, **options)

    return write_and_load


def arcs_of(m):
    symbols = [None if label < 0 else m.alphabet[label] for label in m.label.tolist()]
    return list(zip(m.source.tolist(), m.target.tolist(), symbols, (-m.weights).tolist(), strict=True))


def test_lines_without_weights(load):
    m = load("2 0 a a 0.693147\n0 1 b b\n2 Infinity\n1\n")
    assert (m.semiring, m.initial.tolist()) == (js.Log(), [-np.inf, -np.inf, 0])
    assert reference.string_weight(m, ["a", "b"]) == pytest.approx(0.5) == reference.plain(m).pathsum()


@pytest.mark.parametrize(
    "text",
    [
        "0\t1\té\t2\n1\t1\t#\t-0.5\n1\n",
        "\ufeff\r\n0  1 \t é 2e0  \r\n\r\n 1 1 # -.5\r\n1 7\r\n1",
        "0 1 é é +2.0\r1 1 # # -5E-1\r1 0\r",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, text):
    m = load(text)
    assert (arcs_of(m), m.final.tolist()) == ([(0, 1, "é", 2), (1, 1, "#", -0.5)], [-np.inf, 0])


def test_the_start_may_be_on_a_final_line(load):
    assert load("3 1.5\n0 3 a\n").initial.tolist() == [-np.inf] * 3 + [0]


@pytest.mark.parametrize(
    ("text", "options", "arcs"),
    [
        ("0 1 1 0.5\n1 2 2 1", {}, [(0, 1, "1", 0.5), (1, 2, "2", 1)]),
        ("0 1 1 1\n1 2 2 2", {}, [(0, 1, "1", 0), (1, 2, "2", 0)]),
        ("0 1 1 2\n1 2 2", {}, [(0, 1, "1", 2), (1, 2, "2", 0)]),
        ("0 1 a 2", {}, [(0, 1, "a", 2)]),
        ("0 1 1 2", {"acceptor": True}, [(0, 1, "1", 2)]),
        ("0 1 1 2", {"side": "output"}, [(0, 1, "2", 0)]),
        ("0 1 a x 3", {"side": "input"}, [(0, 1, "a", 3)]),
        ("0 1 <EPS>\n0 1 @0@\n0 1 ε\n0 1 0", {}, [(0, 1, None, 0)] * 3 + [(0, 1, "0", 0)]),
        ("0 1 0\n0 1 1", {"epsilon": ""}, [(0, 1, "0", 0), (0, 1, "1", 0)]),
        ("0 1 <eps>\n0 1 -", {"epsilon": "-"}, [(0, 1, "<eps>", 0), (0, 1, None, 0)]),
        ("0 1 a\u00a0b", {}, [(0, 1, "a\u00a0b", 0)]),
        ("0 1 a@_SPACE_@b\n0 1 @_TAB_@", {}, [(0, 1, "a b", 0), (0, 1, "\t", 0)]),
        ("0 1 7 2\n1 2 -1 0", {"weights": "score"}, [(0, 1, "7", -2), (1, 2, None, 0)]),
        ("0 1 a 1\n0 1 a 0", {"weights": "probability"}, [(0, 1, "a", 0), (0, 1, "a", np.inf)]),
        ("0 1 2\n0 1 0", {"table": "nil 0\nb\t\t2\r\na 1"}, [(0, 1, "b", 0), (0, 1, None, 0)]),
        ("0 1 0\n0 1 1", {"table": "<eps> 0\n0 1\n1 2\n", "labels": "names"}, [(0, 1, "0", 0), (0, 1, "1", 0)]),
        ("0 1 0\n0 1 1", {"table": "<eps> 0\n0 1\n1 2\n", "labels": "ids"}, [(0, 1, None, 0), (0, 1, "0", 0)]),
        ("0 1 1\n0 1 2", {"table": "<eps> 0\n1 1\n2 2\n"}, [(0, 1, "1", 0), (0, 1, "2", 0)]),
        ("0\t1\t1\t1\t0.5\n1\t0.5\n", {"table": "<eps>\t0\na\t1\n"}, [(0, 1, "a", 0.5)]),
        ("0 1 0\n1 2 2\n1 2 1", {}, [(0, 1, None, 0), (1, 2, "2", 0), (1, 2, "1", 0)]),
        ("0 1 a\n1 2 b", {"table": "a 0\nb 1"}, [(0, 1, "a", 0), (1, 2, "b", 0)]),
        ("0 1 0\n1 2 1", {"table": "a 0\n<eps> 1"}, [(0, 1, "a", 0), (1, 2, None, 0)]),
        ("0 1 eps\n1 2 b", {"table": "eps 0\nb 1"}, [(0, 1, None, 0), (1, 2, "b", 0)]),
        ("0 1 a 0.75\n0 1 b 0.25\n1", {"weights": "cost"}, [(0, 1, "a", 0.75), (0, 1, "b", 0.25)]),
        ("0 1 a 1\n1 2 b 1\n2 1", {}, [(0, 1, "a", 1), (1, 2, "b", 1)]),
        ("0 1 a@_COLON_@b", {}, [(0, 1, "a:b", 0)]),
        ("0\t1\t \n1", {}, [(0, 1, " ", 0)]),
        ("0\t1\ta\ta  \n1\t2\t \t   \n2  ", {}, [(0, 1, "a", 0), (1, 2, " ", 0)]),
        ("0\t1\t \t0.5\n1", {}, [(0, 1, " ", 0.5)]),
        ("0\t1\t \t \t2\r\n1", {}, [(0, 1, " ", 2)]),
        ("0\t1\ta\t \n1", {"side": "output"}, [(0, 1, " ", 0)]),
        ("0\t1\ta\t \n1\t2\tb\tc", {"side": "output"}, [(0, 1, " ", 0), (1, 2, "c", 0)]),
        ("0\t1\t \tb\n1", {"side": "input"}, [(0, 1, " ", 0)]),
        ("0\t1\ta\t \n1\t \n", {}, [(0, 1, "a", 0)]),
        ("0\t1\ta\ta\t \n1\t2\t \n", {}, [(0, 1, "a", 0)]),
        ("0\t 1\t a\t 2.5\n", {}, [(0, 1, "a", 2.5)]),
        ("0 1 32", {"table": "<eps>\t0\n \t32\n"}, [(0, 1, " ", 0)]),
        ("0 1 a\n\ufeff1 2 1\n", {"table": "\ufeffa 1\n\ufeff1 2\n"}, [(0, 1, "a", 0), (1, 2, "1", 0)]),
    ],
)
def test_columns_and_labels(load, text, options, arcs):
    assert arcs_of(load(text, **options)) == arcs


def test_a_label_that_is_a_space_as_openfst_prints_it(load):
    fst = pytest.importorskip("pywrapfst")
    table, compiler = fst.SymbolTable(), fst.Compiler()
    for name in ("<eps>", "a", " ", "b"):
        table.add_symbol(name)
    compiler.write("0 1 1 1\n1 2 2 2\n2 3 3 3\n3\n")
    compiled = compiler.compile()
    for acceptor in (False, True):
        m = load(compiled.print(table, table, acceptor=acceptor))
        assert reference.string_weight(m, "a b") == 1 == reference.plain(m).pathsum()


DIGITS = "<eps>\t0\n" + "".join(f"{digit}\t{digit + 1}\n" for digit in range(10))


@pytest.mark.parametrize(
    "text",
    [
        "0 1 5 5\n1 2 3 3\n2\n",
        "0\t1\t5\t5\t0.693147182\n1\t2\t3\t3\t0.5\n2\t0.5\n",
        "0\t1\t5\t5\t0.5\n1\t2\t3\t3\t0.5\n2\t0.5\n",
    ],
    ids=["typed", "fstprint", "short costs"],
)
def test_labels_that_are_both_names_and_ids(load, text):
    with pytest.raises(js.FormatError, match="as an id 5 is '4'; pass labels='names' or labels='ids'"):
        load(text, DIGITS)
    machines = [load(text, DIGITS, labels=labels) for labels in ("names", "ids")]
    assert [[arc[2] for arc in arcs_of(m)] for m in machines] == [["5", "3"], ["4", "2"]]


@pytest.mark.parametrize(
    ("alphabet", "used"), [("01", "011"), ("01", "0"), ("012", "021"), ("a21", "12"), ("12", "21")]
)
def test_a_saved_machine_over_digits_reads_back_without_a_doubt(tmp_path, alphabet, used):
    m = machine([(state, state + 1, symbol, 0.5) for state, symbol in enumerate(used)], {1: 1.0}, alphabet=alphabet)
    js.save(tmp_path / "m.att", m)
    back, piped = js.load(tmp_path / "m.att"), js.load(io.BytesIO("".join(as_text(m, "att")).encode()))
    assert back.alphabet == m.alphabet
    assert [arc[2] for arc in arcs_of(back)] == [arc[2] for arc in arcs_of(piped)] == list(used)
    assert compiled_by_openfst(tmp_path / "m.att")[1] == pytest.approx(0.5)


def test_labels_are_held_to_the_reading_that_is_asked_for(load):
    with pytest.raises(js.FormatError, match="no symbol table"):
        load("0 1 1", labels="ids")
    with pytest.raises(js.FormatError, match="'a' is not among the symbol table's ids"):
        load("0 1 a", "a 1", labels="ids")


@pytest.mark.parametrize(
    ("table", "epsilon", "alphabet"), [(None, "-1", ("1", "2")), ("<eps> 0\na 1\nb 2", ["-1", "0"], ("a", "b"))]
)
def test_a_file_from_k2_may_hold_scores_or_costs(load, table, epsilon, alphabet):
    text = "0 1 1 0.5\n0 1 2 1.5\n1 2 -1 0\n2\n"
    with pytest.raises(js.FormatError, match=f"weights='score' .*; epsilon={re.escape(repr(epsilon))} .* costs"):
        load(text, table)
    for options, right in (({"epsilon": epsilon}, 0.731059), ({"weights": "score"}, 0.268941)):
        m = load(text, table, **options)
        assert m.alphabet == alphabet
        assert reference.string_weight(m, alphabet[:1]) / reference.plain(m).pathsum() == pytest.approx(right, abs=1e-6)


@pytest.mark.parametrize(
    ("labels", "options"), [(range(12), {"epsilon": ""}), ((0, 2, 10), {"alphabet": list(map(str, range(12)))})]
)
def test_label_i_of_a_graph_from_k2_reads_column_i(load, labels, options):
    text = "".join(f"0 1 {label} {label / 4}\n" for label in labels) + "1 2 -1 0\n2\n"
    with pytest.raises(js.FormatError, match="epsilon=''"):
        load(text, weights="score")
    scores = np.random.default_rng(0).normal(size=(1, 12)).astype(np.float32)
    right = np.logaddexp.reduce([label / 4 + scores[0, label] for label in labels])
    assert js.lattice_sum(load(text, weights="score", **options), scores) == pytest.approx(right, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "table", "cause"),
    [
        ("\n \n", None, "no lines"),
        ("0 1 a\n\nx 1 a", None, "line 3: a state is a whole number"),
        ("0 -1 a", None, "line 1: a state"),
        ("0\t1\ta\ta\n1\t2\t \t\n", None, "line 2: 3 fields"),
        ("0 1 a a 1 1", None, "line 1: 6 fields"),
        ("0 1 a\n0 1 a a 1", None, "line 2: 5 fields"),
        ("0 1 a 0.5\n0 1 a nan", None, "line 2: the cost nan"),
        ("0 1 a a\n1 -Infinity", None, "line 2: .* infinite"),
        ("0 1 a 1_0\n0 1 b", None, "line 1: the weight '1_0'"),
        ("0 1 a 0,5", None, "line 1: .* tuple weights"),
        ("0 1 a\n1\n--\n0 1 b", None, "line 3: a second machine"),
        ("0 1 a\n0 1 @_IDENTITY_SYMBOL_@", None, "line 2: a wildcard .*alphabet="),
        ("0 1 a\n0 1 @P.case.nom@", None, "line 2: .* is a flag"),
        ("0 1 0\n0 1 1\n1", None, "line 1: 0 may be a symbol or epsilon; pass epsilon=''"),
        ("0 1 2\n1 1 0\n1", None, "line 2: 0 may be a symbol"),
        ("0 1 0\n1 2 1\n2", "a 0\nb 1", "line 1: 'a' has the id 0.*epsilon=''"),
        ("0 1 a\n1 2 -\n2", "- 0\na 1", "line 2: '-' has the id 0.*epsilon='-'"),
        ("0 1 a a 0.9\n0 1 b b 0.1\n1 1.0", None, "pass weights='probability'"),
        ("0 0 a 0.33\n0 1 b 0.33\n0 0.33\n1 2 c\n2", None, "pass weights='probability'"),
        ("0 1 a -0.105\n0 1 b -2.303\n1", None, "pass weights='score'"),
        ("0 1 a a\n1 2 b c", None, "line 2: .*side="),
        ("0 1 1 2", None, "line 1: .*acceptor="),
        ("0 1 5 0.5\n1 2 -1 0", None, "line 2: .*weights='score'"),
        ("0 1 a\n0 1 c", "a 1\nb 2", "line 2: the label 'c'"),
        ("0 1 a", "a 1\nb 1", r"syms, line 2"),
        ("0 1 a", "a\n", r"syms, line 1"),
        ("0 1 a".encode("utf-16"), None, "not UTF-8"),
        ("0 1 a".encode("utf-16-le"), None, "not UTF-8"),
        ("0 1 é".encode("latin-1"), None, "not UTF-8"),
    ],
)
def test_a_malformed_file_names_its_line(load, text, table, cause):
    with pytest.raises(js.FormatError, match=cause):
        load(text, table)


def test_what_openfst_prints_has_the_same_pathsum(load):
    fst = pytest.importorskip("pywrapfst")
    compiler = fst.Compiler(arc_type="log64")
    compiler.write("1 0 1 1 0.9\n1 2 0 0 -0.2\n0 1 2 2 0.3\n2 2 1 1 1.5\n2 0 2 2\n0 2 1 1 3\n0 0.25\n")
    compiled = compiler.compile()
    compiled.add_arc(2, fst.Arc(1, 1, fst.Weight.zero("log64"), 1))
    compiled = fst.arcmap(compiled, map_type="times", weight=fst.Weight("log64", 0.5))
    right = -float(fst.shortestdistance(compiled, delta=1e-12, reverse=True)[compiled.start()])
    assert js.pathsum(load(compiled.print(), epsilon="0")) == pytest.approx(right, abs=1e-6)


def test_a_probability_may_be_past_the_range_of_floats(load):
    m = load("0 1 a 2e-400\n0 1 a 1E400", weights="probability")
    assert m.weights.tolist() == pytest.approx([np.log(2) - 400 * np.log(10), 400 * np.log(10)])


def compiled_by_openfst(path):
    fst = pytest.importorskip("pywrapfst")
    table = fst.SymbolTable.read_text(str(path.with_suffix(".syms")))
    compiler = fst.Compiler(arc_type="log64", isymbols=table, osymbols=table, keep_state_numbering=True)
    compiler.write(path.read_text())
    compiled = compiler.compile()
    return compiled, np.exp(-float(fst.shortestdistance(compiled, delta=1e-12, reverse=True)[compiled.start()]))


def test_openfst_compiles_what_is_saved(tmp_path):
    m = machine([(0, 1, None, 0.5), (0, 1, "0", 0.25), (1, 1, "1", 0.5)], {1: 0.5}, alphabet=["0", "a b", "<eps>", "1"])
    js.save(tmp_path / "m.att", m)
    compiled, pathsum = compiled_by_openfst(tmp_path / "m.att")
    arcs = [(arc.ilabel, float(arc.weight)) for state in compiled.states() for arc in compiled.arcs(state)]
    assert np.array(arcs) == pytest.approx(np.array([(0, np.log(2)), (1, np.log(4)), (4, np.log(2))]))
    assert pathsum == pytest.approx(0.75) == reference.plain(js.load(tmp_path / "m.att")).pathsum()


@pytest.mark.parametrize(("initial", "states", "pathsum"), [({1: 3.0}, 2, 3), ({0: 2.0, 1: 3.0}, 3, 4.5), ({}, 3, 0)])
def test_initial_weights_are_kept(tmp_path, initial, states, pathsum):
    m = machine([(0, 1, None, 0.5), (0, 1, "0", 0.25), (1, 1, "1", 0.5)], {1: 0.5}, initial)
    js.save(tmp_path / "m.att", m)
    back = js.load(tmp_path / "m.att")
    assert (back.num_states, back.target[:3].tolist()) == (states, [1, 1, 1])
    assert reference.plain(back).pathsum() == pytest.approx(pathsum)
    if initial:
        assert compiled_by_openfst(tmp_path / "m.att")[1] == pytest.approx(pathsum)


def test_another_files_table_is_not_replaced(tmp_path):
    (tmp_path / "G.txt").write_text("0 1 1\n1\n")
    (tmp_path / "G.syms").write_text("<eps> 0\nb 1\n")
    with pytest.raises(ValueError, match=r"G\.syms is the symbol table of another file"):
        js.save(tmp_path / "G.att", machine([(0, 1, "a", 1.0)], {1: 1.0}))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["G.syms", "G.txt"]
    js.save(tmp_path / "G.att", js.load(tmp_path / "G.txt"))
    assert js.load(tmp_path / "G.txt").alphabet == js.load(tmp_path / "G.att").alphabet == ("b",)


def test_only_the_table_of_the_file_that_is_replaced_is_replaced(tmp_path):
    first, second = (machine([(0, 1, symbol, 1.0)], {1: 1.0}) for symbol in "ab")
    (tmp_path / "words.syms").write_text("<eps> 0\nword 1\n")
    with pytest.raises(ValueError, match=r"words\.syms is the symbol table of another file"):
        js.save(tmp_path / "words.att", first)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("words.syms", "<eps> 0\nword 1\n")]

    (tmp_path / "m.txt").write_text("a corpus of the same name\n")
    js.save(tmp_path / "m.att", first)
    js.save(tmp_path / "m.att", second)
    assert js.load(tmp_path / "m.att").alphabet == ("b",)
    (tmp_path / "m.txt").write_text("0 1 1\n1\n")
    with pytest.raises(ValueError, match=r"symbol table of .*m\.txt"):
        js.save(tmp_path / "m.att", first)
    assert js.load(tmp_path / "m.txt").alphabet == js.load(tmp_path / "m.att").alphabet == ("b",)
