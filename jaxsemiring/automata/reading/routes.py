"""Choosing a machine's reader: the cheapest that what is known of its arcs allows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.backoff.remove import own_stops, skeleton_of
from jaxsemiring.automata.backoff.skeleton import Skeleton, once_per_skeleton
from jaxsemiring.automata.prepared import answer_for, rounded, without_backoff
from jaxsemiring.automata.reading.all_paths import AllPaths, all_paths
from jaxsemiring.automata.reading.base import MachineReader
from jaxsemiring.automata.reading.chains import chains_of
from jaxsemiring.automata.reading.dense import dense_of
from jaxsemiring.automata.reading.lookup import ArcIndex, arc_index
from jaxsemiring.automata.reading.one_path import OnePath
from jaxsemiring.automata.sums.normalise import pushed_weights
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.programs import differentiating
from jaxsemiring.numerics.staging import (
    fast_unless,
    is_concrete,
    keeping_concrete,
    known_false,
    known_true,
    on_host,
    padded,
)
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.semirings.log import Log
from jaxsemiring.semirings.shapes import compiled
from jaxsemiring.status import Status
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import Text
from jaxsemiring.strings.tokens import Tokens

_FEW_TOKENS = 1 << 11  # So few are read in all the states of a generous size sooner than a snug one is compiled.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Either(AllPaths):
    """For a machine that a trace hides. Its kernels follow one path, if that turns out to be all there is."""

    one_path: OnePath = dataclasses.field(kw_only=True)
    is_deterministic: Bool[Array, ""] = dataclasses.field(kw_only=True)

    def weights(self, text: Text, width: int | None) -> Element:
        if differentiating() and _has_derivative_at_zero(self.machine.semiring):
            return self._all_paths().weights(text, width)
        return self._by_either(lambda reader: reader.weights(text, width))

    def predictions(self, tokens: Tokens, width: int) -> Float[Array, "tokens columns"]:
        return self._by_either(lambda reader: reader.predictions(tokens, width))

    def _by_either(self, read: Callable[[MachineReader], Any]) -> Any:
        readers = self.one_path, self._all_paths()
        return fast_unless(~self.is_deterministic, lambda one, _: read(one), lambda _, every: read(every), *readers)

    def _all_paths(self) -> AllPaths:
        return AllPaths(**{field.name: getattr(self, field.name) for field in dataclasses.fields(AllPaths)})


def reader_of(machine: Automaton, tokens: int, s: Semiring | None = None) -> MachineReader:
    """The reader that weighs strings with about so many tokens in all, over the machine's semiring or else over `s`."""
    one, is_deterministic = one_path(checked_machine(machine, backoff=True))
    # Under `grad` alone it is known which initial weights are zero, but their states must still be followed.
    is_under_grad = is_concrete(is_deterministic) and not is_concrete(machine.initial)
    if is_under_grad and _has_derivative_at_zero(s or machine.semiring):
        return all_paths(without_backoff(machine, snug=tokens > _FEW_TOKENS))
    return _chosen(machine, one, is_deterministic, tokens)


def _has_derivative_at_zero(s: Semiring) -> bool:
    """If so, a derivative needs the paths from every state, even one whose initial weight is zero."""
    return s.linear or not s.laws & (Law.PROBABILISTIC | Law.SELECTIVE)


def language_model(
    machine: Automaton, purpose: str, corpus: Corpus | None = None
) -> tuple[MachineReader, Int[Array, ""]]:
    """The reader that predicts a corpus, and the status, which raises if it is concrete. Costs one closure."""
    tokens = int(on_host(corpus.lengths).sum()) if corpus is not None and is_concrete(corpus) else 0
    local, status = pushed(machine, purpose)
    # A trace hides the pushed weights even if the machine's own are known.
    reader, is_deterministic = one_path(local, starts=None if is_concrete(local) else machine)
    if not known_true(is_deterministic) and not machine.has_backoff:
        reader, is_deterministic = one_path(without_zeros(local))
    return _chosen(local, reader, is_deterministic, tokens, len(machine.alphabet)), status


def pushed(machine: Automaton, purpose: str) -> tuple[Automaton, Int[Array, ""]]:
    """`push(machine)` over `Log`, and the status, which raises if it is concrete."""
    logs, status = pushed_weights(machine, Log(), purpose)
    if is_concrete(status):
        answer_for(machine, status, None)
    else:  # The caller's `answer` gives NaN. Until then, these are harmless.
        logs = jax.tree.map(lambda part: jnp.where(status == Status.OK.value, part, -jnp.inf), logs)
    return dataclasses.replace(machine, semiring=Log(), **logs._asdict()), status


def without_zeros(machine: Automaton) -> Automaton:
    """A machine over `Log`, in which an arc of probability zero is absent."""
    present, weights = on_host((machine.present, machine.weights))
    return dataclasses.replace(machine, present=present & (weights > -np.inf))


def _chosen(machine: Automaton, one: OnePath, is_deterministic: Any, tokens: int, end: int = 0) -> MachineReader:
    one = dataclasses.replace(one, num_symbols=end)
    if known_true(is_deterministic):
        return one
    is_known = is_concrete(is_deterministic)
    if is_known and not machine.has_backoff and (chains := chains_of(one, _starts(one.machine))):
        return dataclasses.replace(chains, num_symbols=end)
    every = all_paths(without_backoff(machine, snug=tokens > _FEW_TOKENS), end)
    if not is_known:
        return Either(**vars(every), one_path=one, is_deterministic=is_deterministic)
    is_small = tokens <= _FEW_TOKENS and len(machine.source) <= sizes.ARCS.least
    return every if is_small else dense_of(every, len(machine.alphabet)) or every


def one_path(machine: Automaton, starts: Automaton | None = None) -> tuple[OnePath, Bool[Any, ""]]:
    """The reader that follows one path, and whether the machine has no other. The initial states are its `starts`'."""
    own = rounded(machine)
    if machine.has_backoff:
        skeleton = skeleton_of(machine)
        index, is_alone, backoff, to_stop = _followed(skeleton, own.num_states)
        own = dataclasses.replace(own, final=own_stops(own.semiring, own.final, to_stop))
        reader = OnePath(own, index, backoff, to_stop, int(skeleton.heights.max()))
    else:
        index, is_alone = arc_index(own.source, own.label, own.present, own.num_states, len(machine.alphabet))
        reader = OnePath(own, index)
    has_one_start = _starts(own if starts is None else rounded(starts)).sum() <= 1
    is_ruled_out = known_false(is_alone) or known_false(has_one_start)
    return reader, np.False_ if is_ruled_out else is_alone & has_one_start


@once_per_skeleton
def _followed(skeleton: Skeleton, states: int) -> tuple[ArcIndex, np.bool_, Array, Array]:
    """What `OnePath` needs of back-off arcs, for a machine that is padded to so many states."""
    reads, labels = skeleton.present & (skeleton.label != BACKOFF.value), int(skeleton.label.max(initial=0)) + 1
    index, is_alone = arc_index(skeleton.source, skeleton.label, reads, states, labels)
    arrays = index, padded(skeleton.backoff, states + 1, -1), padded(skeleton.backs_off_to_stop, states + 1, False)
    with keeping_concrete():
        index, *backoff = jax.device_put(arrays)
    return index, is_alone, *backoff


def _starts(machine: Automaton) -> Bool[Any, " states"]:
    """Which states of a `rounded` machine are initial."""
    with keeping_concrete(machine.initial):
        return ~on_host(compiled(machine.semiring, "is_zero", machine.initial))
