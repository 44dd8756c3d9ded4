"""Reading from right to left."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.semirings.opposite import opposite


def reverse(machine: Automaton) -> Automaton:
    """The machine that gives each string's weight to its reversal.

    Costs O(arcs), and `grad` flows.

    Args:
        machine: A machine over any semiring, without back-off arcs.

    Returns:
        The same states and arcs, with their numbers, but with each arc turned round and the initial and final weights
        exchanged. If the semiring is not commutative, the result is over its opposite, which multiplies in the other
        order.

    Raises:
        ValueError: The machine has back-off arcs or an invalid weight, or the call is under `jit` or `vmap`.

    >>> reverse(Automaton.from_arcs([(0, 1, "a", 0.5)], {0: 1.0}, {1: 0.25})).initial.tolist()
    [0.0, 0.25]
    """
    return host.to_device(mirrored(host.to_host(machine, "reverse")))


def mirrored(machine: HostMachine) -> HostMachine:
    """`reverse`, on the host."""
    turned = machine.replace(source=machine.target, target=machine.source, semiring=opposite(machine.semiring))
    return turned.with_states(machine.final, machine.initial)
