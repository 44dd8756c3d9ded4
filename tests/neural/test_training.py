import contextlib
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxsemiring as js
from jaxsemiring import neural
from jaxsemiring.neural.packing import examples_of
from jaxsemiring.neural.trainer import Job, Trainer
from tests.neural.examples import ALPHABET, Bigram, assert_close, corpus_of, random_corpus

KEY, NOISY = jax.random.key(0), Bigram(dropout=0.2)
OPTIONS = {"epochs": 2, "learning_rate": 0.01}


@functools.cache
def corpora():
    return [random_corpus(70), random_corpus(3, seed=1), corpus_of([300, 0, 7]), random_corpus(33, seed=2, longest=4)]


@functools.cache
def together():
    return neural.train_many(KEY, NOISY, corpora(), **OPTIONS)


def batch_of(corpora, capacity=1024):
    room = [np.pad(corpus.symbols, (0, capacity - len(corpus.symbols)), constant_values=-1) for corpus in corpora]
    corpora = [dataclasses.replace(corpus, symbols=symbols) for corpus, symbols in zip(corpora, room, strict=True)]
    return jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *corpora)


@pytest.mark.parametrize(
    ("options", "rates", "decay"),
    [
        ({"epochs": 5, "learning_rate": 0.1, "weight_decay": 0.0}, [0.1] * 5, 0.0),
        ({"epochs": 5, "learning_rate": 0.1, "weight_decay": 0.7}, [0.1] * 5, 0.7),
        ({}, np.linspace(0.01, 0, 12, endpoint=False), 0.2),
    ],
    ids=["plain", "decay", "the fixed course"],
)
def test_a_full_batch_follows_adam_on_the_clipped_gradient_of_every_symbol(options, rates, decay):
    corpus = corpora()[2]
    counts = np.zeros((4, 4))
    for string in corpus.strings():
        tokens = [3, *map(ALPHABET.index, string), 3]
        np.add.at(counts, (tokens[:-1], tokens[1:]), 1)
    table = np.asarray(neural.train(KEY, Bigram(), corpus, epochs=1, learning_rate=0).params["table"], np.float64)
    mean, square, losses = 0, 0, []
    for step, rate in enumerate(rates, 1):
        probs = np.exp(table) / np.exp(table).sum(1, keepdims=True)
        losses.append(-np.sum(counts * np.log(probs)) / counts.sum())
        gradient = (probs * counts.sum(1, keepdims=True) - counts) / counts.sum()
        gradient /= max(1, np.linalg.norm(gradient) / 0.25)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        table -= rate * (decay * table + mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8))

    model = neural.train(KEY, Bigram(), corpus, **options)
    np.testing.assert_allclose(model.losses, losses, rtol=1e-5)
    np.testing.assert_allclose(model.params["table"], table, atol=1e-4)
    assert (model.epoch, model.validation_losses) == (len(rates), None)


def test_with_a_validation_corpus_it_trains_until_that_loss_stops_falling():
    corpus = js.Corpus.from_strings([["a"] * 9], ALPHABET)
    validation = js.Corpus.from_strings([["a", "a", "a", "b"]] * 200, ["b", "a"])
    model = neural.train(KEY, Bigram(), corpus, validation, learning_rate=0.2)
    assert (np.isfinite(model.losses).sum(), model.losses.shape) == (model.epoch + 8, (200,))


def test_an_epoch_takes_every_string_once_and_ends_with_a_smaller_batch():
    def count_steps(_, state, params):
        return jax.tree.map(jnp.ones_like, params), state

    # Adding 1 to every logit changes no prediction, and counts the updates.
    corpus, counting = corpora()[0], optax.GradientTransformation(lambda _: (), count_steps)
    model = neural.train(KEY, Bigram(), corpus, epochs=2, optimizer=counting)
    assert np.round(np.asarray(model.params["table"]).mean()) == 6
    np.testing.assert_allclose(model.losses, [mean_loss(model, corpus)] * 2, rtol=1e-5)


def mean_loss(model, corpus):
    table, total = np.asarray(model.next_log_probs(corpus)), 0
    for rows, string in zip(table, corpus.strings(), strict=True):
        total -= rows[np.arange(len(string) + 1), [*map(model.alphabet.index, string), -1]].sum()
    return total / np.sum(np.asarray(corpus.lengths) + 1)


def test_the_best_epoch_on_validation_is_kept():
    corpus = js.Corpus.from_strings([["a"] * 9], ALPHABET)
    validation = js.Corpus.from_strings([["a", "a", "a", "b"]] * 200, ["b", "a"])
    model = neural.train(KEY, Bigram(), corpus, validation, epochs=12, learning_rate=0.2)
    best = int(np.argmin(np.asarray(model.validation_losses))) + 1
    assert 1 < model.epoch == best < 12
    np.testing.assert_allclose(mean_loss(model, validation), np.min(np.asarray(model.validation_losses)), rtol=1e-5)
    assert_close(model.params, neural.train(KEY, Bigram(), corpus, epochs=best, learning_rate=0.2).params)


@pytest.mark.parametrize("how", ["alone", "side by side", "under jit"])
def test_patience_ends_each_model_by_itself_and_changes_nothing_before(how):
    corpora = [js.Corpus.from_strings([["a"] * 9], ALPHABET)] * 3
    validation = js.Corpus.from_strings([["a", "a", "a", "b"]] * 200, ["b", "a"])
    train = functools.partial(neural.train_many, KEY, Bigram(), corpora, validation, 12)
    rates = np.float32([0.2, 0.5, 0.001])
    whole = train(rates)
    hasty = functools.partial(train, patience=2, chunk_size=None if how == "alone" else 3)
    models = (jax.jit(hasty) if how == "under jit" else hasty)(rates)

    kept = np.asarray(whole.epoch)
    assert kept[1] < kept[0] < 10 < kept[2]
    was_run = np.arange(1, 13)[None] <= kept[:, None] + 2
    for name in ("losses", "validation_losses"):
        np.testing.assert_allclose(getattr(models, name), np.where(was_run, getattr(whole, name), np.nan), rtol=1e-5)
    assert_close((models.params, models.epoch, models.failed), (whole.params, whole.epoch, whole.failed))


@pytest.mark.parametrize("traced", [False, True])
def test_a_model_that_has_stopped_makes_no_more_updates(traced):
    updates = []

    def count(gradient, state, params):
        jax.debug.callback(lambda: updates.append(1))
        return jax.tree.map(jnp.zeros_like, params), state

    # Nothing changes, so no epoch is better than the first.
    corpus, counting = corpora()[1], optax.GradientTransformation(lambda _: (), count)
    train = functools.partial(neural.train, config=Bigram(), corpus=corpus, validation=corpus, optimizer=counting)
    train = functools.partial(train, epochs=1000, patience=3)
    model = (jax.jit(train) if traced else train)(KEY)
    jax.effects_barrier()
    assert (model.epoch, len(updates), model.losses.shape) == (1, 4, (1000,))


def test_each_of_many_models_is_the_one_trained_alone():
    keys = jax.random.split(KEY, 4)
    assert len(together()) == len(list(together())) == 4
    for index, corpus in enumerate(corpora()):
        assert_close(together()[index], neural.train(keys[index], NOISY, corpus, **OPTIONS), atol=0)
    assert_close(neural.train_many(keys[::-1], NOISY, corpora()[::-1], **OPTIONS)[-1], together()[0], atol=0)
    with pytest.raises(IndexError):
        together()[4]


@pytest.mark.thorough_but("chunks", "explicit")
@pytest.mark.parametrize("how", ["chunks", "explicit mesh", "automatic mesh"])
def test_chunks_devices_and_width_change_no_model(how):
    options = {
        "chunks": {"chunk_size": 3},
        "explicit mesh": {"mesh": jax.make_mesh((len(jax.devices()),), ("models",))},
        "automatic mesh": {"mesh": jax.sharding.Mesh(jax.devices()[:3], ("models",))},
    }[how]
    assert_close(neural.train_many(KEY, NOISY, corpora(), width=300, **OPTIONS, **options), together())


def test_a_batch_trains_like_a_list_eagerly_and_under_jit():
    members = [random_corpus(40, seed) for seed in range(3)] + [corpus_of([16] * 40)]
    batch, train = batch_of(members), functools.partial(neural.train_many, KEY, NOISY, **OPTIONS)
    expected = train(members)
    assert_close(train(batch), expected, atol=0)
    traced = jax.jit(functools.partial(train, width=15, mesh=jax.make_mesh((2,), ("models",))))(batch)
    assert_close(traced[2], expected[2])
    assert traced.failed.tolist() == [False, False, False, True]  # Its strings are too long, and are not cut.
    assert np.isnan(traced[3].params["table"]).all()


def test_a_new_corpus_compiles_nothing_and_nothing_is_transferred_by_stealth(compilations):
    together()[0].next_log_probs(corpora()[0])
    others, key = [random_corpus(size, seed=size) for size in (20, 50, 90, 200)], jax.random.key(5)
    with compilations() as seen, jax.transfer_guard("disallow"):
        neural.train_many(key, NOISY, others, epochs=2, learning_rate=0.5)[1].next_log_probs(others[2])
    assert seen == []


def test_the_memory_that_sizes_an_accelerators_chunks_grows_with_the_rows():
    config, _ = neural.paper_preset("transformer")
    text = examples_of(corpora()[:1], corpora()[0].alphabet, 15)
    jobs = Job(
        np.zeros((1, 2), np.uint32),
        text,
        None,
        *np.ones((2, 1), np.float32),
        *np.ones((2, 1), np.int32),
        np.zeros(1, np.float32),
        np.zeros((1, 0), np.int32),
        None,
    )
    short, long = (Trainer(config, config.layout(n), ALPHABET, 32, None, 1).memory(jobs) for n in (255, 1023))
    feed_forward = 4 * config.num_layers * config.feed_forward_size
    assert short > 4 * 4 * 300_000  # The parameters, Adam's two moments and the best so far.
    assert feed_forward < (long - short) / 768 < 50 * feed_forward


def test_a_nan_loss_is_reported_for_its_model_alone():
    with pytest.warns(RuntimeWarning, match=r"models \[3\]"):
        models = neural.train_many(
            KEY, NOISY, corpora(), epochs=2, learning_rate=[0.01, 0.01, 0.01, np.inf], width=300, chunk_size=3
        )
    assert models.failed.tolist() == [False, False, False, True]
    for index in range(3):
        assert_close(models[index], together()[index])
    with pytest.raises(ValueError, match="training failed"):
        models[3].next_log_probs(corpora()[0])
    with pytest.raises(ValueError, match="of model 3 failed"):
        models.check()
    with pytest.raises(ValueError, match="lower the learning rate"):
        neural.train(KEY, NOISY, corpora()[0], epochs=2, learning_rate=np.inf)


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    for terminal, wanted in [(False, True), (True, False), (True, True)]:
        monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
        monkeypatch.setenv("TERM", "xterm")
        neural.train(KEY, NOISY, corpora()[0], **OPTIONS, progress=wanted)
        output, errors = capsys.readouterr()
        assert (output, "100%" in errors, bool(errors)) == ("", terminal and wanted, terminal and wanted)


def test_a_corpus_that_was_never_drawn_is_an_error():
    good = random_corpus(40)
    bad = dataclasses.replace(good, status=np.int32(js.Status.INFEASIBLE))
    with pytest.raises(js.InfeasibleError, match="corpus 1 was never drawn"):
        neural.train_many(KEY, NOISY, batch_of([good, bad]))
    with pytest.raises(js.InfeasibleError, match="the validation corpus was never drawn"):
        neural.train(KEY, NOISY, good, bad)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: neural.train(KEY, NOISY, c.strings()), "takes a Corpus"),
        (lambda c: neural.train(KEY, NOISY, batch_of([c, c])), "takes one corpus"),
        (lambda c: neural.train(KEY, NOISY, corpus_of([])), "has no strings"),
        (lambda c: neural.train(KEY, neural.LSTMConfig, c), "must be a neural.Config"),
        (lambda c: neural.train(KEY, NOISY, c, epochs=0), "epochs must be at least 1"),
        (lambda c: neural.train(KEY, NOISY, c, batch_size=2.5), "whole number"),
        (lambda c: neural.train(KEY, NOISY, c, width=3), "would cut a string"),
        (lambda c: neural.train(KEY, NOISY, c, learning_rate=-1.0), "negative"),
        (lambda c: neural.train(KEY, NOISY, c, learning_rate=abs), "through optimizer="),
        (lambda c: neural.train(KEY, NOISY, c, learning_rate=0.01, optimizer=optax.sgd(1)), "would be ignored"),
        (lambda c: neural.train(KEY, NOISY, c, weight_decay=0.1, optimizer=optax.sgd(1)), "would be ignored"),
        (lambda c: neural.train(KEY, NOISY, c, weight_decay=-1), "weight_decay must not be negative"),
        (lambda c: neural.train(KEY, NOISY, c, patience=3), "needs a validation corpus"),
        (lambda c: neural.train(KEY, NOISY, c, c, patience=0), "patience must be at least 1"),
        (lambda c: neural.train(KEY, NOISY, c, js.Corpus.from_strings([["a", "z"]])), "symbol 'z'"),
        (lambda c: jax.eval_shape(lambda c: neural.train(KEY, NOISY, c), c), "width="),
        (lambda c: neural.train_many(KEY, NOISY, c), "use train"),
        (lambda c: neural.train_many(KEY, NOISY, []), "at least one"),
        (lambda c: neural.train_many(KEY, NOISY, [c, c], [c]), "2 corpora, but 1"),
        (lambda c: neural.train_many(KEY, NOISY, [c, js.Corpus.from_strings([["a"]])]), "different alphabets"),
        (lambda c: neural.train_many(KEY, NOISY, [c, c], mesh=jax.devices()), "one axis"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(corpora()[0])


@pytest.mark.parametrize(
    ("mixed", "packed", "message"),
    [
        (lambda x: jnp.roll(x, -1, 1), False, "later places"),
        (lambda x: jnp.roll(x, 1, 0), False, "other rows"),
        (lambda x: jnp.cumsum(x, 1), True, "the string before"),
        (lambda x: jnp.cumsum(x, 1), False, None),
    ],
)
def test_a_network_that_sees_what_it_must_not_is_refused(mixed, packed, message):
    class Network(nnx.Module):
        def __init__(self, num_tokens):
            self.table = nnx.Param(jnp.zeros((num_tokens, num_tokens)))  # At first it shows nothing.

        def __call__(self, tokens, positions, dropout):
            return mixed(self.table[tokens])

    class Peeking(neural.Config):
        def build(self, num_tokens, rngs):
            return Network(num_tokens)

        def layout(self, longest):
            return neural.Layout(2, 16, packed)

    with pytest.raises(ValueError, match=f"depend on {message}") if message else contextlib.nullcontext():
        jax.eval_shape(lambda key: neural.train(key, Peeking(), corpora()[1]), KEY)


def test_a_network_that_breaks_the_interface_is_refused():
    class Stateful(neural.Config):
        def build(self, num_tokens, rngs):
            return nnx.Sequential(Bigram().build(num_tokens, rngs), nnx.Dropout(0.5, rngs=rngs))

    class Narrow(neural.Config):
        def build(self, num_tokens, rngs):
            return Bigram().build(num_tokens - 1, rngs)

    class Loose(Bigram):
        def __init__(self):
            self.size = 3

    class Cramped(Bigram):
        def layout(self, longest):
            return neural.Layout(1, longest, packed=True)

    faults = {Stateful: "nnx.Dropout", Narrow: "logits of shape", Loose: "size is not a field", Cramped: "no room"}
    for config, message in faults.items():
        with pytest.raises(ValueError, match=message):
            neural.train(KEY, config(), corpora()[0])
