"""The check with which a function of one machine begins."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.errors import no_automaton


def checked_machine(machine: Automaton, purpose: str | None = None, *, backoff: bool = False) -> Automaton:
    """The argument, if it is one machine. It may have back-off arcs only if the caller honours `backoff`."""
    if not isinstance(machine, Automaton):
        raise no_automaton(machine, purpose)
    machine.require_single()
    if not backoff:
        machine.refuse_backoff(purpose or "this function")
    return machine
