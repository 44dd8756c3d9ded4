"""The laws of the totals of 1, 2, 4, ... strings and of the whole corpus, by the fastest convolution that is right."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics import wide
from jaxsemiring.numerics.staging import known_true, only_if
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling import convolution
from jaxsemiring.sampling.convolution import Noisy
from jaxsemiring.semirings import elements

_FEWEST_FOR_FFT = 1024  # Below this the direct product is as fast.
_MOST_FOR_WIDE_FLOATS = 1 << 16  # Minutes of work, and four times as much for each doubling.


class Powers(NamedTuple):
    """Laws of totals, indexed [level, count]. At level d the strings stand in groups of 2 ** d."""

    full: Wide
    """A whole group."""
    partial: Wide
    """The strings left over after the last whole group. At the top level, that is all of them."""
    trusted: Bool[Array, ""]
    feasible: Bool[Array, ""]
    """False if the total is known to be impossible."""

    @property
    def corpus(self) -> Wide:
        return self.partial.at(-1)


def levels_for(num_strings: int) -> int:
    """The height of a tree with room for more than so many strings. Small corpora share one."""
    return max(num_strings.bit_length(), 4)


def powers(law: Wide, num_strings: Any, total: Any, levels: int, short: int = 0) -> Powers:
    """Powers of a tilted law, accurate wherever they matter to the total. There are fewer than 2 ** levels strings.

    The partial groups are those of a corpus that is `short` of so many strings.
    """
    size = len(law.mantissa)
    rungs = [_by_fft] * (size >= _FEWEST_FOR_FFT) + [_directly] + [_in_wide_floats] * (size <= _MOST_FOR_WIDE_FLOATS)
    result = rungs[0](law, num_strings, total, levels, short)
    for rung in rungs[1:]:
        result = only_if(_in_doubt(result), functools.partial(rung, law, num_strings, total, levels, short), result)
    if size > _MOST_FOR_WIDE_FLOATS and known_true(_in_doubt(result)):
        raise TooLargeError(
            f"even after tilting, this total is too improbable for {law.mantissa.dtype}, and the convolution that has "
            f"no such limit takes totals below {_MOST_FOR_WIDE_FLOATS:,}; lower the total, or turn on jax_enable_x64"
        )
    return result


@jax.jit
def _in_doubt(result: Powers) -> Array:
    return result.feasible & ~result.trusted


_rung = functools.partial(jax.jit, static_argnames=("levels", "short"))


@_rung
def _by_fft(law: Wide, num_strings: Array, total: Array, levels: int, short: int) -> Powers:
    info, one = jnp.finfo(law.mantissa.dtype), _one(law)
    base = Noisy(wide.to_float(law), law.mantissa != 0)
    full, partial, corpus = _squares(convolution.by_fft, base, Noisy(one, one != 0), num_strings, levels, short)
    trusted = corpus.values[total] > corpus.values.max() * jnp.maximum(0.01, 100 * num_strings * info.eps)
    # The noise is relative to the whole product, of which the part that is kept may be a small tail.
    trusted &= corpus.values.sum() > 0.1

    def positive(power: Noisy) -> Wide:
        return wide.from_float(jnp.where(power.support, jnp.maximum(power.values, info.tiny), 0))

    return Powers(positive(full), positive(partial), trusted, corpus.support[total])


@_rung
def _directly(law: Wide, num_strings: Array, total: Array, levels: int, short: int) -> Powers:
    full, partial, corpus = _squares(convolution.directly, wide.to_float(law), _one(law), num_strings, levels, short)
    trusted = corpus[total] > jnp.finfo(corpus.dtype).tiny ** 0.5
    return Powers(wide.from_float(full), wide.from_float(partial), trusted, jnp.bool(True))


@_rung
def _in_wide_floats(law: Wide, num_strings: Array, total: Array, levels: int, short: int) -> Powers:
    one = wide.from_float(_one(law))
    full, partial, corpus = _squares(convolution.in_wide_floats, law, one, num_strings, levels, short)
    return Powers(full, partial, jnp.bool(True), corpus.mantissa[total] != 0)


def _one(law: Wide) -> Array:
    return jnp.zeros_like(law.mantissa).at[0].set(1)


def _squares(times: Callable, law: Any, one: Any, num_strings: Int[Array, ""], levels: int, short: int) -> tuple:
    """Repeated squaring. Returns every level's full and partial group, and the whole corpus."""

    def rise(groups: tuple[Any, Any], level: Array) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        full, partial = groups
        partial = only_if((num_strings - short) >> level & 1 == 1, lambda: times(full, partial), partial)
        full = only_if(num_strings >> level > 1, lambda: times(full, full), full)
        return (full, partial), groups

    _, (full, partial) = lax.scan(rise, (law, one), jnp.arange(levels + 1))
    corpus = elements.take(partial, -1)
    return full, partial, times(corpus, law) if short else corpus
