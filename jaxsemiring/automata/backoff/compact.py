"""The product with a back-off machine's matrix, at the cost of its own arcs and not of its expansion's.

A state takes its own arcs and its back-off's whole sum, less the arcs below that it overrides. That subtraction can
cancel, so the product only serves to estimate.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsemiring.automata.backoff.skeleton import Skeleton
from jaxsemiring.automata.backoff.trees import leaves_of
from jaxsemiring.linalg.host import Product, Vector
from jaxsemiring.strings.alphabet import EPSILON

_HIGHEST = 16  # Each time that a state can back off costs a pass over all of them.


def compact_product(skeleton: Skeleton, weights: Float[np.ndarray, " arcs"]) -> Product | None:
    """For the machine's own arcs with these plain weights. It is None where the expansion's product is as quick."""
    from scipy.sparse import csr_array

    if (height := int(skeleton.heights.max())) > _HIGHEST:
        return None
    leaves, below = leaves_of(skeleton), skeleton.below
    states, size, discount = len(below), len(leaves.state), np.append(weights, [0])[skeleton.backoff]

    def matrix(chosen: Any, values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
        return csr_array((values[chosen], (rows[chosen].astype(np.int32), columns[chosen].astype(np.int32))), shape)

    def lowering(chosen: Any, rows: Any, height: int) -> Any:
        return matrix(chosen, discount[leaves.state], rows, leaves.lower, (height, size))

    reads = (leaves.of_arc >= 0) & (weights > 0)
    by_leaf = own = matrix(reads, weights, leaves.of_arc, skeleton.target, (size, states))
    if leaves.is_borrowed.any():
        borrowing = lowering(leaves.is_borrowed, np.arange(size), size)
        for _ in range(height - 1):
            by_leaf = own + borrowing @ by_leaf
    overridden = lowering(~leaves.is_borrowed & (below[leaves.state] >= 0), leaves.state, states) @ by_leaf

    corrections = matrix(reads, weights, skeleton.source, skeleton.target, (states, states)) - overridden
    down = matrix(below >= 0, discount, np.arange(states), below, (states, states))
    is_epsilon = (skeleton.label == EPSILON) & (weights > 0)  # No state inherits these.
    epsilons = matrix(is_epsilon, weights, skeleton.source, skeleton.target, (states, states))

    def times(x: Vector) -> Vector:
        total = own = corrections @ x
        for _ in range(height):
            total = own + down @ total
        return total + epsilons @ x if epsilons.nnz else total

    return times
