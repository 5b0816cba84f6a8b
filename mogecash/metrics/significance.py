"""Compares methods over paired trials. `scores` has a row for each trial and a column for each method."""

from itertools import combinations

import numpy as np
from scipy.stats import rankdata, wilcoxon

from mogecash.utils.typing import Floats


def compute_mean_ranks(scores: Floats) -> Floats:
    """Return each method's mean rank in `scores`. The highest score has rank 1, and ties get their mean rank."""
    return rankdata(-scores, axis=1).mean(axis=0)


def compute_pairwise_wilcoxon(scores: Floats) -> Floats:
    """Return the (method, method) matrix of two-sided signed-rank p-values of `scores`, after Bonferroni correction."""
    method_count = scores.shape[1]
    pairs = list(combinations(range(method_count), 2))
    p_values = np.ones((method_count, method_count))
    for first, second in pairs:
        differences = scores[:, first] - scores[:, second]
        if differences.any():
            p_value = wilcoxon(differences[differences != 0]).pvalue
            p_values[first, second] = p_values[second, first] = min(p_value * len(pairs), 1)
    return p_values
