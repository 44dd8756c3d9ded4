"""Solving by one Lehmann closure, and iterative refinement."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.matrices import in_plain_floats, lehmann
from jaxsemiring.linalg.system import System, tolerance, without_loops
from jaxsemiring.numerics import fine, wide
from jaxsemiring.numerics.fine import Fine
from jaxsemiring.numerics.staging import only_if
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.wide import WideReal

_MOST_REFINEMENTS = 40


class _Refinement(NamedTuple):
    x: Fine
    change: Float[Array, " states"]  # Relative to x, in the last turn.
    error: Float[Array, ""]  # What is left, if the changes go on shrinking as they just did.
    turns: Int[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DenseSystem(System):
    """Costs O(states^3) to prepare, and O(states^2 + arcs) a solve."""

    closure: wide.Factor
    """Zero where it diverges."""
    diverges: Bool[Array, "states states"]

    @classmethod
    def prepare(cls, graph: Graph, size: int) -> "DenseSystem":
        graph, loops, matrix, closure, suspect = _in_plain_floats(graph, size)
        return cls(graph, loops, *only_if(suspect, lambda: _in_wide_floats(matrix), closure))

    def approximate_loopless(self, v: Wide, transpose: bool) -> Wide:
        closure = wide.factor(self.closure.matrix.T) if transpose else self.closure
        return wide.apply(closure, v.at((slice(None), None))).at((slice(None), 0))

    def solve_loopless(self, v: Fine) -> Fine:
        infinite = only_if(
            self.diverges.any() | v.wide.is_infinite.any(),
            lambda: jnp.any(self.diverges & (v.mantissa != 0)[None], 1) | self._reaching(v.wide.is_infinite),
            jnp.zeros(len(v.tail), bool),
        )
        v = fine.masked(~infinite, v)
        refined = self._refined(v, wide.masked(~infinite, self.approximate_loopless(v.wide, False)))
        # Rounding can hide a cycle of weight 1 from the closure, but then refinement does not settle.
        restless = ~(refined.change < tolerance(v.tail.dtype))
        infinite |= only_if(restless.any(), lambda: self._reaching(restless), restless)
        return fine.infinite_where(infinite, refined.x)

    def _reaching(self, goals: Bool[Array, " states"]) -> Bool[Array, " states"]:
        return jnp.any((self.diverges | (self.closure.matrix.mantissa != 0)) & goals[None], 1)

    def _refined(self, v: Fine, guess: Wide) -> _Refinement:
        """x += A* (v + A x - x). One turn is enough unless paths are thousands of arcs long."""
        enough = jnp.finfo(v.tail.dtype).eps / 64

        def turn(state: _Refinement) -> _Refinement:
            x = state.x
            correction = self.approximate_loopless(wide.normalised(self.residual(v, x), x.exponent), False)
            step = jnp.where(x.mantissa == 0, 0, wide.in_units(correction, x.exponent))
            error = jnp.max(jnp.abs(step)) ** 2 / jnp.max(state.change)
            return _Refinement(
                fine.normalised(x.mantissa, x.tail + step, x.exponent), jnp.abs(step), error, state.turns + 1
            )

        def unsettled(state: _Refinement) -> Array:
            settled = (state.error <= enough) & (jnp.max(state.change) < tolerance(v.tail.dtype))
            return ~settled & (state.turns < _MOST_REFINEMENTS)

        ones = jnp.ones_like(v.tail)
        return lax.while_loop(unsettled, turn, _Refinement(fine.from_wide(guess), ones, ones[0], jnp.int32(0)))


@functools.partial(jax.jit, static_argnames="size")
def _in_plain_floats(graph: Graph, size: int) -> tuple[Graph, Fine, Wide, tuple[wide.Factor, Array], Array]:
    """The fields of a `System`, the loopless matrix, its closure, and whether that is suspect."""
    graph, loops = without_loops(graph, size)
    matrix = fine.segment_sum(graph.weights, graph.source * size + graph.target, size**2).wide
    matrix = elements.reshape(matrix, 1, (size, size))
    closure, suspect = in_plain_floats(matrix)
    return graph, loops, matrix, _fields(closure), suspect


@jax.jit
def _in_wide_floats(matrix: Wide) -> tuple[wide.Factor, Array]:
    return _fields(lehmann(WideReal(), matrix))


def _fields(closure: Wide) -> tuple[wide.Factor, Array]:
    return wide.factor(wide.masked(~closure.is_infinite, closure)), closure.is_infinite
