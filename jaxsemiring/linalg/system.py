"""x = v + A x over the non-negative reals, solved to twice the float's precision at any magnitude."""

import abc
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxsemiring.linalg.graph import Graph
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import only_if
from jaxsemiring.numerics.wide import Wide


@dataclasses.dataclass(frozen=True)
class System(abc.ABC):
    """A matrix prepared for many solves, as D A' with self-loops summed into the diagonal D.

    Loops are what most often brings a machine near divergence, and summing them first costs no precision.
    Nothing here is differentiable: `solution` and `with_derivative` differentiate the result instead.
    """

    graph: Graph
    """D times the arcs that are not loops, with `Fine` weights."""
    loops: Fine
    """The star of each state's loops."""
    differentiable: bool = dataclasses.field(default=True, kw_only=True, metadata={"static": True})
    """False spares compiling the derivative's solve, where it is known that none will be asked for."""

    @classmethod
    @abc.abstractmethod
    def prepare(cls, graph: Graph, size: int) -> "System":
        """The system of a graph with `Fine` weights."""

    @abc.abstractmethod
    def solve_loopless(self, v: Fine) -> Fine:
        """The least solution of x = v + graph x: infinite where it diverges, NaN where it cannot be found."""

    @abc.abstractmethod
    def approximate_loopless(self, v: Wide, transpose: bool) -> Wide:
        """graph* v in single precision, for v of either sign, leaving out whatever diverges."""

    def solve(self, v: Fine) -> Fine:
        return self.solve_loopless(fine.mul(self.loops, v))

    def approximate(self, v: Wide, transpose: bool = False) -> Wide:
        """A* v, or v A* if `transpose`."""
        loops = wide.masked(~self.loops.wide.is_infinite, self.loops.wide)
        if transpose:
            return wide.mul(loops, self.approximate_loopless(v, True))
        return self.approximate_loopless(wide.mul(loops, v), False)

    def residual(self, v: Fine, x: Fine) -> Float[Array, " states"]:
        """v + graph x - x in units of x's exponents, summed from the arcs in two floats."""
        high, low = fine.products_in_units(self.graph.weights, x.at(self.graph.target), self.graph.source, x.exponent)
        v_high, v_low = fine.on_grid(v, x.exponent)
        return jnp.where(is_resolved(x.exponent), ((high + v_high) - x.mantissa) + (low + v_low - x.tail), 0)


def tolerance(dtype: Any) -> float:
    """The relative error past which a solve has failed: 6e-6 in float32, and 2e-12 in float64."""
    return float(jnp.finfo(dtype).eps) ** 0.75


def is_resolved(exponent: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
    """Whether sums of such exponents are exact. Numbers beyond, e ** 3e6 in float32, are good only as logarithms."""
    return jnp.abs(exponent) < 2.0 ** (jnp.finfo(exponent.dtype).nmant - 1)


@functools.partial(jax.jit, static_argnames="size")
def without_loops(graph: Graph, size: int) -> tuple[Graph, Fine]:
    """The two fields of a `System`."""
    is_loop = graph.source == graph.target
    loops = fine.masked(is_loop, graph.weights)
    gap = fine.one_minus(fine.segment_sum(loops, graph.source, size))
    # Two loops of log(1/2) miss 1 only because logarithms are rounded. A gap within that rounding is no gap.
    logs = jnp.where(jnp.isinf(loops.exponent), 0, fine.to_log(loops))
    rounding = jax.ops.segment_sum(jnp.abs(logs) * jnp.exp(jnp.minimum(logs, 0)), graph.source, size)
    diverges = wide.to_float(gap.wide) <= jnp.finfo(logs.dtype).eps * rounding
    stars = fine.infinite_where(diverges, fine.reciprocal(gap))
    return graph._replace(weights=fine.mul(stars.at(graph.source), fine.masked(~is_loop, graph.weights))), stars


def solution(system: System, graph: Graph, v: Fine) -> Fine:
    """The least solution of x = v + A x, differentiable in v and in `graph`, from which the system was prepared."""
    x = system.solve(lax.stop_gradient(v))
    return x._replace(mantissa=with_derivative(system, graph._replace(weights=graph.weights.wide), v.wide, x.wide))


class _Units(NamedTuple):
    """Plain floats that stand for multiples of 2 ** exponent. States that are zero or infinite have none."""

    exponent: Float[Array, " states"]

    def of(self, a: Wide) -> Array:
        return jnp.where(jnp.isfinite(self.exponent), wide.in_units(a, self.exponent), 0)

    def times(self, multiples: Array) -> Wide:
        return wide.masked(jnp.isfinite(self.exponent), wide.normalised(multiples, self.exponent))


def with_derivative(system: System, graph: Graph, v: Wide, x: Wide) -> Float[Array, " states"]:
    """The mantissa of a solution x, given the derivatives of x + A* (v + A x - x), in units of its exponents.

    The residual is zero, but its derivatives are not. So one more linear solve serves both modes and every order, and
    nothing is kept from the steps that found x. A `custom_jvp` would not do: JAX drops it from a `scan` that it has
    differentiated once, and second derivatives would be silently wrong.
    """
    if not system.differentiable:
        return x.mantissa
    units, dual_units = _Units(x.exponent), _Units(-x.exponent)
    scaled = in_units_of(graph, x.exponent)

    def times(y: Array) -> Array:
        return jax.ops.segment_sum(scaled * y[graph.target], graph.source, len(y))

    def solve(_: Any, b: Array) -> Array:
        return only_if(b.any(), lambda: units.of(system.approximate(units.times(b))), b)

    def solve_transposed(_: Any, b: Array) -> Array:
        return dual_units.of(system.approximate(dual_units.times(b), transpose=True))

    image = units.of(v) + times(units.of(x))
    residual = image - lax.stop_gradient(image)
    return x.mantissa + lax.custom_linear_solve(lambda y: y - times(y), residual, solve, solve_transposed)


def in_units_of(graph: Graph, exponent: Float[Array, " states"]) -> Float[Array, " arcs"]:
    """The arcs as plain floats that act on multiples of 2 ** exponent."""
    step = graph.weights.exponent + exponent[graph.target] - exponent[graph.source]
    scaled = wide.to_float(Wide(graph.weights.mantissa, jnp.where(jnp.isfinite(step), step, 0)))
    return jnp.where(jnp.isfinite(step), scaled, 0)
