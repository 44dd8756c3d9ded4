"""Semirings as users write them, and a float64 NumPy model of every semiring."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsemiring as js


class Matrices(js.Semiring):
    """Real 2 x 2 matrices, which do not commute."""

    def add(self, a, b):
        return a + b

    def mul(self, a, b):
        return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)

    def star(self, a):
        return jnp.linalg.inv(self.ones(a.shape[:-2], a.dtype) - a)

    def zeros(self, shape=(), dtype=None):
        return jnp.zeros((*shape, 2, 2), dtype)

    def ones(self, shape=(), dtype=None):
        return jnp.broadcast_to(jnp.eye(2, dtype=dtype), (*shape, 2, 2))


class Plain(js.Semiring):
    """The reals, with no law, fast path or derivative rule."""

    def add(self, a, b):
        return a + b

    def mul(self, a, b):
        return a * b

    def star(self, a):
        return 1 / (1 - a)

    def zeros(self, shape=(), dtype=None):
        return jnp.zeros(shape, dtype)

    def ones(self, shape=(), dtype=None):
        return jnp.ones(shape, dtype)


@dataclasses.dataclass(frozen=True)
class Model:
    """A semiring, its operations in NumPy, and a source of elements whose star converges, some of them zero."""

    semiring: js.Semiring
    add: Callable
    mul: Callable
    zero: Any
    one: Any
    draw: Callable

    def sum(self, a):
        return functools.reduce(self.add, [at(a, index) for index in range(len(jax.tree.leaves(a)[0]))])


def at(a, index):
    return jax.tree.map(lambda leaf: leaf[index], a)


def cast(a, dtype):
    return jax.tree.map(lambda leaf: leaf if leaf.dtype == bool else leaf.astype(dtype), a)


def assert_close(found, expected, rtol, atol=0.0):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for left, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.shape(left) == np.shape(right)
        np.testing.assert_allclose(np.asarray(left, float), np.asarray(right, float), rtol, atol, equal_nan=False)


def log(x):
    with np.errstate(divide="ignore"):
        return np.log(x)


def weights(random, shape):
    return random.uniform(0.05, 0.4, shape) * (random.random(shape) > 0.2)


def _expectations(random, shape):
    p = weights(random, shape)
    return p, p * random.normal(size=shape)


REAL = Model(js.Real(), np.add, np.multiply, 0.0, 1.0, weights)
LOG = Model(js.Log(), np.logaddexp, np.add, -np.inf, 0.0, lambda *args: log(weights(*args)))
TROPICAL = Model(js.Tropical(), np.minimum, np.add, np.inf, 0.0, lambda *args: -log(weights(*args)))
VITERBI = Model(js.Viterbi(), np.maximum, np.multiply, 0.0, 1.0, weights)
BOOLEAN = Model(js.Boolean(), np.logical_or, np.logical_and, False, True, lambda *args: weights(*args) > 0.2)
MATRICES = Model(
    Matrices(), np.add, np.matmul, np.zeros((2, 2)), np.eye(2), lambda random, shape: weights(random, (*shape, 2, 2))
)
EXPECTATION = Model(
    js.Expectation(),
    lambda a, b: (a[0] + b[0], a[1] + b[1]),
    lambda a, b: (a[0] * b[0], a[0] * b[1] + a[1] * b[0]),
    (0.0, 0.0),
    (1.0, 0.0),
    _expectations,
)


def k_best(k):
    def mul(a, b):
        sums = a[..., :, None] + b[..., None, :]
        return np.sort(sums.reshape(*sums.shape[:-2], k * k))[..., :k]

    return Model(
        js.KBest(k),
        lambda a, b: np.sort(np.concatenate(np.broadcast_arrays(a, b), -1))[..., :k],
        mul,
        np.full(k, np.inf),
        np.append(0, np.full(k - 1, np.inf)),
        lambda random, shape: np.sort(TROPICAL.draw(random, (*shape, k))),
    )


def product(s, t):
    return Model(
        js.Product(s.semiring, t.semiring),
        lambda a, b: (s.add(a[0], b[0]), t.add(a[1], b[1])),
        lambda a, b: (s.mul(a[0], b[0]), t.mul(a[1], b[1])),
        (s.zero, t.zero),
        (s.one, t.one),
        lambda *args: (s.draw(*args), t.draw(*args)),
    )


def marginal(base, order, method="direct"):
    def series(coefficient):
        return jax.tree.map(lambda *leaves: np.stack(leaves, -1), *map(coefficient, range(order + 1)))

    def mul(a, b):
        def coefficient(n):
            return functools.reduce(base.add, [base.mul(at(a, (..., i)), at(b, (..., n - i))) for i in range(n + 1)])

        return series(coefficient)

    def draw(random, shape):  # Falling, since the FFT leaves rising series to the direct route.
        falling = list(itertools.accumulate((base.draw(random, shape) for _ in range(order + 1)), base.mul))
        return series(falling.__getitem__)

    return Model(
        js.Marginal(base.semiring, order, method),
        lambda a, b: series(lambda n: base.add(at(a, (..., n)), at(b, (..., n)))),
        mul,
        series(lambda n: base.zero),
        series(lambda n: base.zero if n else base.one),
        draw,
    )
