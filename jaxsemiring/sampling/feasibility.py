"""Explaining a total that no corpus has."""

import numpy as np
from jaxtyping import Bool

from jaxsemiring.automata.distribution import Distribution
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.numerics.staging import bucket
from jaxsemiring.sampling.constraints import Target, Total
from jaxsemiring.sampling.table import count_table


def infeasible(solved: Distribution, num_strings: int, given: Total, target: Target) -> InfeasibleError:
    """The error for an impossible total, with the nearest possible ones."""
    message = f"no corpus of {num_strings:,} string{'s' * (num_strings != 1)} has {given}"
    if not np.any(np.asarray(target.mask)):
        return InfeasibleError(f"{message}: the event matches no arc, so the only feasible total is 0")
    # A path with more occurrences than there are states has a cycle to drop. So no gap between counts is wider.
    reach = target.bound + min(len(solved.final.tail), int(np.sum(np.asarray(target.mask))))
    counts = np.asarray(count_table(solved, Target(target.mask, reach, reach)).law.mantissa)[: reach + 1] != 0
    fewest = int(np.argmax(counts))
    totals = np.flatnonzero(_sums(counts[fewest:], num_strings)) + fewest * num_strings
    below, above = totals[totals < target.bound][-1:], totals[totals > target.bound][:1]
    if below.size and above.size:
        return InfeasibleError(f"{message}: the nearest feasible totals are {below[0]} and {above[0]}")
    nearest, end = (below[0], "largest") if below.size else (above[0], "smallest")
    return InfeasibleError(f"{message}: the nearest feasible total is {nearest}, which is the {end}")


def _sums(possible: Bool[np.ndarray, " counts"], terms: int) -> Bool[np.ndarray, " counts"]:
    """Which numbers are sums of so many possible ones."""
    if terms == 0:
        return np.arange(len(possible)) == 0
    half = _sums(possible, terms // 2)
    for factor in (half, possible)[: 1 + terms % 2]:
        length = bucket(2 * len(possible), 2)
        half = np.fft.irfft(np.fft.rfft(half, length) * np.fft.rfft(factor, length))[: len(possible)] > 0.5
    return half
