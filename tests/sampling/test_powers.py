import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from jaxsemiring.numerics import fine, wide
from jaxsemiring.sampling import convolution, powers
from jaxsemiring.sampling.split import split
from jaxsemiring.sampling.threefry import random_bits
from jaxsemiring.sampling.tilt import tilt
from jaxsemiring.semirings import fourier
from tests import reference

pytestmark = pytest.mark.optimised

RUNGS = (powers._by_fft, powers._directly, powers._in_wide_floats)


def hard_law(rng, size):
    """A mixture of a few far-apart, periodic or slowly decaying branches of very different weights."""
    counts, branches = np.arange(size), []
    for _ in range(rng.integers(1, 4)):
        start, period = rng.choice([0, 0, 1, rng.integers(size // 2)]), rng.choice([1, 1, 2, 7])
        decay = -(counts - start) * 10 ** rng.uniform(-2.5, 1) - rng.choice([0, 0, 5, 30, 200])
        branches.append(np.where((counts >= start) & ((counts - start) % period == 0), decay, -np.inf))
    return np.logaddexp.reduce(branches).astype("float32")


def test_no_rung_trusts_a_wrong_answer():
    rng, first_trusted = np.random.default_rng(0), []
    for _ in range(150):
        law, num_strings, total = hard_law(rng, 256), int(rng.choice([1, 2, 3, 10, 77, 500])), int(rng.integers(256))
        right = reference.log_power(law[: total + 1].astype(float), num_strings)[total]
        tilted = tilt(jax.jit(fine.exp)(law), num_strings, total)
        results = [rung(tilted.law, num_strings, total, 9, 0) for rung in RUNGS]
        assert results[0].feasible == results[2].feasible == np.isfinite(right)
        if np.isfinite(right):
            first_trusted.append(next(index for index, result in enumerate(results) if result.trusted))
            for result in filter(lambda result: result.trusted, results):
                mantissa, exponent = (np.asarray(part, float)[-1, total] for part in result.partial)
                found = np.log(mantissa) + exponent * np.log(2) + float(tilted.log_ratio)
                assert found == pytest.approx(right, abs=5e-3, rel=1e-6)
    assert set(first_trusted) == {0, 1, 2}


@pytest.mark.parametrize("rung", RUNGS, ids=["fft", "direct", "wide"])
def test_a_total_is_split_by_its_exact_law(rung):
    law, num_strings, total = np.zeros(16), 5, 7
    law[[0, 1, 3, 4]] = 0.4, 0.3, 0.2, 0.1
    laws = rung(wide.from_float(jnp.asarray(law)), num_strings, total, 4, 0)
    keys = jax.random.split(jax.random.key(0), 30_000)
    counts = np.asarray(jax.vmap(split, (0, None, None, None))(keys, laws, num_strings, total))
    assert not counts[:, num_strings:].any()
    right = {parts: law[list(parts)].prod() for parts in np.ndindex(*[5] * num_strings) if sum(parts) == total}
    right = {parts: weight / sum(right.values()) for parts, weight in right.items() if weight}
    outcomes = list(map(tuple, counts[:, :num_strings].tolist()))
    assert set(outcomes) <= set(right)
    assert reference.fit(outcomes, right) > 1e-3


@pytest.mark.parametrize(("first", "second"), [((0, 16384), (0, 16384)), ((4000, 9000), (63, 129)), ((5, 5), (0, 9))])
def test_the_direct_product_covers_its_windows(first, second):
    rng, a, b = np.random.default_rng(0), np.zeros(16384, "f4"), np.zeros(16384, "f4")
    for array, (start, stop) in ((a, first), (b, second)):
        array[start:stop] = rng.random(stop - start)
    right = np.convolve(a.astype(float), b)[:16384]
    np.testing.assert_allclose(jax.jit(convolution.directly)(a, b), right, rtol=1e-5)


def test_the_support_is_exact_for_long_series():
    even = jnp.arange(1 << 20) % 2 == 0
    np.testing.assert_array_equal(jax.jit(fourier.meets)(even, even), even)


def test_the_generator_is_threefry():
    seed, counters = jnp.array([7, 2**31 + 5], jnp.uint32), jnp.arange(20, dtype=jnp.uint32) * 99991
    found = jax.jit(random_bits)(seed, counters[:10], counters[10:])
    np.testing.assert_array_equal(found, threefry_2x32(seed, counters)[:10])
