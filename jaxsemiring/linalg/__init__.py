"""Closure and linear systems over any semiring, with their derivatives."""
