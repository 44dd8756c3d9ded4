"""Other people's n-gram models, against the values that they publish or that float64 gives."""

import numpy as np
import pytest

import jaxsemiring as js


@pytest.fixture(scope="module")
def earnest(data):
    return js.load(data / "opengrm/earnest.arpa")


def test_opengrms_published_perplexity(data, earnest):
    play = js.load_corpus(data / "opengrm/earnest.txt")
    log_weight = np.asarray(js.string_weight(earnest, play), float).sum()
    assert log_weight / np.log(10) == pytest.approx(-7104.39, abs=0.02)
    assert np.exp(-log_weight / (int(play.lengths.sum()) + len(play))) == pytest.approx(2.3054, abs=5e-5)


@pytest.mark.thorough
@pytest.mark.optimised
def test_it_sums_to_one_and_has_its_counts(earnest):
    ernest = js.Symbol("ERNEST")
    assert js.pathsum(earnest) == pytest.approx(0, abs=1e-6)
    assert 500 * js.expected_count(earnest, ernest) == pytest.approx(24.18, abs=0.005)
    for total, right in ((0, -24.1095), (14, -4.7592)):
        assert js.log_evidence(earnest, 500, js.Total(ernest, total)) == pytest.approx(right, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "costs"),
    [("input", {"a b": 4.36082, "b b b a": 59.2648}), ("missing_backoffs", {"a b": 4.36082, "b a b": 41.8786})],
)
def test_kaldis_models_are_scored(data, name, costs):
    logs = js.string_weight(js.load(data / f"kaldi/{name}.arpa"), map(str.split, costs))
    assert (-logs).tolist() == pytest.approx(list(costs.values()), abs=1e-4)
