"""Machines that read one string and write another.

- `transducer`: the pytree, and its two sides.
- `compose`: feeding one machine's output to another.
- `rational`: the sum, product and star of automata and of transducers.
"""
