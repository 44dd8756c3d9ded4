"""Weighted automata: the pytree, events on it, sums and scores, and ready-made machines."""
