"""The least solution of x = v + A x over any semiring, for a sparse A. The route follows from the laws and the size."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsemiring.linalg.counts import by_counts
from jaxsemiring.linalg.dense import DenseSystem
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.iteration import iterate
from jaxsemiring.linalg.matrices import closure
from jaxsemiring.linalg.sparse import SparseSystem
from jaxsemiring.linalg.system import System, real_solution, solution
from jaxsemiring.numerics.double import narrowed, widened
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.marginal import Marginal

MAX_DENSE_STATES = 3072
_MAX_RESCUED_STATES = 4096
_MAX_DENSE_NUMBERS = 1 << 27


def rounding_of(weights: Element) -> float:
    """The relative precision of weights as the user gave them, which decides what is too near divergence."""
    return float(jnp.finfo(elements.float_dtype(weights) or jnp.float32).eps)


def prepare(graph: Graph, size: int, rounding: Any, like: System | None = None) -> System:
    """A graph of float64 logarithms, ready for many solves. It takes the same route as the system that it is `like`."""
    graph = graph if is_concrete(graph) else lax.stop_gradient(graph)
    if size <= MAX_DENSE_STATES or isinstance(like, DenseSystem):
        return DenseSystem.prepare(graph, size, rounding)
    system = SparseSystem.prepare(graph, size, rounding)
    # An eager call can afford to find out that iteration is too slow for a machine, while a closure is still in reach.
    if like is None and size <= _MAX_RESCUED_STATES and is_concrete(system) and _gives_up(system, size):
        return DenseSystem.prepare(graph, size, rounding)
    return system


def _gives_up(system: System, size: int) -> bool:
    """Whether iteration fails on an irregular vector. A constant one would be too easy for a regular graph."""
    irregular = -50 * np.random.default_rng(0).random(size)
    return bool(np.isnan(on_host(solved(system, irregular))).any())


@program
def solved(system: System, v: jax.Array) -> jax.Array:
    """`system.solve(v)` as one program, which all eager callers share."""
    return system.solve(v)


def iterates(s: Semiring, size: int) -> bool:
    """Whether so many states are too many for a closure. Iteration, unlike a closure, may give up."""
    numbers = size**2 * sum(leaf.size for leaf in jax.tree.leaves(s.template()))
    return size > MAX_DENSE_STATES or numbers > _MAX_DENSE_NUMBERS


def is_solved_in_logs(s: Semiring) -> bool:
    """Whether solving over this semiring needs float64. It must then be done inside `double`."""
    return Law.PROBABILISTIC in (s.base if type(s) is Marginal else s).laws


def solve_once(s: Semiring, graph: Graph, v: Element, rounding: Any, differentiable: bool) -> Element:
    """A* v. With only one v, series need no closure of their own."""
    size = s.shape(v)[0]
    if type(s) is Marginal and s.method == "direct" and not iterates(s, size) and len(graph.source) <= size**3:
        return by_counts(
            s.base, graph, v, lambda arcs: solver(s.base, arcs, size, rounding, differentiable), differentiable
        )
    return solver(s, graph, size, rounding, differentiable)(v)


def solver(s: Semiring, graph: Graph, size: int, rounding: Any, differentiable: bool) -> Callable[[Element], Element]:
    """The function from v to A* v. Over a probabilistic semiring it works in float64, whatever the dtype of v."""
    if Law.PROBABILISTIC not in s.laws:
        if iterates(s, size):
            return functools.partial(iterate, s, graph)
        paths = closure(s, graph.dense(s, size))
        return lambda v: elements.take(s.matmul(paths, elements.take(v, (slice(None), None))), (slice(None), 0))
    graph = widened(graph)
    logs = graph._replace(weights=s.to_log(graph.weights))
    system = prepare(logs, size, rounding)

    def solve(v: Element) -> Element:
        if s.linear and differentiable:
            x = real_solution(system, graph, widened(v))
        else:
            x = s.from_log(solution(system, logs, s.to_log(widened(v)), differentiable))
        return narrowed(x, elements.float_dtype(v))

    return solve
