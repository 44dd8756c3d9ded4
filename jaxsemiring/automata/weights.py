"""A machine's weights: taking them in, checking them, and converting them to another semiring."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsemiring.automata.literals import warn_if_out_of_range
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element


class Params(NamedTuple):
    """A machine's weights."""

    weights: Element
    initial: Element
    final: Element


def as_semiring(semiring: Any) -> Semiring:
    if not isinstance(semiring, Semiring):
        raise ValueError(f"expected a semiring such as Real() or Log(), but got {semiring!r}")
    return semiring


def as_weights(s: Semiring, given: Any) -> Element:
    with keeping_concrete(given):
        weights = s.as_element(given)
    if isinstance(given, np.ndarray | list | tuple) and isinstance(weights, jax.Array) and is_concrete(given):
        with jax.ensure_compile_time_eval():
            warn_if_out_of_range(np.asarray(given, float), s.zeros((), weights.dtype))
    return weights


@program(light=True)
def converted_weights(old: Semiring, new: Semiring, present: Array, params: Params) -> tuple[Params, Float[Array, ""]]:
    """The converted weights, and the logarithm of one that they cannot hold, or 0 if there is none."""
    logs = [old.to_log(part) for part in params]
    converted = Params(*map(new.from_log, logs))
    lost = jnp.zeros((), logs[0].dtype)
    always = jnp.bool(True)
    for log, weights, is_present in zip(logs, converted, (present, always, always), strict=True):
        is_lost = is_present & jnp.isfinite(log) & _is_out_of_range(new, weights, log.ndim)
        lost = jnp.where(is_lost.any(), jnp.max(log, where=is_lost, initial=-jnp.inf), lost)
    return converted, jax.lax.stop_gradient(lost)


def _is_out_of_range(s: Semiring, weights: Element, ndim: int) -> Bool[Array, "*shape"]:
    """Which elements have underflowed or overflowed in a part that holds a plain weight, as Real and Viterbi do."""
    flags = jnp.zeros(s.shape(weights), bool)
    parts = map(jax.tree.leaves, (weights, s.zeros_like(weights), s.ones_like(weights)))
    for leaf, zero, one in zip(*parts, strict=True):
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            is_extreme = (leaf < jnp.finfo(leaf.dtype).tiny) | (leaf == jnp.inf)
            flags |= (is_extreme & (zero == 0) & (one == 1)).any(range(ndim, leaf.ndim))
    return flags


@program(light=True)
def invalid_weights(s: Semiring, present: Array, params: Params) -> tuple[Array, Params]:
    flags = Params(present & ~s.is_valid(params.weights), ~s.is_valid(params.initial), ~s.is_valid(params.final))
    return flags.weights.any(-1) | flags.initial.any(-1) | flags.final.any(-1), flags
