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
from jaxsemiring.numerics.staging import is_concrete, known_true, on_host

MOST_CELLS = 1 << 25


class Sums(NamedTuple):
    """What a corpus adds up to, or one string on average. Concrete sums are kept on the host, in float64."""

    counts: Float[Any, " moves"]
    log_ratios: Float[Any, " moves"]
    divergence: Float[Any, " moves"]
    forbidden: Float[Any, "rows columns"]
    """The rest of the divergence: what the model gave to symbols that the machine forbids, and so to no move."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class KL:
    """The divergence from a machine, p, to a model, r. Both give the next symbol or end-of-string a probability."""

    total: Float[Array, ""]
    """The mean over strings of the sum over positions of KL(p, r), in nats."""
    stderr: Float[Array, ""]
    """The standard error of that mean: 0 if it is exact, and NaN if it is infinite or there is only one string."""
    _machine: Automaton
    _sums: Sums
    _moves: Moves
    _states: Int[Any, " rows"] | None
    """The state of each row of `Sums.forbidden`, or None if all share one row."""
    _deterministic: Bool[Array, ""]

    def divergence(self, event: Event) -> Float[Array, ""]:
        """The part of `total` on an event: p log(p / r) - p + r, summed over the next symbols that would be in it.

        It is never negative, and adds over disjoint events: those of `e`, `~e` and `Stop()` make `total`.

        Args:
            event: Such as `Symbol("a")`, `State(3)` or `Stop()`.

        Returns:
            Nats per string.

        Raises:
            ValueError: The event names something that the machine lacks, or it names states or arcs and the machine is
                nondeterministic or has back-off arcs.
            TooLargeError: It names states, and the test corpus met more than 2^25 states times symbols.
        """
        (on_moves,) = self._within(event, self._moves, self._sums.divergence)
        if event.names_states and self._states is None:
            raise TooLargeError(
                f"{event} names states, and the divergence is kept by state only up to {MOST_CELLS:,} states times "
                "symbols; use an event of symbols, or log_ratio"
            )
        states = np.zeros(1, int) if self._states is None else self._states
        cells = Moves(states[:, None], np.arange(self._sums.forbidden.shape[1])[None], np.full((1, 1), -1))
        (forbidden,) = self._within(event, cells, self._sums.forbidden)
        return _scalar(on_moves + forbidden, self.total.dtype)

    def log_ratio(self, event: Event) -> Float[Array, ""]:
        """The mean of log(p / r) over the event's occurrences, or NaN if it has none.

        It is not a divergence: a model that over-predicts the event makes it negative.

        Args:
            event: Such as `Symbol("a")`, `State(3)` or `Stop()`.

        Returns:
            Nats per occurrence.

        Raises:
            ValueError: As in `divergence`.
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
            if self._machine.has_backoff:
                raise ValueError(
                    f"{event} names states, but with back-off arcs one symbol may pass through several; "
                    "use an event of symbols"
                )
            raise ValueError(
                f"{event} names states, and in a nondeterministic machine a prefix does not tell the state; "
                "use an event of symbols, or determinize the machine"
            )
        included = xp.asarray(event.includes(self._machine, moves))
        failed = xp.isnan(self.total) | (names_states & xp.logical_not(self._deterministic))
        return [xp.where(failed, xp.nan, xp.where(included, part, 0).sum()) for part in parts]

    def __repr__(self) -> str:
        return f"KL(total={self.total!s}, stderr={self.stderr!s})"


def result(machine: Automaton, table: Table, sums: Sums, states: Any, total: Any, stderr: Any) -> KL:
    """The result, given the sums of one string on average and the states of their rows."""
    total, stderr = (_scalar(value, table.log_prob.dtype) for value in (total, stderr))
    return KL(total, stderr, machine, sums, on_host(table.moves), states, table.deterministic)


def _scalar(value: Any, dtype: Any) -> Array:
    return jax.device_put(np.asarray(value, dtype)) if is_concrete(value) else value.astype(dtype)
