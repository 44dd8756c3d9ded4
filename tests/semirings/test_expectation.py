import jax
import numpy as np
from numpy import inf
from scipy.special import entr

import jaxsemiring as js

s = js.Expectation()


def entropy_machine(arcs, final):
    weighed = [(source, target, "a", (w, float(entr(w)))) for source, target, w in arcs]
    return js.Automaton.from_arcs(weighed, {0: (1.0, 0.0)}, {0: (final, float(entr(final)))}, semiring=s)


def test_pathsum_is_the_entropy_whatever_useless_states_do():
    # States 1 and 2 diverge, with values of both signs, and never stop.
    machine = entropy_machine([(0, 0, 0.75), (0, 1, 2.0), (1, 1, 0.9), (1, 2, 3.0), (2, 1, 0.2)], 0.25)
    np.testing.assert_allclose(js.pathsum(machine), [1, entr(0.25 * 0.75 ** np.arange(200)).sum()], 1e-5)


def test_infinities():
    np.testing.assert_array_equal(s.star((2.0, -1.0)), [inf, inf])
    np.testing.assert_array_equal(s.mul((0.0, 0.0), (inf, inf)), [0, 0])
    np.testing.assert_array_equal(s.mul((0.5, -1.0), (inf, inf)), [inf, inf])
    assert np.isnan(s.add((1.0, np.nan), (1.0, inf))[1])


def test_a_value_may_be_negative_but_a_weight_may_not():
    assert jax.jit(s.is_valid)((np.array([1, -1, 1.0]), np.array([-1, 1, np.nan]))).tolist() == [True, False, False]
