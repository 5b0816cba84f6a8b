"""Reads new rows by a model's schema, and detects columns that differ from those of training."""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `special`, which is slow to import, on first use.

from mogecash.data.column import Column
from mogecash.data.schema import EncodedColumn, Feature, Schema
from mogecash.data.table import Table
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list
from mogecash.utils.typing import Floats

_MAX_DAYS_AFTER_TRAINING = 3653  # New rows have later dates, so up to ten years later is no change.
_MAX_EXPECTED_VALID_FRACTION = 0.95
_SIGNIFICANCE_LEVEL = 1e-6


class ColumnAnomalies(NamedTuple):
    """The counts of anomalous cells in the column `name`.

    `change_description` says how the column has changed as a whole, and is empty if it has not.
    """

    name: str
    missing_count: int
    unseen_count: int
    out_of_range_count: int
    change_description: str = ""

    @property
    def total_count(self) -> int:
        """The number of missing, unseen and out-of-range cells."""
        return self.missing_count + self.unseen_count + self.out_of_range_count

    def __str__(self) -> str:
        counts = {
            "blank": self.missing_count,
            "unseen": self.unseen_count,
            "out of range": self.out_of_range_count,
        }
        return f"{self.name!r}: " + ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def read_rows(schema: Schema, table: Table, allow_changes: bool) -> tuple[Floats, list[ColumnAnomalies]]:
    """Return the matrix of `table` by `schema`, and the anomalies of each column that has any.

    Unless `allow_changes` is true, raise an InputError if a column has changed as a whole, or if a cell such as
    "50000+" is neither a number nor missing.
    """
    columns = np.empty((len(schema.features), len(table)), np.float32)
    all_anomalies = []
    unreadable_cells = []
    for index, (feature, column) in enumerate(
        zip(schema.features, table.select_columns(schema.names), strict=True)
    ):
        cells = feature.encode_column(column)
        columns[index] = cells.values
        all_anomalies.append(_find_anomalies(feature, cells))
        if cells.unreadable_row_index is not None:
            unreadable_cells.append(_describe_cell(feature, column, cells.unreadable_row_index))
    changes = [
        f"{anomalies.name!r} {anomalies.change_description}"
        for anomalies in all_anomalies
        if anomalies.change_description
    ]
    if changes and not allow_changes:
        raise InputError(
            f"These rows are not like the training table: {'; '.join(changes)}. Write such a column as it was "
            "in training, or pass --allow-changes to decide anyway."
        )
    if unreadable_cells and not allow_changes:
        raise InputError(
            f"Some cells cannot be read as in training: {'; '.join(unreadable_cells)}. Correct such cells or leave "
            "them blank, or pass --allow-changes to read them as missing."
        )
    return np.ascontiguousarray(columns.T), [
        anomalies for anomalies in all_anomalies if anomalies.total_count
    ]


def _describe_cell(feature: Feature, column: Column, row_index: int) -> str:
    """Return a clause on the unreadable cell at `row_index` in `column`, which holds `feature`."""
    kind = "dates" if feature.is_date else "numbers"
    cell = format_list([column.get_cell(row_index)])
    return f"{feature.name!r} holds {kind}, but data row {row_index + 1} has {cell}"


def _find_anomalies(feature: Feature, cells: EncodedColumn) -> ColumnAnomalies:
    """Return the anomalies in `cells`, compared with the training column that `feature` describes."""
    out_of_range_count, later_date_count = _count_out_of_range(feature, cells.values)
    anomalies = ColumnAnomalies(
        feature.name, int(cells.missing_count), int(cells.unseen_count), out_of_range_count
    )
    expected_fraction = min(feature.known_fraction, _MAX_EXPECTED_VALID_FRACTION)
    if cells.has_other_format and expected_fraction:
        is_date = feature.value_format and feature.value_format.is_date
        convention = "order of day and month" if is_date else "decimal mark"
        return anomalies._replace(change_description=f"has another {convention}")

    # A column has changed if it has under half of the expected valid cells, and a binomial test rules out chance.
    row_count = len(cells.values)
    valid_count = row_count - anomalies.total_count + later_date_count
    is_below_half = valid_count < expected_fraction * row_count / 2
    if is_below_half and scipy.special.bdtr(valid_count, row_count, expected_fraction) < _SIGNIFICANCE_LEVEL:
        return anomalies._replace(change_description=_describe_change(feature, anomalies, row_count))
    return anomalies


def _count_out_of_range(feature: Feature, values: Floats) -> tuple[int, int]:
    """Return how many `values` are outside the range of `feature`, and how many of those are plausible later dates."""
    if not (feature.value_format and feature.value_range):
        return 0, 0
    low, high = feature.value_range
    is_too_small = (values != 0) & (abs(values) < feature.min_magnitude)
    out_of_range_count = int(np.count_nonzero((values < low) | (values > high) | is_too_small))
    if not feature.value_format.is_date:
        return out_of_range_count, 0
    is_later_date = (values > high) & (values <= high + _MAX_DAYS_AFTER_TRAINING)
    return out_of_range_count, int(np.count_nonzero(is_later_date))


def _describe_change(feature: Feature, anomalies: ColumnAnomalies, row_count: int) -> str:
    """Return a phrase for the most frequent kind of `anomalies` in `row_count` rows of `feature`."""
    unit = feature.value_format and feature.value_format.unit
    unseen_phrase = f"is not in the unit {unit!r}" if unit else "has unseen values"
    counts = {
        "is blank": anomalies.missing_count,
        unseen_phrase: anomalies.unseen_count,
        "is outside its range": anomalies.out_of_range_count,
    }
    phrase = max(counts, key=counts.__getitem__)
    return f"{phrase} in {counts[phrase]:,} of {row_count:,} rows"
