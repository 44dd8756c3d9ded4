"""The product with a back-off machine's matrix, at the cost of its own arcs and not of its expansion's.

A state takes its own arcs and its back-off's whole sum, less the arcs below that it overrides. That subtraction can
cancel, so the product only serves to estimate.
"""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsemiring.automata.backoff.skeleton import Skeleton
from jaxsemiring.automata.backoff.trees import leaves_of
from jaxsemiring.linalg.host import Product, Vector
from jaxsemiring.strings.alphabet import EPSILON


def compact_product(skeleton: Skeleton, weights: Float[np.ndarray, " arcs"]) -> Product:
    """For the machine's own arcs with these plain weights."""
    from scipy.sparse import csr_array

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
        for _ in range(int(skeleton.heights.max()) - 1):
            by_leaf = own + borrowing @ by_leaf
    overridden = lowering(~leaves.is_borrowed & (below[leaves.state] >= 0), leaves.state, states) @ by_leaf

    corrections = matrix(reads, weights, skeleton.source, skeleton.target, (states, states)) - overridden
    is_epsilon = (skeleton.label == EPSILON) & (weights > 0)  # No state inherits these.
    epsilons = matrix(is_epsilon, weights, skeleton.source, skeleton.target, (states, states))

    # Lower states come first. Rows of one length stand together, which a CPU multiplies twice as fast.
    order = np.lexsort((np.minimum(np.diff(corrections.indptr), 255).astype(np.uint8), skeleton.heights))
    places = np.empty_like(order)
    places[order] = np.arange(states)
    corrections, discount, lower = corrections[order], discount[order], places[below[order]]
    layers = list(itertools.starmap(slice, itertools.pairwise(np.bincount(skeleton.heights).cumsum())))

    def times(x: Vector) -> Vector:
        total = corrections @ x
        for layer in layers:
            total[layer] += discount[layer] * total.take(lower[layer], mode="wrap")  # This mode is the quickest.
        total = total.take(places, mode="wrap")
        return total + epsilons @ x if epsilons.nnz else total

    return times
