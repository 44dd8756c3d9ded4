"""Sequence losses with their gradients, beside programs that are written for that one loss."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsemiring as js
from experiments.benchmarks.measure import Pair, Row, race

LOG = js.Log()


def compared(ours, theirs, *arguments) -> Pair:
    """The times of two losses with their gradients in the first argument, once they are seen to agree."""
    ours, theirs = (jax.jit(jax.value_and_grad(loss)) for loss in (ours, theirs))
    for found, right in zip(*map(jax.tree.leaves, (ours(*arguments), theirs(*arguments))), strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-3, atol=1e-3)
    return race(lambda: ours(*arguments), lambda: theirs(*arguments))


def ctc_machine(labels: jax.Array, classes: int) -> js.Automaton:
    """The alignments of some labels, which may be traced. Each state has just read a blank (0), or a label."""
    reads = jnp.zeros(2 * len(labels) + 1, int).at[1::2].set(labels)
    states = np.arange(len(reads))
    source = np.concatenate([states, states[:-1], states[1:-2:2]])
    target = np.concatenate([states, states[1:], states[3::2]])
    is_allowed = (source == target) | (reads[source] != reads[target])
    weights = (jnp.where(flags, 0.0, -jnp.inf) for flags in (is_allowed, states == 0, states >= len(states) - 2))
    alphabet = map(str, range(classes))
    return js.Automaton.from_arrays(source, target, reads[target], *weights, alphabet=alphabet, semiring=LOG)


def ctc() -> Iterator[Row]:
    batch, frames, length, classes = 16, 150, 30, 28

    def ours(logits, labels):
        def loss(scores, labels):
            return -js.lattice_sum(ctc_machine(labels, classes), scores)

        return jax.vmap(loss)(jax.nn.log_softmax(logits), labels).sum()

    def theirs(logits, labels):
        return optax.ctc_loss(logits, jnp.zeros((batch, frames)), labels, jnp.zeros((batch, length))).sum()

    rng = np.random.default_rng(0)
    logits = jnp.asarray(rng.normal(size=(batch, frames, classes)))
    labels = jnp.asarray(rng.integers(1, classes, (batch, length)))
    job = "CTC loss and gradient by `lattice_sum`: 16 x 150 frames, 30 labels, 28 classes"
    yield Row(job, "`optax.ctc_loss`", [compared(ours, theirs, logits, labels)], within=1.5)


def crf_lattice(unary: jax.Array, pairwise: jax.Array) -> js.Automaton:
    """A state for each position and tag, and an arc for each two tags in a row."""
    length, tags = unary.shape
    position, before, after = np.indices((length - 1, tags, tags)).reshape(3, -1)
    impossible = jnp.full((length, tags), -jnp.inf)
    return js.Automaton.from_arrays(
        source=position * tags + before,
        target=(position + 1) * tags + after,
        label=after,
        weights=(pairwise[None] + unary[1:, None]).ravel(),
        initial=impossible.at[0].set(unary[0]).ravel(),
        final=impossible.at[-1].set(0).ravel(),
        alphabet=map(str, range(tags)),
        semiring=LOG,
    )


def crf() -> Iterator[Row]:
    def by_lattice(unary, pairwise):
        return js.pathsum(crf_lattice(unary, pairwise))

    def by_scan(unary, pairwise):
        def step(prefixes, scores):
            return jax.nn.logsumexp(prefixes[:, None] + pairwise, 0) + scores, None

        return jax.nn.logsumexp(jax.lax.scan(step, unary[0], unary[1:])[0])

    def summed(log_partition):
        return lambda scores: jax.vmap(log_partition, (0, None))(*scores).sum()

    rng = np.random.default_rng(0)
    scores = jnp.asarray(rng.normal(size=(16, 50, 10))), jnp.asarray(rng.normal(size=(10, 10)))
    job = "A CRF's normaliser and gradient by `pathsum` of its lattice: 16 x 50 positions, 10 tags"
    yield Row(job, "A hand-written scan", [compared(summed(by_lattice), summed(by_scan), scores)], within=10)
