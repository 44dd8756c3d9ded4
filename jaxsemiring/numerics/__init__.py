"""Safe numerics, for every other package.

- `logspace`: sums of logarithms whose derivatives are never NaN.
- `wide`: floats with an exponent of their own, which cannot underflow.
- `fine`: wide floats of twice the precision.
- `staging`: branches and sizes that suit concrete, traced and batched calls alike.
"""
