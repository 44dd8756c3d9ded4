import numpy as np

import jaxsemiring as js
from tests.automata.constructions import reference as ref


@ref.every_semiring
def test_gives_each_weight_to_the_reversed_string(s):
    for seed in range(10):
        machine = ref.random_machine(seed, s)
        ref.assert_weights(js.reverse(machine), ref.weigh(machine, [w[::-1] for w in ref.words()]), ref.words())


def test_keeps_the_order_of_factors_that_do_not_commute():
    machine = ref.with_matrices(ref.random_machine(1, epsilons=False), 0).replace(has_epsilon=False)
    expected = ref.weigh_matrices(machine, [word[::-1] for word in ref.words()])
    assert np.count_nonzero(expected) > 40
    np.testing.assert_allclose(js.string_weight(js.reverse(machine), ref.words()), expected, rtol=1e-5)
    assert js.reverse(js.reverse(machine)).semiring == machine.semiring
