"""The one way to fail: steps hand on a `Status`, and a public function ends with `answer`."""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from jaxsemiring.errors import DivergenceError, InfeasibleError, TooLargeError
from jaxsemiring.numerics.staging import is_concrete, is_float, numpy_for, on_host

_Result = TypeVar("_Result")

NOTHING_ACCEPTED = "the machine accepts nothing: no path of nonzero weight leads from an initial state to a final one"


class Status(enum.IntEnum):
    """Whether a corpus was drawn, and if not, why."""

    OK = 0
    """The corpus was drawn."""
    INFEASIBLE = 1
    """No corpus meets the conditions, or the machine accepts nothing."""
    DIVERGENT = 2
    """The machine's pathsum is infinite."""
    OVERFLOW = 3
    """The corpus needs more than `capacity`, or its count is above `max_count`."""
    INVALID = 4
    """A weight is negative or NaN."""
    UNCERTIFIED = 5
    """The job is too large for the methods that always succeed, and the others could not vouch for a result."""
    OUT_OF_RANGE = 6
    """Paths are so improbable that the dtype cannot tell their weights apart."""

    def error(self, context: str = "") -> ValueError:
        """What a concrete call raises."""
        kind, message = _ERRORS[self]
        return kind(context + message)


_ERRORS = {
    Status.INFEASIBLE: (
        InfeasibleError,
        "no corpus meets the conditions, or the machine accepts nothing; the same call outside jit says which",
    ),
    Status.DIVERGENT: (
        DivergenceError,
        "the machine's pathsum is infinite, or within rounding of it, so it defines no distribution; "
        "lower the weights of its cycles, or use uniform(machine)",
    ),
    Status.OVERFLOW: (
        TooLargeError,
        "the corpus does not fit; raise capacity=, or max_count= if the count is above it",
    ),
    Status.UNCERTIFIED: (
        TooLargeError,
        "the machine is too large for a closure, and iteration did not converge to a certified sum: it has paths of "
        "many thousands of arcs, is very near divergence, or has cycles over a semiring that gives no certificate; "
        "use fewer states, or weights over Real() or Log() that stop sooner",
    ),
    Status.OUT_OF_RANGE: (
        TooLargeError,
        "the paths in question have log-weights too large to compare, past 2.9e6 in float32 or 3e9 in float64; "
        "use -inf for what is impossible, shift the weights, or turn on jax_enable_x64",
    ),
    Status.INVALID: (ValueError, "the machine has a negative or NaN weight"),
}


def first_failure(status: ArrayLike, *failures: tuple[ArrayLike, Status]) -> Int[Array, ""]:
    """`status` if it is a failure already, or else the first of these that has happened."""
    status, flags = on_host((status, [happened for happened, _ in failures]))
    xp = numpy_for(status, flags)
    result = xp.asarray(status, np.int32)
    for happened, (_, failure) in zip(flags, failures, strict=True):
        result = xp.where((result == Status.OK.value) & happened, np.int32(failure), result)
    return result


def model_error(status: Status) -> ValueError:
    """What to raise about a machine that defines no distribution."""
    return InfeasibleError(NOTHING_ACCEPTED) if status == Status.INFEASIBLE else status.error()


def answer(
    status: Int[ArrayLike, "*some"], result: _Result, *weights: Any, error: Callable[[Status], Exception] = model_error
) -> _Result:
    """The result, unless the status is a failure. A concrete one then raises its `error`, and a traced one gives NaN.

    The derivatives in `weights` are then NaN too, even if the steps that failed have cut the result off from them.
    """
    if is_concrete(status):
        for failure in filter(None, on_host(status).flat):
            raise error(Status(failure))
        return result
    moving = [leaf for leaf in jax.tree.leaves(weights) if is_float(leaf) and not is_concrete(leaf)]
    # This is 0, but has a derivative in every weight.
    link = sum(jnp.sum(leaf - jax.lax.stop_gradient(leaf), where=jnp.isfinite(leaf)) for leaf in moving)

    def marked(leaf: Array) -> Array:
        return leaf + (jnp.where(_failed(status, leaf), jnp.nan, 0) * link).astype(leaf.dtype)

    return or_nan(status, _map_floats(marked, result) if moving else result)


def or_nan(status: ArrayLike, result: _Result) -> _Result:
    """NaN in each float whose status is a failure. Statuses go with the leading axes, and a flag stands for one."""
    # A product, so that derivatives are NaN as well.
    return _map_floats(lambda leaf: leaf * jnp.where(_failed(status, leaf), jnp.nan, jnp.ones_like(leaf)), result)


def _failed(status: Any, leaf: Array) -> Array:
    return jnp.reshape(status != Status.OK.value, np.shape(status) + (1,) * (np.ndim(leaf) - np.ndim(status)))


def _map_floats(function: Callable[[Array], Array], tree: _Result) -> _Result:
    return jax.tree.map(lambda leaf: function(leaf) if is_float(leaf) else leaf, tree)
