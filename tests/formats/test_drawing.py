import shutil
from xml.etree import ElementTree

import jax
import pytest

import jaxsemiring as js
from tests.machines import loop, machine

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

ODD = ['"', "c\\", "<s>", "&lt;", "\\N", "{a|b}", "it's é"]


def odd():
    return machine([(0, 1, symbol, 1.0) for symbol in [*ODD, None, "ε", " ", "\n"]], {1: 0.5})


def test_dot_text(tmp_path):
    js.save(tmp_path / "m.dot", odd())
    lines = (tmp_path / "m.dot").read_text().splitlines()
    assert '  1 [shape=doublecircle, label="1\\n0.5"]' in lines
    assert lines[-2].startswith('  0 -> 1 [label="&quot;\\nc\\\\\\n&lt;s&gt;\\n&amp;lt;\\n\\\\N\\n')


@pytest.mark.parametrize(
    ("s", "weight", "label"),
    [(js.Log(), -1.0, "a / 0.368"), (js.Log(), -900.0, "a / exp(-900)"), (js.Expectation(), (0.5, 2.0), "a / 0.5, 2")],
)
def test_weights_are_probabilities_if_they_can_be(tmp_path, s, weight, label):
    js.save(tmp_path / "m.dot", js.Automaton.from_arcs([(0, 0, "a", weight)], {}, {}, semiring=s))
    assert f'0 -> 0 [label="{label}"]' in (tmp_path / "m.dot").read_text()


@needs_graphviz
def test_a_notebook_shows_odd_symbols_as_they_are():
    texts = [node.text for node in ElementTree.fromstring(odd()._repr_svg_()).findall(".//{*}text")]
    assert sorted(texts) == sorted([*ODD, "ε", "'ε'", "' '", "'\\n'", "0", "1", "0.5"])


@needs_graphviz
@pytest.mark.parametrize(("name", "start"), [("m.png", b"\x89PNG"), ("m.pdf", b"%PDF")])
def test_pictures(tmp_path, name, start):
    js.save(tmp_path / name, loop())
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_notebook_falls_back_on_the_repr(tmp_path, monkeypatch):
    large = loop(num_states=3000)
    assert large._repr_svg_() is js.stack([loop(), loop()])._repr_svg_() is None
    assert jax.eval_shape(lambda m: m._repr_svg_(), loop()) is None
    with pytest.raises(js.TooLargeError, match=r"save the drawing as \.dot"):
        js.save(tmp_path / "m.svg", large)
    monkeypatch.setenv("PATH", "")
    assert loop()._repr_svg_() is None
    with pytest.raises(ValueError, match="install Graphviz"):
        js.save(tmp_path / "m.svg", loop())
