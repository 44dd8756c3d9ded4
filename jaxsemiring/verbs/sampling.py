"""Drawing corpora from one model. An eager draw reads each stage's result before it chooses the next program."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.numerics.double import eager_float64
from jaxsemiring.numerics.sizes import shared_counts
from jaxsemiring.numerics.staging import held_still, is_eager, on_host, static_count
from jaxsemiring.sampling.allocation.cuts import check_first_table
from jaxsemiring.sampling.allocation.dealing import dealer, is_large
from jaxsemiring.sampling.allocation.memo import Memo
from jaxsemiring.sampling.allocation.powers import fits, too_improbable
from jaxsemiring.sampling.constraints.conditions import Constraint, Counts, Part, tracked_in
from jaxsemiring.sampling.constraints.demand import Demand, demand_of
from jaxsemiring.sampling.constraints.limits import MAX_STRINGS
from jaxsemiring.sampling.draws import Seed, seed_of
from jaxsemiring.sampling.driver import Drawn, Plan, draw_traced
from jaxsemiring.sampling.failures import failure
from jaxsemiring.sampling.source import Source, Walker
from jaxsemiring.sampling.walk.limits import Lookout, capacity_of, warn_if_critical
from jaxsemiring.sampling.walk.loop import Run
from jaxsemiring.sampling.walk.pieces import walk_in_pieces
from jaxsemiring.status import Status
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.fingerprint import Hashes
from jaxsemiring.verbs.sources import NamedSource, named_source

_OWN: Any = object()  # None would mean no conditions at all.


class _Asked(NamedTuple):
    """Some conditions, on the source that can count their events."""

    given: Constraint | None
    named: NamedSource
    parts: Sequence[Part]


class _Ready(NamedTuple):
    asked: _Asked
    plan: Plan
    walker: Walker


@dataclasses.dataclass(eq=False, repr=False)
class Sampler:
    """What `sampler` returns. It keeps the plan for its own conditions, and that for the last others."""

    model: dataclasses.InitVar[Automaton | Grammar]
    num_strings: int
    given: Constraint | None
    max_length: int | None
    lengths: Counts | None
    capacity: int | None
    max_count: int | None

    def __post_init__(self, model: Automaton | Grammar) -> None:
        self._named = named_source(held_still(model), "sample", tracked=tracked_in(self.given))
        self.num_strings = static_count(self.num_strings, "num_strings", limit=MAX_STRINGS)
        self._memo: Any = None
        self._kept: dict[bool, _Ready] = {}

    def prepared(self) -> Self:
        if is_eager((asked := self._asked(self.given)).named.source, asked.parts):
            self._ready(asked)
        return self

    def __call__(
        self, key: PRNGKeyArray, given: Constraint | None = _OWN, *, shard: tuple[int, int] | None = None
    ) -> Corpus:
        seed, strings = seed_of(key), _strings_of(shard, self.num_strings)
        _, named, parts = asked = self._asked(self.given if given is _OWN else given)
        if is_eager(seed, source := named.source, parts):
            capacity = capacity_of(self.capacity, True, source, parts, len(strings), self.max_count)
            drawn = self._drawn(self._ready(asked), on_host(seed), strings, capacity)
            return named.corpus(drawn, parts, self._hashes)
        check_first_table(source, demand := demand_of(parts, source, self.num_strings, self.max_count))
        capacity = capacity_of(self.capacity, False, source, parts, len(strings), self.max_count)
        return named.corpus(
            draw_traced(seed, source, demand, strings=strings, capacity=capacity), parts, named.hashes()
        )

    @functools.cached_property
    def _hashes(self) -> Hashes:
        """For eager draws alone, since a tracer must not outlive its trace."""
        return self._named.hashes()

    def _asked(self, given: Constraint | None) -> _Asked:
        """What is kept spares a further draw its passes over the model. Other patterns need another source."""
        if (ready := self._kept.get(given is self.given)) and ready.asked.given is given:
            return ready.asked
        known = {tracked_in(self.given): self._named}
        known |= {tracked_in(ready.asked.given): ready.asked.named for ready in self._kept.values()}
        named = known.get(tracked := tracked_in(given)) or named_source(self._named.model, "sample", tracked=tracked)
        return _Asked(given, named, named.parts(given, self.max_length, self.lengths))

    def _ready(self, asked: _Asked) -> _Ready:
        ready = self._kept.get(is_own := asked.given is self.given)
        if ready is None or ready.asked is not asked:
            with eager_float64():
                plan = self._plan(asked.named.source, asked.parts)
                if on_host(plan.status) != Status.OK:
                    raise failure(asked.named.source, asked.parts, plan)
                warn_if_critical(plan)
                ready = self._kept[is_own] = _Ready(asked, plan, plan.walker(self.num_strings))
        return ready

    def _plan(self, source: Source, parts: Sequence[Part]) -> Plan:
        demand_for = functools.partial(demand_of, parts, source, self.num_strings, self.max_count, shared=True)
        if is_large(demand := demand_for()):
            counter, may_convolve = self._counter(source, closed := demand_for(closed=True)), fits(demand.tallies)
            plan = Plan(closed, counter, dealer(counter, closed, source.cell_size, may_convolve))
            if plan.status != Status.UNCERTIFIED or not may_convolve:  # Convolutions are slow, but sure.
                return plan
        return Plan.of(self._counter(source, demand), demand, source.cell_size)

    def _counter(self, source: Source, demand: Demand) -> Any:
        if (memo := self._memo) is None or not memo.serves(source, demand):
            memo = self._memo = Memo(source, demand)
        return memo

    def _drawn(self, ready: _Ready, seed: Seed, strings: range, capacity: int | None) -> Drawn:
        (_, named, _), plan, walker = ready
        with eager_float64():
            cells, status = on_host(plan.cells(seed, strings, min(shared_counts(len(strings) + 1), plan.demand.leaves)))
        if status != Status.OK:
            raise too_improbable()
        run = Run(seed, walker, cells[: len(strings)], strings.start, len(strings))
        return walk_in_pieces(run, Lookout(named.source, named.mask, plan, run.cells, capacity))


def sample(
    key: PRNGKeyArray,
    machine: Automaton | Grammar,
    num_strings: int,
    given: Constraint | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    capacity: int | None = None,
    max_count: int | None = None,
    shard: tuple[int, int] | None = None,
) -> Corpus:
    """Independent strings from a machine or a grammar, or a corpus from their exact distribution given constraints.

    No string is rejected or cut, however unlikely the constraints are. The call tabulates the distribution of one
    string's counts, divides the totals among the strings, and then draws each string given its share. For a grammar the
    last step is the recursive method of Flajolet, Zimmermann and Van Cutsem (1994).

    If one string may have n occurrences, the table costs O(states^3 + n states^2) for a machine, and O(n^2 rules) for a
    grammar. Each further event multiplies n by its own largest count. The rest is about linear in the corpus.

    Args:
        key: A JAX random key. It decides the corpus; `capacity` and `max_count` do not, and nor does tracing, but for
            totals of over a million or over 16,384 strings with lengths or counts of their own.
        machine: An `Automaton` or a `Grammar`, over a probabilistic semiring such as `Real` or `Log`. Its weights are
            divided by their sum.
        num_strings: The size of the corpus. It is static.
        given: Conditions on how often events occur, joined with `&`. `Total(e, 100)` fixes the count in the corpus,
            `Each(e, at_most=3)` that in every string, and `Containing(e, 10)` the number of strings that have any. An
            event `e` is a `Symbol`, `AnySymbol`, `Phrase` or `Pattern`; for a machine also a `State`, `Leaving`,
            `Transition` or `Arcs`; and for a grammar also a `Rule`, a `Nonterminal` or `Under`.
        max_length: No string has more symbols. This is a condition too, and never cuts a string.
        lengths: One length for all strings, or one for each. With this or `max_length`, the pathsum may be infinite.
        capacity: Room for the whole corpus: for its arcs, or for its rules and terminals together. An eager call finds
            it itself. A traced one must give it, unless it limits the lengths of a machine that has no epsilons.
        max_count: A static bound on the counts, which a traced count needs.
        shard: `(i, n)` draws only run i, counted from 0, of n consecutive runs of nearly equally many strings. Joined
            in order, they are the whole corpus. `capacity` is then room for the one shard.

    Returns:
        A `Corpus`, whose `strings()` are lists of symbols. It also records the arcs or rules that each string took, for
        `occurrences` and `Grammar.trees`. Under `jit` or `vmap` the errors below are in its `status`, and `check()`
        raises them.

    Raises:
        InfeasibleError: No corpus meets the constraints. The message names the nearest totals that are possible.
        DivergenceError: The pathsum is infinite, and the lengths are not limited.
        TooLargeError: The corpus does not fit `capacity`, or the job is past a stated limit.
        ValueError: A weight is invalid, or an event names something that the model lacks.

    Warns:
        UserWarning: The grammar is critical, so that its strings have infinite mean length. Give `max_length`.

    >>> import jax
    >>> from jaxsemiring import Symbol, Total, named
    >>> corpus = sample(jax.random.key(0), named("parity"), 10, Total(Symbol("1"), 100))
    >>> sum(string.count("1") for string in corpus.strings())
    100
    """
    return Sampler(machine, num_strings, given, max_length, lengths, capacity, max_count)(key, shard=shard)


def sampler(
    source: Automaton | Grammar,
    num_strings: int,
    given: Constraint | None = None,
    *,
    max_length: int | None = None,
    lengths: Counts | None = None,
    capacity: int | None = None,
    max_count: int | None = None,
) -> Sampler:
    """`sample` with all the work done that no key affects, for many draws or shards from one model.

    Args:
        source: An `Automaton` or a `Grammar`. This and the other arguments are as in `sample`.
        num_strings: The size of each corpus.
        given: The conditions, unless a draw names others.
        max_length: No string has more symbols.
        lengths: One length for all strings, or one for each.
        capacity: Room for one draw.
        max_count: A static bound on the counts.

    Returns:
        A function `draw(key, given=..., *, shard=None)`, which gives the corpus that `sample` does. Other counts of
        the same events reuse the count table, and extend it if they must.

    Raises:
        ValueError: An error of `sample` that no key affects.

    >>> import jax
    >>> from jaxsemiring import Symbol, Total, named
    >>> draw = sampler(named("parity"), 10, Total(Symbol("1"), 100))
    >>> sum(string.count("1") for string in draw(jax.random.key(0), Total(Symbol("1"), 20)))
    20
    """
    return Sampler(source, num_strings, given, max_length, lengths, capacity, max_count).prepared()


def _strings_of(shard: Any, num_strings: int) -> range:
    if shard is None:
        return range(num_strings)
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ValueError(f"shard= takes a pair (i, n), for shard i of n, not {shard!r:.60}")
    index, shards = (static_count(number, "a shard's number", limit=MAX_STRINGS) for number in shard)
    if index >= shards:
        raise ValueError(f"there is no shard {index} of {shards}, since shards count from 0")
    return range(index * num_strings // shards, (index + 1) * num_strings // shards)
