"""The least solution of x = v + A x over any semiring, for a sparse A. The laws and the graph decide the route."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsemiring.graphs.search import on_cycles
from jaxsemiring.linalg.acyclic import AcyclicSystem, sweep
from jaxsemiring.linalg.counts import by_counts
from jaxsemiring.linalg.dense import DenseSystem
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.iteration import iterate
from jaxsemiring.linalg.matrices import closure
from jaxsemiring.linalg.order import Order, topological_order
from jaxsemiring.linalg.queued import EitherSystem, QueuedSystem, queued_solution
from jaxsemiring.linalg.sparse import SparseSystem
from jaxsemiring.linalg.system import System, real_solution, solution
from jaxsemiring.numerics import device
from jaxsemiring.numerics.double import narrowed, widened
from jaxsemiring.numerics.programs import differentiating, program
from jaxsemiring.numerics.staging import held_still, is_concrete, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.marginal import Marginal

MAX_DENSE_STATES = 3072
_MAX_RESCUED_STATES = 4096
_MAX_DENSE_NUMBERS = 1 << 27
_MOST_UNQUEUED_STATES = 256  # A closure of so many takes milliseconds, and a queue would add more to its compiling.
_MOST_SWEEPS = 32  # So many sweeps over all the arcs take about as long as one pass over them in turn.


def system_of(
    graph: Graph,
    size: int,
    rounding: Any,
    like: System | None = None,
    *,
    order: Order | None = None,
    only_solves: bool = False,
) -> System:
    """A graph of float64 logarithms, ready for many solves.

    Args:
        graph: The matrix.
        size: Its number of states.
        rounding: The result of `rounding_of`.
        like: A system with these arcs and perhaps more, whose route to take, so that the two can be stacked.
        order: The graph's, if it is known to be acyclic. That of a large concrete graph is looked for here.
        only_solves: Whether a small system may do without its closure, if its traced arcs turn out to be acyclic.
    """
    graph = held_still(graph)
    if isinstance(like, AcyclicSystem):
        order = like.order
    elif order is None and like is None and size > MAX_DENSE_STATES and is_concrete(graph):
        source, target, weights = on_host(graph)
        order = topological_order(source, target, weights != -np.inf, size, rounded=True)
    if order is not None:
        return AcyclicSystem(graph.weights, order)

    if isinstance(like, QueuedSystem) or (like is None and size > MAX_DENSE_STATES and _has_only_loops(graph, size)):
        return QueuedSystem.of(graph, size, rounding)
    is_worth_trying = _may_queue(graph, size) and (only_solves or size > MAX_DENSE_STATES) and not is_concrete(graph)
    if isinstance(like, EitherSystem) or (like is None and is_worth_trying):
        return EitherSystem.of(graph, size, rounding, lambda: _for_cycles(graph, size, rounding, like))
    return _for_cycles(graph, size, rounding, like)


def _may_queue(graph: Graph, size: int) -> bool:
    return size > _MOST_UNQUEUED_STATES and len(graph.source) > 0 and device.is_cpu()


def _has_only_loops(graph: Graph, size: int) -> bool:
    """Whether the graph is known to have no cycles but loops."""
    if not (_may_queue(graph, size) and is_concrete(graph)):
        return False
    source, target, weights = on_host(graph)
    live = (weights != -np.inf) & (source != target)
    return not on_cycles(source[live], target[live], size).any()


def _for_cycles(graph: Graph, size: int, rounding: Any, like: System | None) -> System:
    if size <= MAX_DENSE_STATES or isinstance(like, DenseSystem):
        return DenseSystem.of(graph, size, rounding)
    system = SparseSystem.of(graph, size, rounding)
    # An eager call can afford to find out that iteration is too slow for a machine, while a closure is still in reach.
    if like is None and size <= _MAX_RESCUED_STATES and is_concrete(system) and _gives_up(system, size):
        return DenseSystem.of(graph, size, rounding)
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


def solve_once(s: Semiring, graph: Graph, v: Element, rounding: Any, order: Order | None = None) -> Element:
    """A* v. With only one v, series need no closure of their own."""
    size = s.shape(v)[0]
    solver_of = functools.partial(solver, size=size, rounding=rounding, order=order)
    is_affordable = order is not None or (not iterates(s, size) and len(graph.source) <= size**3)
    if type(s) is Marginal and s.method == "direct" and is_affordable:
        return by_counts(s.base, graph, v, functools.partial(solver_of, s.base))
    if order is not None or Law.PROBABILISTIC in s.laws or not _may_queue(graph, size):
        return solver_of(s, graph)(v)
    least_depth = _MOST_SWEEPS if iterates(s, size) else 0
    return queued_solution(s, graph, v, lambda graph, v: solver_of(s, graph)(v), least_depth)


def solver(
    s: Semiring, graph: Graph, size: int, rounding: Any, order: Order | None = None
) -> Callable[[Element], Element]:
    """The function from v to A* v. `order` is the graph's, if it is known to be acyclic."""
    if Law.PROBABILISTIC in s.laws:
        return _solver_in_logs(s, widened(graph), size, rounding, order)
    if order is not None:
        return functools.partial(sweep, s, order.along, graph.weights)
    if iterates(s, size):
        return functools.partial(iterate, s, graph)
    paths = closure(s, graph.dense(s, size))

    def solve(v: Element) -> Element:
        column = elements.take(v, (slice(None), None))
        return elements.take(s.matmul(paths, column), (slice(None), 0))

    return solve


def _solver_in_logs(
    s: Semiring, graph: Graph, size: int, rounding: Any, order: Order | None
) -> Callable[[Element], Element]:
    """It works in float64, whatever the dtype of v."""
    logs = graph._replace(weights=s.to_log(graph.weights))
    system = system_of(logs, size, rounding, order=order, only_solves=True)

    def solve(v: Element) -> Element:
        if s.linear and differentiating():  # A weight of zero has a derivative, which its logarithm would lose.
            x = real_solution(system, graph, widened(v))
        else:
            x = s.from_log(solution(system, logs, s.to_log(widened(v))))
        return narrowed(x, elements.float_dtype(v))

    return solve
