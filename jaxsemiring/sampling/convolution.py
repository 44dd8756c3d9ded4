"""Three ways to multiply laws of counts, from the fastest to the safest. Each keeps the operands' length."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import batch_max
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.semirings import elements, fourier
from jaxsemiring.semirings.marginal import Marginal
from jaxsemiring.semirings.real import dot
from jaxsemiring.semirings.wide import WideReal

Product = Callable[[Wide, Wide], Wide]
_BLOCK = 64


def convolve(product: Product, a: Wide, b: Wide) -> Wide:
    """A product of laws with any number of axes. Rows are spaced so that no sum of two runs into the next row."""
    shape = a.mantissa.shape
    spaced = (shape[0], *(2 * size for size in shape[1:]))
    a, b = (elements.reshape(enlarged(law, spaced), len(shape), (-1,)) for law in (a, b))
    return elements.reshape(product(a, b), 1, spaced).at(tuple(map(slice, shape)))


def flat_size(shape: Sequence[int]) -> int:
    """The length of the vectors that `convolve` multiplies."""
    return math.prod(shape) << len(shape) - 1


def enlarged(law: Wide, shape: Sequence[int]) -> Wide:
    """The law with zeros added to its last axes, up to this shape."""
    old = law.mantissa.shape
    widths = [(0, size - before) for size, before in zip((*old[: len(old) - len(shape)], *shape), old, strict=True)]
    return Wide(jnp.pad(law.mantissa, widths), jnp.pad(law.exponent, widths, constant_values=-jnp.inf))


def by_fft(a: Wide, b: Wide) -> Wide:
    """O(n log n), and accurate relative to the largest coefficient. Zeros are exact.

    The noise has either sign, since clipping it would make it a bias.
    """
    values = fourier.convolve(wide.to_float(a), wide.to_float(b))
    tiny = jnp.finfo(values.dtype).tiny
    support = _support(a.mantissa != 0, b.mantissa != 0)
    return wide.from_float(jnp.where(support, jnp.where(jnp.abs(values) < tiny, tiny, values), 0))


def _support(a: Bool[Array, " counts"], b: Bool[Array, " counts"]) -> Bool[Array, " counts"]:
    """Most laws have no gaps, and then the ends of their supports say it all."""
    both, counts = jnp.stack([a, b]), jnp.arange(len(a))
    first, last = jnp.where(both, counts[None], len(a)).min(1), jnp.where(both, counts[None], -1).max(1)
    gaps = batch_max(jnp.any(both.sum(1) < last + 1 - first))
    return lax.cond(gaps, fourier.meets, lambda *_: (first.sum() <= counts) & (counts <= last.sum()), a, b)


def directly(left: Wide, right: Wide) -> Wide:
    """Blocked matrix products, accurate in every coefficient that does not underflow. The length is a power of two.

    Only the windows in which the operands are not zero are multiplied. A tilted power's window grows as the square
    root of its mean, so the cost is often O(n), and at worst O(n^2).
    """
    a, b = wide.to_float(left), wide.to_float(right)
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
    return wide.from_float(product[:blocks].ravel())


def _window(a: Array, block: int) -> tuple[Array, Array]:
    """The first and last blocks that are not all zero."""
    used = jnp.any(a.reshape(-1, block) != 0, 1)
    places = jnp.arange(len(used))
    first, end = (batch_max(jnp.max(side, where=used, initial=0)) for side in (len(used) - places, places + 1))
    return len(used) - first, end - 1


def in_wide_floats(a: Wide, b: Wide) -> Wide:
    """O(n^2) with no matrix products, and accurate in every coefficient at any size."""
    return Marginal(WideReal(), len(a.mantissa) - 1).mul(a, b)
