"""Exact constructions that turn an unambiguous machine into a model that reads in both directions.

- `unambiguous`: the checks and the subset automata that they all start from.
- `bimachines`: one automaton for each direction, and a table of weights between them.
- `decomposition`: a latent model, for a given encoder.
- `lookahead`: the smallest encoder that will do.

They remove epsilons, which would give a back-off machine an arc for every state and symbol. So they refuse one.
"""
