"""Other rules with the same derivations as a grammar's, whose symbols know more of what surrounds them."""

import dataclasses

import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.grammars.sums.branching import EXACT
from jaxsemiring.grammars.sums.distribution import Distribution, distribution_of
from jaxsemiring.grammars.sums.equations import equations_of
from jaxsemiring.grammars.syntax import Syntax
from jaxsemiring.numerics.staging import numpy_for, on_host, padded


@dataclasses.dataclass(frozen=True, eq=False)
class Refinement:
    """It has no weights of its own. They are carried over in float64, so its methods run inside `double`."""

    syntax: Syntax
    rule: Int[np.ndarray, " rules"]
    """The grammar's rule that each stands for, or -1 for one that weighs 1."""
    terminal: Int[np.ndarray, " terminals"]
    """Likewise. Several may stand for one."""

    def logs(self, own: Float[Array, " own_rules"]) -> Float[Array, " rules"]:
        """The log-weights of its `Equations`, from those of the grammar's."""
        rules = padded(self.rule, len(equations_of(self.syntax).parent), -2)
        return numpy_for(own).append(on_host(own), np.array([-np.inf, 0]))[rules]

    def distribution(self, own: Distribution) -> Distribution:
        """From the grammar's own. Its weights could be critical within rounding, which a refinement would hide."""
        solved = distribution_of(equations_of(self.syntax), self.logs(own.logs), own.status, EXACT)
        steps, own_steps = on_host((solved.last_step, own.last_step))
        return solved._replace(
            last_step=numpy_for(steps, own_steps).maximum(steps, own_steps.max()), rounding=own.rounding
        )
