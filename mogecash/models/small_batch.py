"""Encodes a few rows with low latency. Reading a column has a fixed cost, so the result is cached for each cell."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from mogecash.data.column import Column
from mogecash.data.groups import Grouping
from mogecash.data.schema import Feature, Schema
from mogecash.data.table import Table
from mogecash.models.anomalies import select_unexpected_anomalies
from mogecash.models.input_validation import read_rows
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

MAX_ROW_COUNT = 4  # So few rows cannot show that a column has changed as a whole.
_CACHE_SIZE = 20_000


class SmallBatchEncoder:
    """Encodes up to MAX_ROW_COUNT rows cell by cell: their features by `schema`, and their groups by `groupings`."""

    def __init__(self, schema: Schema, groupings: Sequence[Grouping]) -> None:
        self._schema = schema
        self._groupings = groupings
        self._get_value = lru_cache(_CACHE_SIZE, typed=True)(self._parse_value)
        self._get_group_code = lru_cache(_CACHE_SIZE, typed=True)(self._parse_group_code)
        self._is_plain_number = [_is_plain_number(feature) for feature in schema.features]

    def __reduce__(self) -> tuple[Any, ...]:
        # The caches cannot be pickled.
        return SmallBatchEncoder, (self._schema, self._groupings)

    def encode_rows(
        self, frame: pd.DataFrame, feature_indices: Sequence[int]
    ) -> tuple[Floats, list[Ints]] | None:
        """Return the schema's matrix of `frame` and its group codes, or None if `frame` needs `read_rows`.

        Only the columns at `feature_indices` are read. The others are NaN.
        """
        if not 0 < len(frame) <= MAX_ROW_COUNT or not frame.columns.is_unique:
            return None
        cells_by_name = dict(zip(frame.columns.tolist(), frame.to_numpy(object).T.tolist(), strict=True))
        matrix = np.full((len(frame), len(self._schema.features)), np.nan, np.float32)
        group_codes = []
        try:
            for index in feature_indices:
                cells = cells_by_name[self._schema.names[index]]
                matrix[:, index] = [self._encode_cell(index, cell) for cell in cells]
            for index, grouping in enumerate(self._groupings):
                cells = cells_by_name[grouping.name]
                group_codes.append(np.array([self._get_group_code(index, cell) for cell in cells]))
        except (LookupError, TypeError):
            # A column name with another spelling, a cell that needs a warning, or an unhashable cell.
            return None
        return matrix, group_codes

    def _encode_cell(self, feature_index: int, cell: Any) -> float:
        needs_no_parsing = self._is_plain_number[feature_index] and type(cell) in (int, float)
        if needs_no_parsing and _is_in_range(self._schema.features[feature_index], cell):
            return cell
        is_nan = cell != cell  # NaN matches a cache key only by identity, so every NaN becomes one object.
        return self._get_value(feature_index, math.nan if is_nan else cell)

    def _parse_value(self, feature_index: int, cell: Any) -> float:
        """Return the value of `cell` in the matrix. Raise a LookupError if it needs a warning or an error."""
        feature = self._schema.features[feature_index]
        schema = Schema((feature,))
        table = _make_cell_table(feature.name, cell)
        try:
            matrix, anomalies = read_rows(schema, table, allow_changes=False)
        except InputError:
            raise LookupError(cell) from None
        if select_unexpected_anomalies(schema, table, anomalies):
            raise LookupError(cell)
        return float(matrix[0, 0])

    def _parse_group_code(self, grouping_index: int, cell: Any) -> int:
        """Return the group code of `cell`. Raise a LookupError if it is in no group."""
        grouping = self._groupings[grouping_index]
        code = int(grouping.encode_groups(_make_cell_table(grouping.name, cell))[0])
        if code < 0:
            raise LookupError(cell)
        return code


def _make_cell_table(column_name: str, cell: Any) -> Table:
    return Table({column_name: Column.from_series(pd.Series([cell]))})


def _is_plain_number(feature: Feature) -> bool:
    """Return whether `feature` is numeric, and neither a date nor binarized."""
    return bool(
        feature.value_format and not feature.value_format.is_date and feature.binarize_threshold is None
    )


def _is_in_range(feature: Feature, number: float) -> bool:
    """Return whether `number` is within the training range of `feature`, and is not a missing-value code."""
    if feature.value_range is None or number in feature.missing_codes:
        return False
    low, high = feature.value_range
    return low <= number <= high and (number == 0 or abs(number) >= feature.min_magnitude)
