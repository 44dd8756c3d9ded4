"""The algebra: one file a semiring."""
