"""Explaining why no corpus was drawn. It solves smaller problems to find the cause, so it runs inside `double`."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxsemiring.counts.allocate import Weighed, weigh
from jaxsemiring.counts.constraints import Counting, Total
from jaxsemiring.counts.dealing import Dealer
from jaxsemiring.counts.demand import Demand, Part, demand_of, table_room
from jaxsemiring.counts.grid import Grid
from jaxsemiring.counts.limits import MAX_LOG_PRODUCT
from jaxsemiring.counts.source import Source
from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.numerics.staging import bucket
from jaxsemiring.strings.status import Status


def failure(status: Status, source: Source, parts: Sequence[Part], demand: Demand) -> ValueError:
    """What an eager call raises."""
    source.check()
    if status == Status.INFEASIBLE:
        return _infeasible(source.tamed(), parts, int(demand.num_strings))
    if status == Status.UNCERTIFIED and demand.tallies:
        counter = source.anonymous().counter(demand.masks, demand.grid, demand.bounded)
        if counter.status == Status.OK and not np.isnan(weigh(counter, demand, source.cell_size).cut.table.law).any():
            return TooLargeError(
                "even after tilting, these counts are too improbable for the fast convolutions, and the one that has "
                f"no such limit takes totals below {MAX_LOG_PRODUCT:,}; lower them"
            )
    return source.error(status, demand.bounded)


def dealing_failure(dealer: Dealer, source: Source, parts: Sequence[Part], demand: Demand) -> ValueError:
    """The same where the totals are too large to convolve."""
    source.check()
    if dealer.status == Status.INFEASIBLE:
        hint = dealer.obstacle or "some string cannot meet its own conditions"
        return _no_corpus(parts, int(demand.num_strings), f": {hint}")
    if dealer.classes is None:
        return source.error(dealer.status, demand.bounded)
    return TooLargeError("totals this large are met by trials, and these too seldom; give ranges, or fewer conditions")


def _infeasible(source: Source, parts: Sequence[Part], num_strings: int) -> ValueError:
    """It names parts that cannot hold together, though they could without any one of them."""
    if source.anonymous().counter([], Grid(), bounded=False).status == Status.INFEASIBLE:
        return source.error(Status.INFEASIBLE, bounded=False)

    def weighed(some: Sequence[Part]) -> tuple[Weighed, Demand]:
        demand = demand_of(some, source, num_strings, shared=True)
        counter = source.anonymous().counter(demand.masks, demand.grid, bounded=False)
        return weigh(counter, demand, source.cell_size), demand

    needed = list(parts)
    for part in parts:
        others = [other for other in needed if other is not part]
        try:
            if others and weighed(others)[0].status == Status.INFEASIBLE:
                needed = others
        except TooLargeError:
            continue
    return _no_corpus(needed, num_strings, _hint(source, [part for part, _ in needed], *weighed(needed)))


def _no_corpus(parts: Sequence[Part], num_strings: int, hint: str) -> InfeasibleError:
    named = " together with ".join(repr(part) for part, _ in parts)
    return InfeasibleError(f"no corpus of {num_strings:,} string{'s' * (num_strings != 1)} has {named}{hint}")


def _hint(source: Source, parts: Sequence[Counting], weighed: Weighed, demand: Demand) -> str:
    (low, high), mask, alone = parts[0].ends(), demand.masks[0], len(parts) == 1
    impossible = np.flatnonzero(np.asarray(weighed.cut.tilted.mass) == -np.inf)
    if alone and high is not None and np.any(np.asarray(low) > np.asarray(high)):
        return ": at_least is above at_most"
    if alone and not np.any(np.asarray(mask)):
        return f": the event matches no {source.wording.part}, so the only feasible total is 0"
    if not demand.alike and impossible.size:
        return f": string {impossible[0]} cannot" + (f", nor can {impossible.size - 1} more" * (impossible.size > 1))
    if alone and isinstance(parts[0], Total):
        with contextlib.suppress(TooLargeError):  # The cause matters more than the hint.
            return _nearest_totals(source, mask, int(low if high is None else high), int(demand.num_strings))
    return ""


def _nearest_totals(source: Source, mask: Any, total: int, num_strings: int) -> str:
    reach = total + source.widest_gap(mask, total)
    grid = Grid((table_room(reach + 1, source.cell_size),), (False,))
    table = source.anonymous().counter([mask], grid, bounded=False).table(grid, [np.int32(reach)])
    possible = np.asarray(table.law)[: reach + 1] > -np.inf
    fewest = int(np.argmax(possible))
    totals = np.flatnonzero(_sums(possible[fewest:], num_strings)) + fewest * num_strings
    below, above = totals[totals < total][-1:], totals[totals > total][:1]
    if below.size and above.size:
        return f": the nearest feasible totals are {below[0]} and {above[0]}"
    nearest, end = (below[0], "largest") if below.size else (above[0], "smallest")
    return f": the nearest feasible total is {nearest}, which is the {end}"


def _sums(possible: Bool[np.ndarray, " counts"], terms: int) -> Bool[np.ndarray, " counts"]:
    """Which numbers are sums of so many possible ones."""

    def plus(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        length = bucket(2 * len(a), 2)
        return np.fft.irfft(np.fft.rfft(a, length) * np.fft.rfft(b, length))[: len(a)] > 0.5

    if terms == 0:
        return np.arange(len(possible)) == 0
    half = _sums(possible, terms // 2)
    return plus(plus(half, half), possible) if terms % 2 else plus(half, half)
