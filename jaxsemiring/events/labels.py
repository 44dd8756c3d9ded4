"""The label of a back-off arc."""

import enum


class Label(enum.IntEnum):
    BACKOFF = -3  # -1 is epsilon, and -2 marks an unknown symbol in a text.

    def __repr__(self) -> str:
        return self.name


BACKOFF = Label.BACKOFF
"""The symbol of a back-off arc in `Automaton.from_arcs`, and as a whole number its entry in `label`.

Such an arc is taken, without reading, only for a symbol for which its state has no arc, or to stop where its state has
no final weight. A state has at most one, and they form no cycle.
"""
