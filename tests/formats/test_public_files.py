"""Files that other projects wrote."""

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.formats.ngrams import SENTENCES, followed

thorough = pytest.mark.thorough


@pytest.mark.parametrize(
    ("name", "options", "pathsum"),
    [
        ("opengrm/single_fst.txt", {}, 5.466264),
        ("openfst/p1.txt", {"symbols": "openfst/p1.map"}, 4),
        ("openfst/p1.txt", {}, 4),
        ("openfst/p1-syms.txt", {}, 4),
        ("kaldilm/G_fst.txt", {"symbols": "kaldilm/words.txt", "side": "output", "backoff": ""}, 0.01276816),
        ("k2/core_concepts.fsa.txt", {"weights": "score"}, np.exp(0.1) + np.exp(0.2)),
        ("mlregtest/04.04.Reg.0.0.0.att", {"symbols": "mlregtest/ins.txt"}, np.inf),
        pytest.param("mlregtest/16.16.SP.4.1.0.att", {}, np.inf, marks=thorough),
        pytest.param("mlregtest/64.06.TSL.2.1.0.att", {}, np.inf, marks=thorough),
        pytest.param("opengrm/earnest.min.txt", {"symbols": "opengrm/earnest.min.sym"}, 1688, marks=thorough),
        pytest.param("opengrm/earnest-witten_bell.mod.txt", {"backoff": ""}, np.inf, marks=thorough),
    ],
)
def test_pathsums(data, name, options, pathsum):
    options = options | {"symbols": data / options["symbols"]} if "symbols" in options else options
    assert np.exp(js.pathsum(js.load(data / name, **options))) == pytest.approx(pathsum, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "costs"),
    [
        ("opengrm/single_fst.txt", {"symbols": "opengrm/ab.sym"}, {"a a b": -0.39794}),
        ("openfst/p1.txt", {"symbols": "openfst/p1.map"}, {"a b c d": 0, "a b c d e": -np.log(2), "a b c d e e": 0}),
        (
            "kaldilm/G_fst.txt",
            {"symbols": "kaldilm/words.txt", "side": "output", "backoff": ""},
            {"": 15.73433, "a": 30.24603},
        ),
    ],
)
def test_costs(data, name, options, costs):
    m = js.load(data / name, **options | {"symbols": data / options["symbols"]})
    found = {text: -np.log(reference.string_weight(m, text.split())) for text in costs}
    assert found == pytest.approx(costs, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "states"), [("earnest-seymore.pru", 1012), ("earnest.min", 12223), ("earnest-witten_bell.mod", 39076)]
)
def test_large_models_are_saved_as_they_were(data, tmp_path, name, states):
    m = js.load(path := data / f"opengrm/{name}.txt", backoff="")
    arcs = sum(len(line.split()) > 2 for line in path.read_text().splitlines())
    js.save(tmp_path / "m.att", m)
    assert (m.num_states, len(m.label)) == (states, arcs)
    assert jax.tree.all(jax.tree.map(np.array_equal, m, js.load(tmp_path / "m.att")))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("opengrm/single_fst_ref.txt", "line 1: .*tuple"),
        ("kaldilm/G_fst.txt", "backoff='3'"),
        ("openfst/fst.txt", "side="),
        ("openfst/full_punct.txt", "side="),
        ("opengrm/earnest.txt", "line 1: "),
    ],
)
def test_refusals(data, name, cause):
    with pytest.raises(js.FormatError, match=cause):
        js.load(data / name)


@thorough
def test_an_unweighted_language_is_sampled_after_uniform(data):
    m = js.load(data / "mlregtest/04.04.Reg.0.0.0.att")
    assert all(reference.string_weight(m, string) == 1 for string in js.sample(jax.random.key(0), js.uniform(m), 20))


def test_a_text_corpus(data):
    assert len(js.load_corpus(data / "opengrm/earnest.txt")) == 1688


@thorough
def test_a_real_language_model(data):
    m = js.load(data / "opengrm/earnest-seymore.pru.txt", backoff="")
    costs = -js.log_prob(m, [[], ["YES"]]) - np.log(3.011961)
    assert costs.tolist() == pytest.approx([3.969847, 6.771026], abs=2e-6)
    assert js.log_evidence(m, 500, js.Total(js.Symbol("ERNEST"), 100)) == pytest.approx(-15.9781, abs=1e-3)


@thorough
def test_a_real_language_model_far_from_its_natural_count(data):
    m, ernest = js.load(data / "opengrm/earnest-seymore.pru.txt", backoff=""), js.Symbol("ERNEST")
    assert 500 * js.expected_count(m, ernest) == pytest.approx(56.43, abs=0.005)
    for total, right in ((0, -54.8516), (2000, -3760.156)):
        assert js.log_evidence(m, 500, js.Total(ernest, total)) == pytest.approx(right, abs=1e-3)
    strings = js.sample(jax.random.key(0), m, 500, js.Total(ernest, 2000)).strings()
    assert (len(strings), sum(string.count("ERNEST") for string in strings)) == (500, 2000)


@pytest.mark.parametrize("side", [None, "input", "output"])
def test_kaldis_grammar_is_the_model_that_it_was_made_from(data, tmp_path, side):
    grammar = js.load(data / "kaldilm/G_fst.txt", symbols=data / "kaldilm/words.txt", side=side)
    js.save(tmp_path / "G.arpa", grammar)
    sentences = [words for words in SENTENCES if "c" not in words]
    right = followed(js.load(data / "kaldi/input.arpa"), sentences)
    for machine in (grammar, js.load(tmp_path / "G.arpa")):
        np.testing.assert_allclose(followed(machine, sentences), right, rtol=1e-5)


def test_opengrms_model_has_its_published_likelihood_with_true_backoff(data, tmp_path):
    with pytest.raises(js.FormatError, match=r"n-gram model.*backoff='<epsilon>'"):
        js.load(data / "opengrm/earnest-seymore.pru.txt")
    model = js.load(data / "opengrm/earnest-witten_bell.mod.txt", backoff="<eps>")
    js.save(tmp_path / "m.arpa", model)
    for machine in (model, js.load(tmp_path / "m.arpa")):
        assert sum(followed(machine, js.load_corpus(data / "opengrm/earnest.txt"))) == pytest.approx(-7104.39, abs=0.01)


def test_openfsts_transducers(data):
    small = js.load(data / "openfst/fst.txt", side="both")
    assert (small.input_alphabet, small.output_alphabet, small.weights.tolist()) == (
        tuple("abc"),
        tuple("xyz"),
        [-1] * 3,
    )
    punctuation = js.load(data / "openfst/full_punct.txt", side="both", symbols=data / "openfst/ascii.syms")
    assert "#" in {punctuation.input_alphabet[label] for label in punctuation.input_label.tolist()}
    assert punctuation.has_output_epsilon
