import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref


def count_residuals(machine):
    """How many distinct weighted languages, up to a factor, the states of a trim deterministic machine have."""
    dense, _, final = ref.matrices(machine)
    endings = final[:, None]
    for _ in range(10):
        endings = np.hstack([final[:, None], *(dense[symbol] @ endings for symbol in machine.alphabet)])
    rows = endings / endings.max(1, keepdims=True)
    return sum(not any(np.allclose(row, other, 1e-4, 0) for other in rows[:i]) for i, row in enumerate(rows))


@pytest.mark.thorough_but("float32-Real", "float32-Log", "float32-Tropical")
@ref.every_semiring
def test_reaches_the_fewest_states_though_the_machine_may_diverge(s, precision):
    for seed in range(20):
        small = ref.random_deterministic(seed)
        machine = ref.build(*ref.unfolded(*small, seed), s)
        result = js.minimize(machine)
        assert ref.is_deterministic(result)
        assert result.num_states == count_residuals(ref.build(*small, s))
        ref.assert_same_weights(result, machine, ref.words(longest=6))


@pytest.mark.thorough_but("Real")
@ref.every_semiring
def test_determinizes_first(s):
    for seed in range(10):
        machine = ref.random_machine(seed, s, acyclic=True)
        result = js.minimize(machine)
        ref.assert_same_weights(result, machine, ref.words(longest=5))
        assert result.num_states == count_residuals(js.determinize(machine))


def test_an_unweighted_acceptor():
    arcs = [(state, (state + step) % 12, symbol, 1.0) for state in range(12) for symbol, step in [("a", 1), ("b", 0)]]
    result = js.minimize(ref.build(arcs, {0: 1.0}, dict.fromkeys([0, 3, 6, 9], 1.0), js.Log()))
    assert result.num_states == 3
    assert result.weights.tolist() == [0] * 6


def test_a_minimal_machine_keeps_its_weights():
    machine = js.trim(ref.build(*ref.random_deterministic(0)))
    for found, expected in zip(js.minimize(machine).params, machine.params, strict=True):
        assert sorted(found.tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize("step", [3e-6, 2e-7])
def test_near_weights_do_not_chain_into_one(step):
    loops = {f"x{i}": 0.5 * (1 + step * i) for i in range(100)}
    arcs = [arc for i, (x, p) in enumerate(loops.items(), 1) for arc in [(0, i, x, 0.01), (i, i, "a", p)]]
    machine = ref.build(arcs, {0: 1.0}, dict.fromkeys(range(1, 101), 0.5))
    strings = [[x, *"a" * 100] for x in loops]
    np.testing.assert_allclose(ref.log_weigh(js.minimize(machine), strings), ref.log_weigh(machine, strings), 0, 1e-4)


def test_a_long_chain_whose_only_string_underflows():
    arcs = [(state, state + 1, "a", 0.5) for state in range(20_000)]
    assert js.minimize(ref.build(arcs, {0: 1.0}, {20_000: 1.0})).weights.tolist() == [0.5] * 20_000
