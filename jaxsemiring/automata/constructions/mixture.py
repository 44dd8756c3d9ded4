"""Choosing a machine, and then a string from it."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.errors import DivergenceError, InfeasibleError
from jaxsemiring.numerics import logspace
from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings import elements
from jaxsemiring.semirings.base import Law, Semiring


def mixture(machines: Iterable[Automaton], weights: Sequence[ArrayLike] | Float[Array, " machines"]) -> Automaton:
    """The weighted mean of the machines' distributions. Each machine is normalised, and so are the weights.

    The machines lie side by side, with their states and arcs in order. Costs a closure of each; `grad` flows.

    >>> only = lambda symbol: Automaton.from_arcs([(0, 1, symbol, 5.0)], {0: 1.0}, {1: 1.0})
    >>> mixture([only("a"), only("b")], [0.25, 0.75]).initial.tolist()
    [0.25, 0.0, 0.75, 0.0]
    """
    parts = host.all_to_host(machines, "mixture")
    s = parts[0].semiring
    s.require(Law.PROBABILISTIC, "mixture")
    probabilities = _probabilities(weights, len(parts))
    parts = [_normalised(part, index) for index, part in enumerate(parts)]
    sizes = np.array([part.num_states for part in parts])
    arcs = [
        (part.source + offset, part.target + offset, part.label, part.weights)
        for part, offset in zip(parts, sizes.cumsum() - sizes, strict=True)
    ]
    initial, final = algebra.concatenate([(part.initial, part.final) for part in parts])
    shares = _shares(s, jnp.asarray(probabilities, elements.float_dtype(initial)))
    initial = algebra.products(s, shares, np.arange(len(parts)).repeat(sizes), initial, np.arange(sizes.sum()))
    machine = parts[0].with_arcs(*algebra.concatenate(arcs)).with_states(initial, final)
    return host.to_device(machine.replace(present=np.concatenate([part.present for part in parts])))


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


@jax.jit
def _shares(s: Semiring, probabilities: Float[Array, " machines"]) -> Array:
    return probabilities if s.linear else s.from_log(logspace.log(probabilities))
