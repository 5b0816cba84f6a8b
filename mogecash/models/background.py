"""Synthetic rows with the training distribution of each column, so that explanations need no training row."""

import numpy as np

from mogecash.data.schema import MIN_CATEGORY_COUNT, Schema
from mogecash.utils.typing import Floats

_MAX_ROW_COUNT = 200

# For each column, its distinct values with their row counts. None is a missing value.
BackgroundSummary = list[list[tuple[float | None, int]]]


def summarize_background(matrix: Floats, schema: Schema) -> BackgroundSummary:
    """Return the distribution of each column of the training `matrix`, whose columns `schema` describes."""
    row_count = min(_MAX_ROW_COUNT, len(matrix) // MIN_CATEGORY_COUNT)
    return [
        _summarize_column(values, row_count, is_numeric=levels is None)
        for values, levels in zip(matrix.T, schema.categories, strict=True)
    ]


def _summarize_column(values: Floats, row_count: int, is_numeric: bool) -> list[tuple[float | None, int]]:
    """Return `row_count` quantiles of `values`, as distinct values with their counts."""
    sorted_values = np.sort(values.astype(float))
    quantiles = sorted_values[((np.arange(row_count) + 0.5) * len(sorted_values) / row_count).astype(int)]
    bin_count = np.count_nonzero(~np.isnan(quantiles))
    if is_numeric and bin_count:
        # Each number is the mean of a bin of sorted rows, so that none is one person's value.
        present_values = sorted_values[~np.isnan(sorted_values)]
        boundaries = np.linspace(0, len(present_values), bin_count + 1).astype(int)
        quantiles[:bin_count] = np.add.reduceat(present_values, boundaries[:-1]) / np.diff(boundaries).clip(1)
    distinct_values, counts = np.unique(quantiles.astype(np.float32), return_counts=True)
    # `str` gives the shortest decimal that identifies a float32.
    return [
        (None if np.isnan(value) else float(str(value)), int(count))
        for value, count in zip(distinct_values, counts, strict=True)
    ]


def build_background_rows(summary: BackgroundSummary) -> Floats:
    """Return a schema's matrix with the distributions in `summary`. Its columns are mutually independent."""
    columns = []
    for column_summary in summary:
        values = np.array([value for value, _ in column_summary], float)
        columns.append(np.repeat(values, [count for _, count in column_summary]))
    return np.random.default_rng(0).permuted(np.array(columns, np.float32).T, axis=0)
