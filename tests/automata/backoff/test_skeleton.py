import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests.machines import loop, machine

B = js.BACKOFF
BLOCKED = machine([(1, 0, B, 0.5), (2, 0, B, 0.5), (0, 1, "a", 0.5), (1, 2, "b", 0.5)], {0: 0.5, 1: 0.0})


@pytest.mark.parametrize(
    ("arcs", "place", "message"),
    [
        ([(1, 0, B, 1), (0, 0, "a", 1), (1, 2, B, 1)], 2, "state 1 has a second back-off arc"),
        ([(0, 0, B, 1)], 0, "cycle, through the states 0 -> 0"),
        ([(1, 2, B, 1), (3, 1, B, 1), (2, 3, B, 1), (0, 1, B, 1)], 2, "cycle, through the states 2 -> 3 -> 1 -> 2"),
        ([(q, (q + 1) % 100, B, 1) for q in range(100)], 99, r"99 -> 0 -> 1 .* -> \.\.\."),
    ],
)
def test_a_broken_rule_is_named_with_its_arc(arcs, place, message):
    with pytest.raises(ValueError, match=f"arc {place}: .*{message}") as caught:
        machine(arcs, {0: 1})
    assert pickle.loads(pickle.dumps(caught.value)).arc == place


def test_replace_checks_the_rules_too():
    with pytest.raises(ValueError, match="cycle"):
        BLOCKED.replace(target=[2, 1, 1, 2])
    with pytest.raises(ValueError, match="second back-off arc"):
        BLOCKED.replace(label=[B, B, 0, B])
    assert not BLOCKED.replace(label=[-1, -1, 0, 1]).has_backoff
    assert machine([(1, 0, None, 0.5)], {0: 1}).replace(label=[B]).stops.tolist() == [True, False]


def test_a_stop_of_zero_is_kept():
    copies = [
        BLOCKED.replace(**BLOCKED.params._asdict()),
        BLOCKED.to(js.Log()).to(js.Real()),
        js.stack([loop(), BLOCKED])[1],
        jax.jit(lambda m: m)(BLOCKED),
        pickle.loads(pickle.dumps(BLOCKED)),
    ]
    for m in copies:
        assert m.stops.tolist() == [True, True, False]
        assert js.string_weight(m, [["a"], ["a", "b"]]).tolist() == pytest.approx([0, 1 / 16])
    assert not js.stack([loop(), BLOCKED])[0].has_backoff


def test_a_new_final_weight_is_a_stop_of_its_own_or_under_a_trace_nan():
    final = jnp.array([0.5, 0.0, 1.0])
    for score in (js.pathsum, lambda m: js.string_weight(m, [["a", "b"]])[0]):
        assert score(BLOCKED.replace(final=final)) > score(BLOCKED)
        assert np.isnan(jax.jit(lambda final, score=score: score(BLOCKED.replace(final=final)))(final))


def test_an_ordinary_machine_has_no_more_leaves_and_shares_its_structure():
    assert len(jax.tree.leaves(loop())) == 7
    assert jax.tree.structure(machine([(0, 1, "a", 1)], {1: 1})) == jax.tree.structure(machine([(1, 0, "a", 1)], {}))


def test_arcs_that_are_not_known_are_refused():
    with pytest.raises(ValueError, match="known on the host"):
        jax.jit(lambda target: js.pathsum(BLOCKED.replace(target=target)))(BLOCKED.target)
    with pytest.raises(ValueError, match="known on the host"):
        jax.vmap(js.pathsum)(js.stack([loop(), BLOCKED]))
    with pytest.raises(ValueError, match="pass stops="):
        jax.jit(lambda final: js.Automaton.from_arrays([1], [0], [B], [1], [0, 1], final, alphabet=""))(jnp.ones(2))


def test_events_treat_back_off_arcs_as_epsilons():
    assert js.AnySymbol().mask(BLOCKED).tolist() == [False, False, True, True]
    for event in (js.Transition(1, 0, None), js.Transition(1, 0, B), js.Leaving(1) & js.State(0)):
        assert event.mask(BLOCKED).tolist() == [True, False, False, False]
