import jax
import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref


@ref.every_semiring
def test_keeps_weights_and_numbers(s):
    machines = [ref.random_machine(i, s, symbols, 4 + i, 14 - i) for i, symbols in enumerate(["ba", "cb", "d"])]
    batch = js.stack(machines)
    assert (len(batch), batch.alphabet) == (3, ("a", "b", "c", "d"))
    for machine, member in zip(machines, batch, strict=True):
        ref.assert_same_weights(member, machine)
        count = int(np.sum(machine.present))
        assert member.present.tolist() == [index < count for index in range(16)]
        assert member.source.tolist()[:count] == machine.source.tolist()[:count]
        assert member.target.tolist()[:count] == machine.target.tolist()[:count]


@pytest.mark.thorough
def test_padding_leaks():
    geometric = js.Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    strings = js.Corpus.from_strings([[], ["a"], ["a"] * 3])
    batch = js.stack([geometric, ref.random_machine(1, epsilons=False)])
    scores = jax.vmap(lambda machine: js.log_prob(machine, strings))(batch)
    np.testing.assert_allclose(scores[0], [-0.693147, -1.386294, -2.772589], atol=1e-6)


def test_a_shared_alphabet_keeps_its_order():
    assert js.stack([ref.random_machine(0, alphabet=symbols) for symbols in ("a", "ba")]).alphabet == ("b", "a")


def test_tuple_elements():
    machines = [ref.doubled(ref.random_machine(3, size=size)) for size in (4, 6)]
    for member, machine in zip(ref.halves(js.stack(machines)[0]), ref.halves(machines[0]), strict=True):
        ref.assert_same_weights(member, machine)


def test_bad_input_is_named():
    machine = ref.random_machine(0)
    for given, message in [
        ([], "at least one"),
        (machine, "a list of machines"),
        (3, "a list of machines"),
        ([machine, "parity"], "takes an Automaton, but got 'parity'"),
        ([js.stack([machine])], "a batch"),
        ([machine, ref.random_machine(0, js.Log())], r"machine 1 over Log\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.stack(given)
