"""A text as the source of a study: its corpora are subsets of its lines, and a model is scored on lines held out."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray
from scipy import special

import jaxsemiring as js
from jaxsemiring.cautions import warn
from jaxsemiring.evaluation.models import as_reader
from jaxsemiring.events.patterns import Match
from jaxsemiring.graphs.arrays import Ids
from jaxsemiring.reading.predictions import predictions
from jaxsemiring.reading.reader import Readable
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.arguments import united
from jaxsemiring.strings.corpus import width_of
from jaxsemiring.strings.tokens import tokens_of
from jaxsemiring.strings.translation import translated
from jaxsemiring.studies import targets
from jaxsemiring.studies.spec import Spec
from jaxsemiring.studies.subjects import Order, Subject, conditions_of
from jaxsemiring.tracking.corpora import labels_of, symbol_marks
from jaxsemiring.tracking.tracker import tracker_of

UNKNOWN = "<unk>"
_TOLERANCE = 1e-2  # Of the logarithm of a prediction's sum, with room for 16-bit arithmetic.


@dataclasses.dataclass(frozen=True)
class Selected(Subject):
    pool: js.Corpus
    """The lines that equal none of the test corpus."""
    lines: Ids
    """For each of those a number, which equal lines share."""
    numbers: dict[bytes, int]

    @classmethod
    def of(cls, text: js.Corpus, vocabulary: int | None, spec: Spec, draw: int, key: PRNGKeyArray) -> "Selected":
        """`draw` picks a target that the spec leaves open, and the key picks the test corpus."""
        if spec.test_strings + (most := max(spec.strings)) > len(text):
            raise ValueError(
                f"it has {len(text):,} lines, too few for test_strings = {spec.test_strings:,} beside {most:,}"
            )
        if spec.test_lengths:
            warn("a text has no true distribution, so the columns of test_lengths are empty")
        event, variables = targets.targeted(text, spec.target, draw, spec.min_test_count / spec.test_strings)
        conditions = conditions_of(spec.given, event)
        text = _with_vocabulary(text, vocabulary, _words_in((event, conditions(None))))
        held_out = _held_out(key, text, event, spec)
        # Lines are compared as the learners see them, since two may differ only in their rare words.
        numbers = collections.defaultdict[bytes, int](itertools.count().__next__)
        lines = np.array([numbers[line] for line in _spellings(text)])
        is_left = ~np.isin(lines, lines[held_out])
        shared = None, event, conditions, spec.max_length, variables, text[held_out]
        return cls(*shared, text[is_left], lines[is_left], dict(numbers))

    def draw(self, order: Order) -> js.Corpus:
        if order.validates is None:
            return self._selected(self.pool, order)
        taken = [self.numbers[line] for line in _spellings(order.validates)]
        try:  # Its lengths are not held, since a long line may be the only one of its length.
            return self._selected(self.pool[~np.isin(self.lines, taken)], order._replace(lengths=None))
        except js.InfeasibleError as error:
            raise js.InfeasibleError(
                f"the lines that training leaves are too few for the validation corpus ({error}); "
                'with validation = "ancestral" it needs only validation_strings of them, and no count'
            ) from None

    def _selected(self, pool: js.Corpus, order: Order) -> js.Corpus:
        rows = js.select(order.key, pool, order.strings, order.given, lengths=order.lengths, max_length=self.max_length)
        return pool[np.asarray(rows)]

    def scores(self, model: Any) -> dict[str, float]:
        """The mean surprisal of a token, the ends of strings included, and that where the target ends."""
        test = self.test
        if isinstance(model, js.Automaton | js.Grammar | Readable):  # These need not predict every symbol.
            total = -np.asarray(js.log_prob(model, test, unknown="")).sum(dtype=float)
        else:
            total = _surprisals(model, test).sum()
        scores = {"loss": total / (int(np.sum(test.lengths)) + len(test))}
        if self.event is None or not len(some := test[np.asarray(js.occurrences(None, self.event, test)) > 0]):
            return scores
        return scores | {"target_loss": _surprisals(model, some)[_ends(self.event, some)].mean()}


def digest(text: js.Corpus) -> str:
    spelt = hashlib.sha256(repr(list(text.alphabet)).encode())
    lengths = np.asarray(text.lengths)
    for array in (np.asarray(text.symbols)[: lengths.sum()], lengths):
        spelt.update(array.astype("<i4").tobytes())
    return spelt.hexdigest()


def _held_out(key: PRNGKeyArray, text: js.Corpus, event: js.Event | None, spec: Spec) -> Ids:
    """A uniform draw among the sets of lines that have enough of the target."""
    given = None if event is None else js.Total(event, at_least=spec.min_test_count)
    try:
        return np.asarray(js.select(key, text, spec.test_strings, given))
    except js.InfeasibleError as error:
        raise js.InfeasibleError(
            f"the test corpus must hold the target {spec.min_test_count:,} times to measure it ({error}); "
            "choose a commoner target, raise test_strings, or lower target.min_test_count"
        ) from None


def _spellings(corpus: js.Corpus) -> Iterator[bytes]:
    symbols, ends = np.asarray(corpus.symbols, np.int32), np.cumsum(np.asarray(corpus.lengths)).tolist()
    return (symbols[start:end].tobytes() for start, end in itertools.pairwise([0, *ends]))


def _words_in(events: Any) -> set[str]:
    """Those that a tree of events and conditions names."""
    leaves = jax.tree.leaves(events, is_leaf=lambda node: isinstance(node, Match | js.Symbol))
    atoms = [atom for leaf in leaves if isinstance(leaf, Match) for atom in leaf.expression.atoms]
    symbols = {leaf.name for leaf in leaves if isinstance(leaf, js.Symbol) and leaf.name is not None}
    return symbols.union(*(atom.symbols for atom in atoms))


def _with_vocabulary(text: js.Corpus, size: int | None, named: Iterable[str]) -> js.Corpus:
    """The text with `<unk>` for each word that is neither named nor among the commonest."""
    kept = [text.alphabet.id_of(word) for word in sorted(named) if word != UNKNOWN]
    if size is None or size >= len(text.alphabet):
        return text
    symbols = np.asarray(text.symbols)[: np.sum(text.lengths)]
    commonest = np.argsort(-np.bincount(symbols, minlength=len(text.alphabet)), kind="stable")[:size]
    alphabet = Alphabet.of([UNKNOWN, *(text.alphabet[index] for index in (*commonest, *kept))])
    labels = np.array([alphabet.ids.get(word, alphabet.ids[UNKNOWN]) for word in text.alphabet], np.int32)
    return js.Corpus(jax.device_put(np.take(labels, symbols)), text.lengths, alphabet, text.status)


def _ends(event: js.Event, corpus: js.Corpus) -> Bool[np.ndarray, " tokens"]:
    """The tokens at which a symbol, a phrase or a pattern ends."""
    match = js.Phrase([str(event.name)]) if isinstance(event, js.Symbol) else event
    tracker, lengths = tracker_of([match], corpus.alphabet), np.asarray(corpus.lengths)
    marks = symbol_marks(tracker, labels_of(corpus, corpus.alphabet), corpus)[: lengths.sum()]
    return np.insert(tracker.flags[marks, 0], lengths.cumsum(), False)


def _surprisals(model: Any, corpus: js.Corpus) -> Float[np.ndarray, " tokens"]:
    corpus = translated(corpus, united(corpus.alphabet, getattr(model, "alphabet", ())))
    tokens, width = tokens_of(corpus, corpus.alphabet), width_of(corpus, None)
    surprisals = np.zeros(len(tokens))
    for places, _, log_probs in predictions(as_reader(model, corpus, width)[0], corpus, width, at_once=False):
        log_probs = np.asarray(log_probs, np.promote_types(log_probs.dtype, np.float32))
        surprisals[places] = -log_probs[np.arange(len(places)), tokens[places]]
        # After a prefix that it gave no probability, a model need not have an opinion.
        if not np.all(abs(special.logsumexp(log_probs[surprisals[places] != np.inf], 1)) <= _TOLERANCE):
            raise ValueError("the model's predictions are not normalised log-probabilities, or hold NaN")
    return surprisals
