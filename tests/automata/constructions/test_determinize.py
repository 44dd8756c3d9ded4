import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref


def two_loops(first, second, s=None):
    """Unambiguous: the last symbol tells which loop was taken."""
    arcs = [(0, 0, "a", first), (1, 1, "a", second), (0, 2, "b", 0.5), (1, 2, "c", 0.5)]
    return ref.build(arcs, {0: 0.5, 1: 0.5}, {2: 1.0}, s)


@ref.every_semiring
def test_keeps_weights_of_ambiguous_machines_with_epsilons(s, precision):
    for seed in range(15):
        machine = ref.random_machine(seed, s, acyclic=s != js.Boolean())
        result = js.determinize(machine)
        assert ref.is_deterministic(result)
        ref.assert_same_weights(result, machine, ref.words(longest=5))


@pytest.mark.thorough_but("float32-Real", "float32-Log")
@ref.every_semiring
def test_ends_on_cycles_that_agree_only_up_to_rounding(s, precision):
    for seed in range(10):
        one, other = (ref.unfolded(*ref.random_deterministic(seed), copy, copies=1) for copy in (0, 1))
        arcs = one[0] + [(p + 5, q + 5, symbol, weight) for p, q, symbol, weight in other[0]]
        ends = [a | {state + 5: weight for state, weight in b.items()} for a, b in zip(one[1:], other[1:], strict=True)]
        machine = ref.build(arcs, *ends, s)
        result = js.determinize(machine)
        assert result.num_states == 5
        ref.assert_same_weights(result, machine, ref.words(longest=6))


@pytest.mark.thorough
@pytest.mark.parametrize("s", ref.SUMMING, ids=repr)
def test_a_cyclic_machine_is_refused_or_right_on_long_strings(s):
    strings, finished = [["a"] * size for size in (0, 1, 2, 3, 2001)], 0
    for seed in range(25):
        machine = ref.random_machine(seed, s, alphabet="a", num_arcs=10)
        try:
            result = js.determinize(machine, max_states=200)
        except (js.TooLargeError, js.NotSequentialError):
            continue
        finished += 1
        np.testing.assert_allclose(ref.log_weigh(result, strings), ref.log_weigh(machine, strings), atol=0.003, rtol=0)
    assert 10 <= finished < 25


@pytest.mark.thorough
def test_determinize_never_ends():
    machine = ref.build([(0, 0, "a", 0.5), (1, 1, "a", 0.25)], {0: 0.5, 1: 0.5}, {0: 0.5, 1: 0.75})
    with pytest.raises(js.TooLargeError, match="max_states=10,000"):
        js.determinize(machine)
    assert float(np.exp(js.log_prob(machine, [["a"]])[0])) == pytest.approx(0.21875)


@pytest.mark.parametrize("s", [js.Real(), js.Log(), js.Tropical(), js.Viterbi()], ids=repr)
def test_an_unambiguous_machine_without_a_sequential_form_is_refused_at_once(s):
    with pytest.raises(js.NotSequentialError, match=r"repeat of \['a'\].*0.693 nats"):
        js.determinize(two_loops(0.5, 0.25, s), max_states=10**9)


def test_a_drift_too_slow_to_prove_is_still_not_rounded_away(precision):
    drift = 3e-6 if precision == "float32" else 1e-11
    with pytest.raises(js.TooLargeError):
        js.determinize(two_loops(0.5, 0.5 * (1 + drift)), max_states=300)


def test_a_tiny_share_is_not_lost():
    arcs = [(0, 1, "a", 1.0), (0, 2, "a", 1e-200), (0, 1, "b", 1.0), (0, 2, "b", 1e-250), (1, 3, "a", 1.0)]
    machine = ref.build([*arcs, (2, 3, "b", 1.0)], {0: 1.0}, {3: 1.0}, js.Log())
    np.testing.assert_allclose(ref.log_weigh(js.determinize(machine), ["ab", "bb"]), np.log([1e-200, 1e-250]), 1e-6)


def test_max_states_is_exact():
    arcs = [(0, 0, "a", 1), (0, 0, "b", 1), (0, 1, "a", 1), *((i, i + 1, x, 1) for i in range(1, 5) for x in "ab")]
    machine = ref.build(arcs, {0: 1}, {5: 1}, js.Boolean())
    assert js.determinize(machine, max_states=32).num_states == 32
    with pytest.raises(js.TooLargeError, match="max_states=31"):
        js.determinize(machine, max_states=31)
    with pytest.raises(ValueError, match="at least 1"):
        js.determinize(machine, max_states=0)


class Bottleneck(js.Viterbi):
    """Selective, and has logarithms, but its product is min."""

    laws = js.Viterbi.laws

    def mul(self, a, b):
        return jnp.minimum(a, b)


@pytest.mark.parametrize("construction", [js.determinize, js.minimize])
def test_semirings_that_cannot_divide_are_refused(construction):
    machine = ref.random_machine(0)
    for other in (ref.with_matrices(machine, 0), ref.doubled(machine), machine.replace(semiring=Bottleneck())):
        with pytest.raises(ValueError, match=f"{construction.__name__} divides weights"):
            construction(other)
