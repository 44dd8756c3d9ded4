"""A machine's weights, and their check."""

from typing import NamedTuple

from jaxtyping import Array

from jaxsemiring.numerics.programs import program
from jaxsemiring.semirings.base import Semiring
from jaxsemiring.semirings.elements import Element


class Params(NamedTuple):
    """A machine's weights."""

    weights: Element
    initial: Element
    final: Element


@program(light=True)
def invalid_weights(s: Semiring, present: Array, params: Params) -> tuple[Array, Params]:
    """Whether any weight is outside the semiring, and which are."""
    flags = Params(present & ~s.is_valid(params.weights), ~s.is_valid(params.initial), ~s.is_valid(params.final))
    return flags.weights.any(-1) | flags.initial.any(-1) | flags.final.any(-1), flags
