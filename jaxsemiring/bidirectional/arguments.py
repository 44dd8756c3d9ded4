"""Checks and conversions for the arguments of functions that run on the host."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.numerics.staging import is_concrete, whole_number


def count_of(value: int, name: str, least: int) -> int:
    if not is_concrete(value) or whole_number(value, name) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r:.60}")
    return int(value)


def generator_of(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
