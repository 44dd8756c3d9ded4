"""Bipartite flows: an invertible rewriting of strings, in front of a machine."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.scores import Strings, log_prob
from jaxsemiring.automata.sums import checked_machine
from jaxsemiring.bidirectional.corpora import as_corpus, require_known, respelled, rows_of
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.sampling.sample import sample
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status, first_failure
from jaxsemiring.strings.text import Text, text_of

Shift = Callable[[Int[Array, " width"], Int[Array, ""], Int[Array, ""]], ArrayLike]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Flow:
    """A distribution over strings, each as likely as its image is under a machine. It need not be rational.

    Layer 0 keeps the letters at positions 0, 2, 4, ..., layer 1 those at 1, 3, 5, ..., and so on. To every other
    letter's index a layer adds `shift(kept, position, length)`, modulo the alphabet's size. `kept` is the string's
    indices, with -1 at the letters that change and past its end, to any width. A shift is written in JAX. Whatever it
    is, the layer can be undone, so the model is normalised. A layer costs one shift for each cell of the padded corpus.

    >>> alternating = Automaton.from_arcs([(0, 1, "a", 0.5), (1, 0, "b", 1.0)], {0: 1.0}, {0: 0.5})
    >>> flow = Flow(alternating, [lambda kept, position, length: position - (2 * position >= length)] * 2)
    >>> flow.forward([list("aaabbb")]).strings(), flow.inverse([list("abab")]).strings()
    ([['a', 'b', 'a', 'b', 'a', 'b']], [['a', 'a', 'b', 'b']])
    """

    generator: Automaton
    shifts: Iterable[Shift] = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        shifts = tuple(self.shifts) if isinstance(self.shifts, Iterable) else (None,)
        if not all(map(callable, shifts)):
            raise ValueError("a flow takes a list of shifts, each a function of (kept, position, length)")
        object.__setattr__(self, "shifts", shifts)

    @property
    def alphabet(self) -> Alphabet:
        return checked_machine(self.generator).alphabet

    def forward(self, strings: Strings, *, width: int | None = None) -> Corpus:
        """The strings' images. A traced call needs `width`, and a longer string makes its result an `OVERFLOW`."""
        return self._mapped(as_corpus(strings), width, 1)

    def inverse(self, strings: Strings, *, width: int | None = None) -> Corpus:
        """The strings that have these images."""
        return self._mapped(as_corpus(strings), width, -1)

    def log_prob(self, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
        """Each string's log-probability. A traced call needs `width`, and gives NaN for a longer string."""
        return log_prob(self.generator, self._through(as_corpus(strings), width, 1), width=width)

    def sample(self, key: PRNGKeyArray, num_strings: int, *, width: int | None = None, **options: Any) -> Corpus:
        """Independent strings: the `inverse` of a `js.sample` with these options."""
        return self.inverse(sample(key, self.generator, num_strings, **options), width=width)

    def _mapped(self, corpus: Corpus, width: int | None, sign: int) -> Corpus:
        """`_through`, for a result that is handed out: it is whole, or it says why not."""
        require_known(corpus, self.alphabet)
        result = self._through(corpus, width, sign)
        if is_concrete(corpus):
            return result
        is_unknown = jnp.sum(result.symbols >= 0) < corpus.lengths.sum()
        failures = (jnp.any(corpus.lengths > (width or 0)), Status.OVERFLOW), (is_unknown, Status.INFEASIBLE)
        status = first_failure(corpus.status, *failures)
        keep = status == Status.OK.value
        return Corpus(jnp.where(keep, result.symbols, -1), jnp.where(keep, corpus.lengths, 0), self.alphabet, status)

    def _through(self, corpus: Corpus, width: int | None, sign: int) -> Corpus:
        text, bound = text_of(corpus, self.alphabet, width)
        if bound is None:
            raise ValueError("under jit or vmap the longest string is not known, so a flow needs width=")
        return respelled(corpus, _shifted(text, self.shifts, len(self.alphabet), bound, sign), self.alphabet)


@functools.partial(jax.jit, static_argnames=("shifts", "size", "width", "sign"))
def _shifted(text: Text, shifts: tuple[Shift, ...], size: int, width: int, sign: int) -> Int[Array, " capacity"]:
    """The text after the layers, or with a sign of -1, before them. An unknown symbol stays unknown."""
    positions = jnp.arange(width, dtype=jnp.int32)

    def through(row: Array, length: Array) -> Array:
        for layer, shift in list(enumerate(shifts))[::sign]:
            is_kept = positions % 2 == layer % 2
            amounts = jax.vmap(shift, (None, 0, None))(jnp.where(is_kept, row, -1), positions, length)
            if jnp.shape(amounts) != (width,) or jnp.issubdtype(jnp.result_type(amounts), jnp.inexact):
                raise ValueError(f"the shift of layer {layer} must give one whole number")
            amounts = (jnp.asarray(amounts) % jnp.int32(max(size, 1))).astype(row.dtype)
            row = jnp.where(is_kept | (row < 0), row, (row + sign * amounts) % max(size, 1))
        return jnp.maximum(row, -1)

    rows = jax.vmap(through)(rows_of(text, width), text.lengths)
    places = (jnp.cumsum(text.lengths) - text.lengths)[:, None] + positions[None]
    places = jnp.where(positions[None] < text.lengths[:, None], places, len(text.labels))
    return jnp.full_like(text.labels, -1).at[places].set(rows, mode="drop")
