"""Writing AT&T text and its symbol table, and knowing such a file again."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxsemiring.atomic import replacing, write_atomically
from jaxsemiring.automata.constructions.graphs import Ids
from jaxsemiring.automata.constructions.host import HostMachine
from jaxsemiring.events.labels import BACKOFF
from jaxsemiring.formats.arcs import blocks, in_logs, label_names, printed, sides_of, with_one_start
from jaxsemiring.formats.att_lines import NUMBER
from jaxsemiring.formats.compression import plain_name, write_into
from jaxsemiring.formats.lines import Source
from jaxsemiring.formats.symbols import KALDI_BACKOFF, escaped, table_beside, to_table
from jaxsemiring.transducers.transducer import Machine, Transducer

_EPSILON = "<eps>"
_OPENFST_DIGITS = 9


def save(path: Path, machine: Machine) -> None:
    """The machine, and its table as NAME.syms."""
    if (beside := table_beside(path)) == path:
        raise ValueError(f"{path} is the name of the machine's symbol table; end the machine's own in .att")
    with replacing(path) as file:
        write_into(file, path, write(machine))
        # The table is not replaced until the machine is known to fit on the disk.
        if path.is_file() or not path.exists():
            table = "".join(to_table(_table(machine)))
            _require_unshared(beside, table, path)
            write_atomically(beside, table)


def _table(machine: Machine) -> list[str]:
    """One table serves both sides of a transducer."""
    if isinstance(machine, Transducer):
        return [_EPSILON, *map(escaped, dict.fromkeys([*machine.input_alphabet, *machine.output_alphabet]))]
    names = (escaped(symbol, machine.has_backoff) for symbol in machine.alphabet)
    return [_EPSILON, *names, *[KALDI_BACKOFF] * machine.has_backoff]


def _require_unshared(beside: Path, table: str, path: Path) -> None:
    """Another table would change the meaning of any other file that is read with this one."""
    if beside.is_file() and not path.exists() and beside.read_bytes().split() != table.encode().split():
        for other in beside.parent.iterdir():
            may_be_att = not plain_name(other).endswith((".json", ".jsonl", ".npz", ".bin"))
            if other != beside and table_beside(other) == beside and may_be_att:
                raise ValueError(f"{beside} may be the symbol table of {other}, and would change; choose another name")


def write(machine: Machine) -> Iterator[str]:
    """Costs, with two labels by name, as `fstprint` writes them. A back-off arc is `#0 <eps>`, as in Kaldi."""
    sides = [with_one_start(in_logs(side)) for side in sides_of(machine, "save")]
    (m, start), (writer, _) = sides[0], sides[-1]  # An automaton has one side, and writes what it reads.
    if np.any(m.weights == np.inf) or np.any(m.final == np.inf):
        raise ValueError("AT&T text cannot hold an infinite weight; save the machine as .json")
    backs_off = m.stops is not None
    reads = label_names([escaped(symbol, backs_off) for symbol in m.alphabet], _EPSILON, KALDI_BACKOFF)
    writes = label_names([escaped(symbol, backs_off) for symbol in writer.alphabet], _EPSILON, _EPSILON)

    listed = m.final > -np.inf if m.stops is None else m.stops.copy()
    # The last state gets a line if it is on no other, or the machine would come back with fewer states.
    listed[-1] |= m.num_states - 1 not in (start, m.source.max(initial=0), m.target.max(initial=0))
    order = _arc_order(m, start)
    if start not in m.source[order[:1]]:  # The first line names the start.
        yield f"{start}\t{_costs(m.final[[start]])[0]}\n"
        listed[start] = False
    for (arcs,) in blocks(order):
        columns = (column[arcs].tolist() for column in (m.source, m.target, m.label, writer.label))
        rows = zip(*columns, _costs(m.weights[arcs]), strict=True)
        yield "".join(f"{q}\t{r}\t{reads[a]}\t{writes[b]}\t{cost}\n" for q, r, a, b, cost in rows)
    for states, weights in blocks(np.flatnonzero(listed), m.final[listed]):
        yield "".join(f"{state}\t{cost}\n" for state, cost in zip(states.tolist(), _costs(weights), strict=True))


def _arc_order(m: HostMachine, start: int) -> Ids:
    """Their own, unless the start backs off to stop. A line for its final weight would block that, so its arcs lead."""
    backs_off_to_stop = m.stops is not None and not m.stops[start] and BACKOFF.value in m.label[m.source == start]
    if backs_off_to_stop and m.source[0] != start:
        return np.argsort(m.source != start, kind="stable")
    return np.arange(len(m.source))


def _costs(log_weights: np.ndarray) -> list[str]:
    return ["Infinity" if cost == "inf" else cost for cost in printed(0 - log_weights)]


def is_as_saved(source: Source) -> bool:
    """Whether every line is spelt as `write` spells it, which gives labels by name.

    OpenFst leaves out a cost of 0, gives a whole one no decimal point, and gives most others more digits.
    """
    for row in source.rows():
        *fields, cost = row.removesuffix("\n").split("\t")
        if len(fields) not in (1, 4) or not _is_cost_as_saved(cost):
            return False
    return True


def _is_cost_as_saved(cost: str) -> bool:
    if not NUMBER.fullmatch(cost):
        return False
    digits = re.sub(r"e.*|\D", "", cost).lstrip("0")
    with np.errstate(over="ignore"):
        weight = np.array([-float(cost)], np.float64 if len(digits) > _OPENFST_DIGITS else np.float32)
    return _costs(weight) == [cost]
