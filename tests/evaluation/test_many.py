"""A study's chunk on an accelerator, for which the CPU stands in."""

import dataclasses

import jax
import numpy as np
import pytest
from jax import lax

import jaxsemiring as js
from jaxsemiring import neural
from jaxsemiring.evaluation import many
from jaxsemiring.neural import reader
from jaxsemiring.neural.config import param_shapes
from jaxsemiring.numerics import device
from tests.evaluation import reference
from tests.evaluation.reference import other, truth
from tests.machines import machine, padded
from tests.neural.examples import ALPHABET, trained

B = js.Symbol("b")


def stand_in(monkeypatch):
    monkeypatch.setattr(device, "is_cpu", lambda: False)
    monkeypatch.setattr(device, "memory", lambda: 60 << 30)  # JAX takes three quarters of a card of 80 GB.


def network(config, seed, alphabet=ALPHABET):
    rng, shapes = np.random.default_rng(seed), param_shapes(config, len(alphabet) + 1)
    params = {name: rng.normal(0, 0.5, each.shape).astype(np.float32) for name, each in shapes.items()}
    alphabet = js.Corpus.from_strings([], alphabet).alphabet
    return dataclasses.replace(trained("lstm"), params=params, config=config, alphabet=alphabet)


def geometric(seed, mean):
    """10,000 strings that `other()` can produce, of which one has 1,000 symbols."""
    rng = np.random.default_rng(seed)
    lengths = np.append(rng.geometric(1 / mean, 9_999).clip(max=999), 1000).astype(np.int32)
    return js.Corpus(rng.integers(2, size=lengths.sum(), dtype=np.int32), lengths, other().alphabet, np.int32(0))


def facts(result):
    return [result.total, result.stderr, result.divergence(B), result.divergence(js.Leaving(1)), result.log_ratio(B)]


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["lstm", "transformer"])
def test_results_do_not_depend_on_the_chunk_or_the_device(name, monkeypatch):
    config = trained(name).config
    machines = [truth(), other(), other(), padded(truth(), 9, 20)]
    tests = [reference.drawn(m, 16, seed) for seed, m in enumerate(machines)]
    models = [network(config, 0), other(), network(config, 1), network(config, 2)]
    alone = list(map(js.kl, machines, tests, models))
    stand_in(monkeypatch)
    monkeypatch.setattr(many, "kl", lambda *member: js.kl(*member) if member[2] is models[1] else None)
    together = many.kl_many(machines, tests, models)
    np.testing.assert_allclose(list(map(facts, together)), list(map(facts, alone)), rtol=1e-5)

    monkeypatch.setattr(many, "kl", js.kl)
    machines[0] = machine(reference.ARCS[:1], {1: 1.0}, alphabet="ab")
    with pytest.raises(js.InfeasibleError, match="cannot produce"):
        many.kl_many(machines, tests, models)


@pytest.mark.thorough
@pytest.mark.optimised
def test_a_whole_chunk_takes_at_most_10000_sequential_steps(monkeypatch):
    """The LSTM has the paper's six layers. Its units and neighbours, which add no step, are as few as a CPU needs."""
    steps = []

    def counting(loop, place):
        def counted(*arguments, **options):
            def body(*state):
                jax.debug.callback(lambda: steps.append(None))
                return arguments[place](*state)

            return loop(*arguments[:place], body, *arguments[place + 1 :], **options)

        return counted

    # No other test has these sizes, so every loop is traced now.
    machines, config = [padded(other(), 40, 300)] * 3, neural.LSTMConfig(num_layers=6, hidden_size=2)
    tests, models = [geometric(seed, 10) for seed in range(3)], [network(config, seed) for seed in range(3)]
    stand_in(monkeypatch)
    for name, place in {"scan": 0, "map": 0, "while_loop": 1, "fori_loop": 2}.items():
        monkeypatch.setattr(lax, name, counting(getattr(lax, name), place))
    results = many.kl_many(machines, tests, models)
    jax.effects_barrier()
    assert all(0 < result.total < np.inf for result in results)
    assert 6 * 1000 < len(steps) <= 10_000


@pytest.mark.parametrize("config", [neural.paper_preset("lstm")[0], neural.LSTMConfig()], ids=["paper", "study"])
def test_a_chunk_of_full_size_is_one_program_and_one_turn_of_the_network(config, monkeypatch):
    """So it takes the steps that the test above counts."""
    alphabet = "abcdefghij"
    member = many._Member(other(), geometric(0, 58), network(config, 0, alphabet))
    stand_in(monkeypatch)
    assert list(many._groups([member] * 16)) == [list(range(16))]
    monkeypatch.setattr(reader, "_by_token", lambda look, layout, *_: layout)
    layout = member.model.reader.predictions(np.zeros((1 << 20) + 10_000, np.int32), 1023)
    assert layout.rows * layout.width > 2 * (member.test.lengths + 1).sum()
