"""A Transformer that sees both sides of a masked symbol, on the blocks and the trainer of `neural`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsemiring import neural
from jaxsemiring.bidirectional.corpora import as_corpus, resized
from jaxsemiring.bidirectional.masked.templates import checked_flags
from jaxsemiring.neural.config import LayeredConfig
from jaxsemiring.neural.layers import Features, Stack, sinusoids
from jaxsemiring.neural.transformer import Block
from jaxsemiring.numerics import device
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.sizes import LONE_ROW, MASKED_ROW, MASKED_STRINGS, power_of_two
from jaxsemiring.numerics.staging import is_concrete, on_host
from jaxsemiring.status import Status, answer, first_failure
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Strings, rows_of, width_of
from jaxsemiring.strings.translation import over, require_known

_DEFAULT_SIZES = neural.TransformerConfig(num_layers=2, hidden_size=32, feed_forward_size=64, dropout=0.0)
_MASKING_SITE = 1 << 20  # A dropout site that no layer has.
_TOKENS_AT_ONCE = 256
_SCORES_AT_ONCE = 1 << 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MaskedTransformer:
    """A trained masked model. It is a pytree. Nothing makes its conditionals consistent: see `check_consistency`."""

    trained: neural.Model
    """The parameters and the record of training, whose losses count a token that is not masked as 0."""

    @property
    def alphabet(self) -> Alphabet:
        """The symbols of the training corpus, in the order of the predictions' columns."""
        return self.trained.alphabet

    def mask_log_probs(
        self, strings: Strings, masked: Bool[ArrayLike, "strings width"]
    ) -> Float[Array, "strings width symbols"]:
        """The network's guess at each masked symbol. A string costs O(width^2).

        Args:
            strings: A `Corpus`, or lists of symbols.
            masked: For each string, a row of flags that says which of its symbols to hide.

        Returns:
            Log-probabilities `[string, position, symbol]`. A known symbol is certain, and rows past a string's end are
                0. Under a trace, a string that would raise is NaN.

        Raises:
            ValueError: A symbol is not in the alphabet, or `masked` does not cover the strings.
        """
        corpus = on_host(as_corpus(strings))
        corpus.require_single("mask_log_probs")
        require_known(corpus, self.alphabet)
        flags = checked_flags(masked, corpus)
        rows = rows_of(over(corpus, self.alphabet), width_of(corpus, flags.shape[1]))
        # A string that is too long, or has an unknown symbol, does not fill its row.
        status = first_failure(corpus.status, ((rows >= 0).sum(1) < corpus.lengths, Status.INFEASIBLE))
        room = (MASKED_STRINGS(len(rows)), LONE_ROW(rows.shape[1])) if is_concrete(rows) else rows.shape
        log_probs = _predict(self.trained, resized(rows, room, -1), resized(flags, room))
        return jax.device_put(answer(status, resized(log_probs, flags.shape), error=Status.error))

    def __repr__(self) -> str:
        return f"MaskedTransformer({len(self.alphabet)} symbols)"


def train_masked(
    key: PRNGKeyArray,
    corpus: Strings,
    config: neural.TransformerConfig | None = None,
    mask_rate: float = 0.15,
    **training: Any,
) -> MaskedTransformer:
    """Train a Transformer to restore masked symbols from both sides, as BERT is trained (Devlin et al., 2019).

    Unlike in BERT, a chosen symbol is always replaced by the mask. The network is told each symbol's distance from both
    ends of its string. A string costs O(length^2).

    Args:
        key: A JAX random key. It decides the first parameters, the order of the strings, the masks and the dropout.
        corpus: A `Corpus`, or lists of symbols.
        config: The network's sizes, but not its `positions`. By default it has 2 layers of 32 units, without dropout.
        mask_rate: The probability with which each symbol is masked, anew in every epoch.
        **training: Options of `neural.train`, such as `epochs` and `validation`.

    Returns:
        A model with an `alphabet` and `mask_log_probs(strings, masked)`, for `mask_kl`, `confix_factorisation` and
            `save`. It is a pytree.

    Raises:
        ValueError: `mask_rate` is not between 0 and 1, the config is no `neural.TransformerConfig`, or training failed.
    """
    sizes = _DEFAULT_SIZES if config is None else config
    if not isinstance(sizes, neural.TransformerConfig):
        raise ValueError(f"config must be a neural.TransformerConfig, not {sizes!r:.60}")
    if not (is_concrete(mask_rate) and 0 < mask_rate < 1):
        raise ValueError(f"mask_rate must be above 0 and below 1, not {mask_rate}")
    fields: dict[str, Any] = vars(sizes) | {"mask_rate": float(mask_rate)}
    masked = MaskedConfig(*(fields[field.name] for field in dataclasses.fields(MaskedConfig)))
    return MaskedTransformer(neural.train(key, masked, as_corpus(corpus), **training))


@dataclasses.dataclass(frozen=True)
class MaskedConfig(LayeredConfig):
    """The sizes of a `TransformerConfig`, and the rate of masking. Saved files hold this class's name and fields."""

    num_heads: int = 4
    feed_forward_size: int = 256
    mask_rate: float = 0.15

    def build(self, num_tokens: int, rngs: nnx.Rngs) -> "_Network":
        return _Network(self, num_tokens + 1, num_tokens - 1, rngs)

    def layout(self, longest: int) -> neural.Layout:
        # Attention is over a whole row, so rows are as narrow as the longest string allows.
        width = MASKED_ROW(longest + 1)
        return neural.Layout(max(_TOKENS_AT_ONCE // width, 1), width, packed=True)


class _Network(Stack):
    """After the symbols, the tokens are the marker that begins a string, and the mask."""

    layer = Block

    def __call__(self, tokens: Array, positions: Array, dropout: neural.Dropout, masked: Array | None = None) -> Array:
        """The logits of each next token: a guess at those that are masked, and certainty elsewhere.

        The trainer gives no masks, and gets random ones. So its loss is that of the masked symbols.
        """
        mask = self.embed.num_embeddings - 1
        masked = (self._random_masks(tokens, dropout) if masked is None else masked) & (positions > 0)
        # Strings lie end to end in a row, and each attends to itself. The padding is like one more string.
        string = jnp.where(positions < 0, -1, jnp.cumsum(positions == 0, 1))
        same_string = string[:, :, None] == string[:, None]
        remaining = jnp.triu(same_string, 1).sum(2, jnp.int32)
        x = self._inputs(jnp.where(masked, mask, tokens), positions, remaining)
        logits = self.logits(x, same_string, dropout)

        # A masked token is a symbol, so the marker's column is impossible there.
        guess = jnp.pad(logits, ((0, 0), (0, 0), (0, 1)), constant_values=-jnp.inf)
        certainty = jnp.log(jax.nn.one_hot(tokens, mask, dtype=x.dtype))
        # Each place then speaks of the next. The next string's marker, or the first one's, stands for the end.
        return jnp.roll(jnp.where(masked[..., None], guess, certainty), -1, 1)

    def _random_masks(self, tokens: Array, dropout: neural.Dropout) -> Bool[Array, "rows width"]:
        """Dropout is the only randomness that the trainer hands out, so a token is masked where it drops a one."""
        if dropout.seeds is None:  # In validation there are no seeds. The places serve, so every epoch has one test.
            places = jnp.arange(tokens.size, dtype=jnp.uint32)
            dropout = neural.Dropout(places.reshape(tokens.shape))
        ones = jnp.ones((*tokens.shape, 1))
        return dropout(ones, self.config.mask_rate, _MASKING_SITE)[..., 0] == 0

    def _inputs(self, tokens: Array, positions: Array, remaining: Array) -> Features:
        """No token marks the end of a string, so half of the position code counts the tokens that remain."""
        size = self.config.hidden_size
        from_start = sinusoids(positions, size // 2)
        from_end = sinusoids(remaining, size - size // 2)
        return self.embedded(tokens) + jnp.concatenate([from_start, from_end], 2)


@program(hot=True)
def _predict(
    model: neural.Model, rows: Int[Array, "strings width"], masked: Bool[Array, "strings width"]
) -> Float[Array, "strings width symbols"]:
    network, marker, width = model.network, len(model.alphabet), rows.shape[1]

    def of_row(row: tuple[Array, Array]) -> Array:
        labels, flags = row
        # The marker goes first, as it does in training.
        positions = jnp.where(jnp.append(True, labels >= 0), jnp.arange(width + 1, dtype=jnp.int32), -1)
        tokens = jnp.where(positions > 0, jnp.append(marker, labels), marker)
        logits = network(tokens[None], positions[None], neural.Dropout(), jnp.append(False, flags)[None])
        return jnp.where(labels[:, None] >= 0, jax.nn.log_softmax(logits)[0, :-1, :-1], 0)

    # A power of two divides a round number of rows, so no second program is needed for a remainder.
    rows_at_once = min(power_of_two(device.room(_SCORES_AT_ONCE) // (width + 1) ** 2), max(len(rows), 1))
    with jax.default_matmul_precision("highest"):  # A GPU's rounding would otherwise pass for inconsistency.
        return jax.lax.map(of_row, (rows, masked), batch_size=rows_at_once)
