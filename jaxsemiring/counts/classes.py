"""How many strings are in each class, given their totals. The work does not depend on how large the totals are.

A *class* holds the strings of one group that add the same to each total. Before the condition, a group's class sizes
are multinomial, which is to say independent Poisson counts given their sum. Each trial draws all but a few *free*
sizes, solves the conditions for those, and is accepted with their probability over the largest that it could be. This
is the probabilistic divide-and-conquer of Arratia and DeSalvo (2016). It is exact under any tilt, and quick under one
that makes the totals typical.

A range is one more unknown, its *slack*: how far the total is from the end that the tilt favours least.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

MAX_TRIALS = 1 << 22

_MOST_AT_ONCE = 1 << 21  # Sizes, over all the trials that are made side by side.


class _Free(NamedTuple):
    """The unknowns that are solved for. A group that has one gives up its first class too, to keep its sum."""

    group: Int[np.ndarray, " free_classes"]
    column: Int[np.ndarray, " free_classes"]
    is_slack: Bool[np.ndarray, " totals"]
    steps: Int[np.ndarray, "unknowns totals"]
    """What one more of each adds to the totals: the classes, and then the slacks."""


@dataclasses.dataclass(frozen=True)
class Classes:
    """The classes of each group, the likeliest first, and the totals that they must meet."""

    copies: Int[np.ndarray, " groups"]
    """The strings in each group."""
    log_probs: Float[np.ndarray, "groups columns"]
    """Under the tilt, which has multiplied each by e^(slopes . counts)."""
    counts: Int[np.ndarray, "groups columns totals"]
    slopes: Float[np.ndarray, " totals"]
    low: Int[np.ndarray, " totals"]
    high: Int[np.ndarray, " totals"]

    @classmethod
    def of(cls, copies: np.ndarray, laws: Float[np.ndarray, " groups *counts"], *conditions: np.ndarray) -> "Classes":
        """From each group's tilted log-law, and then the slopes and the two ends of the totals."""
        flat = laws.reshape(len(laws), -1)
        # Rounded, so that the last digits of two equal probabilities cannot decide their order.
        order = np.argsort(-flat.round(6), 1, stable=True)[:, : np.count_nonzero(flat > -np.inf, 1).max()]
        counts = np.stack(np.unravel_index(order, laws.shape[1:]), -1)
        return cls(copies.astype(np.int64), np.take_along_axis(flat, order, 1), counts, *conditions)

    def sizes(self, random: np.random.Generator, trials: int = MAX_TRIALS) -> Int[np.ndarray, "groups columns"] | None:
        """An exact draw, or None if so many trials have all failed."""
        likely = np.count_nonzero(np.any(self._log_means > np.log(1e-3), 0)) * len(self.copies)
        together = int(np.clip(_MOST_AT_ONCE // max(likely, 1), 16, 1024))
        draws = (self._first_accepted(random, together) for _ in range(max(trials // together, 1)))
        return next((sizes for sizes in draws if sizes is not None), None)

    def _first_accepted(self, random: np.random.Generator, trials: int) -> np.ndarray | None:
        free, (chances, log_drawn) = self._free, self._chances
        pivots = np.unique(free.group)
        drawn = np.tile(self.copies, (trials, 1))
        drawn[:, pivots] = random.poisson(np.exp(log_drawn[pivots]), (trials, len(pivots)))

        missing = self._aim - self._signs * np.where(free.is_slack, 0, self._slacks(random, trials))
        columns, left = [], drawn
        while left.any():  # A multinomial, as one binomial after another.
            sizes = random.binomial(left, chances[:, len(columns)])
            missing, left = missing - sizes @ self._steps[:, len(columns)], left - sizes
            columns.append(sizes)

        unknowns = np.rint(missing @ np.linalg.pinv(free.steps)).astype(np.int64)
        solved, slacks = np.split(unknowns, [len(free.group)], 1)
        firsts = (self.copies - drawn)[:, pivots] - solved @ (free.group[:, None] == pivots[None])
        places = np.append(free.group, pivots), np.append(free.column, 0 * pivots)
        solved = np.hstack([solved, firsts])

        is_whole = np.all(unknowns @ free.steps == missing, 1)
        is_in_range = np.all(solved >= 0, 1) & np.all((slacks >= 0) & (slacks <= self._widths[free.is_slack]), 1)
        log_ratios = _log_poisson_ratios(np.maximum(solved, 0), self._log_means[places]).sum(1)
        log_ratios -= slacks @ np.abs(self.slopes[free.is_slack])
        for trial in np.flatnonzero(is_whole & is_in_range & (-random.standard_exponential(trials) < log_ratios))[:1]:
            result = np.zeros(self.log_probs.shape, np.int64)
            for column, sizes in enumerate(columns):
                result[:, column] = sizes[trial]
            result[places] = solved[trial]
            return result
        return None

    def _slacks(self, random: np.random.Generator, trials: int) -> Int[np.ndarray, "trials totals"]:
        """Geometric within each range, which undoes the tilt. They are drawn by inversion."""
        inverse = -np.log1p(random.random((trials, len(self.low))) * np.expm1(-self._rates * (self._widths + 1)))
        return np.minimum(inverse / self._rates, self._widths).astype(np.int64)

    @functools.cached_property
    def _free(self) -> _Free:
        """Independent unknowns, the most widely spread first. A trial succeeds in proportion to their spreads."""
        totals, (groups, columns) = len(self.low), np.nonzero(self.log_probs > -np.inf)
        spreads = np.sqrt(1 + 2 * np.pi * np.exp(self._log_means[groups, columns]))
        slack_spreads = np.expm1(-self._rates * (self._widths + 1)) / np.expm1(-self._rates)
        steps = np.vstack([self._steps[groups, columns], np.diag(self._signs * (self._widths > 0))])
        order = np.argsort(-np.log(np.append(spreads, slack_spreads)).round(6), stable=True)

        chosen, rest = [], steps[order]
        while rest.any():
            place = int(np.argmax(rest.any(1)))
            chosen.append(order[place])
            axis = np.argmax(rest[place] != 0)
            rest = rest * rest[place, axis] - np.outer(rest[:, axis], rest[place])  # Elimination in whole numbers.
            rest //= np.maximum(np.gcd.reduce(rest, 1, keepdims=True), 1)
        picked = np.sort(np.array(chosen, int))
        own = picked[picked < len(groups)]
        return _Free(groups[own], columns[own], np.isin(len(groups) + np.arange(totals), picked), steps[picked])

    @functools.cached_property
    def _chances(self) -> tuple[Float[np.ndarray, "groups columns"], Float[np.ndarray, " groups"]]:
        """Each drawn class's share of those from it on, and the logarithm of the mean size of them all."""
        logs, free = self._log_means.copy(), self._free
        logs[free.group, free.column] = logs[free.group, 0] = -np.inf
        onwards = np.logaddexp.accumulate(logs[:, ::-1], 1)[:, ::-1]
        return np.exp(logs - np.where(logs == -np.inf, 0, onwards)), onwards[:, 0]

    @functools.cached_property
    def _log_means(self) -> Float[np.ndarray, "groups columns"]:
        return np.log(self.copies)[:, None] + self.log_probs

    @functools.cached_property
    def _steps(self) -> Int[np.ndarray, "groups columns totals"]:
        """What a string adds by being in a class, and not in its group's first."""
        return np.where(self.log_probs[..., None] > -np.inf, self.counts - self.counts[:, :1], 0)

    @property
    def _aim(self) -> Int[np.ndarray, " totals"]:
        """What the steps and the slacks must add up to."""
        return np.where(self.slopes > 0, self.low, self.high) - self.copies @ self.counts[:, 0]

    @property
    def _signs(self) -> Int[np.ndarray, " totals"]:
        return np.where(self.slopes > 0, -1, 1)

    @property
    def _widths(self) -> Int[np.ndarray, " totals"]:
        return self.high - self.low

    @property
    def _rates(self) -> Float[np.ndarray, " totals"]:
        return np.maximum(np.abs(self.slopes), 1e-100)  # The formulas for a level slope are limits.

    def obstacle(self) -> str | None:
        """Why no sizes can meet the totals, if their bounds or their divisibility show it."""
        base = self.copies @ self.counts[:, 0]
        least, most = (base + self.copies @ extreme(self._steps, 1) for extreme in (np.min, np.max))
        for total in np.flatnonzero((self.high < least) | (self.low > most) | (self.low > self.high)):
            if self.high[total] < least[total]:
                return f"the smallest feasible total is {least[total]:,}, not {self.high[total]:,}"
            return f"no total from {self.low[total]:,} to {self.high[total]:,} is feasible"
        # If the totals lie outside the classes' hull, the search for slopes has run off in a direction that shows it.
        direction = self.slopes / max(np.abs(self.slopes).max(), 1e-100)
        if self.copies @ (self._steps @ direction).max(1) < self._aim @ direction - 1e-3:
            return "each total is in range by itself, but the strings that would meet one rule out another"
        steps = np.vstack([self._steps.reshape(-1, len(base)), np.diag(self._widths > 0)])
        if divisor := _divisor_missed(steps, self._aim):
            return f"the feasible totals come in steps of {divisor}" if divisor > 1 else "the totals fix each other"
        return None


def _log_poisson_ratios(sizes: Int[np.ndarray, "trials n"], log_means: Float[np.ndarray, " n"]) -> np.ndarray:
    """The logarithm of each size's probability over that of the likeliest size."""
    from scipy.special import gammaln

    modes = np.floor(np.exp(log_means))
    return (sizes - modes) * log_means - (gammaln(sizes + 1) - gammaln(modes + 1))


def _divisor_missed(steps: Int[np.ndarray, "steps totals"], aim: Int[np.ndarray, " totals"]) -> int:
    """0 if whole multiples of the steps add up to the aim. Otherwise the step that misses it, or 1 if there is none."""
    for axis in range(len(aim)):
        while np.count_nonzero(steps[:, axis]) > 1:  # Euclid's algorithm, on all rows at once.
            place = np.argmin(np.where(steps[:, axis] == 0, np.inf, np.abs(steps[:, axis])))
            multiples = steps[:, axis] // steps[place, axis] * (np.arange(len(steps)) != place)
            steps = steps - np.outer(multiples, steps[place])
        step, steps = steps[steps[:, axis] != 0].sum(0), steps[steps[:, axis] == 0]
        if step[axis]:
            aim = aim - aim[axis] // step[axis] * step
        if aim[axis]:
            return max(abs(int(step[axis])), 1)
    return 0
