"""Choosing a machine, and then a string from it."""

from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.weights import from_real


def mixture(machines: Iterable[Automaton], weights: Sequence[ArrayLike] | Float[Array, " machines"]) -> Automaton:
    """The distribution that picks one of the machines at random, and then a string from it.

    Costs a closure of each machine. `grad` flows to the machines and to the weights.

    Args:
        machines: Machines over `Real`, or over `Log`. Each is normalised first. Back-off arcs go through
            `remove_backoff`.
        weights: A plain number for each machine, in proportion to its chance of being picked.

    Returns:
        A normalised machine that has the states and arcs of the given ones side by side, in order.

    Raises:
        DivergenceError: A machine has an infinite pathsum.
        InfeasibleError: A machine accepts nothing.
        ValueError: The semirings differ or are not probabilistic, a weight is negative, all are zero, or the call is
            under `jit` or `vmap`.

    >>> only = lambda symbol: Automaton.from_arcs([(0, 1, symbol, 5.0)], {0: 1.0}, {1: 1.0})
    >>> mixture([only("a"), only("b")], [0.25, 0.75]).initial.tolist()
    [0.25, 0.0, 0.75, 0.0]
    """
    parts = host.all_to_host(machines, "mixture")
    s = parts[0].semiring
    s.require(Law.PROBABILISTIC, "mixture")
    probabilities = _probabilities(weights, len(parts))
    parts = [_normalised(part, index) for index, part in enumerate(parts)]
    whole = host.side_by_side(parts)

    # Each state's initial weight is multiplied by the share of the machine that it came from.
    shares = from_real(s, jnp.asarray(probabilities, elements.float_dtype(whole.initial)))
    owner = np.arange(len(parts)).repeat([part.num_states for part in parts])
    initial = algebra.products(s, shares, owner, whole.initial, np.arange(whole.num_states))
    return host.to_device(whole.replace(initial=initial))


def _probabilities(weights: Sequence[ArrayLike] | Array, count: int) -> Float[Array | np.ndarray, " machines"]:
    array = np.asarray(weights, float) if is_concrete(weights) else jnp.asarray(weights)
    host.require_untraced(array, "mixture")
    numbers = algebra.values(array)
    if numbers.shape != (count,):
        raise ValueError(f"mixture needs one weight for each of {count} machines, but got the shape {numbers.shape}")
    if not (np.all(numbers >= 0) and 0 < numbers.sum() < np.inf):
        raise ValueError(f"the weights of a mixture are finite, not negative and not all zero, unlike {numbers}")
    return array / array.sum()


def _normalised(part: HostMachine, index: int) -> HostMachine:
    try:
        return host.pushed(part)
    except (DivergenceError, InfeasibleError) as error:
        raise type(error)(f"machine {index} of the mixture: {error}") from None
