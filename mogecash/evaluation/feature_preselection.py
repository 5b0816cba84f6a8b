"""Preselects the columns of a wide table, for learners whose cost grows with each column."""

import numpy as np

from mogecash.learners.registry import EstimatorRegistry
from mogecash.metrics.labels import GroupedLabels
from mogecash.utils.typing import Floats

WIDE_TABLE_COLUMN_COUNT = 400
_COUNT_BY_GAIN = 100
_COUNT_BY_LABEL = 60
_COUNT_BY_GROUP = 30
MAX_PRESELECTED_COLUMNS = _COUNT_BY_GAIN + _COUNT_BY_LABEL + _COUNT_BY_GROUP
_MAX_SAMPLE_ROWS = 10_000
_SCREENING_PARAMS = {
    "n_estimators": 40,
    "learning_rate": 0.25,
    "num_leaves": 16,
    "max_bin": 15,
    "colsample_bytree": 0.5,
}


def preselect_features(
    matrix: Floats, labels: GroupedLabels, categorical_indices: list[int], uses_groups: bool
) -> set[int]:
    """Return the indices of the columns of `matrix` that best predict `labels`.

    They are those with the highest gain in small boosted trees, and those most correlated with the label. If
    `uses_groups`, those most correlated with a protected group are added, since tilts need them.
    `categorical_indices` are the columns that hold category codes.
    """
    row_indices = np.arange(0, len(matrix), 1 + len(matrix) // _MAX_SAMPLE_ROWS)
    matrix = matrix[row_indices]
    labels = labels.take_rows(row_indices)
    y = labels.y.astype(float)

    screening_model = EstimatorRegistry().build_estimator("LGBMRegressor", _SCREENING_PARAMS, seed=0)
    screening_model.fit(matrix, y, labels.weights, categorical_feature=categorical_indices)
    selected = _select_largest(screening_model.booster_.feature_importance("gain"), _COUNT_BY_GAIN)

    normalized = _normalize_columns(matrix)
    selected |= _select_largest(_compute_max_correlations(y[None], normalized), _COUNT_BY_LABEL)
    if uses_groups:
        cell_indicators = np.vstack(
            [labels.cells.get_group_indicators(index) for index in labels.cells.protected_indices]
        )
        group_indicators = cell_indicators[:, labels.cell_index].astype(float)
        selected |= _select_largest(_compute_max_correlations(group_indicators, normalized), _COUNT_BY_GROUP)
    return selected


def _normalize_columns(matrix: Floats) -> Floats:
    """Return `matrix` with each column centered and of unit norm, and with missing values as 0."""
    means = np.nan_to_num(matrix).sum(axis=0) / np.isfinite(matrix).sum(axis=0).clip(1)
    centered = np.where(np.isnan(matrix), 0, matrix - means)
    return centered.astype(np.float32) / (np.linalg.norm(centered, axis=0).astype(np.float32) + 1e-30)


def _compute_max_correlations(indicators: Floats, normalized: Floats) -> Floats:
    """Return the largest absolute correlation of each column of `normalized` with a row of `indicators`."""
    counts = indicators.sum(axis=1, keepdims=True)
    fractions = indicators.mean(axis=1, keepdims=True)
    scaled = indicators / np.sqrt(counts * (1 - fractions) + 1)
    return np.abs(scaled.astype(np.float32) @ normalized).max(axis=0)


def _select_largest(importances: Floats, count: int) -> set[int]:
    return set(np.argsort(-importances, kind="stable")[:count].tolist())
