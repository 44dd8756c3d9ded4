"""Bipartite flows: an invertible rewriting of strings, in front of a machine."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.bidirectional.corpora import as_corpus, padded_rows, respelled
from jaxsemiring.numerics.programs import program
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus, Strings, width_of
from jaxsemiring.strings.text import Text, text_of
from jaxsemiring.strings.translation import readable
from jaxsemiring.verbs.sampling import sample
from jaxsemiring.verbs.scores import log_prob

Shift = Callable[[Int[Array, " width"], Int[Array, ""], Int[Array, ""]], ArrayLike]

# The inverse runs the layers in reverse order and subtracts their shifts, so one sign gives both the step and the sum.
_FORWARD, _INVERSE = 1, -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Flow:
    """A distribution over strings, each as likely as its image is under a machine. It need not be rational.

    This is the bipartite flow of Tran et al. (2019). Layer 0 keeps the letters at positions 0, 2, 4, ..., layer 1 those
    at 1, 3, 5, ..., and so on. To the index of every other letter a layer adds a shift, modulo the alphabet's size.
    Whatever the shift is, the layer can be undone, so the model is normalised. A layer costs one shift for each cell
    of the padded corpus.

    Args:
        generator: The machine that gives the images their probabilities. It may have back-off arcs.
        shifts: For each layer, a JAX function from `(kept, position, length)` to a whole number. `kept` holds the
            string's indices, to any width, with -1 at the letters that change and past its end.

    Raises:
        ValueError: `shifts` is not a list of functions. The methods raise it if the generator is not one `Automaton`.

    >>> alternating = Automaton.from_arcs([(0, 1, "a", 0.5), (1, 0, "b", 1.0)], {0: 1.0}, {0: 0.5})
    >>> flow = Flow(alternating, [lambda kept, position, length: position - (2 * position >= length)] * 2)
    >>> flow.forward([list("aaabbb")]).strings(), flow.inverse([list("abab")]).strings()
    ([['a', 'b', 'a', 'b', 'a', 'b']], [['a', 'a', 'b', 'b']])
    """

    generator: Automaton
    shifts: Iterable[Shift] = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        # JAX rebuilds a pytree around placeholders, so the generator is checked only when it is used.
        shifts = tuple(self.shifts) if isinstance(self.shifts, Iterable) else None
        if shifts is None or not all(map(callable, shifts)):
            raise ValueError("a flow takes a list of shifts, each a function of (kept, position, length)")
        object.__setattr__(self, "shifts", shifts)  # A static field must be hashable.

    @property
    def alphabet(self) -> Alphabet:
        """The symbols of the strings and of their images, which are the generator's."""
        return self._machine.alphabet

    def forward(self, strings: Strings, *, width: int | None = None) -> Corpus:
        """Send strings through the layers.

        Args:
            strings: A `Corpus`, or lists of symbols.
            width: A bound on their lengths, which a traced call must give.

        Returns:
            Their images. Under a trace, a longer string gives the status `OVERFLOW`, and an unknown one `INFEASIBLE`.

        Raises:
            ValueError: A symbol is unknown, a string is longer than `width`, or a shift is not one whole number.
        """
        return self._through(readable(as_corpus(strings), self.alphabet, width), width, _FORWARD)

    def inverse(self, strings: Strings, *, width: int | None = None) -> Corpus:
        """Undo `forward`.

        Args:
            strings: Images, as a `Corpus` or as lists of symbols.
            width: A bound on their lengths, which a traced call must give.

        Returns:
            The strings that have these images, with a status as in `forward`.

        Raises:
            ValueError: As in `forward`.
        """
        return self._through(readable(as_corpus(strings), self.alphabet, width), width, _INVERSE)

    def log_prob(self, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
        """Each string's log-probability, which is the generator's for its image.

        Args:
            strings: A `Corpus`, or lists of symbols.
            width: A bound on their lengths, which a traced call must give. A longer string is then NaN.

        Returns:
            A number for each string. It is -inf for an impossible one, with a warning if a symbol is unknown.

        Raises:
            ValueError: A string is longer than `width`, or a shift is not one whole number.
            DivergenceError: The generator's pathsum is infinite.
        """
        images = self._through(as_corpus(strings), width, _FORWARD)
        return log_prob(self._machine, images, width=width)

    def sample(self, key: PRNGKeyArray, num_strings: int, *, width: int | None = None, **options: Any) -> Corpus:
        """Draw independent strings: the `inverse` of a sample from the generator.

        Args:
            key: A JAX random key.
            num_strings: How many.
            width: A bound on their lengths, which a traced call must give.
            **options: Those of `js.sample`, such as `capacity`.

        Returns:
            The strings, with a status as in `forward`.

        Raises:
            ValueError: As in `js.sample` and `forward`.
        """
        images = sample(key, self._machine, num_strings, **options)
        return self.inverse(images, width=width)

    @property
    def _machine(self) -> Automaton:
        return checked_machine(self.generator, backoff=True)

    def _through(self, corpus: Corpus, width: int | None, sign: int) -> Corpus:
        text, bound = text_of(corpus, self.alphabet, width_of(corpus, width))
        symbols = _shifted(text, self.shifts, len(self.alphabet), bound, sign)
        return respelled(corpus, symbols, self.alphabet)


@program(hot=True, static_argnames=("shifts", "num_symbols", "width", "sign"))
def _shifted(text: Text, shifts: tuple[Shift, ...], num_symbols: int, width: int, sign: int) -> Int[Array, " capacity"]:
    """The text after the layers, or with `_INVERSE` before them. An unknown symbol stays unknown."""
    positions = jnp.arange(width, dtype=jnp.int32)
    modulus = max(num_symbols, 1)

    def through_layer(layer: int, row: Array, length: Array) -> Array:
        is_kept = positions % 2 == layer % 2
        kept = jnp.where(is_kept, row, -1)
        amounts = jax.vmap(shifts[layer], (None, 0, None))(kept, positions, length)
        if jnp.shape(amounts) != (width,) or jnp.issubdtype(jnp.result_type(amounts), jnp.inexact):
            raise ValueError(f"the shift of layer {layer} must give one whole number")
        # It is reduced first, so that a large or unsigned shift can be negated and added without overflow.
        amounts = (jnp.asarray(amounts) % jnp.int32(modulus)).astype(row.dtype)
        return jnp.where(is_kept | (row < 0), row, (row + sign * amounts) % modulus)

    def through_all(row: Array, length: Array) -> Array:
        for layer in range(len(shifts))[::sign]:
            row = through_layer(layer, row, length)
        return jnp.maximum(row, -1)  # In a corpus, -1 is the only mark for what is no symbol.

    rows = jax.vmap(through_all)(padded_rows(text, width), text.lengths)

    # The rows go back end to end. Their padding is aimed past the last place, and dropped.
    starts = jnp.cumsum(text.lengths) - text.lengths
    is_inside = positions[None] < text.lengths[:, None]
    places = jnp.where(is_inside, starts[:, None] + positions[None], len(text.labels))
    return jnp.full_like(text.labels, -1).at[places].set(rows, mode="drop")
