"""Outcome rates by decile of score."""

from typing import NamedTuple

import numpy as np

from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.typing import Floats, Ints

DECILE_COUNT = 10


class ScoreDecile(NamedTuple):
    """The rows whose scores lie between `first_score` and `last_score`, of which the first is more favourable.

    `outcome_rate` is the weighted fraction of favourable labels among the `labeled_count` rows that have an outcome,
    or None if there are none. It is as precise as a rate over `effective_size` independent rows.
    """

    first_score: float
    last_score: float
    row_count: int
    selection_rate: float
    labeled_count: int
    outcome_rate: float | None
    effective_size: float


def compute_score_deciles(scores: Floats, decisions: Floats, labels: GroupedLabels) -> list[ScoreDecile]:
    """Return the deciles of `scores` over all the rows of `labels`, highest first, with their `decisions`.

    Tied scores stay together, so there may be fewer than ten.
    """
    decile_indices = assign_deciles(scores, labels.row_weights)
    deciles = []
    for decile_index in np.unique(decile_indices[labels.row_weights > 0]):
        row_indices = np.flatnonzero(decile_indices == decile_index)
        labeled_indices = row_indices[labels.labeled_weights[row_indices] > 0]
        outcome_rate = None
        effective_size = 0.0
        if len(labeled_indices):
            weights = labels.row_weights[labeled_indices]
            outcome_rate = float(np.average(labels.y[labeled_indices], weights=weights))
            if labels.subject_ids is not None:
                weights = np.bincount(labels.subject_ids[labeled_indices], weights).astype(float)
            effective_size = float(weights.sum() ** 2 / (weights @ weights))
        deciles.append(
            ScoreDecile(
                first_score=float(scores[row_indices].max()),
                last_score=float(scores[row_indices].min()),
                row_count=len(row_indices),
                selection_rate=float(
                    np.average(decisions[row_indices], weights=labels.row_weights[row_indices])
                ),
                labeled_count=len(labeled_indices),
                outcome_rate=outcome_rate,
                effective_size=effective_size,
            )
        )
    return deciles


def assign_deciles(scores: Floats, weights: Floats) -> Ints:
    """Return each row's decile of `scores` by `weights`, with 0 for the highest. A tie goes by its middle rank."""
    _, tie_indices = np.unique(-scores, return_inverse=True)
    tie_weights = np.bincount(tie_indices, weights)
    middle_fractions = (tie_weights.cumsum() - tie_weights / 2) / tie_weights.sum()
    return np.minimum(DECILE_COUNT * middle_fractions, DECILE_COUNT - 1).astype(int)[tie_indices]
