"""Latent models: an encoder rewrites a string, and a generator gives the result its probability.

- `encoders`: automata that read from the right, and tag each letter with what follows it.
- `codebook`: the tagged letters, as the alphabet of a generator.
- `model`: `LatentModel`, which joins an encoder, a codebook and a generator.
- `fitting`: learning one from a corpus. Its generator is a table of counts (`tabular`) or a `network`.
- `flow`: a model whose encoder is no automaton, but a stack of invertible layers.
"""
