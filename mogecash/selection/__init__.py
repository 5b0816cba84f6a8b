"""Chooses one model from a front: by constraints, or as an alternative to the incumbent."""
