import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.machines import loop, machine, tangle
from tests.sampling.enumeration import paths_of

A, ONE, KEY = js.Symbol("a"), js.Symbol("1"), jax.random.key(0)
KEYS = jax.random.split(KEY, 80_000)


def ambiguous(seed):
    return tangle(seed, states=3, arcs=6, weight=0.3)


@jax.jit
def draw_many(m, mask, total):
    return jax.vmap(lambda key: js.sample(key, m, 3, js.Total(js.Arcs(mask), total), capacity=48, max_count=5))(KEYS)


def fit_of_corpora(m, event, total, sampled=None):
    mask = event.mask(m)
    corpora = paths_of(draw_many(sampled or m, mask, total))
    counted = set(np.flatnonzero(mask).tolist())
    assert {sum(arc in counted for path in corpus for arc in path) for corpus in corpora} == {total}
    return reference.fit(corpora, reference.corpus_law(m, mask, 3, total, least=2e-4))


@pytest.mark.thorough_but("0-", "3-")
@pytest.mark.parametrize(
    ("seed", "event", "total"),
    [(0, A, 2), (1, js.State(1), 3), (2, js.Transition(0, 1, None), 2), (3, A, 0), (4, js.AnySymbol(), 1)],
    ids=str,
)
def test_whole_corpora_follow_the_enumerated_law(seed, event, total):
    assert fit_of_corpora(ambiguous(seed), event, total) > 1e-3


def test_that_test_fails_on_a_sampler_that_is_slightly_wrong():
    m = ambiguous(0)
    assert fit_of_corpora(m, A, 2, sampled=m.replace(weights=m.weights.at[0].mul(1.1))) < 1e-6


@pytest.mark.thorough
def test_under_a_trace_failure_is_in_the_status():
    m = ambiguous(0)
    failures = [
        (m, jnp.zeros(6, bool), 1, js.Status.INFEASIBLE, js.InfeasibleError),
        (m, A.mask(m), -1, js.Status.INFEASIBLE, js.InfeasibleError),
        (m.replace(final=0 * m.final), A.mask(m), 1, js.Status.INFEASIBLE, js.InfeasibleError),
        (m.replace(weights=9 * m.weights), A.mask(m), 1, js.Status.DIVERGENT, js.DivergenceError),
        (m, A.mask(m), 6, js.Status.OVERFLOW, js.TooLargeError),
        (m.replace(weights=-m.weights), A.mask(m), 1, js.Status.INVALID, ValueError),
    ]
    for bad, mask, total, status, error in failures:
        corpus = draw_many(bad, mask, total)[0]
        assert (corpus.status, corpus.strings(), corpus.arcs.max()) == (status, [[], [], []], -1)
        with pytest.raises(error):
            corpus.check()


def test_ancestral_strings_follow_the_enumerated_law():
    m = ambiguous(5)
    corpus = js.sample(KEY, m, 500_000)
    (paths,) = paths_of(jax.tree.map(lambda leaf: leaf[None], corpus))
    pairs = list(zip(paths[::2], paths[1::2], strict=True))
    assert reference.fit(pairs, reference.corpus_law(m, None, 2, None, least=2e-4)) > 1e-3
    labels = m.label.tolist()
    assert corpus.strings() == [[m.alphabet[labels[arc]] for arc in path if labels[arc] >= 0] for path in paths]


@pytest.mark.thorough
def test_the_draw_does_not_depend_on_capacity_or_tracing():
    m, totals = tangle(0), [0, 9, 14]
    eager = [js.sample(KEY, m, 12, js.Total(A, total)) for total in totals]
    needed = max(int(corpus.path_lengths.sum()) for corpus in eager)
    assert js.sample(jax.random.PRNGKey(0), m, 12, js.Total(A, 9), capacity=needed).strings() == eager[1].strings()
    with pytest.raises(js.TooLargeError, match="capacity="):
        js.sample(KEY, m, 12, js.Total(A, 9), capacity=int(eager[1].path_lengths.sum()) - 1)

    sweep = jax.jit(jax.vmap(lambda n: js.sample(KEY, m, 12, js.Total(A, n), capacity=needed, max_count=1500)))
    traced = sweep(jnp.array([*totals, 1500]))
    assert [corpus.strings() for corpus in traced] == [*(corpus.strings() for corpus in eager), [[]] * 12]
    assert traced.status.tolist() == [js.Status.OK] * 3 + [js.Status.OVERFLOW]


def test_a_new_key_count_symbol_or_size_compiles_nothing(compilations):
    m, keys = tangle(0), list(KEYS[:3])
    js.sample(keys[0], m, 12, js.Total(A, 9)).strings()
    with compilations() as seen:
        js.sample(keys[1], m, 9, js.Total(js.Symbol("b"), 14)).strings()
        js.sample(keys[2], m, 15, js.Total(A, 3)).strings()
    assert seen == []


def test_a_corpus_can_be_drawn_while_its_machine_is_being_differentiated():
    def score(weights):
        corpus = js.sample(KEY, loop().replace(weights=weights), 5)
        return weights[0] * corpus.lengths.sum()

    assert jax.grad(score)(loop().weights) == js.sample(KEY, loop(), 5).lengths.sum()


@pytest.mark.thorough
def test_periodic_counts():
    parity = js.named("parity")
    corpus = js.sample(KEY, parity, 500, js.Total(ONE, 1000))
    counts = [string.count("1") for string in corpus.strings()]
    assert (sum(counts), {count % 2 for count in counts}) == (1000, {1})
    assert js.occurrences(parity, ONE, corpus).tolist() == counts
    assert js.occurrences(parity, js.State(1) & ONE, corpus).tolist() == [(count + 1) // 2 for count in counts]
    with pytest.raises(js.InfeasibleError, match="nearest feasible totals are 1000 and 1002"):
        js.sample(KEY, parity, 500, js.Total(ONE, 1001))
    with pytest.raises(js.InfeasibleError, match="500, which is the smallest"):
        js.sample(KEY, parity, 500, js.Total(ONE, 499))


@pytest.mark.thorough
def test_the_nearest_totals_may_be_far_away():
    m = machine([(0, 1, "a", 1), (1, 2, "a", 1), (2, 3, "a", 1), (3, 4, "a", 1), (4, 5, "a", 1)], {2: 1, 5: 1})
    for total, nearest in (
        (0, "total is 6, which is the smallest"),
        (7, "are 6 and 9"),
        (16, "15, which is the largest"),
    ):
        with pytest.raises(js.InfeasibleError, match=nearest):
            js.sample(KEY, m, 3, js.Total(A, total))


@pytest.mark.thorough
def test_an_arc_of_weight_zero_is_never_taken():
    m = machine([(0, 1, "z", 0), *[(0, 1, "a", 0.001)] * 1000, (0, 1, "z", 0)], {1: 1})
    arcs = np.asarray(js.sample(KEY, m, 60_000).arcs)[:60_000]
    assert reference.fit(arcs.tolist(), dict.fromkeys(range(1, 1001), 0.001)) > 1e-3
    assert (arcs.min(), arcs.max()) == (1, 1000)
    with pytest.raises(js.InfeasibleError, match="total is 0"):
        js.sample(KEY, m, 10, js.Total(js.Symbol("z"), 1))


def test_empty_strings_and_empty_corpora():
    assert js.sample(KEY, machine([], {0: 1}), 3).strings() == [[], [], []]
    assert js.sample(KEY, loop(), 0, js.Total(A, 0)).strings() == []


def test_useless_divergent_states_do_not_disturb_a_draw():
    m = machine([(0, 0, "a", 0.5), (0, 1, "a", 0.3), (1, 1, "a", 1), (2, 2, "b", 3), (2, 0, "a", 1)], {0: 0.5})
    expected = js.sample(KEY, loop(), 10, js.Total(A, 12)).strings()
    assert js.sample(KEY, m, 10, js.Total(A, 12)).strings() == expected


@pytest.mark.thorough
@pytest.mark.usefixtures("x64")
def test_double_precision_draws_the_same_corpus():
    double = js.sample(KEY, loop(), 10, js.Total(A, 12)).strings()
    with jax.enable_x64(False):
        assert js.sample(KEY, loop(), 10, js.Total(A, 12)).strings() == double


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: js.sample(KEY, loop(1), 3), js.DivergenceError, "infinite"),
        (lambda: js.sample(KEY, loop(), 3, js.Total(js.Symbol("b"), 1)), ValueError, "unknown symbol 'b'"),
        (lambda: js.sample(KEY, loop(), 3, js.Total("a", 1)), ValueError, "expected an event"),
        (lambda: js.sample(KEY, loop(), 3, A), ValueError, "given= takes"),
        (lambda: js.sample(KEY, loop(), 3, js.Total(A, -1)), ValueError, "at least 0"),
        (lambda: js.sample(KEY, loop(), 3, js.Total(A, 1.5)), ValueError, "whole number"),
        (lambda: js.sample(KEY, loop(), -3), ValueError, "at least 0"),
        (lambda: js.sample(KEY, loop(), 3, js.Total(A, 10**12)), js.TooLargeError, "past the limit"),
        (lambda: js.sample(KEY, loop(), 3, js.Total(A, 9), max_count=8), js.TooLargeError, "max_count=8"),
        (lambda: js.sample(KEY, loop(), 3, js.Total(~A, 1)), js.InfeasibleError, "matches no arc"),
        (lambda: js.sample(KEY, loop(1 - 2**-24), 3), js.TooLargeError, r"about 1.68e\+07 arcs"),
        (lambda: jax.eval_shape(lambda key: js.sample(key, loop(), 3), KEY), ValueError, "capacity="),
        (lambda: jax.eval_shape(functools.partial(js.sample, KEY, loop(), 3)), ValueError, "capacity="),
        (lambda: js.occurrences(loop(), js.State(0), js.Corpus.from_strings([["a"]])), ValueError, "sampled corpus"),
        (lambda: js.occurrences(loop(), js.State(0), js.sample(KEY, tangle(0), 12)), ValueError, "other arcs"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_a_condition_that_forces_an_endless_string_is_refused():
    arcs = [(0, 1, "a", -60.0), (1, 1, "b", -1e-13)]
    m = machine(arcs, {0: 0.0, 1: 0.0}, {0: 0.0}, semiring=js.Log())
    with pytest.raises(js.TooLargeError, match=r"about 1e\+13 arcs"):
        js.sample(KEY, m, 3, js.Total(A, 1))


@pytest.mark.thorough
def test_vmap_without_jit_reports_failure_in_the_status_too():
    def draw(m, total):
        return jax.vmap(lambda key: js.sample(key, m, 3, js.Total(A, total), capacity=64))(KEYS[:2]).status.tolist()

    assert draw(loop(), 4) == [js.Status.OK] * 2
    assert draw(loop(0), 4) == [js.Status.INFEASIBLE] * 2
    assert draw(loop(1), 4) == [js.Status.DIVERGENT] * 2
