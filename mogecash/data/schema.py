"""The format and categories of each feature, fixed at training, and the encoding of rows as a matrix."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mogecash.data import notation
from mogecash.data.column import Column, DistinctValues
from mogecash.data.notation import ValueFormat
from mogecash.data.table import Table
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

MAX_CATEGORIES = 250  # With the missing and the rare category, within the 255 that histogram learners allow.
MISSING_CATEGORY = "?"
RARE_CATEGORY = "(rare values)"
MIN_CATEGORY_COUNT = 5  # A value that fewer subjects have could identify them, so it is never stored.
MAX_MAGNITUDE = 1e18  # Its square still fits a float32.
_HASHED_ROW_COUNT = 10_000
_SERIAL_DATE = r"^\d{1,5}(\.\d+)?$"


class EncodedColumn(NamedTuple):
    """A column as a feature encodes it, with counts of the rows that had no usable value."""

    values: Floats
    missing_count: int  # Rows whose cell is missing.
    unseen_count: int  # Rows whose cell is neither missing, nor a valid number, nor a stored category.
    has_other_format: bool = False  # Whether the column's cells contradict the feature's convention.
    # The first row whose cell has a digit but is no valid number or date.
    unreadable_row_index: int | None = None


@dataclass(frozen=True)
class Feature:
    """The encoding of one input column. A number or a date has a `value_format`; any other has `categories`."""

    name: str
    value_format: ValueFormat | None = None
    categories: tuple[str, ...] = ()
    merged_categories: tuple[str, ...] = ()  # Categories that share a code with another.
    known_fraction: float = 0.0  # The fraction of training rows that were neither missing nor rare.
    value_range: tuple[float, float] | None = None  # Of the training numbers, rounded outward.
    min_magnitude: float = 0.0  # A tenth of the smallest nonzero magnitude in training, rounded down.
    binarize_threshold: float | None = None  # If set, a model sees only whether the number is at least this.
    missing_codes: tuple[float, ...] = ()  # Numbers that are read as missing, such as -999.
    missing_labels: tuple[str, ...] = ()  # Categories that are read as missing.
    merged_sets: tuple[tuple[str, ...], ...] = ()  # The partition of `merged_categories`; empty for one set.
    reads_text_as_missing: bool = False  # Whether --numeric made missing numbers of cells such as "10+".

    @classmethod
    def fit(cls, name: str, column: Column, merged_categories: Sequence[str], subject_ids: Ints) -> "Feature":
        """Return the feature `name` of the training `column`, in which `merged_categories` share a code.

        `subject_ids` numbers each row's subject from 0.
        """
        if column.value_format:
            feature = cls._fit_numbers(name, column, column.value_format)
        else:
            feature = cls._fit_categories(name, column, merged_categories, subject_ids)
        values = column.values
        return replace(
            feature,
            missing_codes=values.missing_codes,
            missing_labels=values.missing_labels,
            reads_text_as_missing=values.is_text_declared_numeric,
        )

    @classmethod
    def _fit_numbers(cls, name: str, column: Column, value_format: ValueFormat) -> "Feature":
        numbers = column.values.numbers[np.bincount(column.codes).nonzero()]
        numbers = numbers[np.abs(numbers) < MAX_MAGNITUDE]
        known_fraction = float((column.get_ranks() >= 0).mean())
        magnitudes = np.abs(numbers[numbers != 0])
        if not len(magnitudes):
            return cls(name, value_format, known_fraction=known_fraction)
        return cls(
            name,
            _choose_stored_format(column, value_format, numbers),
            known_fraction=known_fraction,
            value_range=(_round_down(numbers.min()), _round_up(numbers.max())),
            min_magnitude=_round_down(magnitudes.min()) / 10,
        )

    @classmethod
    def _fit_categories(
        cls, name: str, column: Column, merged_categories: Sequence[str], subject_ids: Ints
    ) -> "Feature":
        merged_sets = column.values.merged_sets if merged_categories else ()
        for merged_set in filter(None, merged_sets or [merged_categories]):
            column = column.merge_categories(merged_set)
        value_indices = column.get_value_indices()
        is_storable = _count_subjects_by_value(value_indices, subject_ids) >= MIN_CATEGORY_COUNT
        frequent_indices = np.argsort(-column.counts * is_storable, kind="stable")[:MAX_CATEGORIES]
        stored_indices = np.sort(frequent_indices[is_storable[frequent_indices]])
        categories = column.get_labels(stored_indices)
        if (value_indices < 0).any():
            categories.append(MISSING_CATEGORY)
        if len(stored_indices) < len(is_storable):
            categories.append(RARE_CATEGORY)
        return cls(
            name,
            categories=tuple(categories),
            merged_categories=tuple(merged_categories),
            known_fraction=float(column.counts[stored_indices].sum() / len(value_indices)),
            merged_sets=merged_sets,
        )

    @property
    def is_date(self) -> bool:
        """Whether the column holds dates."""
        return self.value_format is not None and self.value_format.is_date

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The categories for display, with a merged set as "a or b"; None for a number or a date."""
        if self.value_format:
            return None
        display_labels: dict[str, str] = {}
        for merged_set in self.merged_sets or [self.merged_categories]:
            display_labels |= dict.fromkeys(merged_set, " or ".join(merged_set))
        return tuple(display_labels.get(category, category) for category in self.categories)

    def encode_column(self, column: Column) -> EncodedColumn:
        """Encode `column` as numbers or category codes. NaN is a missing number, or a category without a code."""
        if self.value_format:
            return self._encode_numbers(column, self.value_format)
        return self._encode_categories(column)

    def _encode_numbers(self, column: Column, value_format: ValueFormat) -> EncodedColumn:
        numbers, has_other_format = read_numbers(column, self.name, value_format)
        is_masked = np.isin(numbers, self.missing_codes) | column.values.find_matching_cells(
            self.missing_labels
        )
        is_missing = (column.values.missing_mask | is_masked)[column.codes]
        values = np.where(is_masked, np.nan, numbers.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))[column.codes]
        if self.binarize_threshold is not None:
            values = np.where(np.isnan(values), np.nan, values >= self.binarize_threshold)
        is_unseen = np.isnan(values) & ~is_missing
        unreadable_row_index = None
        if is_unseen.any() and not self.reads_text_as_missing:
            has_digit = notation.match_pattern(column.values.text, notation.DIGIT_PATTERN)[column.codes]
            unreadable_row_index = next(iter(np.flatnonzero(is_unseen & has_digit).tolist()), None)
        return EncodedColumn(
            values, is_missing.sum(), is_unseen.sum(), has_other_format, unreadable_row_index
        )

    def _encode_categories(self, column: Column) -> EncodedColumn:
        codes_by_label = self._build_codes_by_label()
        label_indices = column.match_labels(list(codes_by_label), match_booleans=True)
        codes = np.array([*codes_by_label.values(), -1])[label_indices]
        is_masked = column.values.find_matching_cells(self.missing_labels)
        is_missing = (notation.match_words(column.values.text, notation.MISSING_MARKERS) | is_masked)[
            column.codes
        ]
        # Rare categories are not stored, so an unseen category gets their code: it is rarer still.
        values = np.where(codes < 0, codes_by_label.get(RARE_CATEGORY, np.nan), codes)
        values = np.where(is_missing, codes_by_label.get(MISSING_CATEGORY, np.nan), values)
        is_unseen = (codes < 0) & ~is_missing
        return EncodedColumn(values, is_missing.sum(), is_unseen.sum())

    def _build_codes_by_label(self) -> dict[str, int]:
        """Return the code of each category. A merged set has the code of its stored member, or -1 if it has none."""
        codes_by_label = {label: code for code, label in enumerate(self.categories)}
        for merged_set in self.merged_sets or [self.merged_categories]:
            code = next((codes_by_label[label] for label in merged_set if label in codes_by_label), -1)
            codes_by_label |= dict.fromkeys(merged_set, code)
        return codes_by_label


@dataclass(frozen=True)
class Schema:
    """A model's `features`, in the order of the columns of its input matrix."""

    features: tuple[Feature, ...]

    @classmethod
    def fit(
        cls,
        table: Table,
        names: Sequence[str],
        merged_categories: Mapping[str, Sequence[str]],
        subject_ids: Ints | None = None,
    ) -> "Schema":
        """Return the schema of the columns `names` of the training `table`.

        `merged_categories` lists, by column, the categories that share a code. Without `subject_ids`, each row is
        one subject. Features are sorted by a hash of their values, so that neither the order nor the names of the
        table's columns change a fit.
        """
        if subject_ids is None:
            subject_ids = np.arange(len(table))
        dense_subject_ids = np.unique(subject_ids, return_inverse=True)[1]

        def hash_values(feature: Feature) -> bytes:
            values = feature.encode_column(table[feature.name].take_rows(slice(_HASHED_ROW_COUNT))).values
            return hashlib.sha256(np.nan_to_num(values, nan=-1).astype(np.float32).tobytes()).digest()

        features = [
            Feature.fit(name, table[name], merged_categories.get(name, ()), dense_subject_ids)
            for name in sorted(names)
        ]
        return cls(tuple(sorted(features, key=hash_values)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(feature.name for feature in self.features)

    @cached_property
    def categories(self) -> tuple[tuple[str, ...] | None, ...]:
        """Each feature's categories for display; None for a number or a date."""
        return tuple(feature.labels for feature in self.features)

    def binarize_features(self, thresholds: Mapping[str, float]) -> "Schema":
        """Return the schema with each feature named in `thresholds` reduced to whether it reaches its threshold."""
        features = []
        for feature in self.features:
            if feature.name in thresholds:
                features.append(
                    replace(feature, binarize_threshold=thresholds[feature.name], value_range=None)
                )
            else:
                features.append(feature)
        return Schema(tuple(features))

    def transform(self, table: Table) -> Floats:
        """Return `table` encoded as a float32 matrix of shape (rows, features)."""
        transposed = np.empty((len(self.features), len(table)), np.float32)
        for index, column in enumerate(table.select_columns(self.names)):
            transposed[index] = self.features[index].encode_column(column).values
        return np.ascontiguousarray(transposed.T)


def read_numbers(column: Column, name: str, value_format: ValueFormat) -> tuple[Floats, bool]:
    """Return a number for each distinct cell of `column`, and whether the cells contradict `value_format`.

    A convention that the cells require overrides that of `value_format`. Raises an InputError that gives `name` if
    neither the cells nor `value_format` determine the order of day and month.
    """
    values = column.values
    candidates = values.parse_cells(value_format)
    numbers = value_format.select_numbers(candidates)
    has_convention = value_format.convention != notation.DATE
    is_contradicted = False
    required_index = candidates.find_required_index()
    if required_index is not None:
        required_numbers = candidates[required_index]
        is_contradicted = has_convention and not np.array_equal(numbers, required_numbers, equal_nan=True)
        numbers = required_numbers
    elif not has_convention and candidates.is_ambiguous.any():
        raise InputError(
            f"The dates in {name!r} could have the day or the month first. Write them as 2024-12-31."
        )
    if (np.isnan(numbers) & ~values.missing_mask).any():
        numbers = np.where(np.isnan(numbers), _parse_spreadsheet_forms(values, value_format.is_date), numbers)
    return numbers, is_contradicted


def _parse_spreadsheet_forms(values: DistinctValues, is_date: bool) -> Floats:
    """Parse `values` as a spreadsheet may export them: a serial number if `is_date`, otherwise true and false."""
    if is_date:
        return np.where(notation.match_pattern(values.text, _SERIAL_DATE), values.numbers, np.nan)
    is_false = notation.match_words(values.keys, ("no", "false"))
    is_true = notation.match_words(values.keys, ("yes", "true"))
    return np.select([is_false, is_true], [0, 1], np.nan)


def _choose_stored_format(column: Column, value_format: ValueFormat, numbers: Floats) -> ValueFormat:
    """Return the format in which to parse new cells of `column`, given its `value_format` and training `numbers`."""
    if value_format.is_date:
        return replace(value_format, max_year=notation.choose_max_year(numbers))
    # The magnitudes in training determine what 1.234 means, whichever decimal mark a later file uses.
    max_magnitude = np.abs(numbers).max()
    has_two_decimals = np.array_equal(numbers, numbers.round(2))
    if max_magnitude >= 1000 and has_two_decimals:
        return (
            value_format if _is_zero_padded(column) else replace(value_format, convention=notation.THOUSANDS)
        )
    # A missing code counts too, since it can be written as 9,999.
    max_magnitude = np.abs([max_magnitude, *column.values.missing_codes]).max()
    if max_magnitude < (100 if has_two_decimals else 1000):
        return replace(value_format, convention=notation.DECIMALS)
    return value_format


def _is_zero_padded(column: Column) -> bool:
    """Return whether `column` pads numbers to three decimals, as in 12.500 for 12.5."""
    candidates = column.values.parse_cells(column.value_format or ValueFormat())
    return bool((candidates.is_ambiguous & (np.abs(column.values.numbers) < 1000)).any())


def _count_subjects_by_value(value_indices: Ints, subject_ids: Ints) -> Ints:
    """Return the number of distinct `subject_ids` for each value in `value_indices`, where -1 is missing."""
    row_count = len(subject_ids)
    unique_pairs = np.unique((value_indices + 1) * row_count + subject_ids)
    return np.bincount(unique_pairs // row_count)[1:]


def _round_up(number: float) -> float:
    """Round `number` up to two significant digits, since an exact extreme is one subject's value."""
    step = 10.0 ** (math.floor(math.log10(abs(number) or 1)) - 1)
    return float(f"{math.ceil(number / step - 1e-9) * step:.2g}")


def _round_down(number: float) -> float:
    return -_round_up(-number)
