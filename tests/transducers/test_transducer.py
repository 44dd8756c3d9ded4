import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsemiring as js
from tests.automata.constructions import reference as automata
from tests.transducers import reference as ref

ARCS = [(0, 1, "a", "x", 0.5), (1, 1, None, "y", 0.2)]


@pytest.fixture
def machine():
    return js.Transducer.from_arcs(ARCS, initial={0: 1.0}, final={1: 1.0})


def test_each_side_sums_over_the_other(machine):
    reader, writer = js.project(machine, "input"), js.project(machine, "output")
    assert (reader.has_epsilon, writer.has_epsilon) == (True, False)
    automata.assert_weights(reader, [0.5 / 0.8, 0], [["a"], []])
    automata.assert_weights(writer, [0.5, 0.02, 0], [["x"], ["x", "y", "y"], ["y"]])


def test_inverting_transposes_the_relation():
    machine = ref.random_transducer(0, outputs="xyz")
    weights = ref.relation(machine, "ab", "xyz")
    assert np.count_nonzero(weights) > 10
    np.testing.assert_allclose(ref.relation(js.invert(machine), "xyz", "ab"), weights.T)


def test_the_identity_has_only_a_diagonal():
    machine = automata.random_machine(1)
    diagonal = automata.weigh(machine, automata.words(longest=2))
    np.testing.assert_allclose(ref.relation(js.Transducer.identity(machine)), np.diag(diagonal))


def test_the_sides_work_under_jit_vmap_and_grad(machine):
    def total(weights):
        side = js.project(js.invert(machine.replace(weights=weights)), "input")
        return jnp.sum(side.weights**2 * side.label)

    batch = jnp.array([[0.5, 0.25], [0.5, 2.0]])
    assert jax.jit(jax.vmap(jax.grad(total)))(batch).tolist() == [[0, 0.5], [0, 4]]


def test_replacing_and_converting(machine):
    changed = machine.replace(output_label=[-1, 0], output_alphabet=["z"], final=[0.5, 0.5])
    assert ref.arcs_of(changed)[0] == [(0, 1, "a", None, 0.5), (1, 1, None, "z", pytest.approx(0.2))]
    assert (changed.has_output_epsilon, changed.final.tolist()) == (True, [0.5, 0.5])
    logs = machine.to(js.Log())
    assert logs.semiring == js.Log()
    np.testing.assert_allclose(ref.relation(logs, "a", "xy"), ref.relation(machine, "a", "xy"), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: js.Transducer.from_arcs([(0, 1, "a", 0.5)], {}, {}), "arc 0 should be .* input, output"),
        (lambda t: js.Transducer.from_arcs([(0, 1, "a", 7, 0.5)], {}, {}), "strings, or None .* arc 0"),
        (lambda t: js.Transducer.from_arcs(ARCS, {}, {}, output_alphabet="x"), "unknown symbol 'y'"),
        (lambda t: js.Transducer.from_arcs([(0, 1, "a", "x", -1)], {}, {}), "arc 0 is NaN, negative"),
        (lambda t: t.replace(output_label=[0, 2]), "every label must be"),
        (lambda t: t.replace(weights=[1.0]), "weights should have the shape"),
        (lambda t: js.project(t, "both"), "side must be 'input' or 'output'"),
        (lambda t: js.project(js.named("parity"), "input"), "project takes a Transducer"),
        (lambda t: js.invert(js.named("parity")), "invert takes a Transducer"),
        (lambda t: js.Transducer.identity(t), "identity takes an Automaton"),
    ],
)
def test_bad_input_is_named(machine, call, message):
    with pytest.raises(ValueError, match=message):
        call(machine)


def test_an_automatons_field_is_not_taken_in_silence(machine):
    with pytest.raises(TypeError, match=r"no field 'label'.*input_label"):
        machine.replace(label=[0, 0])


ONE_SIDED = {
    **dict.fromkeys(("pathsum", "forward", "backward", "push", "uniform", "entropy", "expected_length"), ()),
    **dict.fromkeys(("expected_visits", "state_entropy", "entropy_pathsum", "best_path", "remove_epsilon"), ()),
    **dict.fromkeys(("trim", "reverse", "determinize", "minimize"), ()),
    **dict.fromkeys(("string_weight", "log_prob", "next_log_probs", "fit_counts"), ("corpus",)),
    **dict.fromkeys(("intersect", "condition", "exact_kl"), ("machine",)),
    **dict.fromkeys(("lift", "count_log_probs"), ("event", 2)),
    "expected_count": ("event",),
    "occurrences": ("event", "corpus"),
    "log_evidence": (2, "total"),
    "kl": ("corpus", "machine"),
}


@pytest.mark.parametrize("name", [*ONE_SIDED, "sample", "stack", "mixture"])
def test_a_function_of_automata_points_to_project(machine, name):
    values = {
        "corpus": js.Corpus.from_strings([["a"]]),
        "machine": js.project(machine, "input"),
        "event": js.Symbol("a"),
    }
    values["total"] = js.Total(values["event"], 2)
    others = {"stack": ([machine],), "mixture": ([machine], [1.0])}
    others["sample"] = jax.random.key(0), machine, 2
    arguments = others.get(name) or (machine, *(values.get(word, word) for word in ONE_SIDED[name]))
    with pytest.raises(ValueError, match=r"project\(t, 'input'\)"):
        getattr(js, name)(*arguments)
