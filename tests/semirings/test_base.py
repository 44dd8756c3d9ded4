"""What a subclass inherits."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests.semirings.examples import MATRICES, Plain, assert_close


class Holder(Plain):
    def __init__(self, value):
        self.value = value

    @functools.cached_property
    def scale(self):
        return float(sum(np.sum(leaf) for leaf in jax.tree.leaves(self.value)))


@jax.jit
def total_of_attributes(s):
    return sum(jnp.sum(leaf) for leaf in jax.tree.leaves(s.value))


def assert_static(build):
    first, twin, other = build(1.0), build(1.0), build(2.0)
    assert first == twin != other
    assert len({first, twin, other}) == 2
    assert jax.tree.leaves(first) == []
    assert [total_of_attributes(s) for s in (first, other, twin)] == [1, 2, 1]


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"unsafe_hash": True}, {"eq": False}])
def test_dataclasses_are_static(options):
    @dataclasses.dataclass(**options)
    class Mine(Plain):
        value: np.ndarray

    assert_static(lambda x: Mine(np.array([x, 0])))


@pytest.mark.parametrize(
    "wrap", [lambda x: (x, 0), lambda x: [np.array([x, 0])], lambda x: {"x": x}, lambda x: jnp.array([x, 0])]
)
def test_attributes_are_compared_by_value(wrap):
    assert_static(lambda x: Holder(wrap(x)))


def test_a_cached_property_does_not_change_equality():
    used = Holder(3.0)
    assert used.scale == 3
    assert used == Holder(3.0)


def test_an_equal_semiring_compiles_nothing(compilations):
    total_of_attributes(Holder(np.ones(2)))
    with compilations() as seen:
        total_of_attributes(Holder(np.ones(2)))
    assert seen == []


def test_attributes_that_cannot_be_static_are_refused():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.grad(lambda x: total_of_attributes(Holder(x)))(1.0)
    with pytest.raises(ValueError, match="must be hashable"):
        hash(Holder(bytearray()))


class TakesLargest:
    def add(self, a, b):
        return jnp.maximum(a, b)

    def star(self, a):
        return jnp.where(a > 1, jnp.inf, jnp.ones_like(a))


def test_new_operations_drop_the_fast_paths_of_a_parent():
    class Mixed(TakesLargest, js.Real): ...

    class Direct(js.Real):
        add, star = TakesLargest.add, TakesLargest.star

    for s in (Mixed(), Direct()):
        assert s.laws == js.Law.NONE
        assert s.sum(jnp.array([0.25, 0.5])) == 0.5
        assert js.matmul(s, jnp.ones((1, 2)), jnp.ones((2, 1))) == 1


def test_laws_declared_on_an_abstract_parent_are_kept():
    class Commutative(js.Semiring):
        laws = js.Law.COMMUTATIVE

    class Mine(Commutative):
        add, mul, star, zeros, ones = Plain.add, Plain.mul, Plain.star, Plain.zeros, Plain.ones

    assert Mine().laws == js.Law.COMMUTATIVE


@pytest.mark.parametrize("s", [Plain(), js.Real(), js.Viterbi(), js.Boolean()], ids=repr)
def test_segment_sum_leaves_out_ids_beyond_either_end(s):
    found = jax.jit(s.segment_sum, static_argnums=2)(s.ones((3,)), jnp.array([-1, 0, 2]), 2)
    assert found.tolist() == [1, 0]


def test_a_large_generic_matmul_goes_in_chunks():
    random = np.random.default_rng(0)
    a, b = MATRICES.draw(random, (71, 100)), MATRICES.draw(random, (100, 90))
    assert_close(js.matmul(MATRICES.semiring, a, b), np.einsum("ikab,kjbc->ijac", a, b, optimize=True), 1e-5)


def test_power_uses_every_bit_of_a_traced_exponent(x64):
    assert jax.jit(js.Tropical().power)(1.0, jnp.int64(2**40 + 1)) == 2**40 + 1
    assert js.Tropical().power(1.0, 2**40 + 1) == 2**40 + 1
    assert np.isnan(jax.jit(js.Real().power)(0.5, -1))


def test_the_parts_of_an_element_are_brought_to_one_shape_and_dtype(x64):
    p, r = js.Expectation().as_element((np.ones(3, np.float32), 0.0))
    assert (p.shape, p.dtype) == (r.shape, r.dtype) == ((3,), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.Real().power(0.5, -1), "must not be negative"),
        (lambda: js.Real().power(0.5, 1.5), "whole number"),
        (lambda: js.KBest(2).sum(np.ones((3, 2)), 1), "out of range"),
        (lambda: Plain().sum(np.ones((3, 2)), (1, -1)), "twice"),
        (lambda: js.KBest(2).add(np.ones(3), np.ones(3)), r"end in the shape \(2,\)"),
        (lambda: js.KBest(0), "at least 1"),
        (lambda: js.Expectation().star(np.ones(2)), "structure"),
        (lambda: js.Expectation().star((np.ones(2), np.ones(3))), "unequal shapes"),
        (lambda: js.Product(js.Real(), js.Log), "two semirings"),
        (lambda: js.Marginal(js.Real, 3), "must be a semiring"),
        (lambda: js.Marginal(js.Real(), -1), "at least 0, not -1"),
        (lambda: js.Marginal(js.Real(), 3, "fast"), "'direct' or 'fft'"),
        (lambda: js.Tropical().require(js.Law.PROBABILISTIC, "sampling"), "sampling needs .* PROBABILISTIC"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
