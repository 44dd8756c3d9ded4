"""A KL divergence, kept in parts so that any event's share can be read off."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import TooLargeError
from jaxsemiring.evaluation.grammars import Share, TokenTerms
from jaxsemiring.evaluation.moves import Split
from jaxsemiring.events.events import Event, Moves, checked_event
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete, known_true, numpy_for, on_device
from jaxsemiring.semirings.elements import dtype_of

MOST_CELLS = 1 << 25


class Sums(NamedTuple):
    """What a corpus adds up to, or one string on average. Concrete sums are kept on the host, in float64."""

    counts: Float[Any, " moves"]
    log_ratios: Float[Any, " moves"]
    divergence: Float[Any, " moves"]
    forbidden: Float[Any, "rows columns"]
    """The rest of the divergence: what the model gave to symbols that the machine forbids, and so to no move."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class KL:
    """The divergence from a machine or a grammar, p, to a model, r. Both predict the next symbol or end-of-string."""

    total: Float[Array, ""]
    """The mean over strings of the sum over positions of KL(p, r), in nats."""
    stderr: Float[Array, ""]
    """The standard error of that mean: 0 if it is exact, and NaN if it is infinite or there is only one string."""
    _machine: Automaton | Grammar
    _sums: Sums
    _moves: Moves
    _states: Int[Any, " rows"] | None
    """The state of each row of `Sums.forbidden`, or None if all share one row."""
    _deterministic: Bool[Array, ""]
    _details: TokenTerms | None = None
    _again: Callable[[Event, Any], Share] | None = None
    """Finds a pattern's share, given the total. It holds the model, which may be any object, so a copy goes without."""

    def divergence(self, event: Event) -> Float[Array, ""]:
        """The part of `total` on an event: p log(p / r) - p + r, summed over the next symbols that would be in it.

        It is never negative, and adds over disjoint events: those of `e`, `~e` and `Stop()` make `total`.

        A `Phrase` or a `Pattern` has the next symbols that would end a match. If that takes a `$`, a symbol's part is
        weighted by the probability that the source stops after it. The test corpus is read again for this.

        In a grammar, a `Rule`, a `Nonterminal` or `Under` has each symbol's part times the probability that the symbol
        is emitted anywhere under it. Rules nest, so their shares overlap and do not add. Each costs a chart per string.

        Args:
            event: Such as `Symbol("a")`, `State(3)`, `Nonterminal("NP")` or `Stop()`.

        Returns:
            Nats per string.

        Raises:
            ValueError: The event names something that the machine lacks, or it names states or arcs and the machine is
                nondeterministic or has back-off arcs. Or it has a pattern, and the model has changed since, or this
                result has been pickled or has passed through `jit`.
            TooLargeError: It names states, and the test corpus met more than 2^25 states times symbols. Or it names
                rules, and the corpus has more than 2^25 tokens times symbols.
        """
        if (share := self._share(event)) is not None:
            return _scalar(share.divergence, self.total.dtype)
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

        It is not a divergence: a model that over-predicts the event makes it negative. For a `Rule` or a
        `Nonterminal` it is the mean over the symbols under it, each weighted by the probability that it is there.

        Args:
            event: Such as `Symbol("a")`, `State(3)`, `Nonterminal("NP")` or `Stop()`.

        Returns:
            Nats per occurrence.

        Raises:
            ValueError: As in `divergence`.
        """
        if (share := self._share(event)) is not None:
            ratios, count = share.log_ratios, share.occurrences
        else:
            ratios, count = self._within(event, self._moves, self._sums.log_ratios, self._sums.counts)
        with np.errstate(invalid="ignore"):
            return _scalar(ratios / count, self.total.dtype)

    def _share(self, event: Event) -> Share | None:
        """That of an event of patterns or of a grammar's rules, or None for one that the sums by move can tell."""
        if self.total.ndim:
            raise ValueError("this is a batch of results; call divergence and log_ratio under vmap")
        if checked_event(event).names_states and isinstance(self._machine, Grammar):
            share = self._under_rules(self._machine, event)
            failed = numpy_for(self.total).isnan(self.total)
        elif event.tracked:
            failed, share = self._failed(event), self._on_patterns(event)
        else:
            return None
        xp = numpy_for(share, failed)
        return Share(*(xp.where(failed, xp.nan, part) for part in share))

    def _under_rules(self, grammar: Grammar, event: Event) -> Share:
        if self._details is None:
            raise TooLargeError(
                f"the share of {event} needs the divergence at each token, which is kept only up to {MOST_CELLS:,} "
                "tokens times symbols; evaluate slices of the test corpus, and average their results"
            )
        return self._details.under(grammar, event)

    def _on_patterns(self, event: Event) -> Share:
        """The last is kept, so that `divergence` and `log_ratio` of one event read the corpus once."""
        if self._again is None:
            raise ValueError(
                f"the share of {event} needs the model again, and a result that was pickled or has passed through jit "
                "no longer holds it; call divergence or log_ratio where kl is called"
            )
        with keeping_concrete(self):
            if not is_concrete(self, event):
                return self._again(event, self.total)
            if (last := vars(self).get("_last")) is None or last[0] != event:
                last = vars(self)["_last"] = event, self._again(event, self.total)
        return last[1]

    def _within(self, event: Event, moves: Moves, *parts: Any) -> list[Any]:
        xp = numpy_for(self, event)
        failed, included = self._failed(event), xp.asarray(event.includes(self._machine, moves))
        return [xp.where(failed, xp.nan, xp.where(included, part, 0).sum()) for part in parts]

    def _failed(self, event: Event) -> Bool[Any, ""]:
        """Whether the event's share is NaN. It raises if it is known that the event cannot be told."""
        names_states = event.names_states
        xp = numpy_for(self, event)
        if names_states and known_true(xp.logical_not(self._deterministic)):
            if isinstance(self._machine, Automaton) and self._machine.has_backoff:
                raise ValueError(
                    f"{event} names states, but with back-off arcs one symbol may pass through several; "
                    "use an event of symbols"
                )
            raise ValueError(
                f"{event} names states, and in a nondeterministic machine a prefix does not tell the state; "
                "use an event of symbols, or determinize the machine"
            )
        return xp.isnan(self.total) | (names_states & xp.logical_not(self._deterministic))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_again": None}

    def __repr__(self) -> str:
        return f"KL(total={self.total!s}, stderr={self.stderr!s})"


_LEAVES = [field.name for field in dataclasses.fields(KL) if field.name != "_again"]
jax.tree_util.register_dataclass(KL, data_fields=_LEAVES, meta_fields=[], drop_fields=["_again"])


def result(
    machine: Automaton | Grammar,
    split: Split,
    sums: Sums,
    states: Any,
    total: Any,
    stderr: Any,
    again: Callable[[Event, Any], Share],
    details: TokenTerms | None = None,
) -> KL:
    """The result, given the sums of one string on average and the states of their rows."""
    total, stderr = (_scalar(value, dtype_of(machine)) for value in (total, stderr))
    return KL(total, stderr, machine, sums, split.moves(), states, split.is_deterministic, details, again)


def _scalar(value: Any, dtype: Any) -> Array:
    return on_device(numpy_for(value).asarray(value, dtype))
