"""Products of real power series by FFT, with exact zeros and constant terms."""

from collections.abc import Callable

import jax.numpy as jnp
import scipy
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxsemiring.numerics import logspace
from jaxsemiring.semirings.log import Log, rescaled

Product = Callable[[Array, Array], Array]
_EXACT_COUNT = 1 << 16  # A float32 transform counts this many terms with an error far below 1/2.
_MOST_RISE = 4


def convolve(a: Array, b: Array, product: Product = jnp.multiply) -> Array:
    """The first coefficients of a * b, along the last axis. `product` is bilinear, and combines the other axes."""
    size = a.shape[-1]
    length = scipy.fft.next_fast_len(2 * size - 1, real=True)
    return jnp.fft.irfft(product(jnp.fft.rfft(a, length), jnp.fft.rfft(b, length)), length)[..., :size]


def meets(a: Array, b: Array, product: Product = jnp.multiply, terms: int = 1) -> Array:
    """The support of a product, from those of its factors, where `product` sums so many `terms`.

    It counts, so rounding removes the noise.
    """
    parts = min(a.shape[-1], max(1, -(-a.shape[-1] * terms // _EXACT_COUNT)))
    part_of = lax.broadcasted_iota(jnp.int32, a.shape, a.ndim - 1) % parts

    def count(part: Array | int) -> Array:
        return convolve((a & (part_of == part)).astype(jnp.float32), b.astype(jnp.float32), product)

    return (count(0) if parts == 1 else lax.map(count, jnp.arange(parts)).max(0)) > 0.5


def is_unsuited(a: Float[Array, "... n"]) -> Bool[Array, "..."]:
    """Which series are not finite, or still rise in their second half.

    Noise goes with the largest term of the whole product. If that term is dropped, noise can drown all that are kept.
    """
    sizes = jnp.abs(a)
    return ~jnp.isfinite(a).all(-1) | (sizes.max(-1) > _MOST_RISE * sizes[..., : (a.shape[-1] + 1) // 2].max(-1))


def multiply(
    a: Float[Array, "... n"], b: Float[Array, "... n"], product: Product = jnp.multiply, terms: int = 1
) -> Float[Array, "... n"]:
    """`convolve`, cleaned where noise would change a result in kind: make a zero positive, or a star finite."""
    noisy = convolve(a, b, product)
    signed = jnp.any(a < 0) | jnp.any(b < 0)
    clean = jnp.where(meets(a != 0, b != 0, product, terms), jnp.where(signed, noisy, jnp.maximum(noisy, 0)), 0)
    clean = clean.at[..., :1].set(product(a[..., :1], b[..., :1]))
    return lax.stop_gradient(clean) + (noisy - lax.stop_gradient(noisy))


def multiply_logs(a: Float[Array, "... n"], b: Float[Array, "... n"]) -> Float[Array, "... n"]:
    """`multiply`, for logarithms of coefficients."""
    (left, left_top), (right, right_top) = rescaled(a, -1), rescaled(b, -1)
    product = logspace.log(multiply(left, right)) + (left_top + right_top)
    return product.at[..., 0].set(Log().mul(a[..., 0], b[..., 0]))


def star(u: Float[Array, "... n"]) -> Float[Array, "... n"]:
    """1 / (1 - u) for a series without a constant term, as (1 + u)(1 + u^2)(1 + u^4)...

    Inverting a transform would alias.
    """

    def double(state: Float[Array, "2 ... n"], _: None) -> tuple[Array, None]:
        total, power = multiply(state[1:], state)
        return jnp.stack([state[0] + total, power]), None

    one = jnp.zeros_like(u).at[..., 0].set(1)
    return lax.scan(double, jnp.stack([one, u]), length=(u.shape[-1] - 1).bit_length())[0][0]


def star_grows(u: Float[Array, "... n"]) -> Bool[Array, "..."]:
    """Where the coefficients of `star` may grow exponentially, and its noise faster still."""
    return ~(jnp.abs(u).sum(-1) <= 1 + 1 / u.shape[-1])
