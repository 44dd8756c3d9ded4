"""The binary tree of the strings: the law of each group's tallies, and of what lies outside each string.

At level d the strings stand in groups of 2 ** d. If they are alike, a level has only two laws: that of a whole group,
and that of the strings left over after the last whole one. Otherwise every group has its own, as wide as it needs.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxsemiring.numerics import wide
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling.convolution import Product, convolve, enlarged
from jaxsemiring.sampling.demand import Tally
from jaxsemiring.semirings import elements


class Tallies(NamedTuple):
    """How tilted laws combine. An open tally counts up to its `low`, which then stands for anything more."""

    tallies: Sequence[Tally]
    untilt: Sequence[Wide]
    """For each tally, 2 ** (-slope * n) for n = 0, 1, ..."""

    def _above(self, law: Wide, axis: int) -> tuple[Array, Wide]:
        """How far each entry is above an open tally's limit, and the weight that it would have there."""
        above = lax.broadcasted_iota(jnp.int32, law.mantissa.shape, axis) - self.tallies[axis].low
        return above, wide.masked(above >= 0, self.untilt[axis].at(above))

    def times(self, product: Product, a: Wide, b: Wide) -> Wide:
        """The law of the tallies of two groups."""
        law = convolve(product, a, b)
        for axis in self.open_axes:
            above, weight = self._above(law, axis)
            top = jax.tree.map(functools.partial(jnp.expand_dims, axis=axis), wide.total(wide.mul(law, weight), axis))
            law = elements.where(above == 0, top, wide.masked(above < 0, law))
        return law

    def beside(self, product: Product, outside: Wide, sibling: Wide) -> Wide:
        """The transpose of `times`: the weight of each tally of one half, from that of the whole group's."""
        for axis in self.open_axes:
            above, weight = self._above(outside, axis)
            top = outside.at((slice(None),) * axis + (self.tallies[axis].low[None],))
            outside = elements.where(above < 0, outside, wide.mul(top, weight))
        return jax.tree.map(jnp.flip, convolve(product, jax.tree.map(jnp.flip, outside), sibling))

    def with_tails(self, law: Wide) -> Wide:
        """[mode, *tallies]: each open tally doubles the modes, to exactly n and at least n."""
        laws = law.at(None)
        for axis in self.open_axes:
            place = lax.broadcasted_iota(jnp.int32, laws.mantissa.shape, axis + 1)
            size = law.mantissa.shape[axis]

            def widen(turn: Array, tails: Wide, axis: int = axis, place: Array = place, size: int = size) -> Wide:
                further = jax.tree.map(lambda leaf: jnp.roll(leaf, -(1 << turn), axis + 1), tails)
                further = wide.mul(further, self.untilt[axis].at(1 << turn))
                return wide.add(tails, wide.masked(place + (1 << turn) < size, further))

            laws = elements.concatenate([laws, lax.fori_loop(0, (size - 1).bit_length(), widen, laws)])
        return laws

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, tally in enumerate(self.tallies) if tally.open]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(tally.size for tally in self.tallies)


class Tree(NamedTuple):
    groups: list[Wide]
    """Blocks of levels, from the strings up, each [level, group, *tallies]. Strings that are alike have one block."""
    corpus: Wide


def grow(rules: Tallies, product: Product, laws: Wide, num_strings: Int[Array, ""], levels: int) -> Tree:
    """From `laws`, which are [string, *tallies], with one row if the strings are alike."""
    times = functools.partial(rules.times, product)
    if len(laws.mantissa) == 1:
        return _squares(times, enlarged(laws.at(0), rules.shape), num_strings, levels)
    groups = []
    for shape in shapes_above(laws.mantissa.shape[1:], rules.shape, levels):
        groups.append(laws.at(None))
        laws = enlarged(laws, shape)
        laws = jax.vmap(times)(laws.at(slice(0, None, 2)), laws.at(slice(1, None, 2)))
    return Tree(groups, enlarged(laws.at(0), rules.shape))


def shapes_above(leaf: Sequence[int], whole: Sequence[int], levels: int) -> list[tuple[int, ...]]:
    return [tuple(min(a << level, b) for a, b in zip(leaf, whole, strict=True)) for level in range(1, levels + 1)]


def _squares(times: Product, law: Wide, num_strings: Array, levels: int) -> Tree:
    def rise(groups: tuple[Wide, Wide], level: Array) -> tuple[tuple[Wide, Wide], Wide]:
        whole, rest = groups
        rest = lax.cond(num_strings >> level & 1 == 1, times, lambda _, rest: rest, whole, rest)
        whole = lax.cond(num_strings >> level > 1, lambda whole: times(whole, whole), lambda whole: whole, whole)
        return (whole, rest), jax.tree.map(lambda *laws: jnp.stack(laws), *groups)

    zeros = jnp.zeros_like(law.mantissa)
    nothing = wide.from_float(zeros.at[(0,) * zeros.ndim].set(1))
    (_, corpus), groups = lax.scan(rise, (law, nothing), jnp.arange(levels))
    return Tree([groups], corpus)


def outside(rules: Tallies, product: Product, tree: Tree, weights: Wide, num_strings: Int[Array, ""]) -> Wide:
    """[string, *tallies]: the derivative of the sum of `weights` times the corpus's law, in one string's law."""
    beside = functools.partial(rules.beside, product)
    if len(tree.groups) == 1:

        def descend(weights: Wide, level: tuple[Array, Wide]) -> tuple[Wide, None]:
            """To the group of the first string. Its sibling is a whole group, the rest, or nothing."""
            whole_groups = num_strings >> level[0]
            sibling = level[1].at(jnp.int32(whole_groups == 1))
            return lax.cond(whole_groups > 0, beside, lambda weights, _: weights, weights, sibling), None

        (groups,) = tree.groups
        return lax.scan(descend, weights, (jnp.arange(len(groups.mantissa)), groups), reverse=True)[0].at(None)
    weights = weights.at(None)
    for block in reversed(tree.groups):
        numbers, (shape,) = jnp.arange(block.mantissa.shape[1]), shapes_above(block.mantissa.shape[2:], rules.shape, 1)
        parents = weights.at((numbers >> 1, *map(slice, shape)))
        weights = jax.vmap(beside)(parents, enlarged(block.at((0, numbers ^ 1)), shape))
    return weights
