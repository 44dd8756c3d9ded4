import types

import jax
import jax.numpy as jnp
import numpy as np
import proclimits
import pytest

import jaxsemiring as js
from jaxsemiring.numerics import device, logspace, memory
from tests.machines import loop, machine


@pytest.mark.parametrize("log", [-1e-13, -1e-9, -1e-4, -0.7, -30.0])
def test_the_gap_below_one_keeps_its_digits(log):
    m = machine([(0, 0, "a", log)], {0: 0.0}, {0: 0.0}, semiring=js.Log())
    assert np.exp(-float(js.pathsum(m))) == pytest.approx(-np.expm1(float(m.weights[0])), rel=2e-6)


def test_logarithms_of_any_size_survive_a_sum():
    logs = [-np.inf, -1e30, -1e9, -12345.678, 0, 3e-8, 1e9, np.inf]
    m = machine([], dict(enumerate(logs)), {0: 0.0}, semiring=js.Log())
    np.testing.assert_allclose(js.backward(m), logs, rtol=3e-7)


@pytest.mark.optimised
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("spread", "suspect"), [(1, False), (30, False), (1000, True)])
def test_a_product_in_plain_floats_is_accurate_in_every_entry_or_suspect(spread, suspect):
    rng = np.random.default_rng(spread)
    a, b = (np.where(rng.random((9, 9)) < 0.6, -np.inf, rng.normal(size=(9, 9)) * spread) for _ in "ab")
    rows, columns = a.max(1, keepdims=True), b.max(0, keepdims=True)
    plain = logspace.floored(a, rows) @ logspace.floored(b, columns)
    product, doubt = logspace.times(jnp.log(plain), rows + columns), logspace.is_suspect(plain)
    right = np.logaddexp.reduce(a[:, :, None] + b, axis=1)
    assert doubt == suspect
    np.testing.assert_array_equal(np.isfinite(product), np.isfinite(right))
    if not suspect:
        np.testing.assert_allclose(product, right, atol=1e-13)


def test_a_job_that_does_not_fit_the_memory_is_refused_before_it_starts(monkeypatch):
    assert 0 < memory.available() < np.inf
    monkeypatch.setattr(memory, "available", lambda: 1 << 28)
    with pytest.raises(js.TooLargeError, match=r"GiB of memory, but only 0\.2 GiB are free"):
        js.log_evidence(loop(), 2, js.Total(js.Symbol("a"), 4_000_000))


def test_the_limit_of_a_container_bounds_what_is_free(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: types.SimpleNamespace(available=12_345))
    assert memory.available() == 12_345


@pytest.mark.parametrize("scarce", ["host", "device"])
def test_beside_an_accelerator_a_job_is_checked_against_the_memory_that_it_uses(scarce, monkeypatch):
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    monkeypatch.setattr(memory, "available", lambda: 0 if scarce == "host" else np.inf)
    monkeypatch.setattr(memory, "_available_on_accelerator", lambda: 0 if scarce == "device" else np.inf)
    memory.require(1 << 30, "it", "", on="device" if scarce == "host" else "host")
    for place in scarce, "both":
        with pytest.raises(js.TooLargeError, match="GiB of memory" if scarce == "host" else "accelerator's memory"):
            memory.require(1 << 30, "it", "", on=place)


def test_a_sum_of_zeros_has_derivative_zero():
    nothing = jnp.full(3, -jnp.inf)
    sums = (
        lambda x: logspace.logsumexp(x, 0),
        lambda x: logspace.logaddexp(x[0], x[1]),
        lambda x: logspace.segment_logsumexp(x, jnp.zeros(3, int), 1)[0],
    )
    for total in sums:
        value, slope = jax.jit(jax.value_and_grad(total))(nothing)
        assert (value, slope.tolist()) == (-np.inf, [0, 0, 0])
