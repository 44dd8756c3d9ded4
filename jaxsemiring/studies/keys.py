"""Randomness by name: a draw depends on the seed and on what it is for, and not on the order of the work."""

import hashlib
import json

import jax
import numpy as np
from jaxtyping import PRNGKeyArray


def number_for(*identity: str | int | None) -> int:
    """64 bits."""
    return int.from_bytes(hashlib.sha256(json.dumps(identity).encode()).digest()[:8])


def key_for(*identity: str | int | None) -> PRNGKeyArray:
    words = np.array(divmod(number_for(*identity), 2**32), np.uint32)
    return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
