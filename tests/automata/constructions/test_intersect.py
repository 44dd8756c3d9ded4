import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref

WORDS = ref.words("abc", 3)


@ref.every_semiring
def test_multiplies_weights_and_matches_symbols_by_name(s, precision):
    for seed in range(15):
        first, second = ref.random_machine(seed, s), ref.random_machine(100 + seed, s, alphabet="cba", num_arcs=18)
        result = js.intersect(first, second)
        assert result.weights.dtype == first.weights.dtype
        ref.assert_weights(result, ref.weigh(first, WORDS) * ref.weigh(second, WORDS), WORDS)


@pytest.mark.thorough_but("Real")
@ref.every_semiring
def test_a_boolean_machine_counts_each_string_once(s):
    for seed in range(15):
        machine, acceptor = ref.random_machine(seed, s), ref.random_machine(100 + seed, js.Boolean(), alphabet="bca")
        expected = ref.weigh(machine, WORDS) * ref.weigh(acceptor, WORDS)
        ref.assert_weights(js.intersect(machine, acceptor), expected, WORDS)
        ref.assert_weights(js.intersect(acceptor, machine), expected, WORDS)


def test_epsilons_on_both_sides():
    first = ref.build([(0, 1, None, 0.5), (1, 2, "a", 0.5), (0, 2, "a", 0.25)], {0: 1.0}, {2: 1.0})
    second = ref.build([(0, 1, None, 0.25), (1, 2, "a", 1.0), (0, 2, "a", 0.5)], {0: 1.0}, {2: 1.0})
    assert float(js.pathsum(js.intersect(first, second))) == 0.375


def test_tuple_elements():
    first, second = (ref.doubled(ref.random_machine(seed)) for seed in (3, 4))
    for result, a, b in zip(*map(ref.halves, (js.intersect(first, second), first, second)), strict=True):
        ref.assert_weights(result, ref.weigh(a, WORDS) * ref.weigh(b, WORDS), WORDS)


def test_a_semiring_that_does_not_commute_meets_only_boolean_machines():
    machine, acceptor = ref.with_matrices(ref.random_machine(1), 0), js.regex("a*b?a*", "ab")
    expected = ref.weigh_matrices(machine, ref.words()) * ref.weigh(acceptor, ref.words())[:, None, None]
    found = ref.weigh_matrices(js.intersect(acceptor, machine), ref.words())
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-15)
    with pytest.raises(ValueError, match="COMMUTATIVE"):
        js.intersect(machine, machine)


def test_unequal_semirings_are_refused():
    with pytest.raises(ValueError, match=r"Real\(\) and Log\(\)"):
        js.intersect(ref.random_machine(0), ref.random_machine(0, js.Log()))


def test_underflow_is_refused():
    machine = ref.build([(0, 1, "a", 1e-30)], {0: 1.0}, {1: 1.0})
    with pytest.raises(ValueError, match="out of range"):
        js.intersect(machine, machine)


def test_a_huge_product_is_refused():
    machine = ref.build([(0, 0, "a", 1e-5)] * 50_000, {0: 1.0}, {0: 1.0})
    with pytest.raises(js.TooLargeError, match="2,500,000,000 arcs"):
        js.intersect(machine, machine)
