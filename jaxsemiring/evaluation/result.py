"""A KL divergence, kept in parts so that any event's share can be read off."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import TooLargeError
from jaxsemiring.evaluation.table import Table
from jaxsemiring.events.events import Event, Moves, checked_event
from jaxsemiring.numerics.staging import is_concrete, known_true

MOST_CELLS = 1 << 25


class Sums(NamedTuple):
    """What a corpus adds up to, or one string on average. Concrete sums are kept on the host, in float64."""

    states: Int[Any, " rows"] | None
    """The state of each row of `divergence`, or None if all share one row."""
    divergence: Float[Any, "rows symbols"]
    counts: Float[Any, " moves"]
    log_ratios: Float[Any, " moves"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class KL:
    """The divergence from a machine, p, to a model, r. Both are laws of the next symbol, end-of-string included."""

    total: Float[Array, ""]
    """The mean over strings of the sum over positions of KL(p, r), in nats."""
    stderr: Float[Array, ""]
    """The standard error of that mean: 0 if it is exact, and NaN if it is infinite or there is only one string."""
    _machine: Automaton
    _sums: Sums
    _cells: Moves
    _moves: Moves
    _deterministic: Bool[Array, ""]

    def divergence(self, event: Event) -> Float[Array, ""]:
        """The part of `total` on an event: p log(p / r) - p + r, summed over the next symbols that would be in it.

        It is never negative, and adds over disjoint events: those of `e`, `~e` and `Stop()` make `total`.
        """
        (divergence,) = self._within(event, self._cells, self._sums.divergence)
        return _scalar(divergence, self.total.dtype)

    def log_ratio(self, event: Event) -> Float[Array, ""]:
        """The mean of log(p / r) over the event's occurrences, or NaN if it has none.

        It is not a divergence: a model that over-predicts the event makes it negative.
        """
        ratios, count = self._within(event, self._moves, self._sums.log_ratios, self._sums.counts)
        with np.errstate(invalid="ignore"):
            return _scalar(ratios / count, self.total.dtype)

    def _within(self, event: Event, moves: Moves, *parts: Any) -> list[Any]:
        if self.total.ndim:
            raise ValueError("this is a batch of results; call divergence and log_ratio under vmap")
        names_states = checked_event(event).names_states
        xp: Any = np if is_concrete(self, event) else jnp
        if names_states and known_true(xp.logical_not(self._deterministic)):
            raise ValueError(
                f"{event} names states, and in a nondeterministic machine a prefix does not tell the state; "
                "use an event of symbols, or determinize the machine"
            )
        if names_states and moves is self._cells and self._sums.states is None:
            raise TooLargeError(
                f"{event} names states, and the divergence is kept by state only up to {MOST_CELLS:,} states times "
                "symbols; use an event of symbols, or log_ratio"
            )
        included = xp.asarray(event.includes(self._machine, moves))
        failed = xp.isnan(self.total) | (names_states & xp.logical_not(self._deterministic))
        return [xp.where(failed, xp.nan, xp.where(included, part, 0).sum()) for part in parts]

    def __repr__(self) -> str:
        return f"KL(total={self.total!s}, stderr={self.stderr!s})"


def result(machine: Automaton, table: Table, sums: Sums, total: Any, stderr: Any) -> KL:
    """The result, given the sums of one string on average."""
    concrete = is_concrete(table, sums)
    moves = jax.device_get(table.moves) if concrete else table.moves
    cells = _cells(table, moves, sums.states) if concrete else _all_cells(table, sums.states)
    dtype = table.log_prob.dtype
    return KL(_scalar(total, dtype), _scalar(stderr, dtype), machine, sums, cells, moves, table.deterministic)


def sampled(machine: Automaton, table: Table, sums: Sums, by_string: Float[Any, " strings"]) -> KL:
    """The result, given the sums of a corpus and each string's divergence."""
    count = len(by_string)
    with np.errstate(invalid="ignore"):
        total = by_string.mean()
        stderr = (((by_string - total) ** 2).sum() / float(count * (count - 1))) ** 0.5
    return result(machine, table, Sums(sums.states, *(part / count for part in sums[1:])), total, stderr)


def _cells(table: Table, moves: Moves, states: Int[np.ndarray, " rows"] | None) -> Moves:
    states = np.zeros(1, int) if states is None else states
    arcs = np.full((len(states), table.end + 1), -1, np.int32)
    kept = (moves.arc >= 0) & np.isin(moves.source, states)
    arcs[states.searchsorted(moves.source[kept]), moves.label[kept]] = moves.arc[kept]
    return Moves(states[:, None], np.arange(table.end + 1)[None], arcs)


def _all_cells(table: Table, states: Int[Array, " rows"] | None) -> Moves:
    source = jnp.zeros((1, 1), jnp.int32) if states is None else jnp.asarray(states)[:, None]
    label = jnp.arange(table.end + 1, dtype=jnp.int32)[None]
    return Moves(source, label, table.moves.arc[table.find(source, label)])


def _scalar(value: Any, dtype: Any) -> Array:
    return jax.device_put(np.asarray(value, dtype)) if is_concrete(value) else value.astype(dtype)
