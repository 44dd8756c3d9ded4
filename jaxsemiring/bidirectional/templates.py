"""Strings with holes, and drawing what fills them."""

import enum
from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import host
from jaxsemiring.automata.constructions.determinize import MAX_STATES
from jaxsemiring.automata.constructions.graphs import Ids, only, require_room
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.automata.constructions.intersect import restricted
from jaxsemiring.automata.constructions.minimize import minimized
from jaxsemiring.bidirectional.corpora import respelled
from jaxsemiring.errors import InfeasibleError, TooLargeError
from jaxsemiring.sampling.sample import sample
from jaxsemiring.semirings.base import Law
from jaxsemiring.semirings.boolean import Boolean
from jaxsemiring.strings.alphabet import Alphabet
from jaxsemiring.strings.corpus import Corpus


class Hole(enum.Enum):
    """A place in a template. The values are labels that no symbol has."""

    MASK = -3
    GAP = -4

    def __repr__(self) -> str:
        return self.name


MASK = Hole.MASK
"""In a template, any one symbol."""
GAP = Hole.GAP
"""In a template, any number of symbols, or none."""
Template = Iterable[str | Hole]


def labels_of(template: Template, alphabet: Alphabet) -> Ids:
    if isinstance(template, str) or not isinstance(template, Iterable):
        raise ValueError(f"a template is a list of symbols, MASKs and GAPs, not {template!r:.40}")
    items = list(template)
    for item in items:
        if not isinstance(item, str | Hole):
            raise ValueError(f"a template holds symbols, MASKs and GAPs, but not {item!r:.40}")
    try:
        return np.array([item.value if isinstance(item, Hole) else alphabet.id_of(item) for item in items], np.int32)
    except ValueError as error:
        raise InfeasibleError(f"nothing fills the template: {error}") from None


def nothing_fills(labels: Ids, alphabet: Alphabet) -> InfeasibleError:
    template = [alphabet[label] if label >= 0 else Hole(label) for label in labels.tolist()]
    return InfeasibleError(f"nothing fills the template {template!r:.200}: every such string has probability zero")


def infill(
    key: PRNGKeyArray, machine: Automaton, template: Template, num_strings: int, *, capacity: int | None = None
) -> Corpus:
    """Independent strings from any machine, given that they match a template. All its holes are filled jointly.

    A string that matches in several ways counts once. `capacity` is `js.sample`'s, and only the key may be traced.
    Costs a `sample` from the product of the machine and the template, which has up to states x len(template) states.

    >>> from jaxsemiring import named
    >>> infill(jax.random.key(0), named("parity"), ["1", MASK, "1"], 2).strings()
    [['1', '1', '1'], ['1', '1', '1']]
    """
    with jax.ensure_compile_time_eval():
        weighted = host.to_host(machine, "infill")
        weighted.semiring.require(Law.PROBABILISTIC, "infill")
        labels = labels_of(template, weighted.alphabet)
        matching = restricted(weighted, _acceptor(labels, weighted.alphabet), is_unambiguous=True)
        if not host.nonzero(matching).final.any():
            raise nothing_fills(labels, weighted.alphabet)
        product = host.to_device(host.bucketed(matching))
    corpus = sample(key, product, num_strings, capacity=capacity)
    return respelled(corpus, corpus.symbols, corpus.alphabet)


def _acceptor(labels: Ids, alphabet: Alphabet) -> HostMachine:
    """The strings that match, each along one path.

    What follows the last gap has a fixed length, so it needs no deterministic form, which can be exponentially large.
    """
    gaps = np.flatnonzero(labels == GAP.value)
    if len(gaps) < 2:
        return _chain(labels, alphabet)
    try:
        head, tail = minimized(_chain(labels[: gaps[-1] + 1], alphabet), MAX_STATES), labels[gaps[-1] + 1 :]
    except TooLargeError:
        raise TooLargeError(
            f"counting each string once takes over {MAX_STATES:,} states; use fewer MASKs between two GAPs"
        ) from None
    rest, size = _chain(tail, alphabet), head.num_states + len(tail)
    number = np.append(head.final.argmax(), np.arange(head.num_states, size))  # The head has one final state.
    source, target = np.append(head.source, number[rest.source]), np.append(head.target, number[rest.target])
    joined = head.with_arcs(source, target, np.append(head.label, rest.label), np.ones(len(source), bool))
    return joined.with_states(only(head.initial.argmax(), size), only(number[-1], size))


def _chain(labels: Ids, alphabet: Alphabet) -> HostMachine:
    """A step for each symbol or mask, and loops for each gap."""
    steps, widths = labels != GAP.value, np.where(labels < 0, len(alphabet), 1)
    require_room(int(widths.sum()))
    item = np.arange(len(labels)).repeat(widths)
    label = np.where(labels[item] < 0, np.arange(len(item)) - (widths.cumsum() - widths)[item], labels[item])
    target, arcs, size = steps.cumsum()[item], np.ones(len(item), bool), steps.sum() + 1
    ends = {"initial": only(0, size), "final": only(size - 1, size)}
    ids = {"source": target - steps[item], "target": target, "label": label}
    return HostMachine(**ids, present=arcs, weights=arcs, **ends, alphabet=alphabet, semiring=Boolean())
