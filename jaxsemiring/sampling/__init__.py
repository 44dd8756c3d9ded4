"""Drawing corpora from any source, freely or given constraints, and the probability of those constraints.

`sample`, `many` and `evidence` are the public doors. The `driver` takes a call through its three stages (table,
allocate and `walk`), and `failures` explains what went wrong.
"""
