import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref


@ref.every_semiring
def test_keeps_weights(s, precision):
    for seed in range(20):
        machine = ref.random_machine(seed, s, alphabet="ab" if seed % 2 else "a")
        result = js.remove_epsilon(machine)
        assert not result.has_epsilon
        assert min(result.label.tolist(), default=0) >= 0
        ref.assert_same_weights(result, machine)


def test_components_of_several_sizes_in_a_chain():
    rng, arcs, start = np.random.default_rng(0), [], 0
    for size in (1, 3, 12, 2, 1, 11, 5, 1, 20):
        states = rng.permutation(size) + start
        arcs += [(p, q, None, rng.uniform(0.3, 0.6)) for p, q in zip(states, np.roll(states, 1), strict=True)]
        arcs += [(states[0], start + size, None, 0.2), (states[-1], rng.integers(50), rng.choice(["a", "b"]), 0.2)]
        start += size
    machine = ref.build(arcs, {0: 1.0}, {start: 1.0, 7: 0.5})
    ref.assert_same_weights(js.remove_epsilon(machine), machine)


def test_epsilon_cycle():
    machine = ref.build([(0, 1, None, 0.5), (1, 0, None, 0.25), (1, 1, "a", 0.25)], {0: 1.0}, {0: 0.5, 1: 0.5})
    np.testing.assert_allclose(np.exp(js.log_prob(js.remove_epsilon(machine), [[], ["a"]])), [6 / 7, 5 / 49], 1e-6)


def test_a_cycle_near_one_loses_no_digits():
    machine = ref.build([(0, 1, None, 0.9999), (1, 0, None, 0.99995), (1, 2, "a", 1e-4)], {0: 1.0}, {2: 1.0})
    np.testing.assert_allclose(ref.weigh(js.remove_epsilon(machine), ["a"]), ref.weigh(machine, ["a"]), rtol=2e-7)


def test_keeps_the_order_of_factors_that_do_not_commute():
    for seed in range(10):
        machine = ref.with_matrices(ref.random_machine(seed), seed)
        found, expected = (ref.weigh_matrices(m, ref.words()) for m in (js.remove_epsilon(machine), machine))
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-15)


def test_tuple_elements():
    machine = ref.doubled(ref.random_machine(3))
    for result, part in zip(ref.halves(js.remove_epsilon(machine)), ref.halves(machine), strict=True):
        ref.assert_same_weights(result, part)


@pytest.mark.thorough
def test_a_large_back_off_model_stays_small():
    size = 1200
    arcs = [arc for word in range(1, size) for arc in [(0, word, str(word), 0.5 / size), (word, 0, None, 0.7)]]
    arcs += [(word, word - 1, str(word - 1), 0.2) for word in range(2, size)]
    result = js.remove_epsilon(ref.build(arcs, {5: 1.0}, {0: 0.5, 3: 0.1}))
    assert len(result.source) < 5 * size
    expected = (0.2 + 0.35 / size) ** 2 * (0.1 + 0.35)
    kept = np.isin(result.label, [result.alphabet.index(word) for word in "43"])
    labels = np.where(np.asarray(result.label) == result.alphabet.index("4"), 1, 0)
    ref.assert_weights(result.replace(alphabet="34", label=labels, present=kept), [expected], ["43"])


@pytest.mark.parametrize(
    ("s", "loops"), [(js.Real(), [1.0]), (js.Log(), [0.5, 0.5]), (js.Log(), [0.1, 0.9]), (js.Tropical(), [1.5])]
)
def test_a_divergent_cycle_is_refused_unless_it_is_useless(s, loops):
    arcs = [(0, 1, "a", 0.5), *((2, 2, None, weight) for weight in loops), (2, 1, None, 0.5)]
    assert js.remove_epsilon(ref.build(arcs, {0: 1.0}, {1: 1.0}, s)).num_states == 2
    with pytest.raises(js.DivergenceError, match="epsilon cycle"):
        js.remove_epsilon(ref.build(arcs, {2: 1.0}, {1: 1.0}, s))


def test_underflow_is_refused():
    arcs = [(0, 1, None, 1e-30), (1, 2, "a", 1e-30)]
    with pytest.raises(ValueError, match=r"out of range.*Log"):
        js.remove_epsilon(ref.build(arcs, {0: 1.0}, {2: 1.0}))
    ref.assert_weights(js.remove_epsilon(ref.build(arcs, {0: 1.0}, {2: 1.0}, js.Log())), [1e-60], ["a"])


def test_a_huge_cycle_is_refused():
    arcs = [(state, (state + 1) % 5000, None, 0.5) for state in range(5000)]
    with pytest.raises(js.TooLargeError, match="5,000 states"):
        js.remove_epsilon(ref.build(arcs, {0: 1.0}, {0: 1.0}, alphabet="a"))
