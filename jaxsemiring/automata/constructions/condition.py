"""A distribution, given that the string is in a language."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.intersect import restricted
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.semirings.base import Law


def condition(machine: Automaton, acceptor: Automaton) -> Automaton:
    """The machine's distribution over the strings that the acceptor gives a nonzero weight, normalised.

    It keeps the machine's alphabet. The machine may be divergent if what is left of it is not. Costs an `intersect`
    and a closure of its result; `grad` flows to the machine.

    >>> from jaxsemiring import regex
    >>> geometric = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> condition(geometric, regex("(aa)*", "a")).final.tolist()
    [0.75, 0.0]
    """
    weighted, language = host.to_host(machine, "condition"), host.to_host(acceptor, "condition")
    weighted.semiring.require(Law.PROBABILISTIC, "condition")
    kept = restricted(weighted, host.support(host.with_alphabet(language, weighted.alphabet)))
    if not host.nonzero(kept).final.any():
        raise InfeasibleError("the condition has probability zero: the machine and the acceptor share no string")
    return host.to_device(host.pushed(kept))
