import jax
import numpy as np
import pytest
from scipy.special import entr

import jaxsemiring as js
from tests import reference
from tests.machines import loop, machine, tangle


@pytest.mark.parametrize("semiring", [js.Real(), js.Log()], ids=str)
def test_statistics_match_enumerated_paths(semiring):
    m = tangle(1, states=3, arcs=5, weight=0.25).replace(initial=[0.7, 0, 0]).to(semiring)
    paths, plain = reference.paths(m, least=1e-10), reference.plain(m)

    def mean(measure):
        return sum(probability * measure(list(arcs)) for arcs, probability in paths.items())

    assert js.expected_length(m) == pytest.approx(mean(lambda arcs: np.sum(plain.label[arcs] >= 0)), rel=1e-4)
    assert js.expected_count(m, js.State(1)) == pytest.approx(
        mean(lambda arcs: np.sum(plain.target[arcs] == 1)), rel=1e-4
    )
    assert js.entropy(m) == pytest.approx(entr(list(paths.values())).sum(), rel=1e-4)
    visits = mean(lambda arcs: np.bincount([0, *plain.target[arcs]], minlength=3))
    np.testing.assert_allclose(js.expected_visits(m), visits, rtol=1e-4)
    assert js.expected_visits(m) @ js.state_entropy(m) == pytest.approx(float(js.entropy(m)), rel=1e-6)

    best, path = max(paths, key=paths.get), js.best_path(m)
    assert (tuple(path.arcs), path.log_prob) == (best, pytest.approx(np.log(paths[best])))
    assert path.symbols == [m.alphabet[label] for label in plain.label[list(best)] if label >= 0]


def test_closed_forms_with_two_starts_and_useless_states():
    arcs = [(0, 0, "a", 0.5), (0, 2, "a", 0.5), (2, 2, "a", 1), (3, 3, "a", 2), (3, 0, "a", 1)]
    m, ln2 = machine(arcs, {0: 0.5, 1: 1}, {0: 3, 1: 3}), np.log(2)
    np.testing.assert_allclose(js.expected_visits(m), [1, 0.5, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(js.state_entropy(m), [ln2, 0, 0, 0], rtol=1e-6)
    assert js.entropy(m) == pytest.approx(2 * ln2)
    # The prefixes that end in state 0 have the probabilities 1/2, 1/4, 1/8, ...
    np.testing.assert_allclose(js.entropy_pathsum(m), [2 * ln2, ln2 / 2, 0, 0], rtol=1e-6)


def test_the_entropy_pathsum_solves_its_linear_system():
    m = js.push(tangle(2))
    plain = reference.plain(m)
    surprise = plain._replace(weights=entr(plain.weights)).matrix()
    right = (entr(plain.initial) + plain.forward() @ surprise) @ plain.closure()
    np.testing.assert_allclose(js.entropy_pathsum(m), right, rtol=1e-5)


@pytest.mark.thorough
def test_the_entropy_has_its_derivative():
    slope = jax.grad(lambda weights: js.entropy(loop().replace(weights=weights)))(np.array([0.25], "f4"))
    assert slope == pytest.approx([-np.log(0.25) / 0.75**2], rel=1e-5)


def test_the_best_path_of_an_unnormalised_machine_may_pass_heavy_arcs():
    m = machine([(0, 3, "a", 0.5), (0, 1, None, 0.01), (1, 2, "b", 2), (1, 2, "c", 100), (2, 3, "a", 1)], {3: 1})
    assert js.best_path(m) == (["c", "a"], [1, 3, 4], pytest.approx(np.log(1 / 1.52)))
    assert js.best_path(loop()) == ([], [], pytest.approx(np.log(0.5)))
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(js.best_path)(m)


@pytest.mark.thorough
def test_statistics_need_a_distribution():
    for function in (
        js.expected_length,
        js.entropy,
        js.expected_visits,
        js.state_entropy,
        js.entropy_pathsum,
    ):
        with pytest.raises(js.DivergenceError):
            function(loop(1))
    lengths = jax.vmap(lambda weights: js.expected_length(loop().replace(weights=weights)))(
        np.array([[0.75], [1]], "f4")
    )
    np.testing.assert_allclose(lengths, [3, np.nan])
