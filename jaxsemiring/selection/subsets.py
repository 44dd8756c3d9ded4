"""Drawing a subset: how many strings of each class, and then which."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.events.events import AnySymbol, Event, checked_event
from jaxsemiring.numerics.staging import is_concrete, static_count
from jaxsemiring.sampling.allocation.classes import MAX_TRIALS, Classes
from jaxsemiring.sampling.constraints.conditions import Constraint, Counting, Counts, Length, parts_of
from jaxsemiring.sampling.constraints.limits import MAX_TOTAL
from jaxsemiring.sampling.draws import CLASSES, seed_of
from jaxsemiring.selection.counted import Counted, compact
from jaxsemiring.selection.obstacles import obstacle
from jaxsemiring.selection.problem import CountsOf, sorted_text
from jaxsemiring.selection.tilt import tilted
from jaxsemiring.strings.corpus import Corpus, Strings
from jaxsemiring.verbs.counts import occurrences

# Trials times classes: the most for a draw, which takes a minute or two, and the most before a cause is looked for.
_MOST_WORK, _TRIAL_WORK = 1 << 32, 1 << 27


def select(
    key: PRNGKeyArray,
    text: Strings,
    num_strings: int,
    given: Constraint | None = None,
    lengths: Counts | None = None,
    max_length: int | None = None,
) -> Int[np.ndarray, " strings"]:
    """A uniformly random subset of a text's strings, among all those that meet the conditions.

    Strings with equal counts form a class. The sizes of the classes are drawn exactly, by probabilistic
    divide-and-conquer (Arratia and DeSalvo 2016), and then so many strings of each. The call runs on the host. It costs
    a pass over the text for each event, a sort of the strings, and some trials. Those grow in number with how often the
    counted events share a string, and not with the size of the text or of the counts.

    Args:
        key: A JAX random key. It decides the result.
        text: A `Corpus`, or lists of symbols.
        num_strings: How many to choose. None is chosen twice, though two may be spelt alike.
        given: Any number of `Total`, `Each` and `Containing`, joined with `&`. Their events are `Counted`, or else
            ones that the strings alone decide: `Symbol`, `AnySymbol`, `Phrase`, `Pattern`, and their combinations.
            `Total(AnySymbol(), n)` holds the number of tokens.
        lengths: One length for all strings, or one for each.
        max_length: No longer string is chosen.

    Returns:
        Indices into the text, so that `text[rows]` is the corpus. They are in random order, except that row i has the
        length `lengths[i]`, and likewise for an `Each` with a list.

    Raises:
        InfeasibleError: No subset meets the conditions. The message names one, and the range that is possible for it.
        TooLargeError: Trials succeed too seldom, as they do for dozens of events that most strings have.
        ValueError: An event names a symbol that the text lacks, a `Counted` has the wrong length, or an `Each` has
            ranges for single strings that overlap without being the same.

    >>> import jax
    >>> from jaxsemiring import Symbol, Total
    >>> text = Corpus.from_strings(line.split() for line in ["a b", "b", "a a", "b b", "a"])
    >>> rows = select(jax.random.key(0), text, 3, Total(Symbol("a"), 4))
    >>> sorted(rows.tolist())
    [0, 2, 4]
    """
    if not is_concrete(key) or (isinstance(text, Corpus) and not is_concrete(text)):
        raise ValueError("select runs on the host; call it outside jit and vmap")
    if isinstance(text, str):
        raise ValueError(f"select takes a corpus, not the text {text!r:.40}; read a file with load_corpus")
    corpus = text if isinstance(text, Corpus) else Corpus.from_strings(text)
    corpus.require_single("select")

    def counts_of(event: Event) -> Int[np.ndarray, " text"]:
        return compact(np.asarray(corpus.lengths if isinstance(event, AnySymbol) else occurrences(None, event, corpus)))

    return Selector(len(corpus), num_strings, conditions_of(given, lengths, max_length), counts_of)(key)


def conditions_of(given: Constraint | None, lengths: Counts | None, max_length: int | None) -> list[Counting]:
    conditions = [condition for condition, _ in parts_of(given)]
    if max_length is not None:
        conditions.append(Length(AnySymbol(), at_most=static_count(max_length, "max_length", limit=MAX_TOTAL)))
    if lengths is not None:
        conditions.append(Length(AnySymbol(), lengths))
    for condition in conditions:
        checked_event(condition.event)
    return conditions


class Selector:
    """`select` with all the work done that no key affects. Of the text it needs only its size and its counts."""

    def __init__(self, size: int, num_strings: int, conditions: Sequence[Counting], counts_of: CountsOf) -> None:
        def checked_counts(event: Event) -> Int[np.ndarray, " text"]:
            if not isinstance(event, Counted):
                return counts_of(event)
            if len(counts := np.asarray(event.counts)) != size:
                raise ValueError(
                    f"Counted needs a count for each of the text's {size:,} strings, but has {len(counts):,}"
                )
            return counts

        self._text = sorted_text(
            size, static_count(num_strings, "num_strings", limit=MAX_TOTAL), conditions, checked_counts
        )
        if (settled := self._text.problem.settled()) is None:
            raise self._obstacle() or InfeasibleError("no subset meets the conditions")
        self._settled, self._is_open, rest = settled
        self._copies = rest.copies
        self._classes = tilted(rest) if len(rest.low) else None
        if len(rest.low) and self._classes is None:
            raise self._obstacle() or _too_hard("these totals are too near the edge of the possible")

    def __call__(self, key: PRNGKeyArray) -> Int[np.ndarray, " strings"]:
        random, (problem, _, rows, places) = np.random.default_rng([*np.asarray(seed_of(key)), *CLASSES]), self._text
        is_chosen = np.repeat(self._settled > 0, problem.stock)
        choices = np.flatnonzero(np.repeat(self._is_open, problem.stock))
        if self._classes is None:  # No total binds, so a group's strings are all alike.
            stock = np.bincount(problem.groups, problem.stock * self._is_open).astype(int)
            is_chosen[choices] = _some_of_each(random, stock[stock > 0], self._copies)
        else:
            is_chosen[choices] = _some_of_each(random, problem.stock[self._is_open], self._sizes(self._classes, random))

        chosen, result = rows[is_chosen], np.empty(len(places), np.int64)
        for group in np.split(chosen, problem.copies.cumsum()[:-1]):
            random.shuffle(group)
        result[places] = chosen
        return result

    def _sizes(self, classes: Classes, random: np.random.Generator) -> Int[np.ndarray, " classes"]:
        expected, most = classes.expected_trials, int(min(_MOST_WORK / classes.cost, MAX_TRIALS))
        first = int(min(16 * expected + 256, _TRIAL_WORK / classes.cost, most) if expected < most else 256)
        if (sizes := classes.sizes(random, first)) is not None:
            return sizes
        if error := self._obstacle():
            raise error
        if expected >= most:
            raise _too_hard(f"an exact draw would take about {expected:.0e} trials, past the limit of {most:,}")
        if (sizes := classes.sizes(random, most)) is None:
            raise _too_hard(f"{most:,} trials have all missed these totals")
        return sizes

    def _obstacle(self) -> InfeasibleError | None:
        cause = obstacle(self._text.problem, self._text.totals)
        return InfeasibleError(cause) if cause else None


def _some_of_each(random: np.random.Generator, stock: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Flags for runs of so many strings, of which so many are set at random."""
    flags, is_split = np.repeat(sizes == stock, stock), (sizes > 0) & (sizes < stock)
    for end, strings, size in np.stack([stock.cumsum(), stock, sizes], 1)[is_split].tolist():
        flags[end - strings + random.choice(strings, size, replace=False, shuffle=False)] = True
    return flags


def _too_hard(cause: str) -> TooLargeError:
    return TooLargeError(
        f"{cause}; fix fewer counts of events that share strings, give them ranges, "
        "or hold Total(AnySymbol(), n) in place of each string's length"
    )
