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
    with pytest.raises(ValueError, match=f"a weight of {shown} is out of range for .* in float32; stay in Log"):
        with_a_cost(cost).to(semiring)
    weights = jax.jit(lambda m: m.to(semiring))(with_a_cost(cost)).weights
    np.testing.assert_array_equal(jax.tree.leaves(weights)[-1], [1, np.nan])


def test_a_conversion_that_loses_nothing_is_quiet():
    assert with_a_cost(80).to(js.Real()).weights[1] == pytest.approx(np.exp(-80), rel=1e-5, abs=0)
    assert with_a_cost("Infinity").to(js.Real()).weights[1] == 0
    assert with_a_cost(900).to(js.Tropical()).weights[1] == 900
    assert with_a_cost(900).to(js.Boolean()).weights[1]
    assert with_a_cost(900).replace(present=[True, False]).to(js.Real()).weights[0] == 1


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
def test_every_way_in_refuses_a_weight_that_is_lost(make):
    with pytest.raises(ValueError, match=r"a weight of 1e-[45]00? is out of range.*Log"):
        make()


def chain(weight):
    return machine([(0, 1, "a", weight), (1, 2, "a", weight)], {2: 1.0})


def pairs(weight):
    return js.Grammar.from_rules([("S", ["A", "A"], 1.0), ("A", ["a"], weight)])


SUMS = {
    "string_weight": (chain, lambda m: js.string_weight(m, [["a"], ["a", "a"]])),
    "pathsum": (chain, js.pathsum),
    "forward": (chain, js.forward),
    "backward": (chain, js.backward),
    "lattice_sum": (chain, lambda m: js.lattice_sum(m, m.semiring.ones((2, 1)))),
    "grammar's string_weight": (pairs, lambda g: js.string_weight(g, [["a"], ["a", "a"]])),
    "grammar's pathsum": (pairs, js.pathsum),
}


@pytest.mark.thorough_but("Real")
@pytest.mark.parametrize(("make", "total"), SUMS.values(), ids=SUMS)
@pytest.mark.parametrize("semiring", [js.Real(), js.Viterbi()], ids=repr)
def test_a_sum_that_plain_floats_lose_is_refused(make, total, semiring):
    for weight, shown in (1e-30, r"e-6[01]"), (1e30, r"e\+(59|60)"):
        with pytest.raises(ValueError, match=shown + r".*\.to\(Log\(\)\)"):
            total(make(weight).to(semiring))


@pytest.mark.thorough_but("string_weight", "pathsum")
@pytest.mark.parametrize(("make", "total"), SUMS.values(), ids=SUMS)
def test_under_a_trace_only_the_lost_sum_is_nan(make, total):
    traced = jax.jit(total)
    assert np.isnan(traced(make(1e-30))).sum() == 1
    for weight in 0.0, 0.5:
        np.testing.assert_array_equal(traced(make(weight)), total(make(weight)))


def test_a_weight_below_even_float64_is_refused():
    with pytest.raises(ValueError, match=r"exp\(-1386\.99"):
        js.string_weight(loop(0.25), [["a"] * 1000])
    gradient = jax.jit(jax.grad(lambda w: js.string_weight(loop().replace(weights=w), [["a"] * 1000])[0]))
    assert np.isnan(gradient(np.array([0.25]))).all()


def test_the_weight_of_an_expectation_is_checked_too():
    m = chain(1e-30)
    m = m.replace(semiring=js.Expectation(), **{name: (part, part) for name, part in m.params._asdict().items()})
    with pytest.raises(ValueError, match="Log"):
        js.pathsum(m)


def test_a_pushed_weight_that_is_lost_is_refused():
    with pytest.raises(ValueError, match=r"pushed weight.*Log"):
        js.push(machine([(0, 1, "a", 1e-30)], {0: 1.0, 1: 1e-30}))


@pytest.mark.parametrize("field", ["source", "target", "label"])
def test_a_traced_state_or_label_that_is_out_of_range_gives_nan(field):
    totals = jax.jit(jax.vmap(lambda ids: js.pathsum(loop().replace(**{field: ids}))))(np.array([[0], [1], [-2]]))
    np.testing.assert_array_equal(totals, [1, np.nan, np.nan])


def test_so_does_a_transducer_s_output():
    copy = js.Transducer.from_arcs([(0, 1, "a", "x", 1.0)], {0: 1.0}, {1: 1.0})
    assert np.isnan(jax.jit(lambda ids: copy.replace(output_label=ids).weights)(np.array([1]))).all()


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
