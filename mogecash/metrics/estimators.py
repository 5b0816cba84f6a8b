"""Estimates the totals of groups whose members are known only by their probabilities.

Both estimators are linear in the totals of cells whose rows have similar probabilities, so each is one (group, cell)
matrix, which takes the place of the indicator matrix of known groups. docs/metrics.md gives the assumptions.
"""

import heapq
from typing import Literal

import numpy as np

from mogecash.utils.typing import Floats, Ints

Estimator = Literal["regression", "weighting"]
ESTIMATORS: tuple[Estimator, ...] = ("regression", "weighting")

_CLUSTERS_PER_GROUP = 16
_MAX_CLUSTER_COUNT = 128
_ZERO_TOLERANCE = 1e-9
_IDENTIFICATION_TOLERANCE = 1e-3


def assign_clusters(probabilities: Floats, codes: Ints) -> Ints:
    """Return a cluster index for each row of `probabilities`. Rows with different `codes` are never in one cluster.

    The cluster with the most variance is split until there are enough. The mean of calibrated probabilities is
    calibrated too, so replacing them by their cluster's mean adds no bias to the regression.
    """
    standardized = probabilities / np.maximum(probabilities.std(axis=0), _ZERO_TOLERANCE)
    cluster_indices = np.unique(codes, return_inverse=True)[1]
    cluster_count = int(cluster_indices.max()) + 1
    heap: list[tuple[float, int, Ints, Ints]] = []

    def enqueue_split(cluster_index: int, row_indices: Ints) -> None:
        deviations = standardized[row_indices] - standardized[row_indices].mean(axis=0)
        squares = (deviations**2).sum(axis=0)
        is_above = deviations[:, squares.argmax()] > 0
        if squares.max() > _ZERO_TOLERANCE * len(row_indices):
            heapq.heappush(
                heap, (-squares.max(), cluster_index, row_indices[~is_above], row_indices[is_above])
            )

    for cluster_index in range(cluster_count):
        enqueue_split(cluster_index, np.flatnonzero(cluster_indices == cluster_index))
    while heap and cluster_count < min(_CLUSTERS_PER_GROUP * probabilities.shape[1], _MAX_CLUSTER_COUNT):
        _, cluster_index, lower_indices, upper_indices = heapq.heappop(heap)
        cluster_indices[upper_indices] = cluster_count
        enqueue_split(cluster_index, lower_indices)
        enqueue_split(cluster_count, upper_indices)
        cluster_count += 1
    return cluster_indices


def build_estimator_matrix(estimator: Estimator, probabilities: Floats, sizes: Floats) -> Floats:
    """Return the (group, cell) matrix by which `estimator` turns a total in each cell into one for each group.

    The cells have these `sizes`, and mean `probabilities` by (cell, group). A group that the regression cannot tell
    from the others gets zeros, as an empty group does.
    """
    if estimator == "weighting":
        return probabilities.T
    gram = probabilities.T * sizes @ probabilities
    inverse = np.linalg.pinv(gram, rcond=_ZERO_TOLERANCE, hermitian=True)
    is_identified = np.abs(np.diagonal(inverse @ gram) - 1) < _IDENTIFICATION_TOLERANCE
    group_sizes = sizes @ probabilities
    return (is_identified * group_sizes)[:, None] * (inverse @ probabilities.T)
