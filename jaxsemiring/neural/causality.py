"""Refusing a network that sees what it is to predict. Its loss and its KL would be too low, and mean nothing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.neural.config import Config, checked_layout, initial_params, network
from jaxsemiring.neural.dropout import Dropout

_PLACES = 8
_START = 3  # Where a second string begins, in a packed row.
_ROUNDING = 1e-3  # A convolution by FFT mixes all places, and so does its rounding.


@functools.lru_cache(maxsize=64)
def require_causal(config: Config, num_tokens: int) -> None:
    """Change the tokens that a place must not see, and compare its logits. Costs one small program for each config."""
    # The library's own have tests, and its masked network is meant to read both ways.
    if str(type(config).build.__module__).startswith("jaxsemiring."):
        return
    rows, width, packed = checked_layout(config, _PLACES - 1)
    marker, start = num_tokens - 1, _START if packed else 0
    row, place = np.indices((rows, width), np.int32)
    positions = np.where(place < _PLACES, place - start * (place >= start), -1).astype(np.int32)
    tokens = np.where(positions > 0, 0, marker).astype(np.int32)
    seen = start + 2  # The first two places of the first row's last string are compared.
    hidden = {
        "later places; mask them": (row == 0) & (place >= seen),
        "other rows; take no statistics over the batch": row > 0,
        "the string before; forget it at a position of 0, or give a layout with packed=False": place < start,
    }
    # With one symbol the only other token is the marker.
    variants = [np.where(mask & (positions > 0), min(1, marker), tokens) for mask in hidden.values()]
    probe = functools.partial(_logits, config, num_tokens, np.stack([tokens, *variants]), positions)
    # Compiled ahead of the call, it runs at once even if `train` is being traced.
    first, *others = jax.device_get(jax.jit(probe).lower().compile()())[:, 0, start:seen]
    for what, other in zip(hidden, others, strict=True):
        if not np.allclose(other, first, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True):
            raise ValueError(f"the logits of {type(config).__name__}'s network at a place depend on {what}")


def _logits(
    config: Config, num_tokens: int, variants: Int[np.ndarray, "variants rows width"], positions: Int[np.ndarray, "..."]
) -> Float[Array, "variants rows width tokens"]:
    # Noise wakes the layers that start at zero, which would hide what they see.
    key, noise = jax.random.key(0), np.random.default_rng(0)
    params = {
        name: array + noise.normal(0, 0.1, array.shape).astype(array.dtype)
        for name, array in initial_params(key, config, num_tokens).items()
    }
    module = network(config, num_tokens, params)
    return jax.lax.map(lambda tokens: module(tokens, jnp.asarray(positions), Dropout()), variants)
