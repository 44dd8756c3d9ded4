"""The numeric core: a chunk of strings and a model's predictions for it, reduced to the sums of a KL divergence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.evaluation.prediction import Predictor, predict, states_of
from jaxsemiring.evaluation.result import MOST_CELLS, Sums
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.logspace import logsumexp


class Terms(NamedTuple):
    sums: Sums
    by_string: Float[Array, " strings"]
    impossible: Int[Array, " strings"]
    """The first position at which the machine cannot produce each string, or -1."""
    log_mass: Float[Array, "strings positions"]
    """The logarithm of the sum of each of the model's rows, which should be 0."""


def divergence_terms(log_p: Float[Any, "*shape"], log_r: Float[Any, "*shape"], xp: Any = jnp) -> Float[Any, "*shape"]:
    """p log(p / r) - p + r, which keeps its digits when r is near p. It is r where p is 0, and else inf where r is."""
    forbidden, missed = log_p == -xp.inf, log_r == -xp.inf
    gap = xp.where(forbidden | missed, 0, log_r) - xp.where(forbidden | missed, 0, log_p)
    p, r, small = xp.exp(log_p), xp.exp(log_r), xp.clip(gap, -0.1, 0.1)
    series = 1.0
    for order in range(10 if gap.dtype.itemsize > 4 else 6, 2, -1):
        series = 1 + small / order * series
    terms = xp.where(abs(gap) < 0.1, p * small**2 / 2 * series, r - p - p * gap)
    return xp.where(forbidden, r, xp.where(missed, xp.inf, terms))


def keeps_states(machine: Predictor) -> bool:
    return machine.deterministic is not False and machine.table.num_states * (machine.table.end + 1) <= MOST_CELLS


@jax.jit
def chunk_terms(
    machine: Predictor, rows: Int[Array, "strings positions"], log_r: Float[Array, "strings positions symbols"]
) -> Terms:
    """Pure, and of fixed shapes. It costs O(symbols) a position, beside the machine's own prediction."""
    table, real, log_p = machine.table, rows >= 0, predict(machine, rows)
    labels = jnp.where(real, rows, table.end)

    def taken(logs: Array) -> Array:
        return jnp.take_along_axis(logs, labels[..., None], -1, mode="fill", fill_value=-jnp.inf)[..., 0]

    log_r = jnp.where(real[..., None], log_r, 0).astype(log_p.dtype)
    log_mass, missed = logsumexp(log_r, -1), taken(log_r) == -jnp.inf
    # After a prefix that it gave no probability, a model need not have an opinion.
    silent = (jnp.cumsum(missed, 1) > missed) & ~jnp.isfinite(log_mass)
    log_mass = jnp.where(real & ~silent, log_mass, 0)
    log_r = jnp.where(silent[..., None], -jnp.inf, log_r - log_mass[..., None])
    terms = jnp.where(real[..., None], divergence_terms(log_p, log_r), 0)
    impossible = real & (taken(log_p) == -jnp.inf)

    states = states_of(table, rows)
    moves, size = table.find(states, labels).ravel(), len(table.target)
    counts = jnp.zeros(size, jnp.int32).at[moves].add(real.ravel().astype(jnp.int32)).astype(terms.dtype)
    log_ratios = _segment_sum(jnp.where(real, taken(log_p) - taken(log_r), 0).ravel(), moves, size)
    flat = terms.reshape(rows.size, table.end + 1)
    if not keeps_states(machine):
        visited, divergence = None, flat.sum(0, keepdims=True)
    else:
        visited, ids = jnp.arange(table.num_states, dtype=jnp.int32), states.ravel()
        if table.num_states > rows.size:
            visited, ids = jnp.unique(ids, return_inverse=True, size=rows.size, fill_value=table.num_states - 1)
        divergence = _segment_sum(flat, ids, len(visited))
    first = jnp.where(impossible.any(1), impossible.argmax(1), -1)
    return Terms(Sums(visited, divergence, counts, log_ratios), terms.sum(2).sum(1), first, log_mass)


def _segment_sum(terms: Float[Array, "terms ..."], ids: Int[Array, " terms"], size: int) -> Float[Array, "size ..."]:
    """A segment sum without the bias of adding thousands of floats in turn.

    The terms' multiples of a step near the sum's own rounding add exactly, and what is left of them is small.
    """
    info, sums = jnp.finfo(terms.dtype), []
    for _ in range(0 if info.bits > 32 else 1 + (len(ids) > 1 << 14) + (len(ids) > 1 << 18)):
        rough = jax.ops.segment_sum(jnp.abs(lax.stop_gradient(terms)), ids, size)
        step = jnp.maximum(wide.pow2(wide.magnitude(rough) + 2 - info.nmant), info.tiny)[ids]
        high = lax.stop_gradient(jnp.where(jnp.isfinite(terms), jnp.round(terms / step) * step, 0))
        sums.append(jax.ops.segment_sum(high, ids, size))
        terms -= high
    # Without the barrier, XLA adds the small terms one by one into the large sum.
    return jnp.stack(lax.optimization_barrier([*sums, jax.ops.segment_sum(terms, ids, size)])).sum(0)
