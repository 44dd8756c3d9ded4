"""The sizes past which sampling refuses, before it allocates."""

from jaxsemiring.errors import TooLargeError
from jaxsemiring.numerics import memory

MAX_COUNT = (1 << 22) - 1  # In one string, or in a total that is convolved.
MAX_TOTAL = 1 << 48  # No corpus within the other limits can pass it.
MAX_STRINGS = 1 << 24
MAX_OPEN_EVENTS = 6
MAX_TABLE_ENTRIES = 1 << 28
MAX_LOG_PRODUCT = 1 << 14  # Seconds of work, and four times as much for each doubling.
MAX_CORPUS_ARCS = 1 << 28
MAX_BATCH_ARCS = 1 << 30
MAX_PATH_ARCS = 1 << 23  # On average. A path is walked one arc after another, so this bounds time and not memory.


def check_table(entries: int, what: str, limit: int = MAX_TABLE_ENTRIES, copies: int = 2) -> None:
    """Refuse a table of float64 numbers that is past the limit, or of which so many copies do not fit the memory."""
    advice = "lower the counts, or combine fewer conditions"
    if entries > limit:
        raise TooLargeError(f"{what} would need a table of {entries:,} entries, past the limit of {limit:,}; {advice}")
    memory.require(8 * copies * entries, what, advice)
