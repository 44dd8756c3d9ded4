"""Writing a machine as an encoder that reads from the right and a stochastic generator that writes from the left."""

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host, logs
from jaxsemiring.automata.constructions.determinize import MAX_STATES, check_max_states
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.minimize import minimized
from jaxsemiring.automata.constructions.pairs import pairs
from jaxsemiring.automata.constructions.reverse import mirrored
from jaxsemiring.automata.constructions.trim import trimmed
from jaxsemiring.automata.sequentiality import drift_of
from jaxsemiring.bidirectional import encoders
from jaxsemiring.bidirectional.latent import Codebook, LatentModel
from jaxsemiring.bidirectional.unambiguous import subsets, unambiguous
from jaxsemiring.errors import NotSequentialError


def stochastic_form(machine: Automaton, max_states: int = MAX_STATES) -> Automaton:
    """The smallest deterministic machine of the same distribution in which every state's choices sum to 1.

    The machine may be ambiguous. Costs a `minimize`, whose errors these are, and a closure.

    >>> stochastic_form(Automaton.from_arcs([(0, 1, "a", 1.0), (1, 1, "a", 0.25)], {0: 2.0}, {0: 4.0, 1: 1.0})).final
    Array([0.75], dtype=float32)
    """
    return _stochastic(host.to_host(machine, "stochastic_form"), max_states)


def _stochastic(machine: HostMachine, max_states: int) -> Automaton:
    return host.to_device(host.pushed(host.rounded_like(machine, minimized(machine, max_states))))


def decompose(machine: Automaton, encoder: Automaton | None = None, max_states: int = MAX_STATES) -> LatentModel:
    """An unambiguous machine's distribution as a latent model, with the smallest generator for the encoder.

    An encoder is a complete deterministic Boolean machine, read from right to left. The default is the subset automaton
    of the reversed machine, which always suffices but may be exponentially large; `lookahead` finds the smallest. One
    that looks ahead too little raises `NotSequentialError`. Costs a `stochastic_form` of the two machines' product.

    >>> from jaxsemiring import named
    >>> decompose(named("p-bar")).encode([["0", "1", "1"]])
    [[('0', 2), ('1', 2), ('1', 0)]]
    """
    check_max_states(max_states)
    original, plain, _ = unambiguous(machine, "decompose")
    if encoder is None:
        right = subsets(mirrored(plain), max_states, "right", "pass a smaller encoder, such as lookahead's")
        encoder = encoders.from_table(right.table, plain.alphabet)
    else:
        encoder = encoders.checked(encoder, plain.alphabet)
    tagged, codebook = _tagged(host.rounded_like(original, plain), encoder)
    try:
        return LatentModel(encoder, _stochastic(tagged, max_states), codebook)
    except NotSequentialError:
        raise _too_little_lookahead(tagged, codebook, encoder) from None


def _tagged(machine: HostMachine, encoder: Automaton) -> tuple[HostMachine, Codebook]:
    """The machine that gives each string's weight to its code."""
    reader = host.to_host(encoder, "decompose")
    both, s = pairs(mirrored(machine), reader), machine.semiring
    codebook, label = Codebook.of(encoder, reader.source[both.right_arc], both.label)
    product = machine.with_arcs(both.target, both.source, label, machine.weights[both.left_arc])
    final = algebra.masked(s, both.initial, machine.final[both.left])
    return trimmed(product.with_states(machine.initial[both.left], final).replace(alphabet=codebook.alphabet)), codebook


def _too_little_lookahead(tagged: HostMachine, codebook: Codebook, encoder: Automaton) -> NotSequentialError:
    _, drift, witness = drift_of(tagged, pairs(tagged, tagged), logs.Rounding.of(tagged).noise)
    letters = dict(zip(codebook.alphabet, (encoder.alphabet[i] for i in codebook.letters.tolist()), strict=True))
    u, v, x, y = (f"{[letters[pair] for pair in word]!r:.60}" for word in witness or ())
    return NotSequentialError(
        f"the encoder looks ahead too little: it gives the endings {x} and {y} one tag, but after {u}, each repeat of "
        f"{v} moves them apart, by {drift:.3g} nats a symbol; use lookahead(machine).encoder, or the default"
    )
