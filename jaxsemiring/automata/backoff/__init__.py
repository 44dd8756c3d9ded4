"""Back-off arcs: those that are taken only for a symbol, or a stop, that their state lacks.

- `skeleton`: such a machine's arcs on the host, and the rules that they must keep.
"""
