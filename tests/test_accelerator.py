"""What can be known of running on a GPU without one."""

import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import neural
from jaxsemiring.numerics import device
from jaxsemiring.sampling import walk
from tests import reference
from tests.machines import tangle
from tests.neural.examples import BUILT_IN, Bigram

KEY, A = jax.random.key(0), js.Symbol("a")


def lowered(function, *arguments):
    """`export` itself refuses a callback."""
    text = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()
    assert not re.search(r"custom_call @\w*(callback|lapack)|stablehlo\.(send|recv|infeed|outfeed)", text)
    return text


def rough_products(text):
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f(?:32|64).*", text)
    assert products
    return [line for line in products if line.count("HIGHEST") != 2] + re.findall(r"xb?f16>", text)


def test_a_rough_product_is_noticed():
    assert rough_products(lowered(lambda a: a @ a, jnp.eye(2)))


def large():
    """Past the sizes at which closures go by blocks."""
    return tangle(0, 50, 120)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (jax.grad(lambda a: js.closure(js.Real(), a).sum()), lambda: jnp.zeros((50, 50))),
        (jax.grad(lambda a: js.closure(js.Log(), a).sum()), lambda: jnp.zeros((50, 50))),
        (js.pathsum, lambda: tangle(0, 4000, 5000)),
        (lambda m: js.sample(KEY, m, 100, js.Total(A, 2000), capacity=9999), large),
        (lambda m: js.kl(m, js.Corpus.from_strings([["a", "b"]]), m, width=2).total, large),
    ],
    ids=["real closure", "log closure", "sparse pathsum", "sampling", "kl"],
)
def test_the_algebra_lowers_for_cuda_in_full_precision(function, argument):
    assert rough_products(lowered(function, argument())) == []


@pytest.mark.parametrize("name", BUILT_IN)
def test_training_lowers_for_cuda(name):
    corpus = js.Corpus.from_strings([["a", "b"], ["c"]])
    assert "stablehlo.while" in lowered(lambda data: neural.train(KEY, BUILT_IN[name], data, data, width=15), corpus)


def test_nothing_is_transferred_from_the_machine_to_its_divergence():
    @jax.jit
    def cell(key, machine, count):
        keys = jax.random.split(key, 3)
        corpus = js.sample(keys[0], machine, 15, js.Total(A, count), max_count=15, capacity=480)
        test = js.sample(keys[1], machine, 15, capacity=480)
        model = neural.train(keys[2], Bigram(), corpus, epochs=30, learning_rate=0.1, width=31)
        return jnp.sum(corpus.symbols == 0), js.kl(machine, test, model, width=31).total

    machine = js.Automaton.from_arcs([(0, 0, "a", 0.4), (0, 0, "b", 0.2)], {0: 1.0}, {0: 0.4})
    counts = jax.device_put([np.int32(0), np.int32(15)])
    with jax.transfer_guard("disallow_explicit"):
        results = [cell(KEY, machine, count) for count in counts]
    (none, starved), (some, fed) = jax.device_get(results)
    assert (none, some) == (0, 15)
    assert 0 < 3 * fed < starved


@pytest.fixture
def gpu_of(monkeypatch):
    def pretend(gibibytes):
        monkeypatch.setattr(device, "is_cpu", lambda: False)
        monkeypatch.setattr(device, "memory", lambda: gibibytes << 30)

    return pretend


def test_lanes_and_chunks_grow_with_the_device(gpu_of, monkeypatch):
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 123})
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    assert device.memory() == 123
    sizes = []
    for gibibytes in (0, 6, 60):
        gpu_of(gibibytes)
        sizes.append((device.room(100), walk.lanes_for(1 << 20)))
    assert sizes == [(100, 512), (400, 2048), (3200, 16384)]


@pytest.mark.thorough
def test_an_accelerators_layout_gives_the_same_law(gpu_of):
    gpu_of(60)
    m = tangle(0, 9, 33)  # No other test has this size, so its programs are traced now.
    corpus = js.sample(KEY, m, 2000, js.Each(A, 2))
    assert np.count_nonzero(np.asarray(corpus.symbols) == 0) == 4000
    log_chance = reference.count_log_probs(m, A.mask(m), 2)[2]
    share = reference.string_weight(m, "aa") / reference.plain(m).pathsum() / np.exp(log_chance)
    assert np.mean(np.asarray(corpus.lengths) == 2) == pytest.approx(share, abs=4 * np.sqrt(share / 2000))
