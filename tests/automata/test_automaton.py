import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests import reference
from tests.machines import loop, machine, tangle

ARCS = [(0, 1, "b", 0.5), (1, 1, None, 0.25), (1, 0, "a", 0.125), (0, 1, "a", 0.0)]


def test_arcs_keep_their_order():
    m = machine(ARCS, {1: 0.75})
    assert (m.alphabet, m.num_states, m.has_epsilon, m.semiring) == (("a", "b"), 2, True, js.Real())
    assert list(zip(m.source.tolist(), m.target.tolist(), m.label.tolist(), strict=True)) == [
        (0, 1, 1), (1, 1, -1), (1, 0, 0), (0, 1, 0)
    ]  # fmt: skip
    assert [part.tolist() for part in m.params] == [[0.5, 0.25, 0.125, 0], [1, 0], [0, 0.75]]
    assert not m.replace(label=[0, 0, 1, 1]).has_epsilon


def test_conversion_goes_through_probabilities():
    m = machine(ARCS, {1: 0.75})
    np.testing.assert_allclose(m.to(js.Tropical()).weights, [np.log(2), np.log(4), np.log(8), np.inf], rtol=1e-6)
    np.testing.assert_allclose(m.to(js.Log()).to(js.Viterbi()).weights, m.weights, rtol=1e-6)
    assert m.to(js.Boolean()).to(js.Real()).weights.tolist() == [1, 1, 1, 0]
    with pytest.raises(ValueError, match="from_log"):
        m.to(js.Marginal(js.Real(), 2))


@pytest.mark.thorough
@pytest.mark.usefixtures("x64")
def test_the_dtype_follows_the_weights():
    assert loop().weights.dtype == loop(1, 1).final.dtype == "float64"
    single = loop(np.float32(0.5))
    assert single.final.dtype == js.pathsum(single).dtype == js.log_prob(single, [["a"]]).dtype == "float32"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: loop(-0.5), "arc 0 is NaN, negative"),
        (lambda: loop(final=np.nan), "final weight of state 0"),
        (lambda: loop(np.nan, semiring=js.Log()), "NaN"),
        (lambda: js.pathsum(loop().replace(weights=[-1.0])), "negative"),
        (lambda: js.sample(jax.random.key(0), loop().replace(initial=[np.nan]), 1), "initial weight"),
        (lambda: machine([(0, -1, "a", 1)], {}), "whole numbers"),
        (lambda: machine([(0, 1.5, "a", 1)], {}), "whole numbers"),
        (lambda: machine([(0, 1, "a")], {}), "arc 0 should be"),
        (lambda: machine([(0, 1, 7, 1)], {}), "symbols are strings"),
        (lambda: machine([(0, 4_000_000_000, "a", 1)], {}), "past the limit"),
        (lambda: loop(alphabet=["b"]), "unknown symbol 'a'"),
        (lambda: loop([0.5, 0.5]), "one element"),
        (lambda: loop(semiring=js.Log), "semiring such as"),
        (lambda: loop().replace(weights=[0.1, 0.2]), "weights should have the shape"),
        (lambda: loop().replace(target=[3]), "every target"),
        (lambda: js.push(loop().to(js.Tropical())), "PROBABILISTIC"),
    ],
)
def test_bad_machines_are_refused_with_the_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


def test_a_weight_that_the_dtype_would_lose_is_refused():
    with pytest.raises(ValueError, match="1e-60 is out of range"):
        loop(1e-60)


@pytest.mark.parametrize(
    ("event", "arcs"),
    [
        (js.Symbol("a"), [2]),
        (js.Symbol(index=1), [0]),
        (js.State(1), [0, 1]),
        (js.Leaving(1), [1, 2]),
        (js.Transition(1, 1, None), [1]),
        (js.Transition(0, 1, "b"), [0]),
        (js.AnySymbol(), [0, 2]),
        (js.Arcs([False, True, False, True]), [1]),
        (~js.Symbol("b"), [1, 2]),
        ((js.Symbol("a") | js.Symbol("b")) & js.State(0), [2]),
    ],
    ids=str,
)
def test_an_event_is_a_set_of_present_arcs(event, arcs):
    m = machine(ARCS, {1: 0.75}).replace(present=[True, True, True, False])
    assert np.flatnonzero(event.mask(m)).tolist() == arcs
    assert np.flatnonzero(jax.jit(lambda e, m: e.mask(m))(event, m)).tolist() == arcs


@pytest.mark.parametrize(
    "event",
    [
        js.Symbol("z"),
        js.Symbol(index=-1),
        js.Symbol(),
        js.State(2),
        js.State(0.5),
        js.Transition(0, 9, "a"),
        js.Arcs([0]),
    ],
    ids=str,
)
def test_an_event_that_names_nothing_known_is_refused(event):
    with pytest.raises(ValueError, match=r"unknown|either|whole number|truth values"):
        event.mask(machine(ARCS, {1: 0.75}))


def test_random_machines_are_stochastic_and_never_stuck():
    batch = jax.vmap(lambda key: js.random_pdfa(key, 30, 4))(jax.random.split(jax.random.key(0), 60))
    assert (len(batch), batch.alphabet) == (60, ("a", "b", "c", "d"))
    for m in map(reference.plain, batch):
        paths = np.linalg.matrix_power(np.eye(30) + (m.matrix() > 0), 30)
        reachable = m.initial @ paths > 0
        np.testing.assert_allclose((m.matrix().sum(1) + m.final)[reachable], 1, atol=1e-6)
        assert np.all((paths @ m.final)[reachable] > 0)
    assert np.mean(batch.present) == pytest.approx(0.5, abs=0.05)
    with pytest.raises(IndexError):
        batch[60]
    with pytest.raises(ValueError, match="batch of 60"):
        js.pathsum(batch)
    with pytest.raises(ValueError, match="accept_prob"):
        js.random_pdfa(jax.random.key(0), accept_prob=0)
    with pytest.raises(ValueError, match="cannot stop"):
        js.random_pdfa(jax.random.key(0), 30, 4, accept_prob=1e-12)


@pytest.mark.parametrize("semiring", [js.Real(), js.Log()], ids=str)
def test_push_keeps_the_distribution_and_makes_it_local(semiring):
    m = tangle(0).to(semiring)
    pushed = js.push(m)
    after = reference.plain(pushed)
    np.testing.assert_allclose([*(after.matrix().sum(1) + after.final), after.initial.sum()], 1, rtol=1e-6)
    for string in ([], ["a"], ["b", "a", "a"]):
        right = reference.string_weight(m, string) / reference.plain(m).pathsum()
        np.testing.assert_allclose(reference.string_weight(pushed, string), right, rtol=1e-5)


def test_uniform_shares_weight_among_useful_arcs_only():
    arcs = [(0, 0, "a", 9), (0, 1, "a", 1), (0, 2, "b", 1), (3, 1, "a", 1), (0, 1, "b", 0), (1, 1, "b", 1)]
    m = machine(arcs, {0: 5, 1: 2}, {0: 3, 1: 1, 2: 1}).replace(present=jnp.arange(6) < 5)
    for source in (m, m.to(js.Boolean()), m.to(js.Log())):
        result = reference.plain(js.uniform(source))
        np.testing.assert_allclose(result.weights, [1 / 3, 1 / 3, 0, 0, 0, 0], rtol=1e-6)
        np.testing.assert_allclose([result.initial, result.final], [[0.5, 0.5, 0, 0], [1 / 3, 1, 0, 0]], rtol=1e-6)
    with pytest.raises(js.InfeasibleError):
        js.uniform(m.replace(final=jnp.zeros(4)))
