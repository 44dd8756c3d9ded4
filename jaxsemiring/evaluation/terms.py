"""The numeric core: a chunk of strings and a model's predictions for it, reduced to the sums of a KL divergence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.evaluation.prediction import Predictor, predict, states_of
from jaxsemiring.evaluation.result import MOST_CELLS, Sums
from jaxsemiring.numerics.double import double, widened
from jaxsemiring.numerics.logspace import logsumexp
from jaxsemiring.numerics.staging import is_concrete


class Terms(NamedTuple):
    sums: Sums
    divergence: Float[Any, "strings positions"]
    impossible: Bool[Any, "strings positions"]
    """Where the machine cannot produce what comes next."""
    log_mass: Float[Any, "strings positions"]
    """The logarithm of the sum of each of the model's rows, which should be 0."""


class _Tokens(NamedTuple):
    real: Bool[Array, " tokens"]
    labels: Int[Array, " tokens"]
    states: Int[Array, " tokens"]
    excused: Bool[Array, " tokens"]
    """After a prefix that it gave no probability, a model need not have an opinion."""
    log_p: Float[Array, "tokens symbols"]
    log_r: Float[Array, "tokens symbols"]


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


def chunk_terms(
    machine: Predictor, rows: Int[Array, "strings positions"], log_r: Float[Array, "strings positions symbols"]
) -> Terms:
    """Pure, and of fixed shapes. A position costs O(symbols), beside the machine's own prediction.

    A concrete result is on the host.
    """
    terms = _reduced(machine, _flattened(machine, rows, log_r))
    sums, *by_token = jax.device_get(terms) if is_concrete(terms) else terms
    return Terms(sums, *(part[: rows.size].reshape(rows.shape) for part in by_token))


def _taken(logs: Float[Array, "*shape symbols"], labels: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.take_along_axis(logs, labels[..., None], -1, mode="fill", fill_value=-jnp.inf)[..., 0]


@jax.jit
def _flattened(machine: Predictor, rows: Array, log_r: Array) -> _Tokens:
    """Chunks of one area come out in one size, whatever their width from 16 up, and so share the costly program."""
    real, log_p, (height, positions) = rows >= 0, predict(machine, rows), rows.shape
    labels, log_r = jnp.where(real, rows, machine.table.end), log_r.astype(log_p.dtype)
    places = jnp.arange(positions)[None]
    excused = places > jnp.where(_taken(log_r, labels) == -jnp.inf, places, positions).min(1, keepdims=True)
    spare = max(height * (positions - 1) // 16 - height, 0)

    def flat(leaf: Array) -> Array:
        return jnp.pad(lax.collapse(leaf, 0, 2), [(0, spare)] + [(0, 0)] * (leaf.ndim - 2))

    return jax.tree.map(flat, _Tokens(real, labels, states_of(machine.table, rows), excused, log_p, log_r))


@jax.jit
def _reduced(machine: Predictor, tokens: _Tokens) -> Terms:
    table, (real, labels, states, excused, log_p, log_r) = machine.table, tokens
    log_r = jnp.where(real[:, None], log_r, 0)
    log_mass = logsumexp(log_r, -1)
    silent = excused & ~jnp.isfinite(log_mass)
    log_mass = jnp.where(real & ~silent, log_mass, 0)
    log_r = jnp.where(silent[:, None], -jnp.inf, log_r - log_mass[:, None])
    terms = jnp.where(real[:, None], divergence_terms(log_p, log_r), 0)

    moves, size = table.find(states, labels), len(table.target)
    counts = jax.ops.segment_sum(real.astype(jnp.int32), moves, size).astype(terms.dtype)
    log_ratios = _segment_sum(jnp.where(real, _taken(log_p, labels) - _taken(log_r, labels), 0), moves, size=size)
    if not keeps_states(machine):
        visited, divergence = None, terms.sum(0, keepdims=True)
    else:
        visited = jnp.arange(table.num_states, dtype=jnp.int32)
        if table.num_states > len(states):
            visited, states = jnp.unique(states, return_inverse=True, size=len(states), fill_value=len(visited) - 1)
        divergence = _segment_sum(terms, states, size=len(visited))
    impossible = real & (_taken(log_p, labels) == -jnp.inf)
    return Terms(Sums(visited, divergence, counts, log_ratios), terms.sum(1), impossible, log_mass)


@double
def _segment_sum(terms: Float[Array, "terms ..."], ids: Int[Array, " terms"], *, size: int) -> Float[Array, "size ..."]:
    """A segment sum without the bias of adding thousands of float32 terms in turn."""
    return jax.ops.segment_sum(widened(terms), ids, size).astype(terms.dtype)
