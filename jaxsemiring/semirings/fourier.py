"""Products of real power series by FFT, with exact zeros, infinities and constant terms."""

from collections.abc import Callable

import jax.numpy as jnp
import scipy.fft
from jax import lax
from jaxtyping import Array, Float

from jaxsemiring.numerics import logspace
from jaxsemiring.semirings.real import finite_part

Product = Callable[[Array, Array], Array]
_EXACT_COUNT = 1 << 16  # A float32 transform counts this many terms with an error far below 1/2.


def convolve(a: Array, b: Array, product: Product = jnp.multiply) -> Array:
    """The first coefficients of a * b, along the last axis. `product` is bilinear, and combines the other axes."""
    size = a.shape[-1]
    length = scipy.fft.next_fast_len(2 * size - 1, real=True)
    return jnp.fft.irfft(product(jnp.fft.rfft(a, length), jnp.fft.rfft(b, length)), length)[..., :size]


def meets(a: Array, b: Array, product: Product = jnp.multiply) -> Array:
    """The support of a product, from those of its factors. It counts terms, so rounding removes the noise."""
    parts = -(-a.shape[-1] // _EXACT_COUNT)
    part_of = lax.broadcasted_iota(jnp.int32, a.shape, a.ndim - 1) % parts

    def count(part: Array | int) -> Array:
        return convolve((a & (part_of == part)).astype(jnp.float32), b.astype(jnp.float32), product)

    return (count(0) if parts == 1 else lax.map(count, jnp.arange(parts)).max(0)) > 0.5


def multiply(a: Float[Array, "... n"], b: Float[Array, "... n"], product: Product = jnp.multiply) -> Array:
    """`convolve`, cleaned where noise would change a result in kind: make a zero positive, or a star finite."""
    noisy = convolve(finite_part(a), finite_part(b), product)
    signed = jnp.any(a < 0) | jnp.any(b < 0)
    clean = jnp.where(meets(a != 0, b != 0, product), jnp.where(signed, noisy, jnp.maximum(noisy, 0)), 0)
    clean = clean.at[..., :1].set(product(finite_part(a[..., :1]), finite_part(b[..., :1])))
    infinite = meets(jnp.isinf(a), b != 0, product) | meets(a != 0, jnp.isinf(b), product)
    return jnp.where(infinite, jnp.inf, lax.stop_gradient(clean) + (noisy - lax.stop_gradient(noisy)))


def multiply_logs(a: Float[Array, "... n"], b: Float[Array, "... n"]) -> Float[Array, "... n"]:
    """`multiply`, for logarithms of coefficients."""

    def scaled(x: Array) -> tuple[Array, Array]:
        finite = jnp.where(x == jnp.inf, -jnp.inf, x)
        top = lax.stop_gradient(finite_part(jnp.max(finite, -1, keepdims=True)))
        return jnp.exp(finite - top), top

    (left, left_top), (right, right_top) = scaled(a), scaled(b)
    product = logspace.log(multiply(left, right)) + left_top + right_top
    product = product.at[..., 0].set(a[..., 0] + b[..., 0])
    infinite = meets(a == jnp.inf, b > -jnp.inf) | meets(a > -jnp.inf, b == jnp.inf)
    return jnp.where(infinite, jnp.inf, jnp.where(meets(a != -jnp.inf, b != -jnp.inf), product, -jnp.inf))
