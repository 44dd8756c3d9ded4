"""A distribution, given that the string is in a language."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.intersect import restricted
from jaxsemiring.errors import InfeasibleError
from jaxsemiring.semirings.base import Law


def condition(machine: Automaton, acceptor: Automaton) -> Automaton:
    """The machine's distribution, given that the string is one that the acceptor accepts.

    Costs an `intersect` and a closure of its result. `grad` flows to the weights of `machine`.

    Args:
        machine: A machine over `Real` or `Log`. It may be divergent, if the part that the acceptor keeps is not.
            Back-off arcs go through `remove_backoff`.
        acceptor: A machine over any semiring. Only whether it gives a string a nonzero weight matters.

    Returns:
        A trim machine with the alphabet of `machine`, in which each state's choices sum to 1.

    Raises:
        InfeasibleError: The two share no string, so the condition has probability zero.
        DivergenceError: The strings that are kept have an infinite sum.
        TooLargeError: The acceptor has over 100,000 states once it is determinized.
        ValueError: The semiring of `machine` is not probabilistic, or the call is under `jit` or `vmap`.

    >>> from jaxsemiring import regex
    >>> geometric = Automaton.from_arcs([(0, 0, "a", 0.5)], {0: 1.0}, {0: 0.5})
    >>> condition(geometric, regex("(aa)*", "a")).final.tolist()
    [0.75, 0.0]
    """
    weighted, language = (host.without_backoff(each, "condition") for each in (machine, acceptor))
    weighted.semiring.require(Law.PROBABILISTIC, "condition")
    allowed = host.support(host.with_alphabet(language, weighted.alphabet))
    kept = restricted(weighted, allowed)
    if not host.nonzero(kept).final.any():
        raise InfeasibleError("the condition has probability zero: the machine and the acceptor share no string")
    return host.to_device(host.pushed(kept))
