"""Many machines as one batch, for `vmap`."""

from collections.abc import Callable, Iterable

from jaxsemiring.automata.automaton import Automaton
from jaxsemiring.automata.constructions import algebra, host
from jaxsemiring.automata.weights import padded_fields
from jaxsemiring.graphs.arrays import require_room
from jaxsemiring.semirings import elements

_MOST_ENTRIES = 200_000_000


def stack_machines(
    machines: Iterable[Automaton], room: Callable[[int, int], tuple[int, int]] | None = None
) -> Automaton:
    """The alphabets are united. Smaller machines are padded with useless states and absent arcs, up to any `room`."""
    parts = host.all_to_host(machines, "stack", backoff=True)
    if any(part.stops is not None for part in parts):
        parts = [part.replace(stops=host.nonzero(part).final) if part.stops is None else part for part in parts]
    num_states, num_arcs = max(part.num_states for part in parts), max(len(part.source) for part in parts)
    num_states, num_arcs = room(num_states, num_arcs) if room else (num_states, num_arcs)
    require_room(len(parts) * max(num_states, num_arcs), _MOST_ENTRIES)
    rows = [elements.take(part.replace(**padded_fields(part, num_states, num_arcs)), None) for part in parts]
    return host.to_device(algebra.concatenate(rows))
