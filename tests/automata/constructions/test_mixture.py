import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref

WORDS = ref.words("abc", 3)


@pytest.mark.parametrize("s", ref.SUMMING, ids=repr)
def test_is_the_weighted_mean_of_the_distributions(s):
    for seed in range(5):
        parts = [
            ref.random_machine(seed + i, s, alphabet, num_arcs=20) for i, alphabet in enumerate(["ab", "cb", "ab"])
        ]
        first, second, _ = (ref.weigh(part, WORDS) / ref.total(part) for part in parts)
        result = js.mixture(parts, [3, 7, 0])
        assert result.alphabet == ("a", "b", "c")
        ref.assert_weights(result, 0.3 * first + 0.7 * second, WORDS)


def test_gradient_in_the_weights():
    parts = [ref.random_machine(seed, num_arcs=20) for seed in (0, 1)]
    share = jax.grad(lambda weights: js.mixture(parts, weights).initial[:6].sum())
    np.testing.assert_allclose(share(jnp.array([1.0, 3.0])), [3 / 16, -1 / 16], rtol=1e-5)
    np.testing.assert_allclose(share(jnp.array([0.0, 2.0])), [1 / 2, 0], atol=1e-6)


@pytest.mark.parametrize("weights", [[1.0], [0.5, -0.1], [0, 0], [1, np.nan], [1, np.inf], [[0.5, 0.5]]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        js.mixture([ref.random_machine(0)] * 2, weights)


def test_a_part_without_a_distribution_is_named():
    loops = [ref.build([(0, 0, "a", weight)], {0: 1.0}, {0: 0.5}) for weight in (0.5, 1.0)]
    with pytest.raises(js.DivergenceError, match="machine 1 of the mixture"):
        js.mixture(loops, [0.5, 0.5])
    with pytest.raises(js.DivergenceError, match="machine 0 of the mixture"):
        jax.grad(lambda w: js.mixture([loops[0].replace(weights=w)], [1.0]).final.sum())(loops[1].weights)
    with pytest.raises(ValueError, match="PROBABILISTIC"):
        js.mixture([ref.random_machine(0, js.Tropical())], [1.0])
