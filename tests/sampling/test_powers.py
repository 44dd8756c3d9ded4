import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from jax.extend.random import threefry_2x32
from jaxsemiring.sampling.demand import Tally
from jaxsemiring.sampling.draws import random_bits
from jaxsemiring.sampling.powers import by_product
from jaxsemiring.sampling.split import split
from jaxsemiring.sampling.tilt import tilt

from jaxsemiring.numerics import fine, wide
from jaxsemiring.sampling import convolution
from jaxsemiring.semirings import fourier
from tests import reference

PRODUCTS = (convolution.by_fft, convolution.directly, convolution.in_wide_floats)


def weighed(log_laws, low, high, num_strings, levels, product):
    """The tilt and the powers for one total, which has no upper end if `high` is None."""
    size = log_laws.shape[1] * (2 if high is None else 1)
    tallies = (Tally(np.int32(low), np.int32(low if high is None else high), 0, False, high is None, size),)
    tilted = tilt(jax.jit(fine.exp)(log_laws), tallies, num_strings)
    return tilted, by_product(tilted, tallies, num_strings, levels, False, product)


def hard_law(rng, size):
    """A mixture of a few far-apart, periodic or slowly decaying branches of very different weights."""
    counts, branches = np.arange(size), []
    for _ in range(rng.integers(1, 4)):
        start, period = rng.choice([0, 0, 1, rng.integers(size // 2)]), rng.choice([1, 1, 2, 7])
        decay = -(counts - start) * 10 ** rng.uniform(-2.5, 1) - rng.choice([0, 0, 5, 30, 200])
        branches.append(np.where((counts >= start) & ((counts - start) % period == 0), decay, -np.inf))
    return np.logaddexp.reduce(branches).astype("float32")


@pytest.mark.thorough
def test_no_product_trusts_a_wrong_answer():
    rng, first_trusted = np.random.default_rng(0), []
    for _ in range(300):
        law, num_strings, high = hard_law(rng, 256), int(rng.choice([1, 2, 3, 10, 77, 500])), int(rng.integers(256))
        low, law[high + 1 :] = rng.choice([high, rng.integers(high + 1)]), -np.inf
        right = np.logaddexp.reduce(reference.log_power(law[: high + 1].astype(float), num_strings)[low:])
        tilts, results = zip(*(weighed(law[None], low, high, num_strings, 9, p) for p in PRODUCTS), strict=True)
        assert results[0].feasible == results[2].feasible == np.isfinite(right)
        if np.isfinite(right):
            first_trusted.append(next(index for index, result in enumerate(results) if result.trusted))
            for result in filter(lambda result: result.trusted, results):
                assert result.log_probability + tilts[0].log_ratio == pytest.approx(right, abs=5e-3, rel=1e-6)
    assert set(first_trusted) == {0, 1, 2}


@pytest.mark.thorough_but("direct")
@pytest.mark.parametrize("product", PRODUCTS, ids=["fft", "direct", "wide"])
def test_a_total_is_split_by_its_exact_law(product):
    law, num_strings, total = np.zeros(16), 5, 7
    law[[0, 1, 3, 4]] = 0.4, 0.3, 0.2, 0.1
    _, laws = weighed(jnp.log(law)[None], total, total, num_strings, 4, product)
    ((counts, _),) = jax.vmap(split, (0, None, None))(jax.random.split(jax.random.key(0), 30_000), laws, num_strings)
    counts = np.asarray(counts)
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
    right = scipy.signal.fftconvolve(a.astype(float), b.astype(float))[:16384]
    found = jax.jit(lambda *laws: wide.to_float(convolution.directly(*map(wide.from_float, laws))))(a, b)
    np.testing.assert_allclose(found, right, rtol=1e-5, atol=1e-10)


@pytest.mark.optimised
def test_the_support_is_exact_for_long_series():
    even = jnp.arange(1 << 20) % 2 == 0
    np.testing.assert_array_equal(jax.jit(fourier.meets)(even, even), even)


def test_the_generator_is_threefry():
    seed, counters = jnp.array([7, 2**31 + 5], jnp.uint32), jnp.arange(20, dtype=jnp.uint32) * 99991
    found = jax.jit(random_bits)(seed, counters[:10], counters[10:])
    np.testing.assert_array_equal(found, threefry_2x32(seed, counters)[:10])
