"""A generator that is a table of counts, and the search for the encoder under which it explains a corpus best.

The generator predicts a letter with its tag, among the pairs that the encoder takes to the previous letter's tag, and
stops only at the encoder's start. So it writes nothing but codes, whatever the encoder and the counts are.

A prefix's *context* is its first letter and a few of its last ones. Their tags all follow from the last letter's. So a
state of the generator is a context and one tag.
"""

import functools

import numpy as np
import scipy
from jaxtyping import Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.host import acceptor
from jaxsemiring.automata.constructions.trim import trimmed
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.bidirectional.latent.codebook import Codebook
from jaxsemiring.bidirectional.latent.encoders import Targets
from jaxsemiring.errors import TooLargeError
from jaxsemiring.graphs.arrays import MAX_ARCS, Floats, Ids, only
from jaxsemiring.semirings.real import Real
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.text import text_of

_EMPTY = 0  # The context of the empty prefix.
_START = 0  # The generator's state before the first letter, which has no tag to agree with.
_MOST_LEVELS = 64  # Over one symbol, the limit on arcs alone would allow millions.


class Tabulator:
    """Counts one corpus under any encoder of `num_tags` states, in O(symbols).

    Contexts do not depend on the encoder, so they are found once. An *n-gram* here is a context with its next letter.
    """

    def __init__(self, corpus: Corpus, num_tags: int, context: int, smoothing: float) -> None:
        self.alphabet = corpus.alphabet
        self.num_tags = num_tags
        self.smoothing = smoothing
        self.next_context = _context_table(len(self.alphabet), context, num_tags)
        self.num_contexts = len(self.next_context)
        self.num_states = self.num_contexts * num_tags
        self.text, self.width = text_of(corpus, self.alphabet, None)

        lengths = np.asarray(corpus.lengths)
        letters = np.asarray(self.text.labels)[: lengths.sum()]
        starts = lengths.cumsum() - lengths
        positions = np.arange(len(letters)) - starts.repeat(lengths)
        # The context that ends in each letter: its string's first letter, and then as many as `context` more.
        after = self.next_context[_EMPTY, letters[starts.repeat(lengths)]]
        for back in reversed(range(context)):
            after = np.where(positions > back, self.next_context[after, np.roll(letters, back)], after)
        before = np.where(positions == 0, _EMPTY, np.roll(after, 1))
        self.ngrams, self.ngram_of_letter = np.unique(before * len(self.alphabet) + letters, return_inverse=True)

        # An empty string has no last letter, so it takes the entry that is appended.
        last = np.where(lengths > 0, starts + lengths - 1, -1)
        self.endings = np.bincount(np.append(after, [_EMPTY])[last], minlength=self.num_contexts)

    def _state(self, context: Ids, tag: Ids | int) -> Ids:
        """The generator's state in a context whose last letter has this tag."""
        return np.where(context == _EMPTY, _START, context * self.num_tags + tag)

    def _counts(self, table: Targets, start: int) -> tuple[Float[np.ndarray, "ngrams tags"], Floats]:
        """How often the letter of each n-gram has each tag, and how often each state stops."""
        tags = encoders.tags(table.astype(np.int32), np.int32(start), self.text, self.width)
        cells = self.ngram_of_letter * self.num_tags + np.asarray(tags)[: len(self.ngram_of_letter)]
        writes = np.bincount(cells, minlength=len(self.ngrams) * self.num_tags).reshape(-1, self.num_tags)
        return writes, np.bincount(self._stopping_states(start), self.endings, self.num_states)

    def _stopping_states(self, start: int) -> Ids:
        """For each context, the one state that may stop. A last letter's tag is the encoder's start."""
        return self._state(np.arange(self.num_contexts), start)

    def evidence(self, table: Targets) -> float:
        """The corpus's log-probability if each symbol is predicted from the smoothed counts of those before it.

        Unlike the likelihood of the final counts, this charges for tags that only fit noise. In closed form it is the
        Dirichlet-multinomial's: a ratio of rising factorials for each state, whatever the order of the symbols.
        """
        writes, stops = self._counts(table, 0)
        # A letter and its tag determine the tag before them, and so the state that wrote them.
        context, letter = np.divmod(self.ngrams, max(len(self.alphabet), 1))
        writers = self._state(context[:, None], table.T[letter])
        visits = stops + np.bincount(writers.ravel(), writes.ravel(), self.num_states)

        # Each arc of the encoder is a pair that may follow its target. The end may follow the start.
        targets = np.append(table[encoders.reached(table, 0)], [0])
        choices = np.tile(np.bincount(targets, minlength=self.num_tags), self.num_contexts)
        choices[_START] = len(targets)

        outcomes = np.append(writes, stops)
        numerators = _log_rising(self.smoothing, outcomes[outcomes > 0])
        denominators = _log_rising(self.smoothing * choices[visits > 0], visits[visits > 0])
        return float(numerators.sum() - denominators.sum())

    def generator(self, encoder: Automaton, codebook: Codebook) -> Automaton:
        """The smoothed relative frequencies, as a deterministic machine over the codebook's pairs."""
        table, start = encoders.table_of(encoder)
        seen, stops = self._counts(table, start)
        writes = np.zeros((self.next_context.size, self.num_tags))
        writes[self.ngrams] = seen

        # There is an arc for each pair in each context, whether it occurred or not.
        context, tag, letter = np.nonzero(np.broadcast_to(codebook.written, (self.num_contexts, *table.shape)))
        source = self._state(context, table[tag, letter])
        target = self._state(self.next_context[context, letter], tag)
        label = np.asarray(codebook.labels)[tag, letter]
        ends = only(_START, self.num_states), only(self._stopping_states(start), self.num_states)
        allowed = acceptor(source, target, label, *ends, codebook.alphabet)

        weights = writes[context * len(self.alphabet) + letter, tag] + self.smoothing
        final = (stops + self.smoothing) * allowed.final
        # A state that has no choice is trimmed below. Until then it must not divide by zero.
        totals = np.maximum(final + np.bincount(source, weights, self.num_states), np.finfo(float).tiny)
        machine = allowed.replace(semiring=Real(), weights=weights / totals[source])
        machine = machine.with_states(allowed.initial.astype(float), final / totals)
        return host.to_device(trimmed(machine))


def _log_rising(base: Floats | float, count: Floats) -> Floats:
    """The logarithm of base (base + 1) ... (base + count - 1)."""
    return scipy.special.gammaln(count + base) - scipy.special.gammaln(base)


def _context_table(num_symbols: int, memory: int, num_tags: int) -> Targets:
    """The context after each context and letter.

    A context's number is its letters read as a numeral with the digits 1 to `num_symbols`. So they come by level, which
    is how many letters they hold. Those of the last level are full: they hold the first letter and `memory` more.
    """
    if not num_symbols:
        return np.zeros((1, 0), int)
    level_sizes = [1]
    for _ in range(memory + 1):
        level_sizes.append(level_sizes[-1] * num_symbols)
        if len(level_sizes) > _MOST_LEVELS or sum(level_sizes) * num_symbols * num_tags > MAX_ARCS:
            raise TooLargeError(
                f"a table for {num_symbols:,} symbols with context={memory} has over {MAX_ARCS:,} arcs, or a context "
                f"of over {_MOST_LEVELS - 2}; lower context, or give fit_latent an encoder and a neural generator"
            )
    num_short, num_recents = sum(level_sizes[:-1]), level_sizes[-2]
    # A context that is not full takes the letter as one more digit.
    longer = np.arange(num_short * num_symbols) + 1
    # A full one keeps its first digit, and drops the oldest of the others.
    first, others = np.divmod(np.arange(level_sizes[-1] * num_symbols), level_sizes[-1])
    return np.append(longer, num_short + first * num_recents + others % num_recents).reshape(-1, num_symbols)


def best_encoder(tabulator: Tabulator, restarts: int, rng: np.random.Generator) -> Targets:
    """Hill-climbing from random encoders, one arc at a time. A sweep counts the corpus states^2 x symbols times."""
    num_states = tabulator.num_tags
    shape = num_states, len(tabulator.alphabet)

    # An encoder is the tuple of its arcs' targets, so that one which is met again is not counted again.
    @functools.cache
    def evidence(targets: tuple[int, ...]) -> float:
        return tabulator.evidence(np.array(targets, int).reshape(shape))

    def climb(targets: tuple[int, ...]) -> tuple[int, ...]:
        before_sweep = None
        while targets != before_sweep:
            before_sweep = targets
            for arc in rng.permutation(len(targets)):
                neighbours = ((*targets[:arc], state, *targets[arc + 1 :]) for state in range(num_states))
                # Of equals `max` keeps the first, so a tie changes nothing, and the climb ends.
                targets = max(targets, *neighbours, key=evidence)
        return targets

    starts = rng.integers(num_states, size=(restarts, shape[0] * shape[1]))
    peaks = [climb(tuple(start)) for start in starts.tolist()]
    return np.array(max(peaks, key=evidence), int).reshape(shape)
