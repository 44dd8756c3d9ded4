"""The constraints and length keywords of a call, checked and turned into arrays for one machine or a batch."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.events import AnySymbol, Event, mask_of
from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.sampling.constraints import Constraint, Containing, Counting, Counts, Each, parts_of
from jaxsemiring.sampling.limits import MAX_COUNT, MAX_STRINGS, checked_count


class Condition(NamedTuple):
    """A count is from `low` to `high`. Those of an `Each` may have a last axis of strings."""

    constraint: Counting
    mask: Bool[Array, "*batch arcs"]
    low: Int[Array, "..."]
    high: Int[Array, "..."] | None
    bound: int
    """The largest count that there is room for: `high`, or `low` if there is no other end."""
    keyword: str | None
    """The argument that it stands for, if it was not written as a constraint."""

    def __repr__(self) -> str:
        return self.keyword or repr(self.constraint)


class Request(NamedTuple):
    num_strings: int
    conditions: list[Condition]

    @property
    def limits_length(self) -> bool:
        return any(condition.keyword for condition in self.conditions)


def request_of(
    machine: Automaton,
    num_strings: int,
    given: Constraint | None,
    max_length: int | None,
    lengths: Counts | None,
    max_count: int | None,
) -> Request:
    """Check the arguments. The machine may be a batch, and then every array has its leading axis."""
    num_strings = checked_count(num_strings, "num_strings", MAX_STRINGS)
    max_count = None if max_count is None else checked_count(max_count, "max_count")
    batch, conditions = machine.source.shape[:-1], []

    def add(part: Counting, members: int | None, ceiling: int | None, keyword: str | None = None) -> None:
        """Counts above the `ceiling` are impossible anyway, so they need no room."""
        if members is not None and batch != (members,):
            machines = f"there are {batch[0]}" if batch else "this takes one; index the stack, or use sample_many"
            raise ValueError(f"{keyword or 'given='} is for {members} machines, but {machines}")
        stacked, strings = members is not None, num_strings if isinstance(part, Each) else None
        mask, what = _mask(part.event, machine, stacked), keyword or type(part).__name__
        low, high = (_counts(end, what, batch, stacked, strings, ceiling) for end in part.ends())
        bound = _bound(low if high is None else high, ceiling, max_count, keyword)
        conditions.append(Condition(part, mask, low, high, bound, keyword))

    for part, members in parts_of(given):
        add(part, members, num_strings if isinstance(part, Containing) else None)
    if max_length is not None:
        max_length = checked_count(max_length, "max_length")
        add(Each(AnySymbol(), at_most=max_length), None, None, f"max_length={max_length}")
    if lengths is not None:
        part = Each(AnySymbol(), lengths)
        shape = np.shape(part.ends()[0])
        add(part, shape[0] if batch and len(shape) == 2 else None, max_length, "lengths=")
    return Request(num_strings, conditions)


def _counts(
    value: Any, what: str, batch: tuple[int, ...], stacked: bool, strings: int | None, ceiling: int | None
) -> Any:
    """One end of a range as int32, with the batch's axis."""
    if value is None:
        return None
    xp: Any = np if is_concrete(value) else jnp
    counts = xp.asarray(checked_count(value, "a count") if isinstance(value, int) else value)
    own = counts.shape[stacked:]
    if not np.issubdtype(counts.dtype, np.integer) or (own and strings is None):
        raise ValueError(f"a count of {what} must be one whole number, not {value!r:.60}")
    if own not in ((), (strings,)):
        found = " x ".join(map(str, own))
        raise ValueError(f"{what} needs one count for each of the {strings:,} strings, but has {found}")
    if xp is np:
        for extreme in (counts.min(initial=0), counts.max(initial=0)):
            checked_count(int(extreme), "a count")
    counts = counts if counts.dtype.itemsize >= 4 else counts.astype(np.int32)
    counts = xp.minimum(counts, MAX_COUNT + 1 if ceiling is None else ceiling + 1)
    return xp.broadcast_to(counts.astype(np.int32), batch + own)


def _bound(counts: Any, ceiling: int | None, max_count: int | None, keyword: str | None) -> int:
    if is_concrete(counts):
        bound = int(counts.max(initial=0))
        if max_count is not None and bound > max_count and not keyword:
            raise TooLargeError(f"the count {bound:,} is above max_count={max_count:,}; raise it, or leave it out")
        return bound
    if ceiling is not None:
        return ceiling + 1 if keyword or max_count is None else min(ceiling + 1, max_count)
    if max_count is None:
        advice = "max_length= or max_count=" if keyword else "max_count="
        raise ValueError(f"under jit or vmap a traced count needs a static bound: pass {advice}")
    return max_count


def _mask(event: Event, machine: Automaton, stacked: bool) -> Any:
    if machine.source.ndim == 1:
        return mask_of(event, machine)
    # An event needs no weights. On the host each member's unknown state is an error, where a trace could not tell.
    arcs = dataclasses.replace(machine, weights=None, initial=None, final=None)
    if not is_concrete(event, arcs):
        return jax.vmap(mask_of, (0 if stacked else None, 0))(event, arcs)
    event, arcs = jax.device_get((event, arcs))

    def mask(index: int) -> Any:
        try:
            return mask_of(jax.tree.map(lambda leaf: leaf[index], event) if stacked else event, arcs[index])
        except ValueError as error:
            raise ValueError(f"machine {index}: {error}" if stacked else error) from None

    masks = [mask(index) for index in range(len(arcs))]
    return (np if is_concrete(masks) else jnp).stack(masks)
