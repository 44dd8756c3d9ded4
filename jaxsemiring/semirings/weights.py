"""The weights of a machine or a grammar: taking them in as people type them, and converting them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import held_still, is_concrete, keeping_concrete, on_host
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.ranges import is_extreme, shown
from jaxsemiring.semirings.real import Real
from jaxsemiring.status import or_nan

_MOST_NUMBERS = 1 << 28


def as_semiring(semiring: Any) -> Semiring:
    if not isinstance(semiring, Semiring):
        raise ValueError(f"expected a semiring such as Real() or Log(), but got {semiring!r}")
    return semiring


def as_weights(s: Semiring, given: Any) -> Element:
    with keeping_concrete(given):
        weights = s.as_element(given)
    if isinstance(given, np.ndarray | list | tuple) and isinstance(weights, jax.Array) and is_concrete(given):
        with jax.ensure_compile_time_eval():
            _require_in_range(np.asarray(given, float), s.zeros((), weights.dtype))
    return weights


def probabilistic(s: Semiring) -> Semiring:
    """The semiring itself if it holds probabilities, and otherwise `Real`."""
    return s if Law.PROBABILISTIC in s.laws else Real()


def from_real(s: Semiring, probabilities: Array) -> Element:
    """Plain probabilities as elements of a probabilistic semiring."""
    return probabilities if s.linear else s.from_log(logspace.log(probabilities))


def shares(amounts: Float[Array, " choices"], chooser: Int[Any, " choices"], size: int) -> Float[Array, " choices"]:
    """Each amount over the sum of its chooser's, which is a state or a nonterminal. With no sum, they stay 0."""
    totals = jax.ops.segment_sum(amounts, chooser, size)[chooser]
    return amounts / jnp.where(totals == 0, 1, totals)


def stack_weights(
    s: Semiring, groups: Sequence[Sequence[Any]], places: Sequence[np.ndarray], sizes: Sequence[int]
) -> list[Element]:
    """For each group of single elements, a vector of that size with them in those places and zero elsewhere.

    All get one dtype: that of the weights that have one, or else JAX's default.
    """
    if (numbers := sum(sizes) * sum(leaf.size for leaf in jax.tree.leaves(s.template()))) > _MOST_NUMBERS:
        raise TooLargeError(f"the weights would take {numbers:,} numbers, past the limit of {_MOST_NUMBERS:,}")
    structure: Any = jax.tree.structure(s.template())
    try:
        columns = [_columns(structure, group) for group in groups]
    except ValueError:
        raise ValueError(f"each weight must be an element of {s!r}, with the structure {structure}") from None
    typed = {leaf.dtype for group in columns for column in group for leaf in column if hasattr(leaf, "dtype")}
    floating = [jax.dtypes.canonicalize_dtype(dtype) for dtype in typed if jnp.issubdtype(dtype, jnp.floating)]
    with jax.ensure_compile_time_eval():
        zeros = jax.tree.leaves(s.zeros((), jnp.result_type(*floating, jnp.float32) if floating else None))
    return [
        structure.unflatten(_vector(s, zero, column, at, size) for zero, column in zip(zeros, group, strict=True))
        for group, at, size in zip(columns, places, sizes, strict=True)
    ]


def _columns(structure: Any, weights: Sequence[Any]) -> list[list[Any]]:
    """For each leaf of an element, its value in every weight."""
    if jax.tree_util.treedef_is_leaf(structure):
        return [list(weights)]
    rows = [structure.flatten_up_to(weight) for weight in weights]
    return [[row[leaf] for row in rows] for leaf in range(structure.num_leaves)]


def _vector(s: Semiring, zero: jax.Array, values: list[Any], places: np.ndarray, size: int) -> Any:
    vector = np.repeat(np.asarray(zero)[None], size, 0)
    if not values:
        return vector
    concrete = set(map(type, values)) <= {float, int, bool} or is_concrete(values)
    given = (np if concrete else jnp).asarray(values)
    if given.shape[1:] != zero.shape or given.dtype.kind in "OSU":
        raise ValueError(f"each weight must be one element of {s!r}, of shape {zero.shape}, unlike {values[0]!r:.60}")
    if not concrete:
        return jnp.asarray(vector).at[places].set(given.astype(zero.dtype))
    with np.errstate(over="ignore"):
        vector[places] = given
    _require_in_range(given, zero)
    return vector


def _require_in_range(given: np.ndarray, zero: Any) -> None:
    """`zero` is the leaf of the semiring's zero that these numbers go into. If it is 0, they are plain weights."""
    zero = np.asarray(zero)
    if zero.dtype.kind != "f" or zero.any():
        return
    magnitudes, info = np.abs(given[np.isfinite(given) & (given != 0)], dtype=float), np.finfo(zero.dtype)
    for lost in magnitudes[(magnitudes < info.tiny) | (magnitudes > info.max)][:1]:
        raise ValueError(
            f"a weight of {lost:g} is out of range for {zero.dtype}; give the weights as logarithms, over Log(), or "
            "set JAX_ENABLE_X64=1"
        )


def converted(
    old: Semiring, new: Semiring, groups: Sequence[Element], present: Any = True, advice: str = "stay in Log()"
) -> list[Element]:
    """Each group of weights over another semiring. One that this cannot hold raises, or under a trace becomes NaN.

    `present` says which weights of the first group are not padding.
    """
    results, lost = _converted(old, new, list(groups), present)
    lost = held_still(lost)
    if is_concrete(lost) and (log := float(on_host(lost))):
        dtype = elements.float_dtype(results)
        raise ValueError(f"a weight of {shown(log)} is out of range for {new!r} in {dtype}; {advice}")
    return results


@program(light=True)
def _converted(
    old: Semiring, new: Semiring, groups: list[Element], present: Any
) -> tuple[list[Element], Float[Array, ""]]:
    """The converted weights, with NaN for those that are lost, and the logarithm of one of those, or else 0."""
    logs = [old.to_log(group) for group in groups]
    results, lost = [], jnp.zeros((), logs[0].dtype)
    for log in logs:
        weights = new.from_log(log)
        is_lost = present & jnp.isfinite(log) & _is_out_of_range(new, weights, log.ndim)
        results.append(elements.where(is_lost, or_nan(True, jax.lax.stop_gradient(weights)), weights))
        lost = jnp.where(is_lost.any(), jnp.max(log, where=is_lost, initial=-jnp.inf), lost)
        present = True
    return results, jax.lax.stop_gradient(lost)


def _is_out_of_range(s: Semiring, weights: Element, ndim: int) -> Bool[Array, "*shape"]:
    """Which elements have underflowed or overflowed in a part that holds a plain weight, as Real and Viterbi do."""
    flags = jnp.zeros(s.shape(weights), bool)
    parts = map(jax.tree.leaves, (weights, s.zeros_like(weights), s.ones_like(weights)))
    for leaf, zero, one in zip(*parts, strict=True):
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            flags |= (is_extreme(leaf) & (zero == 0) & (one == 1)).any(range(ndim, leaf.ndim))
    return flags
