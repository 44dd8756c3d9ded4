"""How far a model is from a machine, in all and by event, and the baselines that only count."""
