"""The least solution of x = v + A x over any semiring, for a sparse A. The route follows from the laws and the size."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxsemiring.linalg.counts import by_counts
from jaxsemiring.linalg.dense import DenseSystem
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.iteration import iterate
from jaxsemiring.linalg.matrices import closure
from jaxsemiring.linalg.sparse import SparseSystem
from jaxsemiring.linalg.system import System, solution, with_derivative
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.marginal import Marginal

MAX_DENSE_STATES = 3072
_MAX_DENSE_NUMBERS = 1 << 27


def prepare(graph: Graph, size: int, differentiable: bool) -> System:
    """A graph of `Fine` weights, ready for many solves."""
    route = DenseSystem if size <= MAX_DENSE_STATES else SparseSystem
    graph = graph if is_concrete(graph) else lax.stop_gradient(graph)
    return dataclasses.replace(route.prepare(graph, size), differentiable=differentiable)


def iterates(s: Semiring, size: int) -> bool:
    """Whether so many states are too many for a closure. Iteration, unlike a closure, may give up."""
    numbers = size**2 * sum(leaf.size for leaf in jax.tree.leaves(s.template()))
    return size > MAX_DENSE_STATES or numbers > _MAX_DENSE_NUMBERS


def solve_once(s: Semiring, graph: Graph, v: Element, differentiable: bool) -> Element:
    """A* v. With only one v, series need no closure of their own."""
    size = s.shape(v)[0]
    if type(s) is Marginal and s.method == "direct" and not iterates(s, size) and len(graph.source) <= size**3:
        return by_counts(s.base, graph, v, lambda arcs: solver(s.base, arcs, size, differentiable=differentiable))
    return solver(s, graph, size, differentiable=differentiable)(v)


def solver(
    s: Semiring, graph: Graph, size: int, over: Semiring | None = None, differentiable: bool = True
) -> Callable[[Element], Element]:
    """The function from v to A* v. The weights are over `s`; if that is probabilistic, v may be over another."""
    if Law.PROBABILISTIC not in s.laws:
        if iterates(s, size):
            return functools.partial(iterate, s, graph)
        paths = closure(s, graph.dense(s, size))
        return lambda v: elements.take(s.matmul(paths, elements.take(v, (slice(None), None))), (slice(None), 0))
    vectors = over or s
    exact = graph._replace(weights=s.to_fine(graph.weights))
    system = prepare(exact, size, differentiable)

    def solve(v: Element) -> Element:
        if not (s.linear and vectors.linear):
            return vectors.from_fine(solution(system, exact, vectors.to_fine(v)))
        # In units of 1, and not of x, states and arcs of weight zero have derivatives too.
        x = system.solve(vectors.to_fine(lax.stop_gradient(v))).wide
        unit = jnp.where((x.mantissa == 0) | (jnp.abs(x.exponent) < jnp.finfo(v.dtype).maxexp - 4), 0, x.exponent)
        x = Wide(wide.in_units(x, unit), unit)
        mantissa = with_derivative(system, graph._replace(weights=_plain(graph.weights)), _plain(v), x)
        return wide.to_float(x._replace(mantissa=mantissa))

    return solve


def _plain(a: jax.Array) -> Wide:
    return Wide(jnp.where(jnp.isfinite(a), a, 1), jnp.where(jnp.isfinite(a), jnp.zeros_like(a), jnp.inf))
