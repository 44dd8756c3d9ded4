"""The weights and log-probabilities of strings."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.distribution import Distribution, distribution, probabilistic
from jaxsemiring.automata.reading import Route, read, route_for
from jaxsemiring.automata.sums import canonical, certified, in_logs
from jaxsemiring.linalg.solve import rounding_of
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.double import double, narrowed, widened
from jaxsemiring.numerics.staging import head
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import require_distribution
from jaxsemiring.strings.text import Text, text_of

Strings = Corpus | Iterable[Iterable[str]]


def string_weight(machine: Automaton, strings: Strings, *, width: int | None = None) -> Element:
    """For each string, the sum of the paths that read it, in the machine's semiring.

    An unknown symbol gives zero, with a warning.

    A symbol costs at most O(log arcs) if the machine is concrete and deterministic, or is a back-off n-gram model.
    Otherwise it costs O(states + arcs) and an epsilon closure. A traced corpus is read as one long row, unless `width`
    bounds its lengths: then many rows are read at once, and a longer string gives NaN.

    >>> string_weight(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"], []]).tolist()
    [1.0, 2.0]
    """
    (shared, invalid), corpus = canonical(machine), _as_corpus(strings)
    route, (text, width) = route_for(machine, shared), text_of(corpus, machine.alphabet, width)
    if Law.PROBABILISTIC in machine.semiring.laws:
        weights = _string_weight(shared, route, text, width=width)
    else:
        weights = read(shared, route, text, width, None, differentiable=True)
    weights = certified(machine, _spoilt(machine.semiring, weights, text.failed, invalid))
    return head(weights, len(corpus))


def log_prob(machine: Automaton, strings: Strings, *, width: int | None = None) -> Float[Array, " strings"]:
    """The natural logarithm of each string's weight over the pathsum. See `string_weight`.

    >>> log_prob(Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 2.0}), [["a"]]).tolist()
    [-1.386...]
    """
    shared, corpus = probabilistic(machine, "log_prob"), _as_corpus(strings)
    text, width = text_of(corpus, machine.alphabet, width)
    logs, status = _log_prob(shared, route_for(machine, shared), text, width=width)
    require_distribution(status, strings if isinstance(strings, Corpus) else None)
    return head(certified(machine, logs), len(corpus))


def _as_corpus(strings: Strings) -> Corpus:
    return strings if isinstance(strings, Corpus) else Corpus.from_strings(strings)


_in_logs, _widened = jax.jit(in_logs), jax.jit(widened)


@double
def _string_weight(machine: Automaton, route: Route, text: Text, *, width: int | None, differentiable: bool) -> Element:
    # Plain numbers stay plain, so that a weight of zero has its true derivative.
    working = _widened(machine) if machine.semiring.linear else _in_logs(machine)
    return _like(machine, read(working, route, text, width, rounding_of(machine.params), differentiable))


@double
def _log_prob(
    machine: Automaton, route: Route, text: Text, *, width: int | None, differentiable: bool
) -> tuple[Float[Array, " strings"], Int[Array, ""]]:
    solved = distribution(machine, differentiable)
    logs = read(_in_logs(machine), route, text, width, rounding_of(machine.params), differentiable)
    return _normalised(machine, solved, logs, text.failed), solved.status


@jax.jit
def _like(machine: Automaton, weights: Array) -> Element:
    s = machine.semiring
    return narrowed(weights if s.linear else s.from_log(weights), elements.float_dtype(machine.params))


@jax.jit
def _normalised(machine: Automaton, solved: Distribution, logs: Array, failed: Array) -> Array:
    logs = logspace.over(logs, solved.log_pathsum)
    # An impossible string stays so under any small change, and its derivative is 0.
    logs = jnp.where(logs == -jnp.inf, -jnp.inf, logs)
    return solved.answer(Semiring.spoil(failed, logs), machine)


@jax.jit
def _spoilt(s: Semiring, weights: Element, failed: Array, invalid: Array) -> Element:
    return jax.vmap(s.spoil)(failed | invalid, weights)
