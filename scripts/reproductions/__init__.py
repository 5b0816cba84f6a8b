"""Reproductions of the experiments of Chen et al. (2025) and of La Cava and Moore (2020)."""
