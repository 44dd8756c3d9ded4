"""A model that is ready for draws. An eager one reads each stage's result before it chooses the next program."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import lax
from jaxtyping import PRNGKeyArray

from jaxsemiring.counts.allocate import Weighed, allocate, usual_cell, weigh
from jaxsemiring.counts.constraints import Constraint, Counts, Length, all_parts
from jaxsemiring.counts.dealing import Dealer, dealer, is_large
from jaxsemiring.counts.demand import Demand, Part, demand_of, longest_string, room_for
from jaxsemiring.counts.draws import Seed, seed_of
from jaxsemiring.counts.limits import MAX_CORPUS_ARCS, MAX_STRINGS, checked_count
from jaxsemiring.counts.memo import Memo
from jaxsemiring.counts.powers import fits
from jaxsemiring.counts.source import Source, Walker, single_source
from jaxsemiring.numerics.staging import is_concrete, is_eager, on_host
from jaxsemiring.sampling.driver import DrawJob, Drawn, Outlook, draw_traced
from jaxsemiring.sampling.failures import dealing_failure, failure
from jaxsemiring.sampling.limits import Lookout, check_room, warn_of_critical
from jaxsemiring.sampling.pieces import walk_in_pieces
from jaxsemiring.sampling.walk import Run
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.status import Status

_OWN: Any = object()  # None would mean no conditions at all.


class _Plan(NamedTuple):
    """All that no key affects."""

    parts: Sequence[Part]
    demand: Demand
    weighed: Weighed | Dealer | None
    walker: Walker
    outlook: Outlook


class Sampler:
    """What `sampler` returns."""

    def __init__(
        self,
        model: Any,
        num_strings: int,
        given: Constraint | None,
        max_length: int | None,
        lengths: Counts | None,
        capacity: int | None,
        max_count: int | None,
    ) -> None:
        self._source = held_still(single_source(model, "sample"))
        self._num_strings = checked_count(num_strings, "num_strings", MAX_STRINGS)
        self._limits, self._capacity, self._max_count = (max_length, lengths), capacity, max_count
        self._parts = all_parts(given, *self._limits, batched=False)
        self._memo: Any = None
        self._plans: list[tuple[Any, _Plan]] = []

    def prepared(self) -> Self:
        if is_eager(self._source, self._parts):
            self._plan(_OWN, self._parts)
        return self

    def __call__(
        self, key: PRNGKeyArray, given: Constraint | None = _OWN, *, shard: tuple[int, int] | None = None
    ) -> Corpus:
        source, seed, strings = self._source, seed_of(key), _strings_of(shard, self._num_strings)
        parts = self._parts if given is _OWN else all_parts(given, *self._limits, batched=False)
        eager = is_eager(seed, source, parts)
        if eager:
            capacity = room_of(self._capacity, eager, source, parts, len(strings), self._max_count)
            check_room(source, 1, capacity or 0)
            drawn = self._drawn(self._plan(given, parts), on_host(seed), strings, capacity)
        else:
            demand = demand_of(parts, source, self._num_strings, self._max_count)
            capacity = room_of(self._capacity, eager, source, parts, len(strings), self._max_count)
            drawn = draw_traced(DrawJob(seed, source.anonymous(), demand), strings=strings, capacity=capacity)
        return Corpus(alphabet=source.alphabet, **drawn._asdict())

    def _plan(self, given: Constraint | None, parts: Sequence[Part]) -> _Plan:
        """That for its own conditions is kept, and that for the last others."""
        for known, plan in self._plans:
            if known is given:
                return plan
        with jax.enable_x64(True):
            plan = self._planned(parts)
        self._plans = [*(entry for entry in self._plans if entry[0] is _OWN), (given, plan)]
        return plan

    def _planned(self, parts: Sequence[Part]) -> _Plan:
        source, sizes = self._source, (self._num_strings, self._max_count)
        demand, weighed = demand_of(parts, source, *sizes, shared=True), None
        if is_large(demand):
            closed = demand_of(parts, source, *sizes, shared=True, closed=True)
            weighed = dealer(self._counter(closed), closed, source.cell_size)
            if weighed.status == Status.UNCERTIFIED and fits(demand.tallies):
                weighed = None  # Convolutions are slow at this size, but sure.
            elif weighed.status != Status.OK:
                raise dealing_failure(weighed, source, parts, closed)
            else:
                demand = closed
        counter = self._counter(demand)
        if weighed is None and demand.windows:
            weighed = weigh(counter, demand, source.cell_size)
        if status := Status(int(on_host(counter.status if weighed is None else weighed.status))):
            raise failure(status, source, parts, demand)

        reach, table, *_ = ([], counter.table(demand.grid, [])) if weighed is None else weighed.cut
        usual = np.int32(0) if weighed is None else usual_cell(weighed.cut, demand)
        outlook = Outlook(table.grid, reach, on_host(counter.is_critical()))
        if outlook.is_critical:
            warn_of_critical()
        return _Plan(parts, demand, weighed, counter.walker(table, usual, self._num_strings), outlook)

    def _counter(self, demand: Demand) -> Any:
        memo = self._memo
        if memo is None or not memo.serves(demand):
            memo = self._memo = Memo(self._source.anonymous(), demand)
        return memo

    def _drawn(self, plan: _Plan, seed: Seed, strings: range, capacity: int | None) -> Drawn:
        first, cells = np.int32(strings.start), np.broadcast_to(np.int32(0), len(strings))
        if plan.weighed is not None:
            with jax.enable_x64(True):
                slots = min(room_for(len(strings) + 1, 512), plan.demand.slots)
                cells, status = on_host(allocate(seed, plan.weighed, plan.demand, first, slots))
                if status != Status.OK:
                    raise failure(Status(status), self._source, plan.parts, plan.demand)
        run: Any = (seed, plan.walker, cells[: len(strings)], first, len(strings))
        return walk_in_pieces(Run(*run), capacity, Lookout(self._source, plan.demand, plan.outlook, run[2]))


def _strings_of(shard: Any, num_strings: int) -> range:
    if shard is None:
        return range(num_strings)
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise ValueError(f"shard= takes a pair (i, n), for shard i of n, not {shard!r:.60}")
    index, shards = (checked_count(number, "a shard's number", MAX_STRINGS) for number in shard)
    if index >= shards:
        raise ValueError(f"there is no shard {index} of {shards}, since shards count from 0")
    return range(index * num_strings // shards, (index + 1) * num_strings // shards)


def held_still(tree: Any) -> Any:
    """A draw has no derivative. Under `grad` alone this also makes the weights concrete, and the call eager."""
    return tree if is_concrete(tree) else lax.stop_gradient(tree)


def room_of(
    capacity: int | None, eager: bool, source: Source, parts: Sequence[Part], num_strings: int, max_count: int | None
) -> Any:
    """The room for a corpus's arcs, or None if an eager call is to find it."""
    if capacity is None and not eager:
        if not source.parts_are_symbols or not any(isinstance(part, Length) for part, _ in parts):
            room = f"room for the {source.wording.parts} of the whole corpus"
            raise ValueError(f"under jit or vmap, sample needs capacity=: {room}")
        longest = longest_string(parts)
        capacity = num_strings * (max_count or 0 if longest is None else longest)
    return None if capacity is None else checked_count(capacity, "capacity", MAX_CORPUS_ARCS)
