"""Conditions on a subset, as conditions on how many strings of each class it takes."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxsemiring.errors import InfeasibleError
from jaxsemiring.events.events import AnySymbol, Event
from jaxsemiring.numerics.staging import is_concrete, static_count
from jaxsemiring.sampling.constraints.conditions import Containing, Counting, Each
from jaxsemiring.sampling.constraints.limits import MAX_TOTAL
from jaxsemiring.selection.counted import compact

CountsOf = Callable[[Event], Int[np.ndarray, " text"]]


@dataclasses.dataclass(frozen=True)
class Problem:
    """A *group* holds the strings that may fill the same places, and a *class* those of them that add the same."""

    copies: Int[np.ndarray, " groups"]
    """How many to take from each group."""
    groups: Int[np.ndarray, " classes"]
    """They are in order."""
    stock: Int[np.ndarray, " classes"]
    counts: Int[np.ndarray, "classes totals"]
    low: Int[np.ndarray, " totals"]
    high: Int[np.ndarray, " totals"]

    def settled(self) -> "tuple[Int[np.ndarray, ' classes'], Bool[np.ndarray, ' classes'], Problem] | None":
        """The sizes of the classes that must be taken whole, which classes still have a choice, and their problem.

        None if this shows that there is no subset. A total of 0, or of all that there is, leaves no condition behind.
        """
        sizes, is_open = np.zeros_like(self.stock), np.ones(len(self.stock), bool)
        while True:
            stock = self.stock * is_open
            copies, taken = self.copies - self._by_group(sizes), sizes @ self.counts
            spare, most = self._by_group(stock) - copies, stock @ self.counts
            low, high = np.maximum(self.low - taken, 0), np.minimum(self.high - taken, most)
            if np.any(copies < 0) or np.any(spare < 0) or np.any(low > high):
                return None
            is_left = is_open & ((copies == 0)[self.groups] | np.any(self.counts > high[None], 1))
            is_taken = is_open & ((spare == 0)[self.groups] | np.any(self.counts > (most - low)[None], 1))
            if not np.any(is_left | is_taken):
                break
            sizes, is_open = sizes + self.stock * (is_taken & ~is_left), is_open & ~is_left & ~is_taken
        used, groups = np.unique(self.groups[is_open], return_inverse=True)
        binds = (low > 0) | (high < most)
        rest = Problem(copies[used], groups, stock[is_open], self.counts[is_open][:, binds], low[binds], high[binds])
        return sizes, is_open, rest

    def _by_group(self, sizes: Int[np.ndarray, " classes"]) -> Int[np.ndarray, " groups"]:
        return np.bincount(self.groups, sizes, len(self.copies)).astype(np.int64)


class Sorted(NamedTuple):
    """A text, sorted into the classes of a problem."""

    problem: Problem
    totals: list[Counting]
    rows: Int[np.ndarray, " usable"]
    """The strings that meet the conditions on each string, class by class."""
    places: Int[np.ndarray, " strings"]
    """The places of the result, group by group."""


def sorted_text(size: int, num_strings: int, conditions: Sequence[Counting], counts_of: CountsOf) -> Sorted:
    """For a text of so many strings."""
    if num_strings > size:
        raise InfeasibleError(
            f"the text has {size:,} strings, so from 0 to {size:,} can be chosen, not {num_strings:,}"
        )
    totals = [one for one in conditions if not isinstance(one, Each)]
    low, high = np.array([_ends(one, num_strings) for one in totals], np.int64).reshape(-1, 2).T
    eaches = [one for one in conditions if isinstance(one, Each)]
    of_rows, of_places = _groups(size, num_strings, eaches, counts_of)

    def column(total: Counting) -> Int[np.ndarray, " text"]:
        return counts_of(total.event) > 0 if isinstance(total, Containing) else counts_of(total.event)

    columns, rows = list(map(column, totals)), np.flatnonzero(of_rows >= 0)
    keys = _keys(size, [of_rows + 1, *columns])[rows]
    order = np.argsort(compact(keys), stable=True)
    rows, starts = rows[order], np.flatnonzero(np.diff(keys[order], prepend=-1))
    counts = np.array([each[rows[starts]] for each in columns], np.int64).reshape(len(totals), len(starts)).T.copy()
    stock = np.diff(starts, append=len(rows))
    problem = Problem(np.bincount(of_places), of_rows[rows[starts]], stock, counts, low, high)
    return Sorted(problem, totals, rows, np.argsort(of_places, stable=True))


def _groups(
    size: int, num_strings: int, eaches: Sequence[Counting], counts_of: CountsOf
) -> tuple[Int[np.ndarray, " text"], Int[np.ndarray, " strings"]]:
    """The group of each string of the text, or -1 if it has none, and that of each place of the result."""
    ends = [_ends(one, num_strings) for one in eaches]
    windows = [_windows(one, *pair, counts_of(one.event), num_strings) for one, pair in zip(eaches, ends, strict=True)]
    keys = _keys(size + num_strings, windows)
    wanted, of_places, copies = np.unique(keys[size:], return_inverse=True, return_counts=True)
    of_rows = np.where(np.isin(keys[:size], wanted), wanted.searchsorted(keys[:size]), -1)
    stock = np.bincount(of_rows + 1, minlength=len(wanted) + 1)[1:]
    for group in np.flatnonzero(stock < copies)[:1]:
        place = np.argmax(of_places == group)
        described = (_described(one, *pair, place) for one, pair in zip(eaches, ends, strict=True))
        raise InfeasibleError(
            f"{copies[group]:,} of the strings must have {' and '.join(described)}, "
            f"but the text has only {stock[group]:,} such"
        )
    return of_rows, of_places


def _windows(each: Counting, low: Any, high: Any, counts: np.ndarray, num_strings: int) -> Int[np.ndarray, " both"]:
    """The range, counted from 1, that each string of the text is in, or 0; and then that which each place asks for."""
    low, high = np.broadcast_arrays(np.atleast_1d(low), high)
    _, firsts, of_places = np.unique(_keys(len(low), [low, high]), return_index=True, return_inverse=True)
    low, high = low[firsts], high[firsts]
    if np.any(low[1:] <= high[:-1]):
        raise ValueError(f"{each}: select needs the ranges of any two strings to be the same, or else not to overlap")
    of_rows = low.searchsorted(counts, "right")
    of_rows *= counts <= np.append(-1, high)[of_rows]
    return compact(np.append(of_rows, np.broadcast_to(of_places + 1, num_strings)))


def _keys(size: int, columns: Iterable[np.ndarray]) -> Int[np.ndarray, " size"]:
    """A number for each row of some columns, that sorts and compares as the rows do."""
    keys, bound = np.zeros(size, np.int64), 1
    for column in columns:
        if (radix := int(column.max(initial=0)) + 1) > 1 << 31:
            column, radix = _ranks(column)
        if bound * radix >= 1 << 63:
            keys, bound = _ranks(keys)
        keys *= radix
        keys += column
        bound *= radix
    return _ranks(keys)[0] if bound > 1 << 16 else keys


def _ranks(values: Int[np.ndarray, " n"]) -> tuple[Int[np.ndarray, " n"], int]:
    distinct = np.unique(values)
    return distinct.searchsorted(values), len(distinct)


def _ends(condition: Counting, num_strings: int) -> tuple[Any, Any]:
    """Checked. They are arrays for an `Each` with a count for each string."""

    def checked(end: Any) -> Any:
        if not is_concrete(end):
            raise ValueError("select runs on the host, so its counts cannot be traced; call it outside jit and vmap")
        if isinstance(end, int):
            return static_count(end, "a count", limit=MAX_TOTAL)
        counts = np.asarray(end)
        if counts.dtype.kind not in "iu" or (counts.ndim and not isinstance(condition, Each)):
            raise ValueError(f"a count of {type(condition).__name__} must be one whole number, not {end!r:.60}")
        if counts.shape not in ((), (num_strings,)):
            found = " x ".join(map(str, counts.shape))
            raise ValueError(f"{condition} needs one count for each of the {num_strings:,} strings, but has {found}")
        for extreme in (counts.min(initial=0), counts.max(initial=0)):
            static_count(int(extreme), "a count", limit=MAX_TOTAL)
        return counts.astype(np.int64)

    low, high = (MAX_TOTAL if end is None else checked(end) for end in condition.ends())
    if np.any(low > high):
        raise InfeasibleError(f"{condition} is impossible: at_least is above at_most")
    return low, high


def _described(each: Counting, low: Any, high: Any, place: Any) -> str:
    low, high = (end[place] if np.ndim(end) else end for end in (low, high))
    amount = f"{low:,}" if low == high else f"at least {low:,}" if high == MAX_TOTAL else f"{low:,} to {high:,}"
    return f"{amount} symbols" if isinstance(each.event, AnySymbol) else f"{amount} of {each.event}"
