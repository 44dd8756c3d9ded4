"""The constructions against OpenFst's."""

import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as ref

fst = pytest.importorskip("pywrapfst")

ARC_TYPES = {js.Log(): "log64", js.Tropical(): "standard"}
pytestmark = pytest.mark.parametrize("s", ARC_TYPES, ids=repr)


def exported(machine):
    """With a new last state, from which epsilons lead to the initial ones."""
    result, (dense, initial, final) = fst.VectorFst(ARC_TYPES[machine.semiring]), ref.matrices(machine)
    result.add_states(machine.num_states + 1)
    result.set_start(machine.num_states)

    def cost(probability):
        return fst.Weight(result.weight_type(), -np.log(probability))

    for symbol, matrix in dense.items():
        label = 0 if symbol is None else 1 + "ab".index(symbol)
        for p, q in np.argwhere(matrix):
            result.add_arc(p, fst.Arc(label, label, cost(matrix[p, q]), q))
    for state in np.flatnonzero(initial):
        result.add_arc(machine.num_states, fst.Arc(0, 0, cost(initial[state]), state))
    for state in np.flatnonzero(final):
        result.set_final(state, cost(final[state]))
    return result.arcsort()


def assert_agree(ours, theirs):
    arcs = [
        (state, arc.nextstate, [None, "a", "b"][arc.ilabel], np.exp(-float(arc.weight)))
        for state in theirs.states()
        for arc in theirs.arcs(state)
    ]
    final = {state: np.exp(-float(theirs.final(state))) for state in theirs.states()}
    imported = ref.build(arcs, {max(theirs.start(), 0): 1.0}, final, ours.semiring, "ab")
    ref.assert_same_weights(ours, imported)


def test_trim_reverse_and_remove_epsilon(s):
    for seed in range(15):
        machine = ref.random_machine(seed, s, size=8)
        assert js.trim(machine).num_states == max(1, exported(machine).connect().num_states() - 1)
        assert_agree(js.trim(machine), exported(machine).connect())
        assert_agree(js.reverse(machine), fst.reverse(exported(machine)))
        assert_agree(js.remove_epsilon(machine), exported(machine).rmepsilon(delta=1e-12))


def test_intersect(s):
    for seed in range(15):
        first, second = ref.random_machine(seed, s), ref.random_machine(100 + seed, s)
        assert_agree(js.intersect(first, second), fst.intersect(exported(first), exported(second)))


def test_determinize(s):
    for seed in range(15):
        machine = ref.random_machine(seed, s, acyclic=True)
        assert_agree(js.determinize(machine), fst.determinize(exported(machine).rmepsilon(delta=1e-12), delta=1e-7))


def test_minimize_finds_as_few_states(s):
    for seed in range(15):
        machine = ref.random_machine(seed, js.Boolean(), size=8, num_arcs=20)
        unweighted = exported(machine.to(js.Tropical()))
        theirs = fst.determinize(unweighted.rmepsilon()).minimize()
        ours = js.minimize(js.determinize(machine).to(s))
        assert ours.num_states == max(1, theirs.num_states())
        assert_agree(ours, theirs)


def test_minimize_keeps_the_same_weights(s):
    for seed in range(15):
        machine = ref.random_machine(seed, s, acyclic=True)
        theirs = fst.determinize(exported(machine).rmepsilon(delta=1e-12), delta=1e-7).minimize(delta=1e-7)
        assert js.minimize(machine).num_states <= max(1, theirs.num_states())
        assert_agree(js.minimize(machine), theirs)
