import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref


@pytest.mark.parametrize("s", ref.SUMMING, ids=repr)
def test_uses_only_the_support_and_normalises(s):
    # Weighted, ambiguous, and with a symbol of its own. Of the machine's strings it accepts those with an a.
    arcs = [(0, 0, x, 0.3) for x in "abz"] + [(0, 1, "a", 2.0), (1, 1, None, 3.0)] + [(1, 1, x, 0.1) for x in "ab"]
    acceptor = ref.build(arcs, {0: 1.0}, {1: 0.5}, alphabet="zba")
    for seed in (1, 2):
        machine = ref.random_machine(seed, s, size=3, num_arcs=10)
        evidence = ref.total(machine) - ref.total(machine.replace(present=machine.present & (machine.label != 0)))
        result = js.condition(machine, acceptor)
        assert result.alphabet == machine.alphabet
        expected = ref.weigh(machine, ref.words()) * np.array(["a" in word for word in ref.words()]) / evidence
        ref.assert_weights(result, expected, ref.words())


def test_a_divergent_machine_needs_a_condition_that_tames_it():
    machine = ref.build([(0, 0, "a", 2.0)], {0: 1.0}, {0: 1.0})
    ref.assert_weights(js.condition(machine, js.regex("a{1,2}", "a")), [0, 1 / 3, 2 / 3, 0], ref.words("a", 3))
    with pytest.raises(js.DivergenceError):
        js.condition(machine, js.regex("a*", "a"))
    with pytest.raises(js.InfeasibleError, match="share no string"):
        js.condition(machine, js.regex("b", "b"))
