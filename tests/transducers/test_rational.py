import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as automata
from tests.transducers import reference as ref

WORDS = automata.words("abc", 3)


def cuts(word):
    return [(word[:place], word[place:]) for place in range(len(word) + 1)]


def table(weigh, machine):
    return dict(zip(map(tuple, WORDS), weigh(machine, WORDS), strict=True))


@automata.every_semiring
def test_union_adds_and_concat_convolves(s):
    add = np.add if s in automata.SUMMING else np.maximum
    for seed in range(6):
        first, second = automata.random_machine(seed, s), automata.random_machine(50 + seed, s, alphabet="cb")
        a, b = table(automata.weigh, first), table(automata.weigh, second)
        automata.assert_weights(js.union(first, second), [add(a[word], b[word]) for word in a], WORDS)
        products = [add.reduce([a[x] * b[y] for x, y in cuts(word)]) for word in a]
        automata.assert_weights(js.concat(first, second), products, WORDS)


@automata.every_semiring
def test_repeat_solves_its_equation(s):
    """The star is the empty string, or the machine and then the star."""
    add = np.add if s in automata.SUMMING else np.maximum
    for seed in range(6):
        machine = automata.random_machine(seed, s)
        once, star = table(automata.weigh, machine), table(automata.weigh, js.repeat(machine))
        if s in automata.SUMMING and once[()] >= 1:
            continue
        right = [add.reduce([word == (), *(once[x] * star[y] for x, y in cuts(word))]) for word in once]
        np.testing.assert_allclose(list(star.values()), right, rtol=1e-5)
        assert star[()] == pytest.approx(1 / (1 - once[()]) if s in automata.SUMMING else 1)


def test_weights_that_do_not_commute_keep_their_order():
    first, second = (automata.with_matrices(automata.random_machine(n, alphabet="abc"), n) for n in (1, 2))
    a, b = table(automata.weigh_matrices, first), table(automata.weigh_matrices, second)
    right = [sum(a[x] @ b[y] for x, y in cuts(word)) for word in a]
    np.testing.assert_allclose(automata.weigh_matrices(js.concat(first, second), WORDS), right, rtol=1e-5, atol=1e-15)


def test_transducers_are_cut_on_both_sides():
    first, second = ref.random_transducer(4, outputs="x"), ref.random_transducer(5, inputs="b", outputs="yx")
    star, words = js.repeat(first), [[tuple(word) for word in automata.words(side, 2)] for side in ("ab", "xy")]

    def weights(machine):
        matrix = ref.relation(machine, "ab", "xy")
        return {(x, y): matrix[i, j] for i, x in enumerate(words[0]) for j, y in enumerate(words[1])}

    def product(a, b):
        return np.array([sum(a[x, y] * b[u, v] for x, u in cuts(i) for y, v in cuts(o)) for i, o in a])

    a, b = weights(first), weights(second)
    assert np.count_nonzero(product(a, b)) > 10
    assert weights(js.union(first, second)) == pytest.approx({pair: a[pair] + b[pair] for pair in a})
    np.testing.assert_allclose(list(weights(js.concat(first, second)).values()), product(a, b), rtol=1e-5)
    empty = np.array([pair == ((), ()) for pair in a])
    np.testing.assert_allclose(list(weights(star).values()), empty + product(a, weights(star)), rtol=1e-5)


def test_gradients_reach_arcs_starts_and_stops():
    """With z = initial * arc * final, the pathsum is (z + z) / (1 - z), whose slope in z is 2 / (1 - z)^2."""

    def total(initial, arc, final):
        one = js.Transducer.from_arcs([(0, 1, "a", "x", arc)], {0: initial}, {1: final})
        return js.pathsum(js.project(js.concat(js.union(one, one), js.repeat(one)), "input"))

    slopes = jax.grad(total, (0, 1, 2))(*jnp.array([2.0, 0.5, 0.25]))
    np.testing.assert_allclose(slopes, 2 / 0.75**2 * np.array([0.125, 0.5, 1.0]), rtol=1e-6)


def test_many_stops_and_starts_take_few_arcs():
    every = dict.fromkeys(range(100), 0.001)
    machine = js.Automaton.from_arcs([], every, every)
    assert len(js.concat(machine, machine).source) == len(js.repeat(machine).source) == 200


def test_machines_that_do_not_fit_are_named():
    machine, transducer = automata.random_machine(0), ref.random_transducer(0)
    with pytest.raises(ValueError, match=r"only automata or only transducers.*Transducer\.identity"):
        js.union(machine, transducer)
    with pytest.raises(ValueError, match="concat needs one semiring"):
        js.concat(transducer, ref.random_transducer(0, js.Log()))
    with pytest.raises(ValueError, match=r"repeat .* cannot run under jit"):
        jax.jit(js.repeat)(transducer)
