"""Encodes a schema's matrix as the features that each kind of learner needs."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from mogecash.data.schema import MAX_MAGNITUDE
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import evaluate_formula
from mogecash.utils.typing import Floats, Ints

STYLES = ("scaled", "plain", "native")
MAX_ONE_HOT = 64
MAX_WIDTH = 20_000
MAX_CELLS = 1_000_000_000
MAX_Z_SCORE = 1e4  # No training row has a larger z-score, and an extreme new value must not overflow.

# For each column, its categories, or None if it is numeric.
Categories = Sequence[Sequence[str] | None]


def compute_encoded_width(categories: Categories) -> int:
    """Return the number of features that columns with `categories` are encoded as, without missing indicators."""
    return sum(
        1 if levels is None or len(levels) == 2 else min(len(levels), MAX_ONE_HOT) for levels in categories
    )


def check_encoded_size(categories: Categories, row_count: int) -> None:
    """Raise an InputError if `row_count` rows of columns with `categories` are too large to encode."""
    width = compute_encoded_width(categories)
    if width > MAX_WIDTH or width * row_count > MAX_CELLS:
        raise InputError(
            f"Encoded, the table is {row_count:,} rows by {width:,} columns; "
            f"the limits are {MAX_WIDTH:,} columns and {MAX_CELLS:,} cells. "
            "Use fewer rows, or --drop columns, first those with many categories."
        )


class Encoder:
    """Encodes columns as numeric features, then missing indicators, then one-hot indicators.

    Parameters
    ----------
    categories : sequence
        For each input column, its categories, or None if it is numeric.
    names : sequence of str
        The name of each input column.
    style : {"scaled", "plain", "native"}
        "scaled" imputes medians and standardizes, "plain" only imputes, and "native" changes nothing.
    sources : sequence of int or str, optional
        For each input column, an index into the schema's matrix or a formula over it. By default the input
        columns are those of the schema.
    """

    sources: list[int | str] | None = None  # Absent from the models of formats 1 and 2.

    def __init__(
        self,
        categories: Categories,
        names: Sequence[str],
        style: str,
        sources: Sequence[int | str] | None = None,
    ) -> None:
        if style not in STYLES:
            raise ValueError(f"style must be one of {STYLES}, not {style!r}")
        self.categories = [None if levels is None else list(levels) for levels in categories]
        self.names = list(names)
        self.style = style
        self.sources = None if sources is None else list(sources)
        self._numeric_indices = [index for index, levels in enumerate(categories) if levels is None]
        self._categorical_indices = [index for index, levels in enumerate(categories) if levels is not None]
        self.categorical_feature_indices = self._categorical_indices if style == "native" else []

    def gather_columns(self, matrix: Floats) -> Floats:
        """Return the input columns, computed from the schema's `matrix`. A formula is NaN where it is undefined."""
        if self.sources is None:
            return matrix
        columns = np.empty((len(self.sources), len(matrix)), np.float32)
        for column, source in zip(columns, self.sources, strict=True):
            if isinstance(source, str):
                values = evaluate_formula(source, matrix)
                column[:] = np.where(np.abs(values) <= MAX_MAGNITUDE, values, np.nan)
            else:
                column[:] = matrix[:, source]
        return columns.T

    def fit(self, matrix: Floats) -> Self:
        """Learn the statistics and frequent categories of `matrix`, the training rows from `gather_columns`."""
        if self.style == "native":
            return self
        check_encoded_size(self.categories, len(matrix))
        # These four refer to the numeric features, not to all the input columns.
        self._imputed_indices: list[int] = []
        self._medians = np.zeros(len(self._numeric_indices), np.float32)
        self._means = np.zeros(len(self._numeric_indices), np.float32)
        self._scales = np.zeros(len(self._numeric_indices), np.float32)
        for feature_index, column_index in enumerate(self._numeric_indices):
            values = matrix[:, column_index].astype(np.float64)
            is_missing = np.isnan(values)
            median = 0 if is_missing.all() else np.median(values[~is_missing])
            values[is_missing] = median
            self._medians[feature_index] = median
            self._means[feature_index] = values.mean()
            self._scales[feature_index] = values.std()
            if is_missing.any():
                self._imputed_indices.append(feature_index)
        self._scales[self._scales == 0] = 1
        self._one_hot_codes = [
            _select_one_hot_codes(matrix[:, column_index]) for column_index in self._categorical_indices
        ]
        return self

    def transform(self, matrix: Floats) -> Floats:
        """Return the float32 features of `matrix`, which comes from `gather_columns`."""
        if self.style == "native":
            return np.ascontiguousarray(matrix, np.float32)
        numbers = matrix.take(self._numeric_indices, axis=1).astype(np.float32, copy=False)
        is_missing = np.isnan(numbers)
        np.copyto(numbers, self._medians, where=is_missing)
        if self.style == "scaled":
            numbers -= self._means
            with np.errstate(over="ignore"):
                numbers /= self._scales
            numbers.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=numbers)

        numeric_count = len(self._numeric_indices)
        one_hot_start = numeric_count + len(self._imputed_indices)
        width = one_hot_start + sum(map(len, self._one_hot_codes))
        if width == numeric_count:
            return numbers
        features = np.zeros((len(matrix), width), np.float32)
        features[:, :numeric_count] = numbers
        features[:, numeric_count:one_hot_start] = is_missing[:, self._imputed_indices]
        self._write_one_hot(matrix, features, one_hot_start)
        return features

    def _write_one_hot(self, matrix: Floats, features: Floats, start_index: int) -> None:
        """Write the one-hot indicators of `matrix` into the zeroed columns of `features` from `start_index` on."""
        flat_features = features.reshape(-1)
        row_starts = np.arange(len(features)) * features.shape[1]
        for column_index, codes in zip(self._categorical_indices, self._one_hot_codes, strict=True):
            if not codes:
                continue
            unseen_code = len(self.categories[column_index] or ())
            offset_by_code = np.full(unseen_code + 1, -1)
            offset_by_code[codes] = np.arange(len(codes))
            offsets = offset_by_code[np.fmin(matrix[:, column_index], unseen_code).astype(np.intp)]
            # A row whose category has no indicator writes 0 to the first one.
            flat_features[row_starts + start_index + np.maximum(offsets, 0)] = offsets >= 0
            start_index += len(codes)

    def map_to_features(self, column_values: Ints, width: int) -> Ints:
        """Return `column_values`, one for each input column, as one for each of `width` features. Indicators get 0."""
        if self.style == "native":
            return column_values
        return np.r_[column_values[self._numeric_indices], np.zeros(width - len(self._numeric_indices), int)]

    def list_numeric_statistics(self) -> list[tuple[int, float, float, float]]:
        """Return the input column, median, mean and scale of each numeric feature."""
        return list(
            zip(
                self._numeric_indices,
                self._medians.tolist(),
                self._means.tolist(),
                self._scales.tolist(),
                strict=True,
            )
        )

    def list_indicators(self) -> list[tuple[int, int | None]]:
        """Return the input column and category code of each indicator. The code of a missing indicator is None."""
        indicators: list[tuple[int, int | None]] = [
            (self._numeric_indices[index], None) for index in self._imputed_indices
        ]
        for column_index, codes in zip(self._categorical_indices, self._one_hot_codes, strict=True):
            indicators += [(column_index, code) for code in codes]
        return indicators

    def get_input_indices(self) -> Ints:
        """Return the index of the input column that each feature comes from."""
        if self.style == "native":
            return np.arange(len(self.names))
        return np.array(
            [*self._numeric_indices, *(column_index for column_index, _ in self.list_indicators())], int
        )

    def get_feature_names(self) -> list[str]:
        """Return the name of each feature, such as "age", "age is missing" or "job=cook"."""
        if self.style == "native":
            return list(self.names)
        names = [self.names[column_index] for column_index in self._numeric_indices]
        for column_index, code in self.list_indicators():
            if code is None:
                names.append(f"{self.names[column_index]} is missing")
            else:
                levels = self.categories[column_index] or []
                names.append(f"{self.names[column_index]}={levels[code]}")
        return names


def _select_one_hot_codes(codes: Floats) -> list[int]:
    """Return the distinct `codes` that get an indicator: the most frequent ones, in ascending order."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    codes_by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if (
        len(codes_by_frequency) == 2
    ):  # A second indicator would be redundant, so only the rarer code gets one.
        return [int(codes_by_frequency[1])]
    return sorted(codes_by_frequency[:MAX_ONE_HOT].tolist())
