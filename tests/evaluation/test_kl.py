import functools

import jax
import numpy as np
import pytest

import jaxsemiring as js
from jaxsemiring.evaluation import terms
from jaxsemiring.reading.parts import chunks
from tests.evaluation import reference
from tests.evaluation.reference import as_function, other, truth
from tests.machines import loop, machine, padded, tangle

A, B = js.Symbol("a"), js.Symbol("b")
OF_SYMBOLS = [
    (A, lambda state, symbol, target: symbol == "a"),
    (~A, lambda state, symbol, target: symbol == "b"),
    (js.Stop(), lambda state, symbol, target: symbol is None),
    (js.AnySymbol(), lambda state, symbol, target: symbol is not None),
    (B | js.Stop(), lambda state, symbol, target: symbol != "a"),
]
OF_STATES = [
    (js.State(1), lambda state, symbol, target: target == 1),
    (~js.State(1), lambda state, symbol, target: target != 1 and symbol is not None),
    (js.Leaving(2), lambda state, symbol, target: state == 2 and symbol is not None),
    (js.Leaving(2) & B, lambda state, symbol, target: (state, symbol) == (2, "b")),
    (js.Transition(0, 2, "b"), lambda *move: move == (0, "b", 2)),
    (js.Transition(2, 1, "b"), lambda *move: False),
    (js.Arcs([True] * 6), lambda state, symbol, target: target is not None),
]


@functools.cache
def corpus():
    return reference.drawn(truth(), 16)


class Network:
    """Has its own order of columns, and fills the rows past a string's end with noise."""

    alphabet = ("b", "a")

    def columns(self, chunk):
        return self.alphabet

    def next_log_probs(self, chunk, width=None):
        logs = np.asarray(js.next_log_probs(other(), chunk, width=width))
        return np.where(logs == 0, np.nan, logs)[..., [*map("ab".index, self.columns(chunk)), 2]]


class Obliging(Network):
    """Has its own alphabet, but answers in the chunk's."""

    def columns(self, chunk):
        return chunk.alphabet


def flat():
    logs = reference.next_log_probs(other(), corpus())
    return logs[np.arange(logs.shape[1]) <= np.asarray(corpus().lengths)[:, None]]


def check(result, m, test, model, events):
    by_string, _ = reference.kl(m, test, model)
    assert result.total == pytest.approx(by_string.mean(), rel=1e-5)
    assert result.stderr == pytest.approx(by_string.std(ddof=1) / len(test) ** 0.5, rel=1e-5)
    for event, holds in events:
        by_string, ratios = reference.kl(m, test, model, holds)
        assert result.divergence(event) == pytest.approx(by_string.mean(), rel=1e-5), event
        assert result.log_ratio(event) == pytest.approx(ratios.mean() if len(ratios) else np.nan, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    "model",
    [other, lambda: as_function(other()), Network, Obliging, lambda: reference.next_log_probs(other(), corpus()), flat],
    ids=["machine", "function", "own columns", "the chunk's columns", "padded", "flat"],
)
def test_every_kind_of_model_and_event(model):
    check(js.kl(truth(), corpus(), model()), truth(), corpus(), other(), OF_SYMBOLS + OF_STATES)


@pytest.mark.thorough
def test_nondeterministic_machines_on_either_side():
    check(js.kl(truth(), corpus(), tangle(0)), truth(), corpus(), tangle(0), OF_STATES[:1])
    test = reference.drawn(tangle(0), 16)
    result = js.kl(tangle(0), test, other())
    check(result, tangle(0), test, other(), OF_SYMBOLS)
    for part in (result.divergence, result.log_ratio):
        with pytest.raises(ValueError, match=r"names states.*determinize"):
            part(A & ~js.Leaving(0))


def test_past_the_limit_on_cells_only_symbols_are_kept(monkeypatch):
    monkeypatch.setattr(terms, "MOST_CELLS", 4)
    result = js.kl(truth(), corpus(), other())
    check(result, truth(), corpus(), other(), OF_SYMBOLS)
    with pytest.raises(js.TooLargeError, match="names states"):
        result.divergence(js.State(1))


def test_exact_kl_is_what_sampling_tends_to():
    exact, sampled = js.exact_kl(truth(), other()), js.kl(truth(), reference.drawn(truth(), 5000), other())
    assert exact.stderr == 0
    assert abs(sampled.total - exact.total) < 3 * sampled.stderr < 0.05 * exact.total
    for event, _ in OF_SYMBOLS + OF_STATES:
        assert sampled.divergence(event) == pytest.approx(float(exact.divergence(event)), rel=0.08)
        assert sampled.log_ratio(event) == pytest.approx(float(exact.log_ratio(event)), abs=0.03, nan_ok=True)


def test_exact_kl_of_geometric_laws():
    stay, model = 1 - 2.0**-14, 0.75
    result = js.exact_kl(loop(stay, 1 - stay), loop(model, 1 - model))
    right = stay / (1 - stay) * np.log(stay / model) + np.log((1 - stay) / (1 - model))
    assert result.total == pytest.approx(right, rel=2e-6)
    assert js.exact_kl(truth(), truth()).total == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("alphabet", ["ab", "a"])
@pytest.mark.parametrize("route", ["exact", "machine", "function"])
def test_unequal_supports(route, alphabet):
    p, q = loop(alphabet=alphabet), machine([(0, 0, "a", 0.25), (0, 0, "b", 0.25)], {0: 0.5})

    class Outside:
        def __init__(self, m):
            self.alphabet, self.next_log_probs = m.alphabet, functools.partial(js.next_log_probs, m)

    def kl(m, model, strings):
        if route == "exact":
            return js.exact_kl(m, model)
        return js.kl(m, js.Corpus.from_strings(strings), model if route == "machine" else Outside(model))

    result = kl(p, q, [[], ["a", "a"]])
    found = [result.total, *map(result.divergence, (A, B, js.Stop())), result.log_ratio(B)]
    np.testing.assert_allclose(found, [np.log(2), 0.193147, 0.5, 0, np.nan], atol=1e-6)
    result = kl(q, p, [["a"], ["b", "a"]])
    assert result.total == result.divergence(B) == result.log_ratio(B) == np.inf


def test_a_bare_method_is_read_in_its_own_models_alphabet():
    p = machine([(0, 0, "a", 0.25), (0, 0, "b", 0.5)], {0: 0.25})

    class Outside:
        alphabet = ("b", "a")

        def next_log_probs(self, corpus):
            return js.next_log_probs(p.replace(alphabet=self.alphabet, label=1 - p.label), corpus)

    assert js.kl(p, js.Corpus.from_strings([[], ["a", "b"]]), Outside().next_log_probs).total == pytest.approx(0)


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize("route", ["array", "machine"])
def test_a_million_tokens_do_not_drift(route):
    """One state, so that every term of a sum is the same: the worst case for rounding."""
    lengths = np.int32([300_000, *[15] * 50_000])
    test = js.Corpus(np.zeros(lengths.sum(), np.int32), lengths, loop(alphabet="ab").alphabet, np.int32(0))
    p, r = np.array([0.5, 0, 0.5]), np.array([0.3, 0.1, 0.6])
    model, right = machine([(0, 0, "a", r[0]), (0, 0, "b", r[1])], {0: r[2]}), p[0] * np.log(p[0] / r[0]) - p[0] + r[0]
    logs = np.broadcast_to(np.log(r, dtype=np.float32), (lengths.sum() + len(lengths), 3))
    result = js.kl(loop(alphabet="ab"), test, model if route == "machine" else logs)
    assert result.divergence(A) == pytest.approx(right * (lengths.mean() + 1), rel=2e-6)
    assert result.log_ratio(A) == pytest.approx(np.log(p[0] / r[0]), rel=2e-6)
    assert result.total == pytest.approx(float(result.divergence(js.AnySymbol() | js.Stop())), rel=2e-6)


def test_a_string_that_spans_many_lanes_keeps_its_state():
    cycle = machine([(state, (state + 1) % 3, "a", 0.5) for state in range(3)], {1: 0.5}, alphabet="ab")
    fitted = js.fit_counts(cycle, js.Corpus.from_strings([["a"] * 70_000, ["a"] * 4]), smoothing=0.0)
    assert fitted.final[1] == pytest.approx(2 / (23_334 + 2))


@pytest.mark.thorough
def test_traced_calls_agree_and_fail_as_nan():
    """The model closes over traced weights, so the result is differentiable too."""
    logits, test = np.log(np.float32([0.5, 0.2, 0.3])), corpus()

    @jax.jit
    def evaluate(m, test, logits):
        def total(logits):
            result = js.kl(m, test, lambda chunk: jax.numpy.tile(logits, (len(chunk), 33, 1)), width=32)
            return result.total, (result, result.divergence(js.State(1)))

        return jax.grad(total, has_aux=True)(logits)

    unigram = machine([(0, 0, "a", 0.5), (0, 0, "b", 0.2)], {0: 0.3})
    gradient, (result, part) = evaluate(truth(), test, logits)
    check(result, truth(), test, unigram, OF_SYMBOLS + OF_STATES)
    assert part == pytest.approx(float(result.divergence(js.State(1))))
    laws = np.array([law for string in test for _, law in reference.beliefs(truth(), string)])
    np.testing.assert_allclose(gradient, (np.exp(logits) - laws).sum(0) / len(test), atol=1e-5)
    assert np.isnan(evaluate(truth(), test, logits + 1)[1][1])
    assert np.isnan(evaluate(truth().replace(final=np.float32([1, 0, 0])), test, logits)[1][0].total)


@pytest.mark.thorough
def test_a_machine_with_more_states_than_a_chunk_has_tokens():
    test = js.Corpus.from_strings([list("aaba"), list("b")])
    check(js.kl(padded(truth(), 300, 32), test, Network()), truth(), test, other(), OF_STATES[:-1])


def test_chunks_are_few_in_shape_and_little_padded():
    lengths = np.append(np.random.default_rng(0).geometric(0.02, 10_000) - 1, 1000).astype(np.int32)
    test = js.Corpus(np.zeros(lengths.sum(), np.int32), lengths, loop().alphabet, np.int32(0))
    for columns in (11, 5000):
        found = list(chunks(test, columns))
        assert sorted(np.concatenate([chunk.places for chunk in found])) == list(range(len(test)))
        shapes = [(len(chunk.corpus), chunk.width + 1) for chunk in found]
        assert len(set(shapes)) <= 7
        assert np.prod(shapes, 1).sum() < 1.6 * lengths.sum()
        assert np.prod(shapes, 1).max() * columns < 6e6


def test_a_new_corpus_or_symbol_compiles_nothing(compilations):
    def study(count, event):
        test = reference.drawn(truth(), count, seed=count)
        result = js.kl(truth(), test, js.fit_counts(truth(), test))
        return result.divergence(event), result.log_ratio(event)

    study(5, A)
    with compilations() as seen:
        study(200, B)
    assert seen == []


def changed(change):
    return lambda chunk: change(reference.next_log_probs(other(), chunk))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (changed(lambda logs: logs[:, :-1]), "gave the shape"),
        (changed(lambda logs: logs[..., :-1]), "gave the shape"),
        (changed(lambda logs: logs[0]), "gave the shape"),
        (changed(lambda logs: np.concatenate([logs[:, :1], logs], 1)), "gave the shape"),
        (changed(np.exp), "position 0 of string .* not normalised"),
        (changed(lambda logs: logs / np.log(2)), "not normalised"),
        (changed(lambda logs: logs - np.inf), "not normalised"),
        (changed(lambda logs: logs * np.nan), "holds NaN"),
        (lambda chunk: None, "array of floats"),
        (np.zeros((16, 2, 3)), "this corpus needs floats of shape"),
        ("model.npy", "the model must be"),
    ],
)
def test_a_bad_model(model, message):
    with pytest.raises(ValueError, match=message):
        js.kl(truth(), corpus(), model)


@pytest.mark.parametrize("model", [other, Network])
@pytest.mark.parametrize(
    ("string", "fault"), [("bba", "1 symbols it cannot read 'b'"), ("ab", "2 symbols it cannot stop"), ("az", "'z'")]
)
def test_a_corpus_that_the_machine_cannot_produce(model, string, fault):
    with pytest.raises(js.InfeasibleError, match=f"string 1 .*{fault}"):
        js.kl(truth(), js.Corpus.from_strings([["a"], list(string), ["b"]]), model())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.kl(truth(), js.Corpus.from_strings([]), other()), "at least one"),
        (lambda: js.kl(truth(), corpus(), other()).divergence("a"), "expected an event"),
        (lambda: js.kl(truth(), corpus(), other()).log_ratio(js.Symbol("z")), "unknown symbol"),
        (lambda: js.exact_kl(truth(), tangle(0)), "the second has"),
        (lambda: js.sample(jax.random.key(0), truth(), 2, js.Total(A | js.Stop(), 3)), "not a set of arcs"),
    ],
)
def test_other_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
