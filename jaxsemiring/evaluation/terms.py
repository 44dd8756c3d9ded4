"""The numeric core: two next-symbol distributions in each of some contexts, reduced to the sums of a KL divergence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.evaluation.moves import Split
from jaxsemiring.evaluation.result import MOST_CELLS, Sums
from jaxsemiring.numerics import device, logspace, sizes
from jaxsemiring.numerics.double import double, narrowed, widened
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, on_host, padded
from jaxsemiring.reading.predictions import added

_ENTRIES_AT_ONCE = 1 << 13


class Contexts(NamedTuple):
    """Places at which the machine and the model both predict: a token, or all that find them in one pair of states."""

    states: Int[Any, " contexts"]
    """The machine's."""
    labels: Int[Any, "contexts outcomes"]
    counts: Float[Any, "contexts outcomes"]
    """What came next, and how often."""
    log_r: Float[Any, "contexts columns"]
    log_p: Float[Any, "contexts columns"] | None = None
    """The machine's distribution, unless its state tells it."""


class Terms(NamedTuple):
    """What is found of each context."""

    divergence: Float[Any, " contexts"]
    """That of one visit."""
    log_mass: Float[Any, " contexts"]
    """The logarithm of the sum of the model's distribution, which should be 0."""
    impossible: Bool[Any, " contexts"]
    """Whether something came next to which the machine gave no probability."""
    missed: Bool[Any, " contexts"]
    """The same for the model."""
    by_symbol: Float[Any, "contexts columns"] | None
    """The parts of `divergence`, if the ledger is `detailed`."""
    log_ratio: Float[Any, " contexts"]
    """The sum of log(p / r) over what came next."""
    forbidden: Float[Any, " contexts"]
    """The model's probability of what the machine rules out."""
    is_reached: Bool[Any, " contexts"]
    """Whether the machine predicts anything there."""


class Ledger:
    """The sums of one KL divergence, to which contexts are added. Each costs O(symbols)."""

    def __init__(self, split: Split, states: Int[Any, " contexts"], detailed: bool = False) -> None:
        """For contexts that find the machine in these states."""
        self.split, self.detailed, columns = split, detailed, split.columns
        kept = np.ones(split.num_states, bool)
        if is_concrete(states):
            kept = np.bincount(states, minlength=split.num_states) > 0
        self.states = np.flatnonzero(kept) if kept.sum() * columns <= MOST_CELLS else None
        self.row_of = np.zeros(len(kept), np.int32) if self.states is None else kept.cumsum(dtype=np.int32) - 1
        counts, log_ratios, divergence = np.zeros((3, split.num_moves))
        self.sums = Sums(counts, log_ratios, divergence, np.zeros((self.row_of[-1] + 1, columns)))
        self.height = height_for(split)

    def add(self, contexts: Contexts) -> Terms:
        """Concrete contexts go in blocks of one size, so that one program serves them all."""
        size = len(contexts.states)
        if not is_concrete(self.split, contexts):
            return self._add(contexts)

        def block(first: int) -> Contexts:
            return jax.tree.map(
                lambda rows: padded(np.asarray(rows)[first : first + self.height], self.height), contexts
            )

        blocks = map(block, range(0, size, self.height))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:size], *map(self._add, blocks))

    def _add(self, contexts: Contexts) -> Terms:
        sums, rows, terms = _reduce(self.split, self.row_of, contexts, detailed=self.detailed)
        self.sums = Sums(
            self.sums.counts + sums.counts,
            self.sums.log_ratios + sums.log_ratios,
            self.sums.divergence + sums.divergence,
            added(self.sums.forbidden, rows, sums.forbidden),
        )
        return terms


def height_for(split: Split) -> int:
    """How many contexts to take at once: enough that a pass over the sums of all moves is the smaller cost."""
    return sizes.power_of_two(max(device.room(_ENTRIES_AT_ONCE), split.num_moves) // split.columns)


@double
def _reduce(
    split: Split, row_of: Int[Array, " states"], contexts: Contexts, *, detailed: bool
) -> tuple[Sums, Int[Any, " rows"], Terms]:
    return on_host(_reduced(split, row_of, contexts, detailed))


@program(hot=True, static_argnames="detailed")
def _reduced(
    split: Split, row_of: Array, contexts: Contexts, detailed: bool
) -> tuple[Sums, Int[Array, " rows"], Terms]:
    """The sums, the numbers of the rows that they hold, and the terms, all in the dtype of the counts.

    Terms are worked out in the machine's dtype, but added in float64: thousands of float32 in turn have a bias.
    """
    states, labels, counts, log_r, log_p = contexts
    moves, by_state = split.at(states)
    visits = widened(counts).sum(1, keepdims=True)
    # Rounding leaves each row's sum a little off 1, which would show where the two are close.
    p, log_p, _ = _normalised(by_state if log_p is None else log_p, visits > 0)
    r, log_r, log_mass = _normalised(log_r.astype(log_p.dtype), visits > 0)
    terms = _divergences(p, log_p, r, log_r)

    rows, row = jnp.arange(split.num_states, dtype=jnp.int32), row_of[states]
    if split.num_states > len(states):
        rows, row = jnp.unique(row, return_inverse=True, size=len(states), fill_value=split.num_states)
    # The cells of forbidden symbols are numbered after the moves, so that one pass adds up both.
    size, columns = split.num_moves, split.columns
    cells = jnp.where(log_p == -jnp.inf, size + row[:, None] * columns + jnp.arange(columns)[None], moves)
    by_cell = jnp.zeros(size + len(rows) * columns).at[cells].add(visits * terms)

    taken, taken_p, taken_r = (jnp.take_along_axis(each, labels, 1) for each in (moves, log_p, log_r))
    impossible, missed = (counts > 0) & ~(taken_p > -jnp.inf), (counts > 0) & (taken_r == -jnp.inf)
    ratios = jnp.where((counts > 0) & ~impossible & ~missed, taken_p - taken_r, 0)
    ratios = jnp.where(missed, jnp.inf, counts * ratios)
    counts_by_move, ratios_by_move = (jnp.zeros(size).at[taken].add(part) for part in (counts, ratios))
    sums = Sums(counts_by_move, ratios_by_move, by_cell[:size], by_cell[size:].reshape(-1, columns))
    found = Terms(
        divergence=terms.sum(1),
        log_mass=log_mass,
        impossible=impossible.any(1),
        missed=missed.any(1),
        by_symbol=terms if detailed else None,
        log_ratio=ratios.sum(1),
        forbidden=jnp.sum(r, 1, where=log_p == -jnp.inf),
        is_reached=jnp.any(log_p > -jnp.inf, 1),
    )
    return narrowed((sums, rows, found), counts.dtype)


def _normalised(logs: Float[Array, "rows columns"], used: Bool[Array, "rows 1"]) -> tuple[Array, Array, Array]:
    """Each row over its sum, the logarithms of that, and those of the sums. A row without a finite sum becomes zero."""
    logs = jnp.where(used, logs, -jnp.inf)
    plain = jnp.exp(logs)
    mass = plain.sum(1, keepdims=True)
    is_proper = (mass > 0) & (mass < jnp.inf)
    scale = jnp.where(is_proper, mass, 1)
    log_mass = jnp.where(used, logspace.log(mass), 0)
    return jnp.where(is_proper, plain / scale, 0), jnp.where(is_proper, logs - jnp.log(scale), -jnp.inf), log_mass[:, 0]


def _divergences(p: Array, log_p: Array, r: Array, log_r: Array) -> Array:
    """p log(p / r) - p + r, which keeps its digits when r is near p. It is r where p is 0, and else inf where r is."""
    forbidden, missed = log_p == -jnp.inf, log_r == -jnp.inf
    gap = jnp.where(forbidden | missed, 0, log_r) - jnp.where(forbidden | missed, 0, log_p)
    # The formula is p (e^gap - 1 - gap), whose first terms cancel, so near 0 it is summed as a series.
    small, series = jnp.clip(gap, -0.5, 0.5), jnp.ones_like(gap)
    for order in range(16 if gap.dtype.itemsize > 4 else 9, 2, -1):
        series = 1 + small * (1 / order) * series
    terms = jnp.where(abs(gap) < 0.5, p * small**2 / 2 * series, r - p - p * gap)
    return jnp.where(forbidden, r, jnp.where(missed, jnp.inf, terms))
