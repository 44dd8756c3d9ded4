"""Choosing between a fast formula and a safe one by the values at hand."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool


def fast_unless(unsafe: Bool[Array, "..."], fast: Callable, safe: Callable, *operands: Any) -> Any:
    """`fast(*operands)`, or `safe(*operands)` if any flag is set. Differentiable in both modes.

    A batch under `vmap` decides as one, where a plain `cond` would run both formulas.
    """
    # Without the checkpoint, reverse mode makes room for the safe formula's steps even if it does not run.
    return lax.cond(_anywhere(unsafe), jax.checkpoint(safe), fast, *operands)


@custom_vmap
def _anywhere(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    return jnp.any(flags)


@_anywhere.def_vmap
def _(size: int, batched: list[bool], flags: Bool[Array, "..."]) -> tuple[Bool[Array, ""], bool]:
    return _anywhere(flags), False
