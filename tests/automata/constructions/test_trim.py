import numpy as np

import jaxsemiring as js
from tests.automata.constructions import reference as ref


@ref.every_semiring
def test_keeps_weights_and_only_useful_states(s):
    for seed in range(20):
        machine = ref.random_machine(seed, s, size=8)
        dense, initial, final = ref.matrices(machine)
        paths = np.linalg.matrix_power(np.eye(8) + sum(dense.values()), 8)
        result = js.trim(machine)
        ref.assert_same_weights(result, machine)
        assert result.num_states == max(1, np.count_nonzero((initial @ paths) * (paths @ final)))


def test_renumbers_in_order_and_drops_zero_and_absent_arcs():
    arcs = [(4, 1, "b", 0.5), (1, 3, "a", 0.25), (4, 0, "a", 0.5), (4, 3, "a", 0.0), (2, 3, None, 1.0)]
    result = js.trim(ref.build(arcs, {4: 1.0}, {3: 0.75}))
    assert (result.source.tolist(), result.target.tolist(), result.label.tolist()) == ([2, 0], [0, 1], [1, 0])
    assert [part.tolist() for part in result.params] == [[0.5, 0.25], [0, 0, 1], [0, 0.75, 0]]
    assert not result.has_epsilon
