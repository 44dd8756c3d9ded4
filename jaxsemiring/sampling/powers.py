"""The laws of the tallies of groups of strings and of the whole corpus, by the fastest convolution that is right."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import only_if
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling import convolution, tree
from jaxsemiring.sampling.convolution import Product
from jaxsemiring.sampling.demand import Tally
from jaxsemiring.sampling.limits import MAX_COUNT, MAX_WIDE_PRODUCT, check_table
from jaxsemiring.sampling.tilt import Tilted, scale
from jaxsemiring.sampling.tree import Tallies, Tree

_FEWEST_FOR_FFT = 1024  # Below this the direct product is as fast.


class Powers(NamedTuple):
    rules: Tallies
    groups: list[Wide]
    """As in a `Tree`."""
    allowed: Wide
    """[*tallies]: the corpus's law where it meets the conditions, with the tilt undone from the anchors."""
    log_probability: Float[Array, ""]
    """Of the sum of `allowed`."""
    posterior: Float[Array, " strings *tallies"] | None
    """Each string's law given the conditions, if it was asked for."""
    trusted: Bool[Array, ""]
    feasible: Bool[Array, ""]
    """False if the conditions are known to be impossible."""


def powers(
    tilted: Tilted,
    tallies: tuple[Tally, ...],
    num_strings: Int[Array, ""] | int,
    levels: int,
    insist: Bool[Array, ""] | bool = True,
    posterior: bool = False,
) -> Powers:
    """Accurate wherever it matters to the conditions, if it is `trusted`. Slower products are tried if you `insist`."""
    shape = tuple(tally.size for tally in tallies)
    (rows, *leaf), size = tilted.laws.mantissa.shape, check_tallies(shape)
    entries = [rows * math.prod(own) >> level for level, own in enumerate(tree.shapes_above(leaf, shape, levels), 1)]
    entries = [2 * math.prod(shape)] * levels if rows == 1 else entries
    check_table(sum(entries) << sum(tally.open for tally in tallies), "the laws of the strings' groups")

    products = [convolution.by_fft] * (size >= _FEWEST_FOR_FFT) + [convolution.directly]
    products += [convolution.in_wide_floats] * (size <= MAX_WIDE_PRODUCT)
    attempt = functools.partial(by_product, tilted, tallies, num_strings, levels, posterior)
    result = attempt(products[0])
    for product in products[1:]:
        result = only_if(
            _in_doubt(result.feasible, result.trusted, insist), functools.partial(attempt, product), result
        )
    return result


def check_tallies(shape: tuple[int, ...]) -> int:
    """The length of the vectors that are convolved."""
    size = convolution.flat_size(shape or (1,))
    check_table(size, f"the law of {' x '.join(f'{size:,}' for size in shape)} totals", 2 * (MAX_COUNT + 1))
    return size


@jax.jit
def _in_doubt(feasible: Array, trusted: Array, insist: Array) -> Array:
    return insist & feasible & ~trusted


@functools.partial(jax.jit, static_argnames=("levels", "posterior", "product"))
def by_product(
    tilted: Tilted, tallies: tuple[Tally, ...], num_strings: Array, levels: int, posterior: bool, product: Product
) -> Powers:
    info, slopes = jnp.finfo(tilted.slopes.dtype), tilted.slopes
    untilt = [scale(-slopes[axis, None], jnp.arange(t.size, dtype=info.dtype)[None]) for axis, t in enumerate(tallies)]
    rules = Tallies(tallies, [factors.wide for factors in untilt])
    grown = tree.grow(rules, product, tilted.laws, num_strings, levels)
    weights = _weights(rules, tilted)
    allowed = wide.mul(grown.corpus, weights)
    probability = wide.total(allowed, tuple(range(len(tallies))))
    best, feasible = wide.to_float(allowed).max(), jnp.any(allowed.mantissa != 0)
    shares = _posterior(rules, product, grown, weights, tilted.laws, num_strings) if posterior else None
    groups = grown.groups
    if product is convolution.by_fft:
        values = wide.to_float(grown.corpus)
        trusted = best > values.max() * jnp.maximum(0.01, 100 * num_strings * info.eps)
        # The noise is relative to the whole product, of which the part that is kept may be a small tail.
        trusted &= values.sum() > 0.2 / 2 ** len(tallies)
        groups, allowed = [_positive(block) for block in groups], _positive(allowed)
    elif product is convolution.directly:
        trusted, feasible = best > info.tiny**0.5, jnp.any(weights.mantissa != 0)
    else:
        trusted = jnp.bool(True)
    return Powers(rules, groups, allowed, wide.to_log(probability), shares, trusted, feasible)


def _weights(rules: Tallies, tilted: Tilted) -> Wide:
    """[*tallies]: zero outside the ranges, one at the anchors, and in between what undoes the tilt."""
    factors = []
    for axis, (tally, anchor) in enumerate(zip(rules.tallies, tilted.anchors(rules.tallies), strict=True)):
        counts = jax.lax.broadcasted_iota(jnp.int32, rules.shape, axis)
        factor = wide.divide(rules.untilt[axis].at(counts), rules.untilt[axis].at(anchor))
        factors.append(wide.masked((tally.low <= counts) & (counts <= tally.high), factor))
    return functools.reduce(wide.mul, factors)


def _posterior(rules: Tallies, product: Product, grown: Tree, weights: Wide, laws: Wide, num_strings: Array) -> Array:
    others = tree.outside(rules, product, grown, weights, num_strings).at(tuple(map(slice, laws.mantissa.shape)))
    joint, axes = wide.mul(laws, others), tuple(range(1, laws.mantissa.ndim))
    return wide.to_float(wide.divide(joint, wide.total(joint, axes).at((slice(None),) + (None,) * len(axes))))


def _positive(law: Wide) -> Wide:
    """FFT noise below zero becomes a weight too small to matter, which still tells that the count is possible."""
    noise = law.mantissa < 0
    return Wide(jnp.abs(law.mantissa), jnp.where(noise, law.exponent - 64, law.exponent))
