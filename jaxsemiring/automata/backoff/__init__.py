"""Back-off arcs: those that are taken only for a symbol, or a stop, that their state lacks.

- `skeleton`: such a machine's arcs on the host, and the rules that they must keep.
- `follow`: reading a symbol by following them. That is all that scoring needs.
- `trees`: epsilons that allow the same paths, in little more room.
- `remove`: the machine with those epsilons, on which sums, statistics and sampling run.
"""
