"""The distribution of a machine's state after each prefix."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.prepared import answer_for, without_backoff
from jaxsemiring.automata.reading.all_paths import AllPaths, all_paths
from jaxsemiring.automata.reading.base import normalised
from jaxsemiring.automata.reading.routes import pushed
from jaxsemiring.numerics.staging import numpy_for, on_device, on_host
from jaxsemiring.reading.predictions import by_string
from jaxsemiring.strings.arguments import checked_corpus
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.strings.sentences import as_corpus
from jaxsemiring.strings.translation import over


def beliefs(
    machine: Automaton, corpus: Corpus, *, width: int | None = None
) -> Float[Array, "strings positions states"]:
    """For each prefix of each string, the probability of each state, given that a string begins so.

    The state is the one into which the prefix's last symbol leads, before any epsilon or back-off arc. For the empty
    prefix it is the one in which the string starts. This is the forward algorithm on `push(machine)`, in float64 and
    rescaled at each symbol, so a long string loses nothing. After one closure, a position costs O(states + arcs) and
    the epsilons. It is differentiable in the weights.

    For a machine from `hmm` with n hidden states, `[:, 1:, n : 2 * n]` is the filtering distribution: that of the
    hidden state which emitted the prefix's last symbol.

    Args:
        machine: One machine, over a probabilistic semiring. It may be ambiguous, and have epsilons or back-off arcs.
        corpus: The strings. They are read as by `next_log_probs`.
        width: A bound on their lengths, by default the longest. A traced corpus needs one.

    Returns:
        An array with `width + 1` positions, of which position `t` follows `t` symbols. Rows are 0 past a string's end,
        and after a prefix that the machine cannot produce. Under a trace, NaN stands for the errors below.

    Raises:
        ValueError: A string is longer than `width`, or a weight is invalid.
        DivergenceError: The pathsum is infinite.
        InfeasibleError: The machine accepts nothing.
        TooLargeError: The result would hold more than 2^30 numbers.

    >>> guess = Automaton.from_arcs([(0, 0, "a", 0.25), (0, 1, "a", 0.75)], {0: 1.0}, {1: 1.0})
    >>> beliefs(guess, Corpus.from_strings([["a"]])).tolist()
    [[[1.0, 0.0], [0.25, 0.75]]]
    """
    local, status = pushed(machine, "beliefs")
    corpus = as_corpus(checked_corpus(corpus, "beliefs"), machine.alphabet, None, machine.known_labels)
    forward = all_paths(without_backoff(local, snug=True), len(machine.alphabet))
    reader = _Arrivals(**vars(forward), own_states=machine.num_states)
    logs = by_string(reader, over(corpus, machine.alphabet), width, fill=-np.inf)
    return answer_for(machine, status, on_device(numpy_for(logs).exp(on_host(logs))))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Arrivals(AllPaths):
    """It predicts the state and not the symbol, so it takes a prefix's epsilons only when it reads on."""

    own_states: int = dataclasses.field(kw_only=True, metadata={"static": True})

    @property
    def columns(self) -> int:
        return self.own_states

    def start(self) -> Float[Array, " states"]:
        _ = self.after_epsilons  # It must be made outside the loop.
        return self.machine.initial

    def step(self, state: Float[Array, " states"], symbol: Int[Array, ""]) -> Float[Array, " states"]:
        return self.arcs_of(symbol).reversed().times(self.machine.semiring, self.after_epsilons(state))

    def next_log_probs(self, state: Float[Array, " states"]) -> Float[Array, " states"]:
        return normalised(state[: self.own_states])
