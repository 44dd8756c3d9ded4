"""Solving without anything of size states x states: by iteration, with a proof of the error or of divergence.

A small step proves nothing, so each answer rests on a certificate.

- If u > 0 has slack s = u - A u > 0, the sum converges, and an x with residual r is within max(|r| / s) u of it.
- If u >= 0 is not zero and A u >= u, the sum diverges wherever u is positive.

A state with neither, once the budget of work is spent, is NaN.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import gmres
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.linalg.graph import Graph, reaching, sweep_budget
from jaxsemiring.linalg.system import System, in_units_of, is_resolved, tolerance, without_loops
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import only_if
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.wide import WideReal

_ROUND = 16  # Sweeps over the arcs between two looks for a certificate.
_KRYLOV_STEPS = 20


class _Bounds(NamedTuple):
    lower: Wide
    """A partial sum, infinite where the sum is proven to be."""
    upper: Fine
    slack: Float[Array, " states"]
    """upper - A upper, in units of upper's exponents."""
    probe: Wide
    """A vector that turns towards the dominant eigenvector."""
    settled: Bool[Array, " states"]
    sweeps: Int[Array, ""]


class _Estimate(NamedTuple):
    x: Fine
    residual: Float[Array, " states"]
    errors: Float[Array, " states"]
    """Proven, and relative to x."""
    sweeps: Int[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseSystem(System):
    """Costs O(arcs) memory, and O(arcs) time for each sweep. It needs at least as many as the graph's diameter."""

    @classmethod
    def prepare(cls, graph: Graph, size: int) -> "SparseSystem":
        return cls(*without_loops(graph, size))

    def approximate_loopless(self, v: Wide, transpose: bool) -> Wide:
        system = SparseSystem(self.graph.reversed(), self.loops) if transpose else self

        def solve_part(sign: Array) -> Wide:
            part = wide.masked(sign * v.mantissa > 0, Wide(sign * v.mantissa, v.exponent))
            x = only_if(part.mantissa.any(), lambda: system.solve_loopless(fine.from_wide(part)).wide, part)
            return wide.masked(~x.is_infinite, Wide(sign * x.mantissa, x.exponent))

        return wide.total(lax.map(solve_part, jnp.array([1, -1], v.mantissa.dtype)), 0)

    def solve_loopless(self, v: Fine) -> Fine:
        budget, eps = sweep_budget(self.graph), jnp.finfo(v.tail.dtype).eps
        bounds = self._bounded(v.wide, budget)
        unproven = reaching(self.graph._replace(weights=self.graph.weights.mantissa != 0), ~bounds.settled)
        active = jnp.isfinite(bounds.lower.exponent) & ~unproven
        v, lower, upper = fine.masked(active, v), wide.masked(active, bounds.lower), bounds.upper

        def estimate(x: Fine, sweeps: Array) -> _Estimate:
            residual, ratio = self.residual(v, x), wide.rescaling(upper.exponent, x.exponent)
            worst = jnp.max((jnp.abs(residual) + eps**2) / (bounds.slack * ratio), where=active, initial=0)
            errors = jnp.where(active, worst * upper.mantissa * ratio / x.mantissa, 0)
            return _Estimate(x, residual, errors, sweeps)

        def improve(last: _Estimate) -> _Estimate:
            return estimate(self._improved(last.x, last.residual, lower), last.sweeps + _ROUND)

        def improving(last: _Estimate) -> Array:
            error = last.errors.max()
            as_good_as_it_gets = (error < tolerance(eps.dtype)) & (jnp.abs(last.residual).max() < 1024 * eps**2)
            return (error > eps / 4) & ~as_good_as_it_gets & (last.sweeps < 2 * budget)

        first = estimate(fine.from_wide(lower), bounds.sweeps)
        last, infinite = lax.while_loop(improving, improve, first), bounds.lower.is_infinite
        failed = (unproven | ~(last.errors < tolerance(eps.dtype))) & ~infinite
        return jax.tree.map(lambda part: jnp.where(failed, jnp.nan, part), fine.infinite_where(infinite, last.x))

    def _bounded(self, v: Wide, budget: int) -> _Bounds:
        """Raise a lower bound until each state is zero, is infinite, or has slack under an upper bound."""

        def advance(last: _Bounds) -> _Bounds:
            lower, spreading, growing, sweeps = self._swept(v, last.lower)
            active = jnp.isfinite(lower.exponent)
            floor = wide.masked(active, lower)

            def bound() -> tuple[Fine, Array]:  # Aims at upper = floor + A upper.
                upper = _at_least(floor, fine.masked(active, last.upper))
                upper = self._improved(upper, self.residual(fine.from_wide(floor), upper), floor)
                return upper, wide.in_units(floor, upper.exponent) - self.residual(fine.from_wide(floor), upper)

            upper, slack = only_if(~growing, bound, (last.upper, jnp.zeros_like(last.slack)))
            settled = ~spreading & (~active | (slack > wide.in_units(floor, upper.exponent) / 2))
            probe = wide.masked(active, elements.where(last.probe.mantissa == 0, floor, last.probe))
            in_doubt = ~spreading.any() & ~settled.all() & (last.sweeps > _ROUND)
            probe, diverges = only_if(
                in_doubt, lambda: self._diverging(probe), (wide.masked(False, probe), jnp.zeros_like(active))
            )
            lower = fine.infinite_where(diverges, fine.from_wide(lower)).wide
            sweeps += _ROUND * (~growing).astype(jnp.int32) + 2 * _ROUND * in_doubt.astype(jnp.int32)
            return _Bounds(lower, upper, slack, probe, settled & ~diverges, last.sweeps + sweeps)

        start = _Bounds(
            v, fine.from_wide(v), jnp.zeros_like(v.mantissa), wide.masked(False, v), v.mantissa < 0, jnp.int32(0)
        )
        return lax.while_loop(lambda bounds: ~bounds.settled.all() & (bounds.sweeps < budget), advance, start)

    def _swept(self, v: Wide, lower: Wide) -> tuple[Wide, Array, Array, Array]:
        """x = v + A x until x has roughly its scale, or for one round.

        Also returns the states that have just become nonzero or infinite, whether x still grows fast, and the sweeps.
        """

        def sweep(state: tuple[Wide, Array, Array, Array]) -> tuple[Wide, Array, Array, Array]:
            old = state[0]
            new = elements.where(old.is_infinite, old, wide.add(v, self._times(old)))
            spreading = ((new.mantissa == 0) != (old.mantissa == 0)) | (new.is_infinite != old.is_infinite)
            growing = jnp.any(spreading | (~new.is_infinite & (wide.in_units(old, new.exponent) < 0.75 * new.mantissa)))
            return new, spreading, growing, state[3] + 1

        start = lower, jnp.zeros(v.mantissa.shape, bool), jnp.bool(True), jnp.int32(0)
        return lax.while_loop(lambda state: state[2] & (state[3] < _ROUND), sweep, start)

    def _improved(self, x: Fine, residual: Array, lower: Wide) -> Fine:
        """x plus an estimate of A* residual, found in plain floats in units of x.

        Plain steps carry a correction along paths, and GMRES removes the few slow modes that they leave.
        """
        (source, target, _), scaled = self.graph, in_units_of(self.graph, x.exponent)

        def times(y: Array) -> Array:
            return jax.ops.segment_sum(scaled * y[target], source, len(y))

        # The step is exact enough at a fraction of the residual, which is scaled to 1 for the sake of GMRES.
        size = jnp.maximum(jnp.linalg.norm(residual), jnp.finfo(residual.dtype).tiny)
        enough = tolerance(residual.dtype)
        found, left, _ = lax.while_loop(
            lambda state: (jnp.linalg.norm(state[1]) > enough) & (state[2] < _ROUND),
            lambda state: (state[0] + state[1], times(state[1]), state[2] + 1),
            (jnp.zeros_like(residual), residual / size, 0),
        )
        options = {"restart": _KRYLOV_STEPS, "maxiter": 1, "solve_method": "incremental"}
        rest, _ = gmres(lambda y: y - times(y), left, tol=0, atol=enough, **options)
        change = size * (found + jnp.where(jnp.isfinite(rest).all(), rest, 0))
        change = jnp.where(jnp.isfinite(change) & (x.mantissa != 0), change, 0)
        return _at_least(lower, fine.normalised(x.mantissa, x.tail + change, x.exponent))

    def _diverging(self, probe: Wide) -> tuple[Wide, Bool[Array, " states"]]:
        """The probe after a round of power iteration, and states on which it then has A u >= u, up to rounding."""
        alive = probe.mantissa != 0
        # Adding u to A u keeps the iteration from oscillating on a periodic graph.
        probe = lax.fori_loop(0, _ROUND, lambda _, u: wide.masked(alive, wide.add(u, self._times(u))), probe)
        least, nothing = -8 * jnp.finfo(probe.mantissa.dtype).eps, fine.from_wide(wide.masked(False, probe))

        def shrink(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            gain = self.residual(nothing, fine.from_wide(wide.masked(state[0], probe)))
            kept = state[0] & is_resolved(probe.exponent) & (gain >= least)
            return kept, jnp.any(kept != state[0]), state[2] + 1

        kept, shrinking, _ = lax.while_loop(
            lambda state: state[1] & (state[2] < _ROUND), shrink, (alive, jnp.bool(True), jnp.int32(0))
        )
        return probe, kept & ~shrinking

    def _times(self, x: Wide) -> Wide:
        return self.graph._replace(weights=self.graph.weights.wide).times(WideReal(), x)


def _at_least(lower: Wide, x: Fine) -> Fine:
    """The larger of the two. An estimate that has strayed below a known bound is of no use as a scale."""
    return elements.where(
        (x.mantissa > 0) & (2 * wide.in_units(x.wide, lower.exponent) >= lower.mantissa), x, fine.from_wide(lower)
    )
