"""Attention: under any mask, and causally within strings that lie end to end in a row."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.numerics import device
from jaxsemiring.numerics.staging import batch_max

Heads = Float[Array, "*batch tokens heads size"]
Bias = Callable[[Int[Array, "queries keys"], int], Float[Array, "heads queries keys"]]
"""What so many heads add to their scores, given how far each key lies behind each query. It has no parameters."""
_Tiles = Float[Array, "tiles heads tile size"]


def masked_attention(
    query: Heads,
    key: Heads,
    value: Heads,
    mask: Bool[Array, "*#batch #queries keys"],
    bias: Float[Array, "*#batch heads queries keys"] | float = 0.0,
) -> Heads:
    """Each query attends to the keys that the mask allows, of which there must be one. Costs O(queries x keys)."""
    scores = jnp.einsum("...qhd,...khd->...hqk", query, key) / math.sqrt(query.shape[-1]) + bias
    weights = jax.nn.softmax(jnp.where(mask[..., None, :, :], scores, -jnp.inf))
    return jnp.einsum("...hqk,...khd->...qhd", weights, value)


def packed_attention(
    query: Heads, key: Heads, value: Heads, positions: Int[Array, "rows tokens"], bias: Bias | None = None
) -> Heads:
    """Each token attends to itself and to the `positions` tokens before it. Differentiable in reverse mode.

    Scores are made a tile at a time, and only where a string reaches (Dao et al., 2022), so time goes with the sum of
    the strings' squared lengths, and memory with the width of the row.
    """
    tile = math.gcd(positions.shape[1], 64 if device.is_cpu() else 256)

    def row(query: Heads, key: Heads, value: Heads, positions: Int[Array, " tokens"]) -> Heads:
        tiles = (x.reshape(-1, tile, *x.shape[1:]).swapaxes(1, 2) for x in (query, key, value))
        first = jnp.arange(len(positions), dtype=jnp.int32) - jnp.maximum(positions, 0)
        return _attend(bias, *tiles, first.reshape(-1, tile)).swapaxes(1, 2).reshape(query.shape)

    return jax.vmap(row)(query / math.sqrt(query.shape[-1]), key, value, positions)


def _scores(bias: Bias | None, query: Array, key_t: Array, first: Int[Array, " tile"], at: Array, back: Array) -> Array:
    """Between the tile of queries `at` and the transposed tile of keys that lies `back` before it."""
    offsets = jnp.arange(len(first), dtype=jnp.int32)
    queries, keys = (at * len(first) + offsets)[:, None], ((at - back) * len(first) + offsets)[None]
    seen = (first[:, None] <= keys) & (keys <= queries)
    scores = query @ key_t if bias is None else query @ key_t + bias(queries - keys, len(query))
    return jnp.where(seen[None], scores, -jnp.inf)


def _reach(first: Int[Array, " tile"], at: Array) -> Array:
    """How many tiles of keys a tile of queries sees."""
    return batch_max(at + 1 - first[0] // len(first))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(bias: Bias | None, query: _Tiles, key: _Tiles, value: _Tiles, first: Int[Array, "tiles tile"]) -> _Tiles:
    return _forward(bias, query, key, value, first)[0]


def _forward(
    bias: Bias | None, query: _Tiles, key: _Tiles, value: _Tiles, first: Array
) -> tuple[_Tiles, tuple[Array, ...]]:
    key_t = key.mT

    def tile(at: Array) -> tuple[Array, Array]:
        # The first turn holds each token's score with itself, so from then on the peak is finite.
        def absorb(back: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            old_peak, total, output = sums
            scores = _scores(bias, query[at], key_t[at - back], first[at], at, back)
            peak = jnp.maximum(old_peak, scores.max(-1, keepdims=True))
            weights, decay = jnp.exp(scores - peak), jnp.exp(old_peak - peak)
            return peak, decay * total + weights.sum(-1, keepdims=True), decay * output + weights @ value[at - back]

        zero = jnp.zeros_like(query[0])
        start = zero[..., :1] - jnp.inf, zero[..., :1], zero
        peak, total, output = lax.fori_loop(jnp.int32(0), _reach(first[at], at), absorb, start)
        return output / total, peak + jnp.log(total)

    output, log_totals = lax.map(tile, jnp.arange(len(first), dtype=jnp.int32))
    return output, (query, key, value, first, output, log_totals)


def _backward(bias: Bias | None, saved: tuple[Array, ...], d_output: _Tiles) -> tuple[_Tiles, _Tiles, _Tiles, None]:
    query, key, value, first, output, log_totals = saved
    mean = (d_output * output) @ jnp.ones((query.shape[-1], 1), query.dtype)
    # Transposed out here, every product in the loop is of the plain kind that XLA has a fast kernel for.
    query_t, key_t, value_t, d_output_t = query.mT, key.mT, value.mT, d_output.mT

    def absorb(at: Array, back: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        d_query, d_key_t, d_value_t = sums
        weights = jnp.exp(_scores(bias, query[at], key_t[at - back], first[at], at, back) - log_totals[at])
        d_scores = weights * (d_output[at] @ value_t[at - back] - mean[at])
        return (
            d_query + d_scores @ key[at - back],
            _add_at(d_key_t, at - back, query_t[at] @ d_scores),
            _add_at(d_value_t, at - back, d_output_t[at] @ weights),
        )

    def tile(sums: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], Array]:
        start, reach = (jnp.zeros_like(query[0]), *sums), _reach(first[at], at)
        d_query, d_key_t, d_value_t = lax.fori_loop(jnp.int32(0), reach, functools.partial(absorb, at), start)
        return (d_key_t, d_value_t), d_query

    zeros = jnp.zeros_like(key_t)
    (d_key_t, d_value_t), d_query = lax.scan(tile, (zeros, zeros), jnp.arange(len(first), dtype=jnp.int32))
    return d_query, d_key_t.mT, d_value_t.mT, None


def _add_at(tiles: _Tiles, at: Array, tile: Array) -> _Tiles:
    return lax.dynamic_update_index_in_dim(tiles, tiles[at] + tile, at, 0)


_attend.defvjp(_forward, _backward)
