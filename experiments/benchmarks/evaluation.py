"""`kl` on 10,000 test strings from a machine of section 7, for the learners that count and for each network."""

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


def kl_ngram() -> Iterator[Row]:
    machine, test = _machine_and_test()
    train = js.sample(jax.random.key(1), machine, 500)
    trigram = js.fit_ngram(train)
    scores = functools.partial(js.log_prob, trigram, test)
    gap = np.mean(js.log_prob(machine, test)) - np.mean(scores())
    np.testing.assert_allclose(js.kl(machine, test, trigram).total, gap, rtol=0.02)
    pair = race(lambda: js.kl(machine, test, js.fit_ngram(train)).total, scores)
    yield Row("`fit_ngram` and `kl` on 10,000 strings", "The trigram's `log_prob`", [pair])


def _total(machine: js.Automaton, test: js.Corpus, model: neural.Model) -> jax.Array:
    return js.kl(machine, test, model).total


def _log_probs(model: neural.Model, corpus: js.Corpus) -> Iterator[float]:
    """Of each string, from the network's predictions. A few strings at a time, so that the peak stays that of `kl`."""
    strings, columns = corpus.strings(), {symbol: column for column, symbol in enumerate(model.alphabet)}
    for start in range(0, len(strings), 500):
        some = strings[start : start + 500]
        tables = np.asarray(model.next_log_probs(js.Corpus.from_strings(some, model.alphabet)))
        for string, table in zip(some, tables, strict=True):
            yield table[np.arange(len(string) + 1), [*map(columns.get, string), -1]].sum()


def kl_networks() -> Iterator[Row]:
    machine, test = _machine_and_test()
    tenth = js.sample(jax.random.key(1), machine, 1000)
    for name, kind in {"LSTM": "lstm", "Transformer": "transformer"}.items():
        config, _ = neural.paper_preset(kind)
        model = neural.train(KEY, config, js.sample(KEY, machine, 32), epochs=1)
        total = functools.partial(_total, machine, test, model)
        gap = np.mean(js.log_prob(machine, test)) - np.mean(list(_log_probs(model, test)))
        np.testing.assert_allclose(total(), gap, rtol=0.02)
        pair = race(total, functools.partial(_total, machine, tenth, model), 1)
        yield Row(f"`kl` of the {name} on 10,000 strings", "A tenth of them", [pair])
