"""What would lose a weight, or score another string than was meant, says so."""

import io

import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.machines import loop, machine


def with_a_cost(cost):
    return js.load(io.BytesIO(f"0 1 a a 0\n0 1 b b {cost}\n1\n".encode()))


@pytest.mark.parametrize("semiring", [js.Real(), js.Viterbi(), js.Product(js.Log(), js.Real())], ids=repr)
@pytest.mark.parametrize(("cost", "shown"), [(90, r"8\.194\d*e-40"), (-90, r"1\.2204\d*e\+39"), (900, r"exp\(-900\)")])
def test_a_conversion_that_loses_a_weight(semiring, cost, shown):
    with pytest.warns(UserWarning, match=f"a weight of {shown} is out of range for float32; use Log") as caught:
        with_a_cost(cost).to(semiring)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_conversion_that_loses_nothing_is_quiet():
    assert with_a_cost(80).to(js.Real()).weights[1] == pytest.approx(np.exp(-80), rel=1e-5, abs=0)
    assert with_a_cost("Infinity").to(js.Real()).weights[1] == 0
    assert with_a_cost(900).to(js.Tropical()).weights[1] == 900
    assert with_a_cost(900).to(js.Boolean()).weights[1]
    assert with_a_cost(900).replace(present=[True, False]).to(js.Real()).weights[0] == 1
    assert jax.jit(lambda m: m.to(js.Real()))(with_a_cost(900)).weights[0] == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: loop(1e-50, semiring=js.Viterbi()),
        lambda: loop().replace(weights=np.array([1e-50])),
        lambda: loop().replace(final=[1e-50]),
        lambda: js.load(io.BytesIO(b'{"initial": {"0": 1e-400}, "final": {"0": 0.0e0}, "arcs": []}')),
    ],
    ids=["viterbi", "array", "list", "json"],
)
def test_every_way_in_warns_of_a_weight_that_is_lost(make):
    with pytest.warns(UserWarning, match="a weight of 1e-[45]00? is out of range") as caught:
        make()
    assert len(caught) == 1


def test_strings_in_another_spelling():
    strings = [["(0", ")0"], ["(1", "(0", ")0", ")1"], ["(0", ")1"]]
    with pytest.warns(UserWarning, match=r"'\(0', '\(1', '\)0', '\)1'. The alphabet has '\(', '\)'") as caught:
        assert js.log_prob(js.named("dyck-2-3"), strings).tolist() == [-np.inf] * 3
    assert [warning.filename for warning in caught] == [__file__]
    flare = js.named("dyck-2-3", spelling="flare")
    # Each choice is one of three, and the second string makes five.
    assert js.log_prob(flare, strings).tolist() == pytest.approx([-3 * np.log(3), -5 * np.log(3), -np.inf])
    with pytest.raises(ValueError, match="'brackets' or 'flare'"):
        js.named("dyck-2-3", spelling="FLaRe")


def test_a_symbol_that_no_string_has_is_no_cause_for_a_warning():
    m = machine([(0, 0, "a", 0.5)], {0: 0.5})
    assert js.string_weight(m, js.Corpus.from_strings([["a"]], "ab")).tolist() == [0.25]
