"""What AT&T text does not say: whether its numbers are costs, which arcs back off, and whether 0 is epsilon.

The format's custom holds unless the shape of the machine speaks for another reading. Then the user is asked.
"""

import itertools
from collections.abc import Collection

import numpy as np

from jaxsemiring.errors import FormatError
from jaxsemiring.formats.att_arcs import Arcs
from jaxsemiring.formats.lines import is_natural
from jaxsemiring.formats.ngrams import looks_like_a_model
from jaxsemiring.formats.symbols import KALDI_BACKOFF, TRUE_EPSILON, SymbolTable, is_epsilon, names_epsilon_at_0
from jaxsemiring.graphs.arrays import Flags
from jaxsemiring.graphs.search import on_cycles

_ROUNDING = 0.025  # Probabilities are typed with two digits: 6 times 0.17 is 1.02.


def require_costs(arcs: Arcs) -> None:
    """Refuse weights, read as costs, that sum to 1 at each state in another reading."""
    states = np.concatenate([arcs.source, arcs.final[0]])
    numbers = -np.concatenate([arcs.weights, arcs.final[1]])
    with np.errstate(over="ignore"):
        readings = {"probability": numbers, "score": np.exp(numbers)}
    for name, reading in readings.items():
        probabilities = np.where(np.isnan(reading), 1.0, reading)
        if not np.all((probabilities >= 0) & (probabilities <= 1)):
            continue
        totals = np.bincount(states, probabilities)[states]
        # A lone 1 at each state is as likely to be a cost, as in a count of steps.
        has_a_choice = np.bincount(states, (probabilities > 0) & (probabilities < 1)).max() > 1
        if has_a_choice and np.all(np.abs(totals - 1) < _ROUNDING):
            meaning = "probabilities" if name == "probability" else "log-probabilities"
            raise FormatError(
                f"{arcs.file.name}: this format's numbers are costs, -ln p, but as {meaning} those of every state sum "
                f"to 1; pass weights={name!r} if that is what they are, or weights='cost'"
            )


def has_openfsts_ids(arcs: Arcs) -> bool:
    """Whether the labels are plainly ids, of which 0 is epsilon, and not digits that are symbols."""
    labels = set(itertools.chain.from_iterable(arcs.pairs))
    if not all(map(is_natural, labels)) or labels <= {"0", "1"}:
        return False
    # A loop that reads a digit or a blank is common, and one that reads nothing has no use.
    return not _has_cycle(arcs, arcs.having(("0", "0")))


def backoff_label(arcs: Arcs, table: SymbolTable | None, epsilon: Collection[str] | None, is_transducer: bool) -> str:
    """The label of back-off arcs if the file plainly marks them, or "" if it has none.

    Raises:
        FormatError: It may have some.
    """
    differing = [pair for pair in arcs.pairs if pair[0] != pair[1]]
    if len(differing) > 1:  # An n-gram model writes what it reads, except perhaps when it backs off.
        return ""
    names = _names(arcs, table)
    are_ids = all(map(is_natural, names)) and any(table is None or label != name for label, name in names.items())

    def may_be_epsilon(label: str) -> bool:
        if names[label] == TRUE_EPSILON:
            return False
        is_first_name = table is not None and label == table.get(0) and names_epsilon_at_0(label)
        return is_epsilon(names[label]) or label in (epsilon or ()) or (are_ids and label == "0") or is_first_name

    for pair in differing or arcs.pairs:
        label, output = pair
        is_kaldis = names[label] == KALDI_BACKOFF
        if not (may_be_epsilon(output) or (is_kaldis and label == output)):
            continue
        is_suspect = arcs.having(pair)
        is_marked = is_kaldis and label != output and _may_back_off(arcs, is_suspect)
        if is_marked and epsilon is None and not is_transducer:
            return label
        if is_marked or _is_shaped_as_a_model(arcs, is_suspect):
            raise arcs.pairs[pair].error(
                "this looks like a back-off arc of an n-gram model, which gives other probabilities if it is read as "
                f"any other arc; pass backoff={label!r} if it is one, or backoff='' if it is not"
            )
    return ""


def _names(arcs: Arcs, table: SymbolTable | None) -> dict[str, str]:
    """Each label's name, as far as that can be said before the file is known to fit the table."""
    labels = set(itertools.chain.from_iterable(arcs.pairs))
    by_id = {} if table is None else {str(number): name for number, name in table.items()}
    are_ids = labels <= by_id.keys() and not labels <= set(by_id.values())
    return {label: by_id[label] if are_ids else label for label in labels}


def _may_back_off(arcs: Arcs, is_suspect: Flags) -> bool:
    return np.bincount(arcs.source[is_suspect]).max() == 1 and not _has_cycle(arcs, is_suspect)


def _is_shaped_as_a_model(arcs: Arcs, is_suspect: Flags) -> bool:
    if not np.any(np.nan_to_num(arcs.weights)):  # A language, without probabilities.
        return False
    return looks_like_a_model(arcs.source, arcs.target, arcs.kind, arcs.start, int(arcs.kind[is_suspect][0]))


def _has_cycle(arcs: Arcs, among: Flags) -> bool:
    source, target = arcs.source[among], arcs.target[among]
    return bool(on_cycles(source, target, 1 + int(np.append(source, target).max(initial=0))).any())
