import jax.numpy as jnp
import numpy as np

import jaxsemiring as js
from jaxsemiring import Law
from tests.semirings.examples import Matrices, Plain


def test_laws_are_those_that_survive():
    assert js.Product(js.Tropical(), js.Boolean()).laws == Law.COMMUTATIVE | Law.IDEMPOTENT
    assert js.Product(js.Real(), js.Log()).laws == Law.COMMUTATIVE
    assert js.Product(js.Real(), Matrices()).laws == Law.NONE


def test_one_pathsum_gives_both():
    machine = js.Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.25})
    s = js.Product(js.Boolean(), js.Product(js.Real(), js.Tropical()))
    accepts, (total, cost) = js.pathsum(machine.to(s))
    assert accepts.dtype == bool
    np.testing.assert_allclose([accepts, total, cost], [1, 0.5, np.log(4)], 1e-6)


def test_a_half_of_integers_stays_whole():
    class Counts(Plain):
        """Of paths in a graph without cycles."""

        def star(self, a):
            return jnp.ones_like(a)

        def zeros(self, shape=(), dtype=None):
            return jnp.zeros(shape, dtype or int)

        def ones(self, shape=(), dtype=None):
            return jnp.ones(shape, dtype or int)

    arcs = np.array([[0, 2**24 + 1], [0, 0]])
    counts, _ = js.closure(js.Product(Counts(), js.Real()), (arcs, np.zeros((2, 2))))
    assert counts.tolist() == [[1, 2**24 + 1], [0, 1]]
