"""The search for a tilt's slopes. It minimises a convex function, whose gradient is by how much the mean misses."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.sampling.demand import Tally
from jaxsemiring.semirings import elements

_MOST_STEPS, _MOST_DIRECTIONS = 80, 16
_LEVEL = 1e-6  # A smaller slope is none. The function has a kink there, which bisection must be able to land on.
_dot = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


class _Point(NamedTuple):
    slopes: Float[Array, " tallies"]
    miss: Float[Array, " tallies"]
    """The corpus's mean, minus the tallies aimed at."""
    covariance: Float[Array, "tallies tallies"]

    @property
    def newton(self) -> Float[Array, " tallies"]:
        return -self.miss / self.covariance[0] if len(self.miss) == 1 else -jnp.linalg.solve(self.covariance, self.miss)

    def holding(self, held: Bool[Array, " tallies"]) -> "_Point":
        """The point from which Newton's step leaves these slopes as they are."""
        alone = jnp.eye(len(held), dtype=self.miss.dtype)
        return _Point(
            self.slopes, jnp.where(held, 0, self.miss), jnp.where(held[:, None] | held[None], alone, self.covariance)
        )

    @property
    def is_near(self) -> Bool[Array, ""]:
        return ~(-_dot("a,a", self.miss, self.newton) > 0.02)


class _Line(NamedTuple):
    short: Float[Array, ""]
    long: Float[Array, ""]
    step: Float[Array, ""]
    point: _Point
    found: Bool[Array, ""]
    steps: Int[Array, ""]


def find_slopes(
    log2_laws: Float[Array, "strings cells"],
    counts: Float[Array, "tallies cells"],
    copies: Float[Array, ""],
    tallies: Sequence[Tally],
) -> Float[Array, " tallies"]:
    """Newton's directions, each searched by doubling and bisection, until the miss is well within a deviation."""
    possible, every = (log2_laws > -jnp.inf)[None], jnp.broadcast_to(counts[:, None], (len(counts), *log2_laws.shape))
    fewest = copies * jnp.min(every, 2, where=possible, initial=jnp.inf).sum(1)
    most = copies * jnp.max(every, 2, where=possible, initial=-jnp.inf).sum(1)
    low = jnp.array([tally.low for tally in tallies], counts.dtype)
    high = jnp.array([2 * most[axis] if t.open else t.high for axis, t in enumerate(tallies)], counts.dtype)
    excess = counts - (low / jnp.maximum(copies * len(log2_laws), 1))[:, None]

    def point_at(slopes: Array) -> _Point:
        level = (jnp.abs(slopes) < _LEVEL) & (low < high)
        slopes = jnp.where(level, 0, slopes)
        exponents = log2_laws + jnp.sum(slopes[:, None] * excess, 0)[None]
        shares = jnp.exp2(exponents - exponents.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
        means = jnp.sum(shares[None] * excess[:, None], 2)
        spread = excess[:, None] - means[..., None]
        covariance = copies * jnp.sum(shares[None, None] * spread[:, None] * spread[None], (2, 3))
        # A range is met at its nearer end. If the mean is inside it already, its slope stays level.
        above = copies * means.sum(1)
        aim = jnp.where(level, jnp.clip(above, 0, high - low), jnp.where(slopes > 0, 0, high - low))
        covariance += jnp.diag(1 + 1e-5 * jnp.diag(covariance))  # Tallies may be certain, or fix each other.
        return _Point(slopes, above - aim, covariance).holding(level & (aim == above))

    def descend(state: tuple[_Point, Array]) -> tuple[_Point, Array]:
        start, left = state
        # A level slope may leave its kink only on the side that its own miss asks for.
        newton = start.holding((start.slopes == 0) & (low < high) & (start.newton * start.miss > 0)).newton
        direction = newton / jnp.maximum(jnp.abs(newton).max(), 1)

        def probe(line: _Line) -> _Line:
            point = point_at(start.slopes + line.step * direction)
            rise, variance = _dot("a,a", point.miss, direction), _dot("a,ab,b", direction, point.covariance, direction)
            short, long = jnp.where(rise < 0, line.step, line.short), jnp.where(rise < 0, line.long, line.step)
            step = jnp.where(long == jnp.inf, 2 * line.step, (short + long) / 2)
            stopped = jnp.any((point.slopes == 0) & (start.slopes != 0))
            return _Line(short, long, step, point, stopped | ~(rise**2 > 0.01 * variance), line.steps + 1)

        zero = jnp.zeros_like(copies)
        line = _Line(zero, zero + jnp.inf, zero + 1, start, jnp.bool(False), jnp.int32(0))
        line = lax.while_loop(lambda line: ~line.found & (line.steps < _MOST_STEPS), probe, line)
        impossible = ~line.found & (line.long == jnp.inf)  # The function has no bottom.
        return elements.where(impossible, start, line.point), jnp.where(impossible, 0, left - 1)

    directions = jnp.where(jnp.any((high < fewest) | (low > most) | (low > high)), 0, _MOST_DIRECTIONS)
    state = point_at(jnp.zeros_like(low)), directions
    return lax.while_loop(lambda state: (state[1] > 0) & ~state[0].is_near, descend, state)[0].slopes
