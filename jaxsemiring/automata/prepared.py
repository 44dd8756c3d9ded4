"""A machine as compiled programs take it. Every sum, score and statistic begins here."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsemiring.automata.arguments import checked_machine
from jaxsemiring.automata.automaton import Automaton, Params
from jaxsemiring.automata.backoff.remove import expansion_on_device, skeleton_of, spread
from jaxsemiring.automata.backoff.skeleton import Skeleton
from jaxsemiring.automata.backoff.trees import expansion
from jaxsemiring.automata.weights import invalid_weights, padded_fields
from jaxsemiring.linalg.order import Order, topological_order
from jaxsemiring.linalg.solve import iterates
from jaxsemiring.numerics import sizes
from jaxsemiring.numerics.programs import program
from jaxsemiring.numerics.staging import is_concrete, is_eager, on_device, on_host, padded
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring
from jaxsemiring.semirings.elements import Element
from jaxsemiring.status import Status, answer, first_failure, model_error
from jaxsemiring.strings.alphabet import Alphabet

_Result = TypeVar("_Result")
_FEWEST_ORDERED_STATES = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Prepared:
    """A machine, with what the host has found out about how to sum over it."""

    machine: Automaton
    """It is `rounded`, and has epsilons in place of back-off arcs. Its first states and arcs are the user's."""
    order: Order | None = None
    """That of the `rooted` machine, if its arcs are known to form no cycle, and a closure would cost more."""
    skeleton: Skeleton | None = dataclasses.field(default=None, metadata={"static": True})
    """In an eager call, that of the back-off arcs which were removed. It makes a large machine quicker."""


def prepare(machine: Automaton, purpose: str | None = None, *, both_ways: bool = False) -> Prepared:
    """Check one machine, remove its back-off arcs, round its sizes, and choose the route of its sums.

    Args:
        machine: The user's.
        purpose: What to call the function in an error, if it needs the weights to be probabilities.
        both_ways: Whether a sum will go against the arcs as well as along them.
    """
    s, eager = checked_machine(machine, backoff=True).semiring, is_eager(machine)
    if purpose is not None:
        s.require(Law.PROBABILISTIC, purpose)
    plain = without_backoff(machine)
    # Small machines share the program of their closure, where an order would often need one of its own.
    fewest_states = sizes.STATES.least if eager else _FEWEST_ORDERED_STATES
    is_worth_it = Law.PROBABILISTIC not in s.laws or plain.num_states >= fewest_states
    order = _order(plain, both_ways or not eager, eager) if is_worth_it else None  # A derivative goes against them.
    return Prepared(plain, order, machine.skeleton if eager else None)


def _room(s: Semiring, eager: bool, states: int, arcs: int, snug: bool) -> tuple[int, int]:
    if eager and is_light(s):
        return sizes.machine(states, arcs, snug)
    return sizes.least_machine(states, arcs) if Law.PROBABILISTIC in s.laws else (states, arcs)


@functools.lru_cache(maxsize=64)
def is_light(s: Semiring) -> bool:
    """Whether an element is one number, so that unused room costs little."""
    return sum(leaf.size for leaf in jax.tree.leaves(s.template())) == 1


def rounded(machine: Automaton, snug: bool = False) -> Automaton:
    """The `anonymous` machine, with useless states and absent arcs at its end. What is concrete is padded on the host.

    The sizes are generous, unless they are `snug` for work that is done often. Back-off arcs keep their labels, but the
    result no longer knows what they mean.
    """
    s, eager = machine.semiring, is_eager(machine)
    states, arcs = _room(s, eager, machine.num_states, len(machine.source), snug)
    fields: Any = padded_fields(anonymous(machine), states, arcs) | {"stops": None}
    return Automaton(
        **fields, alphabet=Alphabet(), num_states=states, has_epsilon=machine.has_epsilon or eager, semiring=s
    )


def without_backoff(machine: Automaton, snug: bool = False) -> Automaton:
    """`rounded(remove_backoff(machine))`, with no program for the sizes in between."""
    own = rounded(machine, snug)
    if not machine.has_backoff:
        return own
    exact = expansion(skeleton := skeleton_of(machine))
    room = _room(machine.semiring, is_eager(machine), len(exact.stop_origin), len(exact.source), snug)
    return spread(own, expansion_on_device(skeleton, *room))


def anonymous(machine: Automaton) -> Automaton:
    """The machine without an alphabet, which no program should depend on, and with weights of at least float32."""
    params = elements.promoted(machine.params, jnp.float32)
    return dataclasses.replace(machine, alphabet=Alphabet(), **params._asdict())


def _order(machine: Automaton, both_ways: bool, eager: bool) -> Order | None:
    if not is_concrete(arcs := (machine.source, machine.target, machine.present)):
        return None
    (source, target, present), states = on_host(arcs), machine.num_states
    source, target = padded(source, len(source) + states, states), np.append(target, np.arange(states))
    live = padded(present, len(source), True)
    return topological_order(source, target, live, states + 1, both_ways=both_ways, rounded=eager)


@program(light=True)
def validity(machine: Automaton) -> Int[Array, ""]:
    """The status of a machine's weights."""
    anywhere, _ = invalid_weights(machine.semiring, machine.present, machine.params)
    return first_failure(Status.OK.value, (anywhere, Status.INVALID))


def certified(machine: Automaton, status: Int[Array, ""], sums: Element) -> Int[Array, ""]:
    """The status of some sums over a `rounded` machine. If they are concrete and NaN, iteration has given up."""
    if not (is_concrete(sums) and iterates(machine.semiring, machine.num_states + 1)):
        return status
    has_nan = any(np.isnan(leaf).any() for leaf in jax.tree.leaves(on_host(sums)))
    return first_failure(status, (has_nan, Status.UNCERTIFIED))


def answer_for(machine: Automaton, status: Int[Array, "*some"], result: _Result) -> _Result:
    """`answer`, about the user's machine. An error says which of its weights is invalid."""

    def error(failure: Status) -> ValueError:
        machine.check_weights()
        return model_error(failure)

    return answer(status, result, machine.params, error=error)


def own_weights(machine: Automaton, params: Params) -> Params:
    """Those of the user's arcs and states, among the weights of a `rounded` machine."""
    lengths = len(machine.source), machine.num_states, machine.num_states
    return on_device(Params(*map(elements.take, on_host(params), map(slice, lengths))))
