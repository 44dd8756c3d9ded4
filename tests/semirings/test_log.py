import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js

s = js.Log()
SUMS = {
    "add": lambda x: s.add(x[0], x[1]),
    "sum": s.sum,
    "segment_sum": lambda x: s.segment_sum(x, jnp.zeros(2, int), 1)[0],
}


@pytest.mark.parametrize("name", SUMS)
def test_derivatives_at_a_tie_and_at_infinities(name):
    derivatives = jax.jit(lambda x: (jax.grad(SUMS[name])(x), jax.hessian(SUMS[name])(x)))
    gradient, hessian = derivatives(np.array([-1.0, -1.0]))
    np.testing.assert_allclose(gradient, [0.5, 0.5], 1e-6)
    np.testing.assert_allclose(hessian, [[0.25, -0.25], [-0.25, 0.25]], 1e-6)
    for x, expected in [([-np.inf, -np.inf], [0, 0]), ([-np.inf, 3], [0, 1]), ([np.inf, 3], [0, 0])]:
        gradient, hessian = derivatives(np.array(x))
        np.testing.assert_array_equal(gradient, expected)
        np.testing.assert_array_equal(hessian, 0)


def test_star_keeps_its_digits_at_both_ends():
    np.testing.assert_allclose(jax.jit(s.star)(np.array([-1e-20, -60, 0])), [np.log(1e20), np.exp(-60), np.inf], 1e-6)
