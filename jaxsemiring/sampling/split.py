"""Drawing the corpus's tallies, and dividing them among its strings down a binary tree."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxsemiring.numerics import wide
from jaxsemiring.numerics.wide import Wide
from jaxsemiring.sampling import draws
from jaxsemiring.sampling.powers import Powers
from jaxsemiring.semirings import elements

Shares = list[tuple[Int[Array, " groups"], Bool[Array, " groups"]]]
"""For each tally, every group's part of it, and whether that is only a lower bound."""


@jax.jit
def split(key: PRNGKeyArray, laws: Powers, num_strings: Int[Array, ""]) -> Shares:
    """Each string's shares, drawn given the conditions, and 0 in the slots past the last string.

    Each round draws how every group's share divides between its halves. The shares of a round sum to the corpus's, so
    all their candidates fit one array, and the cost is O((tallies + num_strings) log num_strings). At least r divides
    into exactly j < r and at least r - j, or into at least r and anything.
    """
    tallies, whole = laws.rules.tallies, laws.rules.shape
    levels = sum(len(block.mantissa) for block in laws.groups)
    groups, size = 1 << (levels - 1), math.prod(t.size // (1 + t.open) for t in tallies)
    law_of = _lookup(laws, num_strings)

    def halve(shares: Shares, level: Array) -> tuple[Shares, None]:
        shares = jax.tree.map(lambda leaf: leaf[:groups], shares)
        ways = functools.reduce(jnp.multiply, [share + 1 for share, _ in shares])
        group = jnp.repeat(jnp.arange(groups, dtype=jnp.int32), ways, total_repeat_length=size + groups)
        way = jnp.arange(size + groups, dtype=jnp.int32) - (jnp.cumsum(ways) - ways)[group]
        left, right = _halves(jax.tree.map(lambda leaf: leaf[group], shares), way)
        weight = wide.mul(law_of(level, 2 * group, left), law_of(level, 2 * group + 1, right))
        weight = wide.masked(way < ways[group], weight)
        unit = jax.ops.segment_max(weight.exponent, group, groups)
        noise = draws.gumbel(draws.random_bits(draws.seed_from(key, draws.SPLIT + level), group, way))
        score = jnp.log(wide.in_units(weight, unit[group])) + noise
        wins = score >= jax.ops.segment_max(score, group, groups)[group]
        # A compiler may compute the score twice and round it differently. The choice is a possible one even then.
        chosen = jax.ops.segment_max(jnp.where(weight.mantissa > 0, way + size * wins, 0), group, groups) % size
        halves = _halves(shares, chosen.astype(jnp.int32))
        return jax.tree.map(lambda *parts: jnp.column_stack(parts).ravel(), *halves), None

    bits = draws.random_bits(draws.seed_from(key, draws.TALLIES), jnp.int32(0), jnp.int32(0))
    drawn = jnp.unravel_index(draws.pick(bits, elements.reshape(laws.allowed, len(whole), (-1,))), whole)
    first = jnp.arange(2 * groups) == 0
    root = [
        (jnp.where(first, total, 0).astype(jnp.int32), first & t.open) for t, total in zip(tallies, drawn, strict=True)
    ]
    return lax.scan(halve, root, jnp.arange(levels), reverse=True)[0]


def _halves(shares: Shares, way: Int[Array, " groups"]) -> tuple[Shares, Shares]:
    """The ways to divide the shares are numbered in a mixed radix."""
    left, right = [], []
    for axis, (share, at_least) in enumerate(shares):
        way, part = (way, way) if axis == len(shares) - 1 else jnp.divmod(way, share + 1)
        left.append((part, at_least & (part == share)))
        right.append((share - part, at_least))
    return left, right


def _lookup(laws: Powers, num_strings: Array) -> Callable[[Array, Array, Shares], Wide]:
    """The function from a level, groups and their shares to the weights of those shares."""
    blocks = [jax.vmap(jax.vmap(laws.rules.with_tails))(block) for block in laws.groups]
    flat = elements.concatenate([elements.reshape(block, block.mantissa.ndim, (-1,)) for block in blocks])
    shapes = np.array([block.mantissa.shape[1:] for block in blocks for _ in range(len(block.mantissa))], np.int32)
    starts = np.cumsum(shapes.prod(1), dtype=np.int32) - shapes.prod(1, dtype=np.int32)

    def law_of(level: Array, group: Array, shares: Shares) -> Wide:
        _, modes, *shape = jnp.asarray(shapes)[level]
        # Strings that are alike have a law for a whole group and one for the rest. Groups after that are empty.
        kind = jnp.sign(group - (num_strings >> level)) + 1 if len(blocks) == 1 else group
        mode = sum(shares[axis][1] << bit for bit, axis in enumerate(laws.rules.open_axes))
        place, inside, nothing = kind * modes + mode, jnp.bool(True), jnp.bool(True)
        for (share, _), size in zip(shares, shape, strict=True):
            place, inside, nothing = place * size + share, inside & (share < size), nothing & (share == 0)
        weight = wide.masked(inside, flat.at(jnp.asarray(starts)[level] + place))
        empty = wide.from_float(jnp.asarray(nothing, flat.mantissa.dtype))
        return elements.where(kind == 2, empty, weight) if len(blocks) == 1 else weight

    return law_of
