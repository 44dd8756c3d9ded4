"""The sizes to which arrays are rounded up, so that calls of like size share their compiled programs.

Compiling takes far longer than running. So the least size of a kind is as generous as its cost allows, and loops stop
at the true size wherever they can.
"""

from typing import NamedTuple


def power_of_two(size: int) -> int:
    """The first that is at least `size`."""
    return 1 << (max(int(size), 1) - 1).bit_length()


def power_of_four(size: int) -> int:
    """The first that is at least `size`, for room that costs little in a program that takes long to compile."""
    return 4 ** (power_of_two(size).bit_length() // 2)


class Rounding(NamedTuple):
    """Up to `least`, and past that to a power of two, or to the first of so many `steps` that lead up to one.

    >>> Rounding(16)(5), Rounding(16)(100), Rounding(16)(128), Rounding(16, steps=4)(100)
    (16, 128, 128, 112)
    """

    least: int
    steps: int = 1

    def __call__(self, size: int) -> int:
        size = max(size, self.least)
        step = max(power_of_two(size) // (2 * self.steps), 1)  # The steps divide the upper half of that power.
        return -(-size // step) * step


# Machines, and the strings that are read.

STATES = Rounding(128, steps=8)  # With the root that a solve adds. A closure is cubic, so the steps are fine.
ARCS = Rounding(1024, steps=4)
EPSILONS = Rounding(16)
CELLS = Rounding(1 << 12)  # Of the index that finds a state's arc for a symbol.
TOKENS = Rounding(1 << 14, steps=2)  # A scan stops at the last one, so its room can be generous.
STRINGS = Rounding(1 << 10)
SNUG_TOKENS = Rounding(64)  # For work that is done on unused room too.
SNUG_STRINGS = Rounding(16)
ROWS = Rounding(64)  # Of strings that are padded to one length.
WIDTH = Rounding(16)  # The length of the longest string.
LANE = Rounding(1 << 10)  # The tokens that one lane of a scan reads.


def machine(states: int, arcs: int, snug: bool = False) -> tuple[int, int]:
    """The room for a concrete machine. A `snug` one suits work that is done for each token, or each of many cells."""
    fine_states, fine_arcs = STATES(states + 1) - 1, ARCS(arcs)
    if not snug:
        return fine_states, fine_arcs
    return min(Rounding(8)(states + 1) - 1, fine_states), min(Rounding(32)(arcs), fine_arcs)


def least_machine(states: int, arcs: int) -> tuple[int, int]:
    """The room for a traced machine. The smallest still share the programs of an eager `grad`."""
    return max(states, 7), max(arcs, 32)


# Constructions and solvers.

HOST_ENTRIES = Rounding(256)  # Of a construction's vectors. An operation on so few takes as long as its dispatch.
CYCLE_STATES = Rounding(8)  # Of one component of epsilon cycles. There may be very many, each closed alone.
CYCLE_BATCH = Rounding(64)  # States in all the components of one size, which are closed together.
SWEEP_WIDTH = Rounding(8)  # Rows in a step of an acyclic sum. On a chain, all but one are padding.
SWEEP_STEPS = Rounding(16)  # Steps of an acyclic sum. Each is run, so few are added.


# Sampling.

TABLE_COUNTS = Rounding(16)  # The only axis of a count table, or the only total.
JOINT_COUNTS = Rounding(8, steps=4)  # One of two or three, whose spare room multiplies.
MANY_JOINT_COUNTS = Rounding(2, steps=4)  # One of more.
CUT_COUNTS = Rounding(12, steps=2)  # An axis that was cut short. A derivative pays for all its room.
SHARED_TOTALS = Rounding(128)  # A transform costs the same however little of its room is used.
SHARED_COUNTS = Rounding(512)  # Eager calls with fewer strings and smaller counts all share their programs.
LARGE_SHARED_COUNTS = Rounding(4096)  # Small rooms cost nothing, so they can be few.
STRING_GROUPS = Rounding(64)  # Groups of strings under the same conditions, each of which has a law.
WALK_STRINGS = Rounding(1 << 14)  # A piece of so many takes milliseconds, so corpora can share its program.
WALK_CHOICES = Rounding(1 << 20, steps=8)  # Only a large machine is spared its choices of weight zero.
THRESHOLD_ROWS = Rounding(1, steps=2)  # Each row is as long as the machine, so few are spare.
THRESHOLD_ENTRIES = Rounding(1 << 18, steps=8)  # The least fits a CPU's cache.
DRAWN_PARTS = Rounding(1 << 15)  # Filling a corpus of this size costs far less than compiling for a smaller one.
MANY_DRAWN_PARTS = Rounding(1 << 14, steps=4)  # In a large corpus, or in many, unused room costs more.


def shared_counts(size: int) -> int:
    """The room for an eager call's strings or counts. It is generous, so that the call seldom compiles anything new."""
    return SHARED_COUNTS(size) if size <= SHARED_COUNTS.least else LARGE_SHARED_COUNTS(size)


def tally_room(size: int) -> int:
    return SHARED_TOTALS(size) if size <= SHARED_TOTALS.least else shared_counts(size)


def table_room(size: int, cell_size: int) -> int:
    """The length of a table's only axis. It is generous only if its zeros cost less to write than a call does."""
    return shared_counts(size) if cell_size * SHARED_COUNTS.least <= 1 << 16 else TABLE_COUNTS(size)


# Grammars.

GRAMMAR_RULES = Rounding(512, steps=4)  # And their children. A pass over them costs far less than a closure.
NONTERMINALS = Rounding(32, steps=8)  # A closure costs their cube.
TERMINALS = Rounding(32)  # The sampler only looks them up.
RULE_LENGTH = Rounding(8)  # So many passes over the pieces give each helper its sum.
TABLE_COLUMNS = Rounding(24, steps=4)  # Each term of a grammar's count table costs their square,
TABLE_PIECES = Rounding(64, steps=4)  # or else these.
CHART_RULES = Rounding(16, steps=4)  # And its categories and terminals. Every span pays for them all.
CHART_DEPTH = Rounding(4)  # Every width pays for so many passes over the unary steps.
CHART_LANES = Rounding(1, steps=4)  # Under a trace, an empty one costs little.
CHART_WIDTHS = Rounding(16, steps=2)  # For a chart that is too large to share, or is compiled anew in any case.
SHARED_CHART_WIDTHS = Rounding(64)  # One program serves all short strings.
SHARED_CHART_POSITIONS = Rounding(128)  # So that several of them share a lane.


# Fitting.

EM_TOKENS = Rounding(64, steps=16)  # In a chunk. Every iteration pays for all its room.
EM_CHART_WIDTHS = Rounding(16)  # A gradient keeps a chart for each width, and takes long to compile.


# Networks and bidirectional models.

PACKED_ROW = Rounding(256)  # The places in a row that strings share. The longest of a batch nearly always fits.
MASKED_ROW = Rounding(32)  # The same where attention costs the square of the whole row.
LONE_ROW = Rounding(16)  # The places in a row that one string has to itself.
NETWORK_TOKENS = Rounding(1 << 16)  # A network skips unused room, and takes long to compile.
NETWORK_STRINGS = Rounding(1 << 10)  # Likewise, but every epoch sorts them.
MASKED_STRINGS = Rounding(16)  # Each costs a row of attention, and a call often has one.
EPOCHS = Rounding(256)  # The losses that a training has room for.
