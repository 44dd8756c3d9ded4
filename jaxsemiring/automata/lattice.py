"""Summing a machine's paths against a score for each frame and symbol, as CTC and CRF losses do."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import remove_backoff
from jaxsemiring.automata.reading import AllPaths, all_paths, epsilon_closure
from jaxsemiring.automata.sums import anonymous, certified
from jaxsemiring.linalg.graph import Graph
from jaxsemiring.linalg.solve import is_solved_in_logs, rounding_of
from jaxsemiring.numerics.double import double, narrowed, widened
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, known_true, on_host, whole_number
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element

_MOST_KEPT = 1 << 22  # Frames times arcs. Past this, a gradient computes each frame again, to save memory.
_MOST_DIAGONALS = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Band:
    """Arcs that all lie on a few diagonals of the machine's matrix, as those of CTC and of forced alignment do.

    Their targets' weights are then whole vectors, shifted, which is faster than a gather and a scatter for each arc.
    """

    arcs: Int[Any, "diagonals states"]
    """The arc out of each state on each diagonal, or -1."""
    offsets: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """The target less the source, on each diagonal."""


class _Plan(NamedTuple):
    """What is known on the host of a machine's arcs."""

    route: AllPaths
    band: _Band | None


def lattice_sum(machine: Automaton, scores: Element, length: int | Int[Array, ""] | None = None) -> Element:
    """The sum, over the paths that read `length` symbols, of each path's weight times the scores of its symbols.

    This is the pathsum of the machine intersected with a lattice of frames, which is never built. It is the backward
    algorithm (Rabiner 1989), and costs O(frames * arcs), with a closure of the epsilons per frame if there are any.
    It works under `jit`, `vmap` and both modes of derivative, and the machine's arcs may be traced too.

    Args:
        machine: One machine, over any semiring. Epsilons and back-off arcs take no frame.
        scores: `scores[t, a]` is an element of that semiring, by which reading `machine.alphabet[a]` in frame t is
            multiplied, on the right.
        length: How many frames count, by default all. It may be traced. Later frames are ignored, whatever they hold.

    Returns:
        An element of the semiring, in the wider of the weights' and the scores' dtypes. Under a trace, NaN stands for
            the errors below that depend on values.

    Raises:
        ValueError: `scores` is not frames by symbols, `length` is out of range, or a weight or score is invalid.

    >>> ends_in_b = Automaton.from_arcs([(0, 0, "a", 1.0), (0, 0, "b", 1.0), (0, 1, "b", 1.0)], {0: 1.0}, {1: 1.0})
    >>> float(lattice_sum(ends_in_b, [[0.5, 0.5], [0.75, 0.25]]))
    0.25
    """
    plain = remove_backoff(machine)
    s = plain.semiring
    scores = s.as_element(scores)
    length = _checked_length(length, _frames(machine, scores))
    failed = plain.check_weights() | _check_scores(s, scores, length)

    route = dataclasses.replace(all_paths(plain), rows=None)  # Every frame reads every arc.
    plan = _Plan(route, _band(plain))
    plain, scores = elements.promoted((anonymous(plain), scores))
    # Logarithms keep their dtype, for speed. Plain floats need the range of float64, and a closure its precision.
    if s.linear or (route.depth is None and is_solved_in_logs(s)):
        return certified(plain, _widely(plain, plan, scores, length, failed))
    return certified(plain, _scanned(plain, plan, scores, length, failed, None, differentiable=True))


def _frames(machine: Automaton, scores: Element) -> int:
    shape, symbols = machine.semiring.shape(scores), len(machine.alphabet)
    if len(shape) != 2 or shape[1] != symbols:
        raise ValueError(
            f"scores needs a row for each frame and a column for each of the machine's {symbols} symbols, "
            f"but its shape is {shape}; for a batch, use vmap"
        )
    return shape[0]


def _checked_length(length: Any, frames: int) -> Int[Any, ""]:
    length = frames if length is None else whole_number(length, "length")
    if not is_concrete(length):
        return length
    if not 0 <= length <= frames:
        raise ValueError(f"length must be from 0 to the {frames} frames of scores, but is {length}")
    return np.int32(length)


def _check_scores(s: Semiring, scores: Element, length: Array) -> Bool[Array, ""]:
    """Raise on an invalid score. Under a trace, return whether there is one, or the length is out of range."""
    failed, invalid = _invalid_scores(s, scores, length)
    if known_true(failed):
        frame, symbol = np.argwhere(np.asarray(invalid))[0]
        raise ValueError(f"the score of symbol {symbol} in frame {frame} is NaN, negative or otherwise outside {s!r}")
    return failed


@program(light=True)
def _invalid_scores(s: Semiring, scores: Element, length: Array) -> tuple[Array, Bool[Array, "frames symbols"]]:
    frames = s.shape(scores)[0]
    invalid = (jnp.arange(frames) < length)[:, None] & ~s.is_valid(scores)
    return invalid.any() | (length < 0) | (length > frames), invalid


def _band(machine: Automaton) -> _Band | None:
    """That of a machine whose arcs are concrete, lie on few diagonals, and are not parallel."""
    if not is_concrete(ends := (machine.source, machine.target, machine.present)):
        return None
    source, target, present = on_host(ends)
    arcs = np.flatnonzero(present)
    offsets, diagonal = np.unique(target[arcs] - source[arcs], return_inverse=True)
    if not 0 < len(offsets) <= _MOST_DIAGONALS:
        return None
    table = np.full((len(offsets), machine.num_states), -1, np.int32)
    table[diagonal, source[arcs]] = arcs
    return _Band(table, tuple(offsets.tolist())) if np.count_nonzero(table >= 0) == len(arcs) else None


@double
@functools.partial(jax.jit, static_argnames="differentiable")
def _widely(
    machine: Automaton, plan: _Plan, scores: Element, length: Array, failed: Array, *, differentiable: bool
) -> Element:
    rounding = rounding_of(machine.params)
    total = _scanned(widened(machine), plan, widened(scores), length, failed, rounding, differentiable)
    return narrowed(total, elements.float_dtype(machine.params))


@functools.partial(jax.jit, static_argnames="differentiable")
def _scanned(
    machine: Automaton, plan: _Plan, scores: Element, length: Array, failed: Array, rounding: Any, differentiable: bool
) -> Element:
    s, frames = machine.semiring, machine.semiring.shape(scores)[0]
    read_frame = _frame_reader(machine, plan.band)
    after_epsilons = epsilon_closure(machine, plan.route, rounding, differentiable)

    def step(suffixes: Element, frame: tuple[Element, Array]) -> tuple[Element, None]:
        by_symbol, is_counted = frame
        longer = after_epsilons(read_frame(by_symbol, suffixes))
        return elements.where(is_counted, longer, suffixes), None

    is_counted = jnp.arange(frames) < length
    scores = s.masked(is_counted, scores)  # A NaN in a frame that does not count would still reach the derivatives.
    scores = s.pad(scores, max(s.shape(scores)[1], 1), axis=1)  # Epsilons look at column 0, even with no alphabet.
    is_large = frames * len(machine.source) > _MOST_KEPT
    at_end = after_epsilons(machine.final)
    suffixes, _ = lax.scan(jax.checkpoint(step) if is_large else step, at_end, (scores, is_counted), reverse=True)
    return s.spoil(failed, s.sum(s.mul(machine.initial, suffixes)))


def _frame_reader(machine: Automaton, band: _Band | None) -> Callable[[Element, Element], Element]:
    """The function from a frame's scores and the weights of the suffixes after it, to those that begin with it."""
    s, label, weights = machine.semiring, machine.label, machine.weights
    reads = machine.present & (label >= 0)
    if band is not None:
        reads, label, weights = elements.take((reads, label, weights), band.arcs)
        reads &= band.arcs >= 0
    weights, label = s.masked(reads, weights), jnp.where(reads, label, 0)

    def read_frame(by_symbol: Element, suffixes: Element) -> Element:
        scored = s.mul(weights, elements.take(by_symbol, label))
        if band is None:
            return Graph(machine.source, machine.target, scored).times(s, suffixes)
        ahead = jax.tree.map(lambda leaf: jnp.stack([jnp.roll(leaf, -offset, 0) for offset in band.offsets]), suffixes)
        return s.sum(s.mul(scored, ahead), 0)

    return read_frame
