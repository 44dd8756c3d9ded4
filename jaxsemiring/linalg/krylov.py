"""One round of improvement for x = b + A x in plain floats. It proves nothing: `sparse` certifies what it finds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsemiring.semirings.real import dot

_PLAIN_STEPS = 16
_MOST_DIRECTIONS = 12

Vector = Float[Array, " states"]


class _Search(NamedTuple):
    x: Vector
    residual: Vector
    directions: Float[Array, "directions states"]
    images: Float[Array, "directions states"]
    """(1 - A) times each direction. They are orthonormal, and the rows that are not yet found are 0."""
    found: Int[Array, ""]


def approximate_solution(times: Callable[[Vector], Vector], b: Vector, aim: Any) -> Vector:
    """An estimate of A* b, where `times(y)` is A y. It stops early once the residual's norm is down to `aim`.

    Plain steps carry weight along paths, but leave the few slow modes of a machine that is near divergence. Those are
    removed by the generalised conjugate residual method (Eisenstat, Elman and Schultz 1983), a form of GMRES. Its own
    steps cost several passes over the arcs, so each direction is made by a run of plain ones, and few are needed.
    """

    def plain_steps(residual: Vector) -> tuple[Vector, Vector]:
        """The first terms of A* residual, and the residual that they leave."""

        def step(_: Array, sums: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
            found, left = sums
            return found + left, times(left)

        return lax.fori_loop(0, _PLAIN_STEPS, step, (jnp.zeros_like(residual), residual))

    def search(last: _Search) -> _Search:
        direction, left = plain_steps(last.residual)
        image = last.residual - left
        overlaps = dot(last.images, image)
        direction, image = direction - dot(overlaps, last.directions), image - dot(overlaps, last.images)
        length = jnp.linalg.norm(image)
        direction, image = direction / length, image / length
        # An image of 0, or one that has overflowed, ends the search with what it has.
        is_sound = jnp.isfinite(length) & (length > 0)
        stride = dot(image, last.residual)
        return _Search(
            x=jnp.where(is_sound, last.x + stride * direction, last.x),
            residual=last.residual - stride * image,
            directions=last.directions.at[last.found].set(direction),
            images=last.images.at[last.found].set(image),
            found=jnp.where(is_sound, last.found + 1, _MOST_DIRECTIONS),
        )

    def is_unfinished(last: _Search) -> Array:
        return (last.found < _MOST_DIRECTIONS) & (size * jnp.linalg.norm(last.residual) > aim)

    size = jnp.maximum(jnp.abs(b).max(), 1e-300)  # In units of this, no square in a norm underflows.
    # The first run is taken whole. On a long path a search for the least residual could stall, and this cannot.
    x, residual = plain_steps(b / size)
    blank = jnp.zeros((_MOST_DIRECTIONS, len(b)), b.dtype)
    return size * lax.while_loop(is_unfinished, search, _Search(x, residual, blank, blank, jnp.int32(0))).x
