"""Groups that are known only by each row's probabilities of membership, such as those of BISG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mogecash.config.value_types import ProbabilityColumns
from mogecash.data.ambiguity import check_unambiguous
from mogecash.data.table import Table, normalize_column_name
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list
from mogecash.utils.typing import Floats, Ints

REMAINDER_LEVEL = "(remainder)"
_PERCENT = 100.0
_SUM_TOLERANCE = 0.03  # Six probabilities that are rounded to two decimals can be this far from 1.
_MIN_REMAINDER_ROWS = 30  # Fewer rows that fall short are errors, unless they are this fraction of the table:
_MIN_REMAINDER_FRACTION = 0.05
# Columns are percentages if this fraction of the rows add up to over 1.5, and some row to over 20.
_MIN_PERCENT_FRACTION = 0.1
_MAX_FRACTION_SUM = 1.5
_MIN_PERCENT_SUM = 20
# A column may be a probability if it has this many values, and its minimum is near zero.
_MIN_PROBABILITY_VALUES = 10
_NEAR_ZERO_PROBABILITY = 0.05
_MIN_MEDIAN_SUM = 0.9
_MAX_SAMPLE_ROWS = 2_000


@dataclass(frozen=True)
class EstimatedGrouping:
    """The groups of the attribute `name`, with one of `columns` for the probability of each.

    A value of `scale` is certainty. If `has_remainder`, what the columns leave over is one more group.
    """

    name: str
    columns: tuple[str, ...]
    scale: float = 1.0
    has_remainder: bool = False

    @classmethod
    def fit(cls, table: Table, name: str, columns: tuple[str, ...]) -> "EstimatedGrouping":
        """Return the grouping `name` of the `columns` of `table`, or raise InputError if they are no probabilities."""
        values = _read_values(table, columns)
        sums = values[~np.isnan(values).any(axis=1)].sum(axis=1)
        if not len(sums):
            raise InputError(f"No row has all of {format_list(columns)}. Check --group-probabilities.")
        is_percent = (
            sums > _MAX_FRACTION_SUM
        ).mean() >= _MIN_PERCENT_FRACTION and sums.max() > _MIN_PERCENT_SUM
        scale = _PERCENT if is_percent else 1.0
        short_count = np.count_nonzero(sums / scale < 1 - _SUM_TOLERANCE)
        has_remainder = short_count >= min(_MIN_REMAINDER_ROWS, _MIN_REMAINDER_FRACTION * len(sums))
        grouping = cls(name, columns, scale, bool(has_remainder))
        if len(grouping.levels) < 2:
            raise InputError(f"--group-probabilities gives {name!r} only one group. Name a column for each.")
        grouping.read_probabilities(table)  # Raises if a row is invalid.
        return grouping

    @property
    def levels(self) -> tuple[str, ...]:
        """The name of each group."""
        return (*self.columns, REMAINDER_LEVEL) if self.has_remainder else self.columns

    def read_probabilities(self, table: Table) -> Floats:
        """Return the (row, group) probabilities of `table`. Each row adds up to 1, or to 0 if it is blank."""
        values = _read_values(table, self.columns) / self.scale
        is_blank = np.isnan(values)
        is_known = ~is_blank.all(axis=1)
        values[is_blank] = 0
        sums = values.sum(axis=1)
        is_short = is_known & (sums < 1 - _SUM_TOLERANCE)
        # A blank beside a shortfall could be the missing amount, or zero.
        is_invalid = (sums > 1 + _SUM_TOLERANCE) | (
            is_short & (is_blank.any(axis=1) | (not self.has_remainder))
        )
        if is_invalid.any():
            row_index = int(is_invalid.argmax())
            raise InputError(
                f"The probabilities of {self.name}, in {format_list(self.columns)}, add up to "
                f"{sums[row_index] * self.scale:.4g} in data row {row_index + 1}, not to about {self.scale:g} "
                f"({is_invalid.sum():,} of {len(table):,} rows are like that). Correct those rows, or leave all "
                "their probabilities blank, and name one column for each group."
            )
        if self.has_remainder:
            values = np.column_stack([values, is_known * np.maximum(1 - sums, 0)])
        return values / np.where(is_known, values.sum(axis=1), 1)[:, None]

    def encode_groups(self, table: Table) -> Ints:
        """Return the index in `levels` of the most likely group of each row of `table`; -1 for a blank row."""
        return find_likeliest_groups(self.read_probabilities(table))

    def describe_estimates(self) -> list[str]:
        """Return notes on how gaps between these groups are estimated, and on any remainder."""
        notes = [
            f"Groups of {self.name} are estimated from probabilities. Each gap is the larger of two estimates: by "
            "weighting, which tends to understate it, and by regression. The regression, and so each interval and "
            "bound, assumes that the probabilities are calibrated for these rows, and that within a true group they "
            "say nothing more about decisions or outcomes. Features that depend on location can break that."
        ]
        if self.has_remainder:
            notes.append(
                f"The probabilities in {format_list(self.columns)} do not add up to {self.scale:g} in every row, so "
                f"the rest is a group of its own, {self.name} = {REMAINDER_LEVEL}."
            )
        return notes


def find_likeliest_groups(probabilities: Floats) -> Ints:
    """Return the index of the largest of each row of `probabilities`; -1 for a row of zeros."""
    return np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), -1)


def fit_estimated_groupings(
    table: Table, attributes: Sequence[ProbabilityColumns]
) -> tuple[EstimatedGrouping, ...]:
    """Return a grouping of `table` for each of `attributes`, which must share no name and no column."""
    names = [attribute.name for attribute in attributes]
    column_sets = [tuple(map(table.find_column_name, attribute.columns)) for attribute in attributes]
    for items in names, [column for columns in column_sets for column in columns]:
        if repeated := [item for item in items if items.count(item) > 1]:
            raise InputError(f"--group-probabilities names {repeated[0]!r} twice. Name it once.")
    return tuple(EstimatedGrouping.fit(table, *pair) for pair in zip(names, column_sets, strict=True))


def remove_estimated_names(
    table: Table, names: Sequence[str], groupings: Sequence[EstimatedGrouping]
) -> list[str]:
    """Return the sensitive column `names` without those of `groupings`, which must not be columns of `table` too."""
    estimated_keys = {normalize_column_name(grouping.name) for grouping in groupings}
    estimated_names = [name for name in names if normalize_column_name(name) in estimated_keys]
    if conflicts := list(filter(table.has_column, estimated_names)):
        raise InputError(
            f"{conflicts[0]!r} is both a sensitive column and a name in --group-probabilities. "
            "Give the estimate another name."
        )
    return [name for name in names if name not in estimated_names]


def find_sibling_probabilities(table: Table, names: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` that add up to about 1, or to 100, with the columns `names` of `table`.

    They are the other groups' probabilities, from which a model could recover those in `names`.
    """
    if not all(
        len(table[name].counts) >= _MIN_PROBABILITY_VALUES and table[name].value_format for name in names
    ):
        return []
    sample = table.take_rows(slice(None, None, 1 + len(table) // _MAX_SAMPLE_ROWS))
    values = np.column_stack([sample[name].get_numbers() for name in names])
    is_known = ~np.isnan(values).any(axis=1)
    values = values[is_known]
    scale = 1 if values.max(initial=0) <= 1 else _PERCENT
    if not len(values) or not 0 <= values.min() <= _NEAR_ZERO_PROBABILITY * scale or values.max() > scale:
        return []
    remainders = 1 - values.sum(axis=1) / scale
    columns = {name: np.nan_to_num(sample[name].get_numbers()[is_known]) / scale for name in candidates}
    # A sibling fits within the remainder of every row.
    columns = {
        name: column
        for name, column in columns.items()
        if column.any() and (column >= 0).all() and (column <= remainders + _SUM_TOLERANCE).mean() > 0.99
    }
    if not columns:
        return []
    matrix = np.column_stack(list(columns.values()))
    coefficients = np.linalg.lstsq(matrix, remainders)[0]
    # Small numbers fit within any remainder too, but make up none of it at a coefficient near 1.
    is_sibling = (coefficients > 0.25) & (coefficients < 4)
    if np.median(1 - remainders + matrix @ is_sibling) < _MIN_MEDIAN_SUM:
        return []
    return [name for name, is_selected in zip(columns, is_sibling, strict=True) if is_selected]


def _read_values(table: Table, names: Sequence[str]) -> Floats:
    """Return the (row, column) numbers in the columns `names` of `table`, with NaN for a blank."""
    columns = table.select_columns(names)
    for name, column in zip(names, columns, strict=True):
        check_unambiguous(table, name)
        numbers = column.get_numbers()
        is_invalid = (numbers < 0) | (np.isnan(numbers) & (column.get_ranks() >= 0))
        if is_invalid.any():
            row_index = int(is_invalid.argmax())
            raise InputError(
                f"The probability {name!r} is {column.get_cell(row_index)!r} in data row {row_index + 1}. "
                "Give a number from 0 to 1, or a percentage."
            )
    return np.column_stack([column.get_numbers() for column in columns])
