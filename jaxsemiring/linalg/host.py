"""Solving large systems on the host, in plain floats and from a warm start. Eager calls try this first.

It rests on the certificate of `sparse`: if u > 0 has slack s = u - A u > 0, an x with residual r is within
max(|r| / s) u of the solution. Whatever it cannot prove soon, such as a sum that diverges or that plain floats cannot
hold, raises `Unproven`, and is left to the solvers in logarithms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics.host import stable_order

Vector = Float[np.ndarray, " states"]
Product = Callable[[Vector], Vector]

_EPS = 2.0**-52
_RANGE = 345  # Two numbers with logarithms within this have a normal float64 as their product. So zero means zero.
_AIM = 1e-13  # The proven relative error at which iteration stops, unless rounding stops it sooner.
_TOLERANCE = 1e-10
_MOST_SWEEPS, _MOST_ROUNDS, _MOST_ITERATIONS = 256, 8, 100


class Unproven(Exception):
    pass


def plain(logs: Float[np.ndarray, " n"], top: float = 0.0) -> Float[np.ndarray, " n"]:
    """e^(logs - top)."""
    logs = logs - top
    if not np.min(logs, where=logs != -np.inf, initial=0) > -_RANGE or not np.max(logs, initial=0) < _RANGE:
        raise Unproven
    return np.exp(logs, out=logs)


class Layout:
    """The arcs of a graph in compressed rows, for any weights.

    The states of rank 0, which come first, are iterated. Each other one leads only to states of lower rank, so its sum
    follows from theirs in one pass.
    """

    def __init__(self, graph: Graph, ranks: Int[np.ndarray, " states"]) -> None:
        self.states = stable_order(ranks, int(ranks.max()) + 1)
        self.places = np.empty_like(self.states)
        self.places[self.states] = np.arange(len(ranks))
        self.bounds = np.unique(np.append(0, np.bincount(ranks).cumsum())).tolist()

        rows = np.where(graph.weights == -np.inf, len(ranks), self.places[graph.source])
        self.starts = np.append(0, np.bincount(rows, minlength=len(ranks))[: len(ranks)].cumsum()).astype(np.int32)
        self.arcs = stable_order(rows, len(ranks) + 1)[: self.starts[-1]]
        self.columns = self.places[graph.target[self.arcs]]

    def layers(self, weights: Float[np.ndarray, " arcs"]) -> list[tuple[slice, Any]]:
        """The rows of each rank."""
        from scipy.sparse import csr_array

        layers = []
        for low, high in zip(self.bounds, self.bounds[1:], strict=False):
            starts = self.starts[low : high + 1]
            own = slice(starts[0], starts[-1])
            arrays = weights[self.arcs[own]], self.columns[own], starts - starts[0]
            layers.append((slice(low, high), csr_array(arrays, (high - low, len(self.states)))))
        return layers


class _Bound(NamedTuple):
    upper: Vector
    slack: Vector


class _Solved(NamedTuple):
    v: Vector
    x: Vector
    bound: _Bound


class HostSystem:
    """x = v + A x, for one v after another."""

    def __init__(self, layout: Layout, weights: Float[np.ndarray, " arcs"], estimate: Product | None = None) -> None:
        """`estimate` is a quicker product on the iterated states. It may cancel, since no proof rests on it."""
        self._layout, ((self._iterated, self._rows), *self._layers) = layout, layout.layers(weights)
        self._estimate = estimate or self._times
        self._last: _Solved | None = None

    def solve(self, v: Vector) -> Vector:
        """log A* e^v. The last solution is the first guess, so solutions that are nearly its multiples cost little."""
        return self._through(self._solution, v)

    def bound(self, v: Vector) -> Vector:
        """An upper bound on that, which is too large by about the mean length of a path."""

        def doubled_upper(own: Vector) -> Vector:
            return 2 * self._bound(self._partial_sum(own)).upper  # Its slack is at least v.

        return self._through(doubled_upper, v)

    def _through(self, solver: Product, logs: Vector) -> Vector:
        if (top := logs.max()) == -np.inf:
            return logs
        with np.errstate(all="ignore"):  # No certificate holds for an overflow or a NaN.
            v = plain(logs, top)[self._layout.states]
            own = v[self._iterated] + self._rows @ self._completed(0, v)
            found = np.log(self._completed(solver(own), v))[self._layout.places]
        if not np.min(found, where=found != -np.inf, initial=0) > -_RANGE or not found.max() < _RANGE:
            raise Unproven
        return found + top

    def _completed(self, x: Any, v: Vector | None = None) -> Vector:
        """The sums of all states, from those of the iterated ones."""
        whole = np.zeros(len(self._layout.states)) if v is None else v.copy()
        whole[self._iterated] = x
        for rows, matrix in self._layers:
            whole[rows] += matrix @ whole
        return whole

    def _times(self, x: Vector) -> Vector:
        return self._rows @ self._completed(x)

    def _solution(self, v: Vector) -> Vector:
        last, bound = self._last, None
        if last is not None and np.array_equal(v > 0, last.v > 0):  # Then the same states have a sum.
            x, bound = last.x * (v.sum() / last.v.sum()), last.bound
        else:
            x = self._partial_sum(v)
        is_active, earlier = x > 0, np.inf
        for _ in range(_MOST_ROUNDS):
            residual = v + self._times(x) - x
            if np.any(residual[~is_active]):
                raise Unproven
            worst = np.max(np.abs(residual) / x, where=is_active, initial=0)
            if worst < _TOLERANCE / 100:  # Only then is a bound worth finding.
                error = np.inf if bound is None else _error(x, residual, bound)
                if error > _AIM and (bound is None or _spread(x, bound.slack) > 4):
                    error = _error(x, residual, bound := self._bound(x))
                # Rounding has stopped it, if there is nothing but rounding left or a round has gained nothing.
                if error < _AIM or (error < _TOLERANCE and (worst < 32 * _EPS or worst > earlier / 2)):
                    assert bound is not None
                    self._last = _Solved(v, x, bound)
                    return x
            x, earlier = self._improved(x, residual, max(8 * _EPS / worst, 1e-15) if worst else 1), worst
        raise Unproven

    def _partial_sum(self, v: Vector) -> Vector:
        """One that is zero only where the solution is, and has roughly its scale."""
        x = v
        for _ in range(_MOST_SWEEPS):
            x, last = v + self._times(x), x
            if np.all(x <= 2 * last):
                return x
        raise Unproven

    def _bound(self, x: Vector) -> _Bound:
        """Aims at upper = x + A upper, until the slack is at least half of x."""
        upper = x
        for _ in range(_MOST_ROUNDS):
            slack = upper - self._times(upper)
            # The slack must also stand clear of the rounding in its own subtraction.
            if np.all(slack >= np.maximum(x / 2, 1024 * _EPS * upper)):
                return _Bound(upper, slack)
            worst = np.max(np.abs(x - slack) / x, where=x > 0, initial=1)
            upper = np.maximum(self._improved(x, x - slack, 0.01 / worst) - x + upper, x)
        raise Unproven

    def _improved(self, x: Vector, residual: Vector, gain: float) -> Vector:
        """x plus an estimate of A* residual, found in units of x so that small sums count as much as large ones."""
        per_unit = np.divide(1, x, where=x > 0, out=np.zeros_like(x))
        size = np.max(np.abs(relative := residual * per_unit), initial=1e-300)
        change = _bicgstab(lambda y: y - self._estimate(y * x) * per_unit, relative / size, gain)
        return x + x * np.fmax(change * size, 2**-10 - 1)


def _bicgstab(times: Product, residual: Vector, gain: float) -> Vector:
    """The y that has nearly this product (van der Vorst 1992), with a residual that is `gain` times as large."""

    def dot(a: Vector, b: Vector) -> float:
        return np.einsum("i,i", a, b)  # BLAS, which SciPy's solver calls, would spin on every core and stall busy ones.

    shadow = direction = residual
    y, overlap = np.zeros_like(residual), dot(residual, residual)
    goal = gain**2 * overlap
    for _ in range(_MOST_ITERATIONS):
        if not np.isfinite(step := overlap / dot(shadow, image := times(direction))):
            break
        y, residual = y + step * direction, residual - step * image
        if not dot(residual, residual) > goal:
            break
        weight = dot(turned := times(residual), residual) / dot(turned, turned)
        y, residual = y + weight * residual, residual - weight * turned
        overlap, earlier = dot(shadow, residual), overlap
        if not dot(residual, residual) > goal:
            break
        direction = residual + overlap / earlier * step / weight * (direction - weight * image)
    return y


def _error(x: Vector, residual: Vector, bound: _Bound) -> float:
    """The proven relative error. The residual is itself rounded, so it counts as at least that."""
    worst = np.max((np.abs(residual) + _EPS * x) / bound.slack, where=x > 0, initial=0)
    return worst * np.max(bound.upper / x, where=x > 0, initial=0)


def _spread(x: Vector, y: Vector) -> float:
    """How far two vectors are from being multiples of each other."""
    ratios = x[x > 0] / y[x > 0]
    return ratios.max() / ratios.min()
