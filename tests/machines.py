"""Small machines that many tests share."""

import dataclasses

import jax
import numpy as np

import jaxsemiring as js
from jaxsemiring.automata.weights import padded_fields


def machine(arcs, final, initial=None, **options):
    return js.Automaton.from_arcs(arcs, {0: 1.0} if initial is None else initial, final, **options)


def loop(weight=0.5, final=0.5, **options):
    return machine([(0, 0, "a", weight)], {0: final}, **options)


def epsilon_cycle():
    return machine([(0, 1, None, 0.5), (1, 0, None, 0.25), (1, 1, "a", 0.25)], {0: 0.5, 1: 0.5})


def tangle(seed, states=5, arcs=16, weight=0.8):
    """Ambiguous and unnormalised, with epsilons, cycles, parallel arcs and two initial states."""
    rng = np.random.default_rng(seed)
    source, target = rng.integers(states, size=(2, arcs))
    source[:states], target[:states] = np.arange(states), np.roll(np.arange(states), -1)
    labels = [None, "a", "b", *rng.choice(np.array([None, "a", "b"]), arcs - 3)]
    weights = rng.uniform(0.2, 1, arcs)
    weights *= weight / np.bincount(source, weights)[source]
    final = {state: rng.uniform(0.2, 1) for state in (1, states - 1)}
    return machine(zip(source, target, labels, weights.tolist(), strict=True), final, {0: 0.7, 2: 1.1})


def padded(m, states, arcs):
    """With useless states and absent arcs at its end."""
    return dataclasses.replace(m, num_states=states, **jax.device_put(padded_fields(m, states, arcs)))
