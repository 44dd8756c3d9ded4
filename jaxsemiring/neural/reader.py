"""A network as a `Reader`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jaxtyping import Array, Float

from jaxsemiring.neural.config import Config, Layout, checked_layout, param_shapes
from jaxsemiring.neural.packing import Rows, fold_tokens
from jaxsemiring.neural.predict import Predictor
from jaxsemiring.numerics import device
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import NETWORK_TOKENS
from jaxsemiring.reading.prefixes import PrefixReader
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.tokens import Tokens

Look = Callable[[Predictor, Rows], Float[Array, "rows width *shape"]]
"""What is wanted of a network at each place: `log_probs` or `hidden_states`."""

_TURN_BYTES = 1 << 24  # Of each gibibyte, so that sixteen networks side by side take a quarter of the memory.
_ARRAYS_AT_ONCE = 6


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NetworkReader(PrefixReader):
    """It may read many strings in one row, so that none is padded and one program reads them all."""

    predictor: Predictor
    alphabet: Alphabet = dataclasses.field(metadata={"static": True})
    look: Look = dataclasses.field(metadata={"static": True})
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """Of what is seen at one place. Its entries, end to end, are the columns."""

    least_tokens = NETWORK_TOKENS.least

    @property
    def columns(self) -> int:
        return math.prod(self.shape)

    def packs(self, width: int) -> bool:
        return self.predictor.config.layout(width).packed

    def predictions(self, tokens: Tokens, width: int) -> Float[Array, "tokens columns"]:
        layout = checked_layout(config := self.predictor.config, width)
        if not device.is_cpu():
            # A config's layout suits a minibatch. An accelerator takes as many rows as fit, or as the text can fill.
            _, row_bytes = outline(self.look, config, self.end, layout.width)
            needed = len(tokens) * 5 // (4 * layout.width) + 1
            layout = layout._replace(rows=max(layout.rows, min(device.room(_TURN_BYTES) // row_bytes, needed)))
        # An unknown symbol has no embedding. As one more end, it does no harm to the other strings in its row.
        tokens, longest = jax.device_put((tokens.clip(max=self.end), np.int32(width)))
        return _by_token(self.look, layout, self.columns, self.predictor, tokens, longest)


@program(hot=True, static_argnums=(0, 1, 2))
def _by_token(look: Look, layout: Layout, columns: int, predictor: Predictor, tokens: Tokens, longest: Array) -> Array:
    """What is seen of the network before each token, given those before it in its string. Unused room has 0."""

    def write(table: Array, rows: Rows) -> Array:
        values = look(predictor, rows).reshape(*rows.ids.shape, columns)
        return table.at[rows.ids].set(values, mode="drop", wrap_negative_indices=False)

    table = jnp.zeros((len(tokens), columns), jnp.float32)
    with jax.default_matmul_precision("highest"):
        return fold_tokens(write, table, tokens, longest, layout, predictor.marker)


@functools.lru_cache(maxsize=64)
def outline(look: Look, config: Config, marker: int, width: int) -> tuple[tuple[int, ...], int]:
    """The shape of what is seen at one place, and about how much memory each row takes.

    That is a few arrays as large as the largest that the network makes of it.
    """
    ids: Any = jax.ShapeDtypeStruct((1024, width), jnp.int32)  # With so many rows, no parameter is the largest.
    predictor = Predictor(param_shapes(config, marker + 1), config, marker)
    traced, seen = jax.make_jaxpr(look, return_shape=True)(predictor, Rows(ids, ids, ids, ids))
    return seen.shape[2:], _ARRAYS_AT_ONCE * 4 * max(_sizes(traced.jaxpr)) // len(ids)


def _sizes(jaxpr: Jaxpr) -> Iterator[int]:
    for equation in jaxpr.eqns:
        yield from (getattr(result.aval, "size", 0) for result in equation.outvars)
        for inner in jaxprs_in_params(equation.params):
            yield from _sizes(inner)
