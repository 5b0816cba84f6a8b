"""Fits the calibration of a saved model, and measures its probabilities by group."""

from typing import Any

import numpy as np

from mogecash.data.schema import MIN_CATEGORY_COUNT
from mogecash.metrics.labels import GroupedLabels
from mogecash.models.calibration import (
    Calibration,
    compute_calibration_error,
    compute_chance_calibration_error,
)
from mogecash.utils.typing import Floats

_DECIMALS = 4


def fit_calibration(margins: Floats, labels: GroupedLabels, group_column_count: int) -> Calibration:
    """Return the calibration of out-of-fold `margins`, by group for `group_column_count` columns of `labels`."""
    margins = margins[labels.is_labeled]
    labels = labels.labeled
    group_codes = []
    for attribute in labels.sensitive_features[:group_column_count]:
        # A shift for a group of under MIN_CATEGORY_COUNT rows would reveal their labels.
        row_counts = np.bincount(attribute.codes + 1)
        group_codes.append(
            np.where(row_counts[attribute.codes + 1] >= MIN_CATEGORY_COUNT, attribute.codes, -1)
        )
    level_counts = [
        len(attribute.column.levels) for attribute in labels.sensitive_features[:group_column_count]
    ]
    return Calibration.fit_by_group(margins, labels.y, labels.row_weights, group_codes, level_counts)


def measure_calibration_by_group(probabilities: Floats, labels: GroupedLabels) -> list[list[Any]]:
    """Return how well `probabilities` match `labels`, for all rows with an outcome and then by protected group.

    An item holds the group's name, its row count, its mean probability, its rate of favourable outcomes, its
    calibration error, and the error that chance alone would give.
    """
    masks = {"Everyone": np.ones(len(labels), bool)}
    for attribute in labels.sensitive_features:
        if attribute.column.is_protected:
            for code in range(len(attribute.column.levels)):
                masks[attribute.column.describe_level(code)] = attribute.codes == code
    results = []
    for name, mask in masks.items():
        mask = mask & labels.is_labeled
        group_probabilities = probabilities[mask]
        y = labels.y[mask]
        weights = labels.row_weights[mask]
        if len(y) < MIN_CATEGORY_COUNT or not weights.any():
            continue
        statistics = (
            np.average(group_probabilities, weights=weights),
            np.average(y, weights=weights),
            compute_calibration_error(group_probabilities, y, weights),
            compute_chance_calibration_error(group_probabilities, weights),
        )
        results.append([name, len(y), *(round(float(value), _DECIMALS) for value in statistics)])
    return results
