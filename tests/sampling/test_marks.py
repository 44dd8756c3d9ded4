"""A corpus knows which arcs or rules drew it, and whether it had conditions."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring import bidirectional, neural
from jaxsemiring.cli import main
from jaxsemiring.evaluation.many import kl_many
from jaxsemiring.numerics import device

KEY, A = jax.random.key(0), js.Symbol("a")
RULES = [("S", ["n", "v"], 0.9), ("S", ["v", "n"], 0.1)]
GRAMMAR, SWAPPED, RARE = js.Grammar.from_rules(RULES), js.Grammar.from_rules(RULES[::-1]), js.Rule("S", ["v", "n"])
FORK = [(0, 1, "a", 0.9), (0, 2, "a", 0.1)]
FOREIGN = "mean nothing here"


def fork(arcs=FORK, **options):
    return js.Automaton.from_arcs(arcs, {0: 1.0}, {1: 1.0, 2: 1.0}, **options)


def loop(weight):
    return js.Automaton.from_arcs([(0, 0, "a", weight)], {0: 1.0}, {0: 1 - weight})


CASES = {"grammar": (GRAMMAR, SWAPPED, RARE), "machine": (fork(), fork(FORK[::-1]), js.State(2))}


@functools.cache
def drawn(kind):
    source, _, event = CASES[kind]
    return js.sample(KEY, source, 100, js.Total(event, 10))


def reloaded(corpus, folder, **options):
    js.save(folder / "c.npz", corpus)
    return js.load_corpus(folder / "c.npz", **options)


def unmarked(corpus):
    return dataclasses.replace(corpus, fingerprint=None, conditioned=None)


@pytest.mark.parametrize("kind", CASES)
def test_another_order_is_refused_and_other_weights_are_not(kind, tmp_path):
    source, swapped, event = CASES[kind]
    corpus = drawn(kind)
    for each in corpus, corpus[::-1], reloaded(corpus, tmp_path, alphabet=["z", *source.alphabet[::-1]]):
        fitted = js.fit_counts(source.replace(weights=[0.5, 0.5]), each, 0.0)
        np.testing.assert_allclose(fitted.weights, [0.9, 0.1], rtol=1e-6)
        assert js.occurrences(fitted, event, each).sum() == 10
        with pytest.raises(ValueError, match=FOREIGN):
            js.occurrences(swapped, event, each)
        with pytest.raises(ValueError, match=FOREIGN):
            js.fit_counts(swapped, each)


@pytest.mark.parametrize("kind", CASES)
def test_under_a_trace_another_order_gives_minus_one_and_nan(kind):
    source, swapped, event = CASES[kind]
    count = jax.jit(lambda model, corpus: (js.occurrences(model, event, corpus), js.fit_counts(model, corpus, 0.0)))
    counts, fitted = count(source, drawn(kind))
    assert (counts.sum(), fitted.weights.tolist()) == (10, pytest.approx([0.9, 0.1]))
    counts, fitted = count(swapped, drawn(kind))
    assert (set(counts.tolist()), np.isnan(fitted.weights).all()) == ({-1}, True)


@pytest.mark.parametrize("kind", CASES)
def test_a_traced_draw_has_the_marks_of_an_eager_one(kind):
    source = CASES[kind][0]
    eager, traced = js.sample(KEY, source, 100), jax.jit(lambda each: js.sample(KEY, each, 100, capacity=512))(source)
    assert (traced.fingerprint.tolist(), traced.conditioned.tolist()) == (eager.fingerprint.tolist(), False)


@pytest.mark.thorough_but("machine")
@pytest.mark.parametrize("kind", CASES)
def test_a_member_of_a_batch_is_read_by_the_model_that_was_stacked(kind, tmp_path):
    source, swapped, event = CASES[kind]
    larger = js.Grammar.from_rules([("S", ["a"], 1), *RULES]) if kind == "grammar" else fork([(0, 3, "A", 0), *FORK])
    batch = js.stack([source, larger])
    corpora = reloaded(js.sample_many(KEY, batch, 100, js.Total(event, 10)), tmp_path)
    assert corpora.conditioned.tolist() == [True, True]
    for model, corpus in (source, corpora[0]), (batch[0], corpora[0]), (batch[1], corpora[1]):
        assert js.occurrences(model, event, corpus).sum() == 10
    with pytest.raises(ValueError, match=FOREIGN):
        js.occurrences(swapped, event, corpora[0])


def test_rules_that_write_the_same_string_are_told_apart():
    rules = [("S", ["X"], 1), ("S", ["Y"], 1), ("X", ["a"], 1), ("Y", ["a"], 1)]
    corpus = js.sample(KEY, js.Grammar.from_rules(rules), 100)
    with pytest.raises(ValueError, match=FOREIGN):
        js.Grammar.from_rules([rules[index] for index in (1, 0, 3, 2)]).trees(corpus)


def test_a_symbol_is_counted_in_the_strings_whatever_drew_them():
    assert js.occurrences(fork(FORK[::-1]), A, drawn("machine")).sum() == 100


@pytest.mark.parametrize("call", [lambda function: function, jax.jit], ids=["eager", "traced"])
def test_a_corpus_without_a_fingerprint_is_replayed(call):
    chain = [(0, 1, "a", 1.0), (1, 2, "a", 1.0)]
    path = js.Corpus.from_strings([["a", "a"]] * 10)
    path = dataclasses.replace(path, arcs=np.tile(np.int32([0, 1]), 10), path_lengths=path.lengths)
    machines = fork(chain), fork(chain[::-1]), js.State(2)
    for (source, swapped, event), corpus in (CASES["grammar"], unmarked(drawn("grammar"))), (machines, path):
        count = call(functools.partial(lambda event, model, corpus: js.occurrences(model, event, corpus), event))
        assert count(source, corpus).sum() == 10
        if call is jax.jit:
            assert set(count(swapped, corpus).tolist()) == {-1}
        else:
            with pytest.raises(ValueError, match=FOREIGN):
                count(swapped, corpus)


def test_nested_derivations_without_a_fingerprint():
    rules = [("S", ["(", "S", ")", "S"], 0.3), ("S", ["(", "S", "S", ")"], 0.1), ("S", [], 0.6)]
    corpus = js.sample(KEY, grammar := js.Grammar.from_rules(rules), 100)
    assert grammar.trees(unmarked(corpus)) == grammar.trees(corpus)
    with pytest.raises(ValueError, match=FOREIGN):
        js.Grammar.from_rules([rules[1], rules[0], rules[2]]).trees(unmarked(corpus))


@pytest.mark.parametrize("conditions", [{"given": js.Total(A, 50)}, {"max_length": 2}, {"lengths": 2}], ids=str)
def test_kl_refuses_a_test_corpus_that_had_conditions(conditions, tmp_path):
    test = js.sample(KEY, loop(0.5), 100, **conditions)
    for each in test, test[:50], reloaded(test, tmp_path):
        with pytest.raises(ValueError, match="conditioned=True"):
            js.kl(loop(0.5), each, loop(0.2))
    at_each_position = 0.5 * np.log(0.5 / 0.2) + 0.5 * np.log(0.5 / 0.8)
    right = at_each_position * (1 + np.asarray(test.lengths).mean())
    assert js.kl(loop(0.5), test, loop(0.2), conditioned=True).total == pytest.approx(right, rel=1e-5)


def test_one_traced_kl_takes_a_free_corpus_and_gives_nan_for_a_conditioned_one(compilations):
    @jax.jit
    def measure(test):
        result = js.kl(loop(0.5), test, loop(0.2), width=32)
        return jnp.stack([result.total, result.stderr, result.divergence(A), result.log_ratio(A)])

    free, short = js.sample(KEY, loop(0.5), 100), js.sample(KEY, loop(0.5), 100, max_length=2)
    assert np.isfinite(np.asarray(measure(free))).all()
    with compilations() as seen:
        assert np.isnan(np.asarray(measure(short))).all()
    assert not seen
    assert jax.tree.map(lambda *leaves: np.stack(leaves), free, short).conditioned.tolist() == [False, True]


@pytest.mark.thorough
def test_training_takes_a_conditioned_corpus_beside_a_free_one_and_compiles_nothing_for_it(compilations):
    free, short = js.sample(KEY, loop(0.5), 100), js.sample(KEY, loop(0.5), 100, max_length=30)
    config = neural.LSTMConfig()
    neural.train_many(KEY, config, [free, free], epochs=1)
    with compilations() as seen:
        neural.train_many(KEY, config, [free, short], epochs=1)
    assert not seen


def test_the_other_measures_refuse_it_too(tmp_path, monkeypatch, capsys):
    test = js.sample(KEY, loop(0.5), 100, max_length=2)
    with pytest.raises(ValueError, match="conditioned=True to mask_kl"):
        bidirectional.mask_kl(KEY, loop(0.5), test, loop(0.2))
    assert bidirectional.mask_kl(KEY, loop(0.5), test, loop(0.2), conditioned=True).total == pytest.approx(0, abs=1e-6)

    monkeypatch.chdir(tmp_path)
    js.save("m.json", loop(0.5))
    js.save("test.npz", test)
    for flags, is_refused in ([], True), (["--conditioned"], False):
        with pytest.raises(SystemExit) as stop:
            main(["evaluate", "m.json", "test.npz", "m.json", *flags])
        assert (bool(stop.value.code), "--conditioned" in capsys.readouterr().err) == (is_refused, is_refused)

    monkeypatch.setattr(device, "is_cpu", lambda: False)
    with pytest.raises(ValueError, match="conditioned=True"):
        kl_many([loop(0.5)], [test], [loop(0.2)])
