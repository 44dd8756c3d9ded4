"""A generator that is a table of counts, and the search for the encoder under which it explains a corpus best.

The generator predicts a letter with its tag, among the pairs that the encoder takes to the previous letter's tag, and
stops only at the encoder's start. So it writes nothing but codes, whatever the encoder and the counts are.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.graphs import MAX_ARCS, Floats, Ids, only
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.trim import trimmed
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.encoders import Table
from jaxsemiring.bidirectional.latent import Codebook
from jaxsemiring.errors import TooLargeError
from jaxsemiring.semirings.real import Real
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import text_of

_EMPTY = 0  # The context of the empty prefix.


class _Counts(NamedTuple):
    """A generator state is `context * tags + the previous letter's tag`, or 0 before the first letter."""

    sources: Ids
    events: Float[np.ndarray, "seen tags"]
    """For each context and letter that occur together, and each tag: the state that writes them, and how often."""
    stops: Floats
    totals: Floats
    choices: Floats
    """For each state: how often it stops, how often it is visited, and how many things it may do."""


class Counter:
    """Counts a corpus under any encoder of so many states, in O(symbols).

    A prefix's context is its first letter, and as many as `context` of its last ones. Their tags follow from the last.
    """

    def __init__(self, corpus: Corpus, num_tags: int, context: int, smoothing: float) -> None:
        self.alphabet, self.num_tags, self.smoothing = corpus.alphabet, num_tags, smoothing
        self.after = _contexts(len(self.alphabet), context, num_tags)
        self.text, self.width = text_of(corpus, self.alphabet, None)
        lengths = np.asarray(corpus.lengths)
        labels, firsts = self.text.labels[: lengths.sum()], lengths.cumsum() - lengths
        first, places = firsts.repeat(lengths), np.arange(len(labels))
        reached = self.after[_EMPTY, labels[first]]
        for back in reversed(range(context)):
            reached = np.where(places - back > first, self.after[reached, np.roll(labels, back)], reached)
        before = np.where(places == first, _EMPTY, np.roll(reached, 1))
        self.seen, self.event = np.unique(before * len(self.alphabet) + labels, return_inverse=True)
        ends = np.append(reached, _EMPTY)[np.where(lengths > 0, firsts + lengths - 1, -1)]
        self.ends = np.bincount(ends, minlength=len(self.after))

    def counts(self, table: Table, start: int) -> _Counts:
        tags = np.asarray(encoders.tags(table.astype(np.int32), np.int32(start), self.text, self.width))
        events = np.bincount(self.event * self.num_tags + tags[: len(self.event)], None, len(self.seen) * self.num_tags)
        context, letter = np.divmod(self.seen, max(len(self.alphabet), 1))
        sources = self._state(context[:, None], table.T[letter]).ravel()
        stops, contexts = np.zeros(len(self.after) * self.num_tags), np.arange(len(self.after))
        stops[self._state(contexts, start)] = self.ends
        allowed = table[encoders.reached(table, start)].ravel()
        choices = np.tile(np.bincount(np.append(allowed, start), minlength=self.num_tags), len(self.after))
        choices[0] = len(allowed) + 1
        return _Counts(sources, events, stops, stops + np.bincount(sources, events, len(stops)), choices)

    def evidence(self, table: Table) -> float:
        """The corpus's log-probability if each symbol is predicted from the smoothed counts of those before it.

        Unlike the likelihood of the final counts, this charges for tags that only fit noise.
        """
        _, events, stops, totals, choices = self.counts(table, 0)
        outcomes, prior = np.append(events[events > 0], stops[stops > 0]), self.smoothing * choices[totals > 0]
        gains = scipy.special.gammaln(outcomes + self.smoothing) - scipy.special.gammaln(self.smoothing)
        return float(
            gains.sum() - np.sum(scipy.special.gammaln(totals[totals > 0] + prior) - scipy.special.gammaln(prior))
        )

    def generator(self, encoder: Automaton, codebook: Codebook) -> Automaton:
        """The smoothed relative frequencies, as a deterministic machine over the codebook's pairs."""
        table, start, labels = map(np.asarray, (*encoders.table_of(encoder), codebook.labels))
        counts, contexts = self.counts(table, int(start)), np.arange(len(self.after))
        events = np.zeros((self.after.size, self.num_tags))
        events[self.seen] = counts.events.reshape(-1, self.num_tags)
        context, tag, letter = np.nonzero(np.broadcast_to(labels >= 0, (len(contexts), *labels.shape)))
        source, target = self._state(context, table[tag, letter]), self._state(self.after[context, letter], tag)
        share = 1 / np.maximum(counts.totals + self.smoothing * counts.choices, np.finfo(float).tiny)
        weights = (events[context * len(self.alphabet) + letter, tag] + self.smoothing) * share[source]
        final = (counts.stops + self.smoothing) * share * only(self._state(contexts, int(start)), len(share))
        arcs = {"source": source, "target": target, "label": labels[tag, letter], "present": np.ones(len(tag), bool)}
        ends = {"initial": only(0, len(share)).astype(float), "final": final}
        machine = HostMachine(**arcs, weights=weights, **ends, alphabet=codebook.alphabet, semiring=Real())
        return host.to_device(trimmed(machine))

    def _state(self, context: Ids, tag: Ids | int) -> Ids:
        return np.where(context == _EMPTY, 0, context * self.num_tags + tag)


def _contexts(size: int, memory: int, num_tags: int) -> Table:
    """The context after each context and letter.

    After the empty one, they are in order of how many letters they hold, and then count in base `size`.
    """
    sizes = [1]
    while size and len(sizes) <= memory + 1:
        sizes.append(sizes[-1] * size)
        if len(sizes) > 64 or sum(sizes) * size * num_tags > MAX_ARCS:
            raise TooLargeError(
                f"a table for {size:,} symbols with context={memory} has over {MAX_ARCS:,} arcs, or a context of over "
                "62; lower context, or give fit_latent an encoder and a neural generator"
            )
    if not size:
        return np.zeros((1, 0), int)
    offsets, letters = np.cumsum([0, *sizes]), np.arange(size)[None]
    growing = [offsets[held + 1] + np.arange(count)[:, None] * size + letters for held, count in enumerate(sizes[:-1])]
    first, recent = np.divmod(np.arange(sizes[-1])[:, None], sizes[-2])
    return np.concatenate([*growing, offsets[-2] + first * sizes[-2] + (recent * size + letters) % sizes[-2]])


def best_encoder(counter: Counter, restarts: int, rng: np.random.Generator) -> Table:
    """Hill-climbing from random encoders, one arc at a time. A sweep counts the corpus states^2 x symbols times."""
    shape = counter.num_tags, len(counter.alphabet)

    @functools.cache
    def evidence(targets: tuple[int, ...]) -> float:
        return counter.evidence(np.array(targets, int).reshape(shape))

    def climb(targets: tuple[int, ...]) -> tuple[int, ...]:
        before = None
        while targets != before:
            before = targets
            for arc in rng.permutation(len(targets)):
                others = ((*targets[:arc], target, *targets[arc + 1 :]) for target in range(shape[0]))
                targets = max(targets, *others, key=evidence)
        return targets

    starts = rng.integers(shape[0], size=(restarts, shape[0] * shape[1])).tolist()
    return np.array(max((climb(tuple(start)) for start in starts), key=evidence), int).reshape(shape)
