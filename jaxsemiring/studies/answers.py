"""What a study was run to find out: the effect of the count, and the count that is needed."""

import math
import numbers
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from jaxsemiring.studies.analysis import by_machine, require_one_study

_RESAMPLES = 2000
_Curves = Float[np.ndarray, "curves counts"]


def effects(results: pd.DataFrame, metric: str = "kl") -> pd.DataFrame:
    """How much each count changes a metric, beside the smallest count on the same machine.

    Machines differ far more than counts do, so the comparison is made within each. Repeats are averaged first.

    Args:
        results: A study's rows, as from `load` or `run`.
        metric: A numeric column, such as "kl", "divergence" or "log_ratio".

    Returns:
        The columns `arm`, `learner`, `count`, `effect`, `low`, `high` and `machines`. An effect is the mean over
        machines of the metric at that count less that at the smallest count for which the arm and learner have
        results. It is negative where more occurrences help. `low` and `high` are its 95% Student interval, or NaN with
        one machine. `machines` counts those with a result at both counts. If one of their values is infinite, the
        effect is infinite or NaN, and has no interval. The ancestral arm sets no count, and is left out.

    Raises:
        ValueError: There is no such metric, or the rows are of several studies.

    >>> cells = {"arm": "causal", "learner": "lstm", "status": "ok", "machine": list("aabbcc"), "count": [0, 8] * 3}
    >>> effects(pd.DataFrame(cells | {"kl": [9.0, 7.1, 30.0, 28.0, 5.0, 2.9]})).round(2)
          arm learner  count  effect   low  high  machines
    0  causal    lstm      0     0.0  0.00  0.00         3
    1  causal    lstm      8    -2.0 -2.25 -1.75         3
    """
    rows = []
    for series, table in machines_by_counts(results, metric):
        smallest = table.iloc[:, 0]
        for count, values in table.items():
            changes = (values - smallest)[values.notna() & smallest.notna()]
            rows.append((*series, int(count), *mean_and_interval(changes), len(changes)))
    return pd.DataFrame(rows, columns=["arm", "learner", "count", "effect", "low", "high", "machines"])


def count_needed(results: pd.DataFrame, below: float, metric: str = "divergence") -> pd.DataFrame:
    """The count at which the mean of a metric over machines first falls to `below`.

    A curve that never rises is fitted to the means by least squares (isotonic regression), and interpolated in
    log(1 + count). Repeats are averaged first. Only machines with a value at every count are used, since otherwise
    a hard machine that drops out would look like an effect.

    Args:
        results: A study's rows, as from `load` or `run`.
        below: The level to reach, in the metric's units.
        metric: A numeric column, such as "divergence" or "kl".

    Returns:
        The columns `arm`, `learner`, `count`, `low`, `high` and `machines`. The count is inf if no tested count reaches
        the level, the smallest tested one if that does, and NaN if no machine has all counts. `low` and `high` are a
        95% interval from a seeded bootstrap over machines, or NaN with one machine.

    Raises:
        ValueError: There is no such metric, `below` is not a finite number, or the rows are of several studies.

    >>> cells = {"arm": "causal", "learner": "lstm", "status": "ok", "machine": list("aabb"), "count": [0, 99] * 2}
    >>> count_needed(pd.DataFrame(cells | {"divergence": [3.0, 1.0, 3.0, 1.0]}), below=2.0).round(1)
          arm learner  count  low  high  machines
    0  causal    lstm    9.0  9.0   9.0         2
    """
    require_level(below)
    tables = {series: table.dropna() for series, table in machines_by_counts(results, metric)}
    rows = [(*series, *needed(table, below), len(table)) for series, table in tables.items()]
    return pd.DataFrame(rows, columns=["arm", "learner", "count", "low", "high", "machines"])


def require_level(below: float) -> None:
    if not isinstance(below, numbers.Real) or not math.isfinite(below):
        raise ValueError(f"below must be one finite number, the level to reach, not {below!r:.40}")


def machines_by_counts(results: pd.DataFrame, metric: str) -> Iterator[tuple[tuple[str, str], pd.DataFrame]]:
    """For each arm that sets the count and each learner, the metric by machine and count. What is missing is NaN."""
    numeric = [name for name in results.select_dtypes("number") if name not in ("machine", "count", "repeat")]
    if metric not in numeric and len(results):
        raise ValueError(f"{metric!r:.40} is not a metric of these results, which have {', '.join(numeric)}")
    require_one_study(results)
    means = by_machine(results[results.arm != "ancestral"], [metric])
    for series, part in means.groupby(["arm", "learner"], sort=False):
        table = part.pivot(index="machine", columns="count", values=metric).dropna(axis=1, how="all")
        if not table.empty:
            yield series, table


def mean_and_interval(values: pd.Series) -> tuple[float, float, float]:
    """The mean, and the ends of its 95% Student interval. A value that is not finite is never skipped."""
    if not np.isfinite(values).all():
        return sum(values.tolist()), math.nan, math.nan  # Python's floats give inf - inf without a warning.
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return values.mean(), values.mean() - half, values.mean() + half


def needed(table: pd.DataFrame, below: float) -> tuple[float, float, float]:
    """The count needed and the ends of its interval, from a full table of machines by counts."""
    counts, values, machines = table.columns.to_numpy(float), table.to_numpy(float), len(table)
    if table.empty:
        return math.nan, math.nan, math.nan
    (estimate,) = _crossings(counts, values.mean(0)[None], below)
    if machines == 1:
        return estimate, math.nan, math.nan
    resamples = np.random.default_rng(0).integers(machines, size=(_RESAMPLES, machines))
    means = np.column_stack([column[resamples].mean(1) for column in values.T])
    crossings = _crossings(counts, means, below)
    # With few machines the plain percentiles are too narrow, as a normal interval is beside Student's. So go out by as
    # much as that one does: the expanded percentile interval of Hesterberg (2015).
    tail = stats.norm.cdf(stats.t.ppf(0.025, machines - 1) * math.sqrt(machines / (machines - 1)))
    low, high = np.quantile(crossings, [tail, 1 - tail], method="inverted_cdf")  # It does no arithmetic on inf.
    return estimate, low, high


def _crossings(counts: Float[np.ndarray, " counts"], means: _Curves, below: float) -> Float[np.ndarray, " curves"]:
    """Where the fit to each curve first reaches the level."""
    fitted, curves = _never_rising(means), np.arange(len(means))
    reached = np.argmax(fitted <= below, 1)
    before = np.maximum(reached - 1, 0)
    high, low = fitted[curves, before], fitted[curves, reached]
    with np.errstate(divide="ignore", invalid="ignore"):
        share_left = np.where(reached > 0, (below - low) / (high - low), 0)  # It is 0 after an infinite mean, too.
    places = np.log1p(counts)
    between = np.expm1(places[reached] - share_left * (places[reached] - places[before]))
    return np.where(low > below, np.inf, np.where(share_left == 0, counts[reached], between))


def _never_rising(means: _Curves) -> _Curves:
    """Isotonic regression of all curves at once, by the min-max formula (Robertson, Wright and Dykstra, 1988).

    The fit at a point is the least, over the starts of runs that hold it, of the greatest mean of such a run.
    """
    fitted = np.full_like(means, np.inf)
    for start in range(means.shape[1]):
        run_means = np.cumsum(means[:, start:], 1) / np.arange(1, means.shape[1] - start + 1)
        greatest = np.maximum.accumulate(run_means[:, ::-1], 1)[:, ::-1]
        fitted[:, start:] = np.minimum(fitted[:, start:], greatest)
    return fitted
