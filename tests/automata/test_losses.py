"""Long lattices, and the manual's own CRF and CTC losses, against float64 in NumPy and against Optax."""

import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import jaxsemiring as js
from tests import pages
from tests.machines import machine

RECIPES = pages.definitions_of(pathlib.Path(__file__).parents[2] / "docs/sequence-losses.md")
TRANSITIONS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
pytestmark = pytest.mark.optimised


def forward_backward(m, scores):
    """The sum of a machine over `Log` without epsilons, and the posterior of each arc in each frame."""
    source, target, label = map(np.asarray, (m.source, m.target, m.label))
    weights, initial, final = (np.asarray(part, float) for part in m.params)
    by_arc = weights[None] + np.asarray(scores).astype(float)[:, label]
    prefixes, suffixes = np.full((2, len(scores) + 1, m.num_states), -np.inf)
    prefixes[0], suffixes[-1] = initial, final
    for frame in range(len(scores)):
        np.logaddexp.at(prefixes[frame + 1], target, prefixes[frame, source] + by_arc[frame])
        np.logaddexp.at(suffixes[-2 - frame], source, suffixes[-1 - frame, target] + by_arc[-1 - frame])
    total = np.logaddexp.reduce(initial + suffixes[0])
    return total, np.exp(prefixes[:-1, source] + by_arc + suffixes[1:, target] - total)


@pytest.mark.thorough_but("float32", "bfloat16-ctc")
@pytest.mark.parametrize("kind", ["crf", "ctc"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_long_sum_and_its_posteriors_are_rounded_once(kind, dtype):
    scores = jnp.asarray(np.random.default_rng(1).normal(-1, 2, (100_000, 3)), dtype)
    m = RECIPES["crf"](TRANSITIONS) if kind == "crf" else RECIPES["alignments"](jnp.array([1, 2, 2, 1] * 3), 12, 3)
    total, by_arc = forward_backward(m, scores)
    found, posteriors = jax.jit(jax.value_and_grad(lambda scores: js.lattice_sum(m, scores)))(scores)
    assert (found.dtype, float(found)) == (np.float32, pytest.approx(total, rel=6e-8))
    right = by_arc @ np.eye(3)[np.asarray(m.label)]
    np.testing.assert_allclose(np.asarray(posteriors).astype(float), right, rtol=float(jnp.finfo(dtype).eps), atol=1e-7)


def test_the_best_cost_of_a_long_lattice_is_rounded_once():
    costs = jnp.full((100_000, 1), 0.1, jnp.bfloat16)
    m = machine([(0, 0, "a", 0.0)], {0: 0.0}, {0: 0.0}, semiring=js.Tropical())
    assert js.lattice_sum(m, costs) == np.float32(100_000 * float(costs[0, 0]))


def test_plain_weights_may_leave_the_range_of_float64_on_the_way():
    m = machine([(0, 0, "a", 1.0), (1, 1, "b", 1.0)], {0: 1.0, 1: 1.0}, {0: 1.0, 1: 1.0})
    scores = jnp.array([[2.0, 1.0]] * 2000 + [[0.5, 1.0]] * 2000)
    total, gradient = jax.value_and_grad(js.lattice_sum, 1)(m, scores)
    assert total == js.lattice_sum(m, scores) == 2
    np.testing.assert_allclose(gradient, 1 / scores, rtol=1e-6)


def test_weakly_typed_weights_keep_their_digits(x64):
    m = js.Automaton.from_arrays([0], [0], [0], *jnp.full((3, 1), 0.1), alphabet="a", semiring=js.Log())
    assert float(js.lattice_sum(m, np.zeros((1, 1)))) == pytest.approx(0.3, rel=1e-15)


@pytest.mark.thorough_but("10000-")
@pytest.mark.parametrize(("frames", "margin"), [(1_000, 12), (10_000, 12), (100_000, 12)])
def test_the_crf_loss_keeps_its_digits(frames, margin):
    rng = np.random.default_rng(2)
    gold = rng.integers(3, size=frames)
    scores = (rng.normal(size=(frames, 3)) + margin * np.eye(3)[gold]).astype(np.float32)
    total, by_arc = forward_backward(RECIPES["crf"](TRANSITIONS), scores)
    moves = 3 * np.append(3, gold[:-1]) + gold
    right = total - scores[np.arange(frames), gold].sum(dtype=float) - TRANSITIONS.ravel()[moves].sum(dtype=float)
    loss, gradient = jax.jit(jax.value_and_grad(RECIPES["crf_loss"]))(TRANSITIONS, scores, gold)
    assert float(loss) == pytest.approx(right, rel=1e-5)
    np.testing.assert_allclose(gradient.ravel(), (by_arc - np.eye(12)[moves]).sum(0), atol=1e-3 * right)


def test_a_forbidden_gold_move_has_an_infinite_loss():
    transitions = jnp.asarray(TRANSITIONS).at[0, 1].set(-jnp.inf)
    assert jax.jit(RECIPES["crf_loss"])(transitions, jnp.zeros((2, 3)), jnp.array([0, 1])) == np.inf


def test_the_ctc_loss_of_16_bit_logits():
    rng = np.random.default_rng(3)
    logits, labels = jnp.asarray(rng.normal(size=(1000, 30)), jnp.bfloat16), jnp.asarray(rng.integers(1, 30, 100))
    scores = log_softmax(np.asarray(logits).astype(float), 1)
    m = RECIPES["alignments"](labels, 100, 30)
    total, by_arc = forward_backward(m, scores)
    loss, gradient = jax.jit(jax.value_and_grad(RECIPES["ctc_loss"]))(logits, 1000, labels, 100)
    assert float(loss) == pytest.approx(-total, rel=2e-7)
    right = np.exp(scores) - by_arc @ np.eye(30)[np.asarray(m.label)]
    np.testing.assert_allclose(np.asarray(gradient).astype(float), right, rtol=2**-8, atol=1e-6)


def test_the_ctc_loss_ignores_whatever_pads_the_labels_and_the_frames():
    logits, is_padding = jnp.sin(jnp.arange(24.0)).reshape(6, 4), np.arange(6) >= 4

    def theirs(logits):
        return optax.ctc_loss(logits[None], is_padding[None] * 1.0, np.array([[1, 0]]), np.array([[0.0, 1.0]]))[0]

    ours, right = jax.jit(jax.value_and_grad(RECIPES["ctc_loss"])), jax.jit(jax.value_and_grad(theirs))(logits)
    for label, frame in (-1, np.nan), (-100, np.inf), (99, -np.inf):
        found = ours(logits.at[4:].set(frame), 4, jnp.array([1, label]), 1)
        for mine, wanted in zip(found, right, strict=True):
            np.testing.assert_allclose(mine, wanted, rtol=1e-5, atol=1e-6)


def test_second_derivatives_are_the_covariances_of_the_symbols():
    m = machine([(0, 0, "a", 0.0), (0, 1, "b", 0.0)], {0: 0.0, 1: 0.0}, {0: 0.0}, semiring=js.Log())
    hessian = jax.jit(jax.hessian(lambda scores: js.lattice_sum(m, scores)))(jnp.log(jnp.array([[0.25, 0.75]])))
    np.testing.assert_allclose(hessian.reshape(2, 2), np.array([[1, -1], [-1, 1]]) * 3 / 16, rtol=1e-6)
