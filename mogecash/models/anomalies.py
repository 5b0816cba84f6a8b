"""Selects the anomalies in new rows that merit a Python warning: those of a kind that training did not have."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mogecash.data.schema import MISSING_CATEGORY, RARE_CATEGORY, Feature, Schema
from mogecash.data.table import Table
from mogecash.models.input_validation import ColumnAnomalies, read_rows

# New rows from the training population occasionally fall slightly outside its range.
_RANGE_MARGIN = 0.25  # As a fraction of the range's width.
_MAX_OUT_OF_RANGE_FRACTION = 0.05
_MAX_OUT_OF_RANGE_COUNT = 10


def select_unexpected_anomalies(
    schema: Schema, table: Table, all_anomalies: Sequence[ColumnAnomalies]
) -> list[ColumnAnomalies]:
    """Return those of `all_anomalies`, which `read_rows` found in `table`, that `schema` does not expect."""
    features = dict(zip(schema.names, schema.features, strict=True))
    return [
        anomalies for anomalies in all_anomalies if _is_unexpected(features[anomalies.name], table, anomalies)
    ]


def _is_unexpected(feature: Feature, table: Table, anomalies: ColumnAnomalies) -> bool:
    if anomalies.change_description:
        return True
    if anomalies.unseen_count and RARE_CATEGORY not in feature.categories:
        return True
    had_missing_values = (
        feature.known_fraction < 1 if feature.value_format else MISSING_CATEGORY in feature.categories
    )
    if anomalies.missing_count and not had_missing_values:
        return True
    if not (anomalies.out_of_range_count and feature.value_range and feature.value_format):
        return False
    is_date = feature.value_format.is_date
    max_count = max(_MAX_OUT_OF_RANGE_COUNT, _MAX_OUT_OF_RANGE_FRACTION * len(table))
    if not is_date and anomalies.out_of_range_count > max_count:
        return True
    low, high = feature.value_range
    margin = _RANGE_MARGIN * (high - low)
    widened_feature = replace(
        feature,
        value_range=(low - margin, math.inf if is_date else high + margin),  # New rows have later dates.
        min_magnitude=0.0 if low < 0 < high else feature.min_magnitude,
    )
    _, remaining_anomalies = read_rows(Schema((widened_feature,)), table, allow_changes=True)
    return any(remaining.out_of_range_count for remaining in remaining_anomalies)
