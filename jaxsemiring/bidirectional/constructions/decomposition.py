"""Writing a machine as an encoder that reads from the right and a stochastic generator that writes from the left."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host, logs
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.minimize import minimized
from jaxsemiring.automata.constructions.pairs import pairs
from jaxsemiring.automata.constructions.reverse import mirrored
from jaxsemiring.automata.constructions.sequentiality import drift_of
from jaxsemiring.automata.constructions.trim import trimmed
from jaxsemiring.bidirectional.constructions.unambiguous import subsets, unambiguous
from jaxsemiring.bidirectional.latent import encoders
from jaxsemiring.bidirectional.latent.codebook import Codebook
from jaxsemiring.bidirectional.latent.model import LatentModel
from jaxsemiring.errors import NotSequentialError
from jaxsemiring.numerics.staging import static_count


def stochastic_form(machine: Automaton, max_states: int = MAX_STATES) -> Automaton:
    """The smallest deterministic machine of the same distribution in which every state's choices sum to 1.

    Costs a `minimize`, and a closure to push the weights (Mohri, Pereira and Riley, 2008).

    Args:
        machine: A machine over `Real` or `Log`, without back-off arcs. It may be ambiguous.
        max_states: The most states that determinizing may make.

    Returns:
        The machine, over the same semiring.

    Raises:
        NotSequentialError: No deterministic machine has this distribution.
        TooLargeError: Determinizing went past `max_states`.
        InfeasibleError: The machine accepts nothing.
        DivergenceError: Its pathsum is infinite.

    >>> stochastic_form(Automaton.from_arcs([(0, 1, "a", 1.0), (1, 1, "a", 0.25)], {0: 2.0}, {0: 4.0, 1: 1.0})).final
    Array([0.75], dtype=float32)
    """
    return _stochastic(host.to_host(machine, "stochastic_form"), max_states)


def _stochastic(machine: HostMachine, max_states: int) -> Automaton:
    smallest = host.rounded_like(machine, minimized(machine, max_states))
    return host.to_device(host.pushed(smallest))


def decompose(machine: Automaton, encoder: Automaton | None = None, max_states: int = MAX_STATES) -> LatentModel:
    """An unambiguous machine's distribution as a latent model, with the smallest generator for the encoder.

    This is the decomposition of Elgot and Mezei (1965), with a stochastic generator as in Shopov and Gerdjikov.
    Costs a `stochastic_form` of the product of the machine and the encoder.

    Args:
        machine: An unambiguous machine over `Real` or `Log`, without back-off arcs.
        encoder: A complete deterministic machine, which is read from right to left. Its final weights do not matter.
            The default is the subset automaton of the reversed machine, which always suffices but may be exponentially
            large. `lookahead` finds the smallest.
        max_states: The most states that the default encoder may have, and that determinizing the generator may make.

    Returns:
        A `LatentModel` that gives each string the machine's probability.

    Raises:
        AmbiguousError: Some string has two paths.
        NotSequentialError: The encoder looks ahead too little. The message has two endings that it must tell apart.
        TooLargeError: The encoder or the generator is past `max_states`.
        InfeasibleError: The machine accepts nothing.
        DivergenceError: Its pathsum is infinite.
        ValueError: The encoder is not complete and deterministic.

    >>> from jaxsemiring import named
    >>> decompose(named("p-bar")).encode([["0", "1", "1"]])
    [[('0', 2), ('1', 2), ('1', 0)]]
    """
    static_count(max_states, "max_states", 1)
    original, plain, _ = unambiguous(machine, "decompose")
    if encoder is None:
        right = subsets(mirrored(plain), max_states, "right", "pass a smaller encoder, such as lookahead's")
        encoder = encoders.from_table(right.table, plain.alphabet)
    else:
        encoder = encoders.checked(encoder, plain.alphabet)

    of_codes, codebook = _machine_of_codes(host.rounded_like(original, plain), encoder)
    try:
        generator = _stochastic(of_codes, max_states)
    except NotSequentialError:
        raise _too_little_lookahead(of_codes) from None
    return LatentModel(encoder, generator, codebook)


def _machine_of_codes(machine: HostMachine, encoder: Automaton) -> tuple[HostMachine, Codebook]:
    """The machine that gives each string's weight to its code."""
    # The encoder reads backwards, so it runs beside the machine's mirror image.
    reader = host.to_host(encoder, "decompose")
    product = pairs(mirrored(machine), reader)
    tags = reader.source[product.right_arc]
    codebook, labels = Codebook.of(encoder, tags, product.label)

    # Turned round again, the product starts with any tag, and stops only where the encoder started.
    weights = machine.weights[product.left_arc]
    initial = machine.initial[product.left]
    final = algebra.masked(machine.semiring, product.initial, machine.final[product.left])
    forwards = machine.with_arcs(product.target, product.source, labels, weights).with_states(initial, final)
    return trimmed(forwards.replace(alphabet=codebook.alphabet)), codebook


def _too_little_lookahead(of_codes: HostMachine) -> NotSequentialError:
    """The witness that the codes are not sequential, told in the user's letters."""
    noise = logs.Tolerance.of(of_codes).noise
    _, drift, witness = drift_of(of_codes, pairs(of_codes, of_codes), noise)

    def shown(code: list[str]) -> str:
        return f"{[pair.rpartition('/')[0] for pair in code]!r:.60}"

    prefix, loop, ending, other_ending = map(shown, witness or ())
    return NotSequentialError(
        f"the encoder looks ahead too little: it gives the endings {ending} and {other_ending} one tag, but after "
        f"{prefix}, each repeat of {loop} moves them apart, by {drift:.3g} nats per symbol; "
        "use lookahead(machine).encoder, or the default"
    )
