"""`kl` on 10,000 test strings from a machine of section 7, for a learner that counts and for each network."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

import jaxsemiring as js
from experiments.benchmarks.measure import KEY, Row, race
from jaxsemiring import neural


def _machine_and_test() -> tuple[js.Automaton, js.Corpus]:
    """One of the strings has 1,000 symbols."""
    machine = js.random_pdfa(jax.random.key(2), 50, 10, accept_prob=0.2)
    long = js.sample(KEY, machine, 1, js.Total(js.AnySymbol(), 1000))
    return machine, js.Corpus.from_strings([*js.sample(KEY, machine, 9999), *long], machine.alphabet)


def kl_counts() -> Iterator[Row]:
    machine, test = _machine_and_test()
    train, scores = js.sample(jax.random.key(1), machine, 500), functools.partial(js.log_prob, machine, test)
    result = js.kl(machine, test, js.fit_counts(machine, train))
    np.testing.assert_allclose(result.total, js.exact_kl(machine, js.fit_counts(machine, train)).total, rtol=0.05)
    assert np.isfinite(scores()).all()
    pair = race(lambda: js.kl(machine, test, js.fit_counts(machine, train)).total, scores)
    yield Row("`fit_counts` and `kl` on 10,000 strings", "`log_prob`", [pair])


def _total(machine: js.Automaton, test: js.Corpus, model: neural.Model) -> jax.Array:
    return js.kl(machine, test, model).total


def kl_networks() -> Iterator[Row]:
    machine, test = _machine_and_test()
    tenth = js.sample(jax.random.key(1), machine, 1000)
    for name, config in {"LSTM": neural.LSTMConfig(), "Transformer": neural.TransformerConfig()}.items():
        model = neural.train(KEY, config, js.sample(KEY, machine, 32), epochs=1)
        total = functools.partial(_total, machine, test, model)
        np.testing.assert_allclose(total(), _total(machine, tenth, model), rtol=0.15)
        pair = race(total, functools.partial(_total, machine, tenth, model), 1)
        yield Row(f"`kl` of the {name} on 10,000 strings", "A tenth of them", [pair])
