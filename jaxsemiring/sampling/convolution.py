"""Three ways to multiply laws of counts, from the fastest to the safest. Each keeps the operands' length."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings import fourier
from jaxsemiring.semirings.marginal import Marginal
from jaxsemiring.semirings.real import dot
from jaxsemiring.semirings.wide import WideReal

_BLOCK = 64


class Noisy(NamedTuple):
    """Coefficients with FFT noise of either sign, and exactly which of them are not zero."""

    values: Float[Array, " counts"]
    support: Bool[Array, " counts"]


def by_fft(a: Noisy, b: Noisy) -> Noisy:
    """O(n log n), and accurate relative to the largest coefficient. Clipping the noise would make it a bias."""
    support = fourier.meets(a.support, b.support)
    return Noisy(jnp.where(support, fourier.convolve(a.values, b.values), 0), support)


def directly(a: Float[Array, " counts"], b: Float[Array, " counts"]) -> Float[Array, " counts"]:
    """Blocked matrix products, accurate in every coefficient that does not underflow. The length is a power of two.

    Only the windows in which the operands are not zero are multiplied. A tilted power's window grows as the square
    root of its mean, so the cost is often O(n), and at worst O(n^2).
    """
    block = min(len(a), _BLOCK)
    blocks = len(a) // block
    chunk = min(blocks, _BLOCK)
    rows, delayed = a.reshape(blocks, block), jnp.pad(b, block)
    lags = block + jnp.arange(block)[None] - jnp.arange(block)[:, None]
    (first_chunk, last_chunk), (first_shift, last_shift) = _window(a, block * chunk), _window(b, block)

    def add_shift(shift: Array, product: Array) -> Array:
        toeplitz = lax.dynamic_slice_in_dim(delayed, shift * block, 2 * block)[lags]

        def add_chunk(index: Array, product: Array) -> Array:
            part = dot(lax.dynamic_slice_in_dim(rows, index * chunk, chunk), toeplitz)
            start = index * chunk + shift
            return lax.dynamic_update_slice_in_dim(
                product, lax.dynamic_slice_in_dim(product, start, chunk) + part, start, 0
            )

        return lax.fori_loop(first_chunk, last_chunk + 1, add_chunk, product)

    product = lax.fori_loop(first_shift, last_shift + 2, add_shift, jnp.zeros((2 * blocks, block), a.dtype))
    return product[:blocks].ravel()


def _window(a: Array, block: int) -> tuple[Array, Array]:
    """The first and last blocks that are not all zero."""
    used = jnp.any(a.reshape(-1, block) != 0, 1)
    places = jnp.arange(len(used))
    first, end = (batch_max(jnp.max(side, where=used, initial=0)) for side in (len(used) - places, places + 1))
    return len(used) - first, end - 1


def in_wide_floats(a: Wide, b: Wide) -> Wide:
    """O(n^2) with no matrix products, and accurate in every coefficient at any size."""
    return Marginal(WideReal(), len(a.mantissa) - 1).mul(a, b)
