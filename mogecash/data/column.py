"""A dictionary-encoded column: its distinct values and one code for each row, so that each value is parsed once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mogecash.data import notation
from mogecash.data.notation import COMMA, DATE, DAY_FIRST, MONTH_FIRST, POINT, ParseCandidates, ValueFormat
from mogecash.utils.typing import Bools, Floats, Ints

NUMBER = "number"
CATEGORY = "category"
MAX_EXACT_INTEGER = 2**53  # Above this, float64 cannot represent every integer.

_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_SAMPLE_CELL_COUNT = 100
# A column with more than this many distinct numbers is numeric despite some distinct texts: three, or one for
# every ten numbers.
_MANY_NUMBERS_COUNT = 10
_MAX_TEXT_COUNT = 3
_NUMBERS_PER_TEXT = 10


class InferredFormat(NamedTuple):
    """The format of a numeric or date column, and its distinct cells parsed in that format."""

    value_format: ValueFormat
    candidates: ParseCandidates


@dataclass(frozen=True, eq=False)
class DistinctValues:
    """The distinct cells of a column, and their parsed forms. Row subsets of a table share one instance."""

    cells: pa.Array
    typed_numbers: Floats | None = None  # The value of each cell that the source typed as a number or a date.
    declared_dtype: str | None = None  # NUMBER, DATE or CATEGORY.
    convention: str = POINT  # How the rest of the file writes 1.234.
    missing_codes: tuple[float, ...] = ()  # Numbers whose cells were masked as missing.
    missing_labels: tuple[str, ...] = ()  # Texts whose cells were masked as missing.
    merged_sets: tuple[tuple[str, ...], ...] = ()  # Sets of categories that a feature encodes as one each.

    @cached_property
    def text(self) -> pa.Array:
        """Each cell as trimmed text; "" for a null."""
        text = self.cells.cast(pa.string()).fill_null("")
        if pa.types.is_floating(self.cells.type):
            return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
        return pc.utf8_trim(text, _PADDING)

    @property
    def is_text_declared_numeric(self) -> bool:
        """Whether the cells are text that the user has declared to be numbers."""
        return self.declared_dtype == NUMBER and pa.types.is_string(self.cells.type)

    @cached_property
    def keys(self) -> pa.Array:
        """Each cell's normalized text, which all spellings of one category share."""
        return notation.normalize_text(self.text)

    @cached_property
    def missing_mask(self) -> Bools:
        """Whether each cell stands for a missing number."""
        if self.typed_numbers is not None and not pa.types.is_string(self.cells.type):
            return np.isnan(self.typed_numbers)
        return notation.match_words(pc.ascii_lower(self.text), notation.MISSING_NUMBER_MARKERS)

    @cached_property
    def inferred_format(self) -> InferredFormat | None:
        """The format in which the cells are numbers or dates; None if they are categories."""
        if self.declared_dtype == CATEGORY or self.missing_mask.all():
            return None
        if self.declared_dtype and not pa.types.is_string(self.cells.type):
            value_format = ValueFormat(DATE if self.declared_dtype == DATE else POINT)
            return InferredFormat(value_format, self.parse_cells(value_format))
        sample = self.text.filter(~self.missing_mask)[:_SAMPLE_CELL_COUNT]
        if not self.declared_dtype and notation.match_pattern(sample, notation.DIGIT_PATTERN).mean() < 0.5:
            return None
        for value_format in ValueFormat(self.convention, _find_dominant_unit(sample)), ValueFormat(DATE):
            candidates = self.parse_cells(value_format)
            if self._has_enough_numbers(candidates):
                return self._refine_format(value_format, candidates)
        return None

    @cached_property
    def numbers(self) -> Floats:
        """Each cell's number; NaN if it is missing or not numeric."""
        value_format, candidates = self.inferred_format or (ValueFormat(), self.parse_cells(ValueFormat()))
        return value_format.select_numbers(candidates)

    @cached_property
    def ranks(self) -> Ints:
        """Each cell's dense rank from 0, which all spellings of one value share; -1 if it is missing."""
        if self.inferred_format:
            has_value = ~np.isnan(self.numbers)
            sort_keys = self._build_numeric_sort_keys(has_value)
        else:
            has_value = ~notation.match_words(self.text, notation.MISSING_MARKERS)
            sort_keys = self.keys.filter(has_value)
        ranks = np.full(len(has_value), -1, np.int32)
        ranks[has_value] = _compute_dense_ranks(sort_keys) - 1
        return ranks

    def find_matching_cells(self, labels: Sequence[str]) -> Bools:
        """Return whether each distinct cell is a spelling of one of `labels`."""
        if not labels:
            return np.zeros(len(self.cells), bool)
        return Column(self, np.arange(len(self.cells))).match_labels(labels) >= 0

    def parse_cells(self, value_format: ValueFormat) -> ParseCandidates:
        """Return each cell's candidate numbers in `value_format`. A typed cell keeps its value."""
        typed_numbers = self.typed_numbers
        if typed_numbers is None:
            return value_format.parse_text(self.text)
        if (np.isfinite(typed_numbers) | self.missing_mask).all():
            return ParseCandidates(typed_numbers, typed_numbers)
        text_candidates = value_format.parse_text(self.text)
        return ParseCandidates(*np.where(np.isnan(typed_numbers), text_candidates, typed_numbers))

    def _has_enough_numbers(self, candidates: ParseCandidates) -> bool:
        """Return whether enough cells have valid `candidates` for the column to be numeric."""
        number_count = np.count_nonzero(~np.isnan(candidates.minimum))
        text_count = np.count_nonzero(~self.missing_mask) - number_count
        if not text_count or (number_count and self.declared_dtype):
            return True
        # A few texts among many numbers, such as "Exempt", mark missing numbers.
        max_text_count = max(_MAX_TEXT_COUNT, number_count / _NUMBERS_PER_TEXT)
        return bool(number_count > _MANY_NUMBERS_COUNT and text_count <= max_text_count)

    def _refine_format(self, value_format: ValueFormat, candidates: ParseCandidates) -> InferredFormat:
        """Return `value_format` with the convention and the century that `candidates` imply."""
        if self.declared_dtype == DATE:
            value_format = replace(value_format, convention=DATE)
        required_index = candidates.find_required_index()
        if required_index is not None:
            conventions = (MONTH_FIRST, DAY_FIRST) if value_format.is_date else (POINT, COMMA)
            value_format = replace(value_format, convention=conventions[required_index])
        if value_format.is_date:
            value_format = replace(value_format, max_year=notation.choose_max_year(candidates.minimum))
            candidates = self.parse_cells(value_format)
        return InferredFormat(value_format, candidates)

    def _build_numeric_sort_keys(self, has_value: Bools) -> pa.Array:
        """Return keys that sort the cells marked in `has_value` by their numbers."""
        numbers = self.numbers[has_value]
        is_inexact = np.abs(numbers) > MAX_EXACT_INTEGER
        if not is_inexact.any():
            return pa.array(numbers)
        # Long identifiers can differ by less than float64 resolves, so their text breaks the ties.
        number_ranks = _compute_dense_ranks(pa.array(numbers))
        text_ranks = _compute_dense_ranks(self.keys.filter(has_value))
        return pa.array(number_ranks * (len(text_ranks) + 1) + text_ranks * is_inexact)


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a table. `codes` holds each row's index in the distinct `values`."""

    values: DistinctValues
    codes: Ints

    @classmethod
    def from_text(cls, cells: pa.Array | Sequence[str]) -> "Column":
        """Return the column whose rows hold the text `cells`."""
        encoded = (
            notation.to_string_array(cells) if isinstance(cells, Sequence) else cells
        ).dictionary_encode()
        codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        return cls(DistinctValues(encoded.dictionary), codes)

    @classmethod
    def from_series(cls, series: pd.Series) -> "Column":
        """Return `series` as a column. Numbers and dates keep their values, and a categorical stays categorical."""
        series = _convert_special_dtype(series)
        try:
            codes, uniques = pd.factorize(series, use_na_sentinel=False)
        except TypeError:  # Unhashable cells, such as lists.
            codes, uniques = pd.factorize(series.map(str, na_action="ignore"), use_na_sentinel=False)
        codes = codes.astype(np.min_scalar_type(len(uniques)))
        return cls(_build_distinct_values(uniques, series.dtype), codes)

    @property
    def value_format(self) -> ValueFormat | None:
        """The format of the column's numbers or dates; None for a categorical column."""
        inferred_format = self.values.inferred_format
        return inferred_format.value_format if inferred_format else None

    @cached_property
    def counts(self) -> Ints:
        """The row count of each value that occurs, in sorted order of the values. Missing is not a value."""
        return self._counts_by_rank[self._counts_by_rank > 0]

    @cached_property
    def _counts_by_rank(self) -> Ints:
        ranks = self.values.ranks
        cell_counts = np.bincount(self.codes, minlength=len(ranks))
        return np.bincount(ranks + 1, cell_counts)[1:].astype(np.intp)

    def declare_dtype(self, dtype: str) -> "Column":
        """Return the column with its type fixed as `dtype`: NUMBER, DATE or CATEGORY."""
        return Column(replace(self.values, declared_dtype=dtype), self.codes)

    def declare_convention(self, convention: str) -> "Column":
        """Return the column with the `convention` that applies to 1.234 unless its cells require another."""
        return Column(replace(self.values, convention=convention), self.codes)

    def declare_merges(self, merged_sets: tuple[tuple[str, ...], ...]) -> "Column":
        """Return the column with the `merged_sets` of categories that a feature fitted on it encodes as one each."""
        return Column(replace(self.values, merged_sets=merged_sets), self.codes)

    def mask_missing(self, codes: Sequence[float] = (), labels: Sequence[str] = ()) -> "Column":
        """Return the column with a null in each cell that equals a number in `codes` or a text in `labels`."""
        values = self.values
        if not codes and not labels:
            return self
        is_missing = values.find_matching_cells(labels)
        if codes:
            is_missing |= np.isin(values.numbers, codes)
        typed_numbers = values.typed_numbers
        masked_values = replace(
            values,
            cells=pc.if_else(is_missing, pa.scalar(None, values.cells.type), values.cells),
            typed_numbers=None if typed_numbers is None else np.where(is_missing, np.nan, typed_numbers),
            missing_codes=tuple(dict.fromkeys((*values.missing_codes, *codes))),
            missing_labels=tuple(dict.fromkeys((*values.missing_labels, *labels))),
        )
        return Column(masked_values, self.codes)

    def take_rows(self, rows: Ints | Bools | slice) -> "Column":
        """Return the selected `rows`, which share this column's distinct values and inferred format."""
        return Column(self.values, self.codes[rows])

    def merge_categories(self, labels: Sequence[str]) -> "Column":
        """Return the column with all categories in `labels` replaced by the first of them that occurs."""
        label_indices = self.match_labels(labels)
        is_unmatched = label_indices < 0
        merged_code = self.codes[np.where(is_unmatched, len(labels), label_indices).argmin()]
        return Column(self.values, np.where(is_unmatched, self.codes, merged_code))

    def get_cell(self, row_index: int) -> str:
        """Return the text of the cell in row `row_index`."""
        return self.values.text[int(self.codes[row_index])].as_py()

    def get_numbers(self) -> Floats:
        """Return each row's number; NaN if it is missing or not numeric."""
        return self.values.numbers[self.codes]

    def get_ranks(self) -> Ints:
        """Return each row's rank among the distinct values of the whole table; -1 if its value is missing."""
        return self.values.ranks.take(self.codes)

    def get_value_indices(self) -> Ints:
        """Return the index in `counts` of each row's value; -1 if it is missing."""
        # The rank -1 of a missing value selects the last item.
        indices_by_rank = np.append(np.cumsum(self._counts_by_rank > 0) - 1, -1)
        return indices_by_rank[self.values.ranks].take(self.codes)

    def get_labels(self, value_indices: Ints | Bools | slice = slice(None)) -> list[str]:
        """Return the most frequent spelling of each value in `counts`, or of those at `value_indices`."""
        text = self.values.text
        ranks = self.values.ranks
        cell_counts = np.bincount(self.codes, minlength=len(text))
        # By value, then by descending frequency, then alphabetically.
        order = np.lexsort((pc.rank(text).to_numpy(), -cell_counts, ranks))
        order = order[(cell_counts[order] > 0) & (ranks[order] >= 0)]
        is_first_spelling = np.diff(ranks[order], prepend=-1) > 0
        return text.take(order[is_first_spelling][value_indices]).to_pylist()

    def match_labels(self, labels: Sequence[str], match_booleans: bool = False) -> Ints:
        """Return the index in `labels` of each row's value, whatever the spelling of either; -1 if it is absent.

        With `match_booleans`, if exactly one label means true and one false, any other boolean word matches too.
        """
        label_values = _build_label_values(tuple(labels))
        keys = self.values.keys
        label_indices = pc.index_in(keys, label_values.keys).fill_null(-1).to_numpy().copy()
        if (label_indices < 0).any() and notation.match_pattern(label_values.text, r"^[-+]?[\d.,]+$").any():
            label_indices = np.where(
                label_indices < 0, _match_numbers(self.values, label_values), label_indices
            )
        if match_booleans and (label_indices < 0).any():
            label_indices = np.where(
                label_indices < 0, _match_booleans(keys, label_values.keys), label_indices
            )
        return label_indices[self.codes]

    def compute_digest(self) -> bytes:
        """Return a hash of the rows' values that does not depend on their spelling."""
        values = self.values
        value_format = self.value_format
        if value_format and (values.missing_mask | (values.ranks >= 0)).all():
            return self._hash_numbers(value_format)
        is_missing = notation.match_words(values.text, notation.MISSING_MARKERS)
        encoded_keys = pc.if_else(is_missing, "", values.keys).dictionary_encode()
        # Encoded again, so that the codes follow the order in which the keys appear in the rows.
        encoded_rows = pa.array(encoded_keys.indices.to_numpy()[self.codes]).dictionary_encode()
        key_text = repr(encoded_keys.dictionary.take(encoded_rows.dictionary).to_pylist())
        return hashlib.sha256(key_text.encode() + encoded_rows.indices.to_numpy().tobytes()).digest()

    def _hash_numbers(self, value_format: ValueFormat) -> bytes:
        numbers = self.values.numbers
        if value_format.unit:
            # Stored digests read 12% as 12.
            numbers = value_format.select_numbers(
                self.values.parse_cells(replace(value_format, percent_scale=1))
            )
        row_numbers = np.nan_to_num(numbers[self.codes], nan=-np.finfo(float).max)
        return hashlib.sha256(row_numbers.tobytes()).digest()


@lru_cache(maxsize=256)
def _build_label_values(labels: tuple[str, ...]) -> DistinctValues:
    """Return `labels` as distinct values. Every prediction matches the same labels, so they are parsed once."""
    return DistinctValues(notation.to_string_array(labels))


def _compute_dense_ranks(sort_keys: pa.Array) -> Ints:
    """Return the rank from 1 of each of `sort_keys`, with no rank skipped after a tie."""
    return pc.rank(sort_keys, tiebreaker="dense").to_numpy()


def _find_dominant_unit(text: pa.Array) -> str:
    unit_counts = pc.value_counts(notation.extract_units(text).fill_null("")).to_pylist()
    return max(unit_counts, key=lambda entry: entry["counts"])["values"]


def _match_numbers(values: DistinctValues, label_values: DistinctValues) -> Ints:
    """Return, for each of `values`, the index of the equal number in `label_values`; -1 if there is none."""
    exact_numbers = np.where(np.abs(values.numbers) < MAX_EXACT_INTEGER, values.numbers, np.nan)
    indices = pc.index_in(pa.array(exact_numbers, from_pandas=True), pa.array(label_values.numbers))
    return indices.fill_null(-1).to_numpy()


def _match_booleans(keys: pa.Array, label_keys: pa.Array) -> Ints:
    """Return, for each of `keys`, the index in `label_keys` of the same truth value; -1 if there is none."""
    indices = np.full(len(keys), -1, np.int32)
    is_true_label = notation.match_words(label_keys, notation.TRUE_WORDS)
    is_false_label = notation.match_words(label_keys, notation.FALSE_WORDS)
    if is_true_label.sum() == is_false_label.sum() == 1:
        indices[notation.match_words(keys, notation.TRUE_WORDS)] = is_true_label.argmax()
        indices[notation.match_words(keys, notation.FALSE_WORDS)] = is_false_label.argmax()
    return indices


def _build_distinct_values(
    uniques: pd.Index, dtype: np.dtype | pd.api.extensions.ExtensionDtype
) -> DistinctValues:
    """Return the distinct values `uniques` of a series whose type is `dtype`."""
    if dtype.kind in "iuf":
        numbers = uniques.to_numpy(float, na_value=np.nan)
        numbers = np.where(np.isfinite(numbers), numbers + 0.0, np.nan)  # Adding zero turns -0 into 0.
        return DistinctValues(pa.array(uniques.array, from_pandas=True), numbers, NUMBER)
    if pd.api.types.is_object_dtype(dtype):
        uniques = uniques.map(_convert_special_cell)
    text = pa.array(uniques.astype("str"), pa.string(), from_pandas=True)
    if isinstance(dtype, pd.CategoricalDtype):
        return DistinctValues(text, declared_dtype=CATEGORY)
    if dtype.kind not in "MO" or isinstance(dtype, pd.StringDtype):
        return DistinctValues(text)
    # Timestamps, or Python objects of any mixture of types.
    cells = pd.Series(uniques)
    is_date = cells.map(lambda cell: isinstance(cell, date) and cell is not pd.NaT).astype(bool)
    numbers = cells.map(_convert_to_float).to_numpy(float, copy=True)
    numbers[is_date] = notation.to_days(pd.to_datetime(cells[is_date], utc=True, errors="coerce"))
    numbers[np.isinf(numbers)] = np.nan
    return DistinctValues(text, numbers, DATE if is_date.sum() > len(is_date) / 2 else None)


def _convert_to_float(cell: object) -> float:
    """Return `cell` as a float if it is a number other than a bool, and otherwise NaN."""
    return float(cell) if isinstance(cell, Real | Decimal) and type(cell) is not bool else np.nan


def _convert_special_dtype(series: pd.Series) -> pd.Series:
    """Return `series` in a dtype that pandas can factorize and print, with durations as days."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.ArrowDtype):
        arrow_type = series.dtype.pyarrow_dtype
        if pa.types.is_dictionary(arrow_type):
            decoded = series.astype(pd.ArrowDtype(arrow_type.value_type))
            return _convert_special_dtype(decoded).astype("category")
        holds_objects = pa.types.is_nested(arrow_type) or isinstance(arrow_type, pa.BaseExtensionType)
        if holds_objects or series.dtype.type is bytes:
            return pd.Series(pa.array(series).to_pylist(), dtype=object)
    return series / pd.Timedelta(days=1) if series.dtype.kind == "m" else series


def _convert_special_cell(cell: object) -> object:
    """Return `cell` as text if it is bytes, as days if it is a duration, and otherwise unchanged."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell / timedelta(days=1) if isinstance(cell, timedelta) else cell
