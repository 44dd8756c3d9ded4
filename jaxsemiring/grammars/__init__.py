"""Weighted context-free grammars: their sums, their charts, and their derivations."""
