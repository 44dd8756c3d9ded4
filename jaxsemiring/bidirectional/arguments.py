"""Checks and conversions for the arguments of functions that run on the host."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.numerics.staging import is_concrete, whole_number


def checked_count(value: int, name: str, least: int) -> int:
    """The argument as an `int`, if it is a concrete whole number of at least `least`."""
    if not is_concrete(value) or whole_number(value, name) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r:.60}")
    return int(value)


def numpy_rng(key: PRNGKeyArray) -> np.random.Generator:
    """NumPy's random numbers, seeded by a JAX key. Unlike JAX's, they compile nothing for a new shape."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
