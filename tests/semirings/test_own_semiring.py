"""A user's non-commutative semiring in every algorithm. A matrix of 2 x 2 blocks is a real matrix twice the size."""

import numpy as np
import pytest

import jaxsemiring as js
from tests.semirings.examples import Matrices, assert_close

random = np.random.default_rng(0)
SKELETON = [(0, 1, "a"), (1, 2, "b"), (2, 0, "a"), (1, 1, "a"), (0, 2, None), (2, 1, None), (1, 0, None), (0, 0, "b")]
ARCS = [(*arc, random.random((2, 2), np.float32) / 4) for arc in SKELETON]
INITIAL, FINAL = random.random((2, 3, 2, 2), np.float32)
START, STOP = np.hstack(INITIAL), np.vstack(FINAL)


def machine_of(arcs):
    return js.Automaton.from_arcs(arcs, dict(enumerate(INITIAL)), dict(enumerate(FINAL)), semiring=Matrices())


def flat(blocks):
    return blocks.transpose(0, 2, 1, 3).reshape(2 * len(blocks), -1)


def reading(arcs, *symbols):
    blocks = np.zeros((3, 3, 2, 2))
    for source, target, symbol, weight in arcs:
        blocks[source, target] += weight * (symbol in symbols)
    return flat(blocks)


def star(matrix):
    return np.linalg.inv(np.eye(len(matrix)) - matrix)


@pytest.mark.parametrize("states", [3, 45])
def test_closure(states):
    blocks = np.random.default_rng(states).random((states, states, 2, 2)) * 0.6 / states
    assert_close(flat(js.closure(Matrices(), blocks)), star(flat(blocks)), 1e-5)


def test_sums():
    machine, paths = machine_of(ARCS), star(reading(ARCS, "a", "b", None))
    assert_close(js.pathsum(machine), START @ paths @ STOP, 1e-5)
    assert_close(np.vstack(js.backward(machine)), paths @ STOP, 1e-5)
    assert_close(np.hstack(js.forward(machine)), START @ paths, 1e-5)


@pytest.mark.parametrize("arcs", [ARCS, ARCS[:6]], ids=["epsilon cycle", "epsilon chain"])
def test_string_weight(arcs):
    strings, silent = ["", "a", "ab", "ba", "aaba"], star(reading(arcs, None))
    expected = [
        np.linalg.multi_dot([START, silent, *(reading(arcs, symbol) @ silent for symbol in string), STOP])
        for string in strings
    ]
    assert_close(js.string_weight(machine_of(arcs), [list(string) for string in strings]), np.stack(expected), 1e-5)


def test_lift():
    others = star(reading(ARCS, "b", None))
    turns = [np.linalg.matrix_power(reading(ARCS, "a") @ others, count) for count in range(4)]
    lifted = js.lift(machine_of(ARCS), js.Symbol("a"), order=3)
    assert_close(js.pathsum(lifted), np.stack([START @ others @ turn @ STOP for turn in turns], -1), 1e-5)
    assert_close(np.hstack(js.forward(lifted)), np.stack([START @ others @ turn for turn in turns], -1), 1e-5)
