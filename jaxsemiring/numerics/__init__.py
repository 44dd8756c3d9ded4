"""Safe numerics, for every other package.

- `double`: float64 inside a function, whatever the caller's settings.
- `logspace`: sums and products of logarithms, whose derivatives are never NaN.
- `staging`: branches and sizes that suit concrete, traced and batched calls alike.
- `programs`: `jit` for small eager steps, with less effort from the compiler.
- `device`, `memory` and `batches`: how much to do at once, and on which devices.
"""
