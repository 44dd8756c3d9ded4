import functools
import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.machines import loop, machine

A, B, ONE, KEY = js.Symbol("a"), js.Symbol("b"), js.Symbol("1"), jax.random.key(0)
UNWEIGHTED = js.named("parity").to(js.Boolean()).to(js.Real())


def test_a_length_limit_conditions_and_does_not_truncate():
    m = machine([(0, 0, "a", 0.5), (0, 1, "b", 0.5)], {1: 1})
    strings = js.sample(KEY, m, 3000, max_length=2).strings()
    assert reference.fit(list(map(tuple, strings)), {("b",): 2 / 3, ("a", "b"): 1 / 3}) > 1e-3
    assert js.log_evidence(m, 4, max_length=2) == pytest.approx(-1.150728, abs=1e-6)


def test_a_divergent_acceptor_is_uniform_at_each_length():
    odd = [word for size in range(6) for word in itertools.product("01", repeat=size) if word.count("1") % 2]
    strings = js.sample(KEY, UNWEIGHTED, 3000, max_length=5).strings()
    assert reference.fit(list(map(tuple, strings)), dict.fromkeys(odd, 1 / len(odd))) > 1e-3
    strings = js.sample(KEY, UNWEIGHTED, 3000, lengths=[5, 1] * 1500).strings()
    assert strings[1::2] == [["1"]] * 1500
    assert reference.fit(list(map(tuple, strings[::2])), dict.fromkeys(odd[-16:], 1 / 16)) > 1e-3
    with pytest.raises(js.DivergenceError):
        js.log_evidence(UNWEIGHTED, 3, max_length=5)


@pytest.mark.thorough
def test_long_strings_of_a_divergent_acceptor_are_in_range():
    (string,) = js.sample(KEY, UNWEIGHTED, 1, lengths=[3000]).strings()
    assert (len(string), string.count("1") % 2) == (3000, 1)
    assert abs(string.count("1") - 1500) < 4 * np.sqrt(750)


def test_only_epsilon_cycles_that_a_string_can_use_must_converge():
    def with_cycle(entry):
        return machine([(0, 0, "a", 2), (0, 1, "a", entry), (1, 1, None, 1), (1, 0, "b", 1)], {0: 1})

    assert js.sample(KEY, with_cycle(0), 2, lengths=[3, 0]).strings() == [["a"] * 3, []]
    with pytest.raises(js.DivergenceError, match="epsilon cycles"):
        js.sample(KEY, with_cycle(1), 2, lengths=[3, 0])


@pytest.mark.thorough
def test_under_a_trace_a_length_limit_is_capacity_and_bound_enough():
    draw = jax.jit(lambda lengths: js.sample(KEY, loop(), 3, max_length=4, lengths=lengths))
    assert draw(jnp.array([4, 0, 2])).strings() == [["a"] * 4, [], ["a"] * 2]
    assert draw(jnp.array([9, 0, 2])).status == js.Status.INFEASIBLE


def test_an_unweighted_file_is_sampled_by_length(data):
    for path in sorted((data / "mlregtest").glob("*.att"))[:1]:
        m = js.load(path)
        strings = js.sample(KEY, m, 10, lengths=[30] * 10).strings()
        assert {len(string) for string in strings} == {30}
        assert all(reference.string_weight(m, string) == pytest.approx(1) for string in strings)
        return
    pytest.fail("no MLRegTest machine was found")


@pytest.mark.thorough_but("given1", "None")
@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (js.Total(ONE, 9) & js.Each(ONE, at_most=1), {}, r"has Total\(Symbol\('1'\), 9\) together with Each"),
        (
            js.Each(ONE, 1) & js.Each(ONE, 3),
            {},
            r"has Each\(Symbol\('1'\), 1\) together with Each\(Symbol\('1'\), 3\)$",
        ),
        (js.Total(ONE, 4) & js.Each(ONE, at_most=3), {}, r"has Total\(Symbol\('1'\), 4\): the nearest .* 3 and 5"),
        (js.Total(ONE, at_least=9, at_most=5), {}, "at_least is above at_most"),
        (js.Total(ONE, at_most=2), {}, "3, which is the smallest"),
        (None, {"lengths": [1, 0, 2]}, "has lengths=: string 1 cannot"),
        (None, {"lengths": [1, 1, 3], "max_length": 2}, "max_length=2 together with lengths=: string 2 cannot"),
        pytest.param(js.Containing(ONE, 4), {}, r"has Containing\(Symbol\('1'\), 4\)", marks=pytest.mark.thorough),
    ],
)
def test_contradictions_are_named(given, options, cause):
    with pytest.raises(js.InfeasibleError, match=cause):
        js.sample(KEY, js.named("parity"), 3, given, **options)


@pytest.mark.parametrize(
    ("given", "options", "error", "cause"),
    [
        (None, {"lengths": [1, 2]}, ValueError, "each of the 3 strings, but has 2"),
        (None, {"lengths": [1, 2, -1]}, ValueError, "at least 0"),
        (None, {"lengths": [1, 2, 0.5]}, ValueError, "whole number"),
        (js.Each(A, [1]), {}, ValueError, "each of the 3 strings, but has 1"),
        (js.Total(A, [1, 2, 3]), {}, ValueError, "one whole number"),
        (js.Total(A), {}, ValueError, "either a count, or at_least="),
        (js.Each(A, 1, at_most=2), {}, ValueError, "either a count, or at_least="),
        (js.stack([js.Total(A, 1)] * 2), {}, ValueError, "use sample_many"),
        (js.Total(A, 10**5) & js.Total(B, 10**5), {}, js.TooLargeError, "past the limit"),
        (js.Each(A, 10**5) & js.Each(B, 10**5), {}, js.TooLargeError, "past the limit"),
    ],
)
def test_bad_conditions_are_refused_with_the_cause(given, options, error, cause):
    m = machine([(0, 0, "a", 0.25), (0, 0, "b", 0.5)], {0: 0.25})
    with pytest.raises(error, match=cause):
        js.sample(KEY, m, 3, given, **options)


def test_many_open_events_are_refused_before_their_closures_are_taken():
    m = machine([(0, 0, symbol, 0.1) for symbol in "abcdefg"], {0: 0.3})
    given = functools.reduce(operator.and_, (js.Each(js.Symbol(symbol), at_least=1) for symbol in m.alphabet))
    with pytest.raises(js.TooLargeError, match="7 events have no upper limit"):
        js.sample(KEY, m, 3, given)
