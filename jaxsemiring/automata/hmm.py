"""A hidden Markov model as an automaton."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.literals import require_size
from jaxsemiring.numerics.staging import is_concrete, keeping_concrete
from jaxsemiring.semirings.real import Real
from jaxsemiring.semirings.weights import as_weights, warn_if_out_of_range
from jaxsemiring.strings.alphabet import Alphabet


def hmm(
    initial: Float[ArrayLike, " states"],
    transition: Float[ArrayLike, "states states"],
    emission: Float[ArrayLike, "states symbols"],
    alphabet: Iterable[str],
    stop: Float[ArrayLike, " #states"],
) -> Automaton:
    """The machine of a hidden Markov model. In each state it stops, or else emits a symbol and then moves.

    It has an arc for each two states and each symbol, so it costs O(states^2 * symbols). Any of the probabilities may
    be traced, and `grad` flows to them. They are used as they are: a row that does not sum to 1 is not normalised.

    Args:
        initial: The probability of starting in each state.
        transition: `transition[q, r]` is that of moving from state q to state r.
        emission: `emission[q, a]` is that of emitting `alphabet[a]` in state q.
        alphabet: The symbols.
        stop: The probability of stopping in each state, or one for all.

    Returns:
        A machine over `Real` with the model's states. The arc from q to r that reads a weighs
            `(1 - stop[q]) * emission[q, a] * transition[q, r]`, so the source of an arc is the state that emitted its
            symbol. The arcs are in the order of `[q, a, r]`. A traced probability that is invalid makes weights NaN.

    Raises:
        ValueError: The shapes do not fit, a probability is negative or NaN, or `stop` is more than 1.
        TooLargeError: The machine would be past the limit on arcs.

    >>> from jaxsemiring import string_weight
    >>> coin = hmm([1.0], [[1.0]], [[0.25, 0.75]], ["heads", "tails"], stop=0.5)
    >>> string_weight(coin, [[], ["tails"]]).tolist()
    [0.5, 0.1875]
    """
    alphabet = Alphabet(alphabet)
    # Inside `jit`, concrete probabilities must stay so, for their errors to be raised.
    with keeping_concrete(initial, transition, emission, stop):
        states, symbols = max(jnp.asarray(initial).size, 1), len(alphabet)
        require_size(states, states * symbols * states)
        initial = _probabilities("initial", initial, [(states,)])
        transition = _probabilities("transition", transition, [(states, states)])
        emission = _probabilities("emission", emission, [(states, symbols)])
        stop = jnp.broadcast_to(_probabilities("stop", stop, [(states,), ()], most=1), (states,))
        weights = _arc_weights(stop, emission, transition)
    source, label, target = np.indices((states, symbols, states), np.int32).reshape(3, -1)
    return Automaton.from_arrays(source, target, label, weights, initial, stop, alphabet=alphabet)


def _arc_weights(stop: Array, emission: Array, transition: Array) -> Float[ArrayLike, " arcs"]:
    """Concrete ones are multiplied in float64, to warn of a product that their own dtype cannot hold."""
    factors, dtype = (stop, emission, transition), jnp.result_type(stop, emission, transition)
    stop, emission, transition = (np.asarray(part, float) for part in factors) if is_concrete(factors) else factors  # type: ignore[assignment]
    weights = ((1 - stop)[:, None, None] * emission[:, :, None] * transition[:, None, :]).reshape(-1)
    if is_concrete(weights):
        warn_if_out_of_range(np.asarray(weights), np.zeros((), dtype))
    return weights.astype(dtype)


def _probabilities(name: str, given: ArrayLike, shapes: list[tuple[int, ...]], most: float = np.inf) -> Array:
    """An argument as an array of one of these shapes. Each is checked alone: two negatives have a valid product."""
    values = as_weights(Real(), given)
    if values.shape not in shapes:
        raise ValueError(f"{name} should have the shape {shapes[0]}, but has {values.shape}")
    if not is_concrete(values):
        return Real().spoil(~((values >= 0) & (values <= most)), values)
    numbers = np.asarray(values)
    for invalid in numbers[~((numbers >= 0) & (numbers <= most))][:1]:
        raise ValueError(f"{name} holds probabilities, not their logarithms or other scores, but one is {invalid:g}")
    return values
