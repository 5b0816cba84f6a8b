"""Performance and fairness metrics, subgroup auditors and confidence intervals, all computed on arrays."""
