"""Drawing what fills a template, from the product of a machine and an acceptor of the strings that match."""

import dataclasses

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.host import HostMachine, acceptor
from jaxsemiring.automata.constructions.intersect import restricted
from jaxsemiring.automata.constructions.minimize import minimized
from jaxsemiring.bidirectional.corpora import without_arcs
from jaxsemiring.bidirectional.masked.templates import GAP, Template, labels_of, nothing_fills
from jaxsemiring.errors import TooLargeError
from jaxsemiring.graphs.arrays import Ids, numbered_spans, only
from jaxsemiring.semirings.base import Law
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus
from jaxsemiring.verbs.sampling import sample


def infill(
    key: PRNGKeyArray, machine: Automaton, template: Template, num_strings: int, *, capacity: int | None = None
) -> Corpus:
    """Draw independent strings from a machine, given that they match a template. All its holes are filled jointly.

    Costs a `sample` from the product of the machine and the template, which has up to states x len(template) states.

    Args:
        key: A JAX random key. It is the only argument that may be traced.
        machine: Any machine over `Real` or `Log`. It may be ambiguous, and have epsilons or back-off arcs.
        template: A list of symbols, `MASK`s and `GAP`s. A string that matches it in several ways counts once.
        num_strings: How many to draw.
        capacity: The room for their symbols, which a traced call must give, as in `js.sample`.

    Returns:
        The whole strings, with their known symbols.

    Raises:
        InfeasibleError: No string of the machine matches.
        DivergenceError: The weights of those that match have an infinite sum.
        TooLargeError: The product is past the limit on arcs, or there are too many `MASK`s between two `GAP`s.

    >>> from jaxsemiring import bidirectional as bi, named
    >>> infill(jax.random.key(0), named("parity"), ["1", bi.MASK, "1"], 2).strings()
    [['1', '1', '1'], ['1', '1', '1']]
    """
    with jax.ensure_compile_time_eval():  # The product is built on the host, even if the key is traced.
        weighted = host.without_backoff(machine, "infill")
        weighted.semiring.require(Law.PROBABILISTIC, "infill")
        labels = labels_of(template, weighted.alphabet)
        matching = restricted(weighted, _acceptor(labels, weighted.alphabet), is_unambiguous=True)
        if not host.nonzero(matching).final.any():
            raise nothing_fills(labels, weighted.alphabet)
        product = host.to_device(matching)
    strings = without_arcs(sample(key, product, num_strings, capacity=capacity))
    return dataclasses.replace(strings, conditioned=jax.device_put(np.True_))  # The template is a condition.


def _acceptor(labels: Ids, alphabet: Alphabet) -> HostMachine:
    """The strings that match, each along one path.

    What follows the last gap has a fixed length, so it needs no deterministic form, which can be exponentially large.
    """
    gaps = np.flatnonzero(labels == GAP.value)
    if len(gaps) < 2:  # A string's length then tells how much the gap takes.
        return _chain(labels, alphabet)
    up_to_last_gap, after_it = np.split(labels, [gaps[-1] + 1])
    try:
        head = minimized(_chain(up_to_last_gap, alphabet), MAX_STATES)
    except TooLargeError:
        raise TooLargeError(
            f"counting each string once takes over {MAX_STATES:,} states; use fewer MASKs between two GAPs"
        ) from None
    return _followed_by(head, _chain(after_it, alphabet))


def _followed_by(head: HostMachine, chain: HostMachine) -> HostMachine:
    """The chain, hung on the head's final state. A minimal head that ends in a gap has only one."""
    num_states = head.num_states + chain.num_states - 1
    new_number = np.append(head.final.argmax(), np.arange(head.num_states, num_states))
    source = np.append(head.source, new_number[chain.source])
    target = np.append(head.target, new_number[chain.target])
    label = np.append(head.label, chain.label)
    ends = only(head.initial.argmax(), num_states), only(new_number[-1], num_states)
    return acceptor(source, target, label, *ends, head.alphabet)


def _chain(labels: Ids, alphabet: Alphabet) -> HostMachine:
    """A step for each symbol or mask, and loops for each gap."""
    is_step = labels != GAP.value
    num_states = is_step.sum() + 1
    # A symbol has one arc, and a hole has one for each symbol of the alphabet.
    item, label = numbered_spans(np.maximum(labels, 0), np.where(labels < 0, len(alphabet), labels + 1))
    target = is_step.cumsum()[item]
    return acceptor(target - is_step[item], target, label, only(0, num_states), only(-1, num_states), alphabet)
