"""Detects columns that identify rows or subjects. Only `find_shared_attributes` is ever given labels."""

import re
from collections.abc import Sequence

import numpy as np

from mogecash.data.association import MIN_ROWS
from mogecash.data.column import MAX_EXACT_INTEGER, Column
from mogecash.data.names import split_name_words
from mogecash.data.notation import match_pattern
from mogecash.data.schema import MIN_CATEGORY_COUNT
from mogecash.data.table import Table
from mogecash.utils.typing import Floats, Ints

IDENTIFIER = "an identifier"
_ROW_NUMBER = "a row number"
# People share names, so a value of such a column in two tables does not show that a subject is in both.
_PERSONAL_TEXT = "an identifier: names, addresses or other nearly unique text"

_ID_WORDS = {"id", "uuid", "guid", "identifier", "ssn"}
_KEY_WORDS = {"nbr", "no", "nr", "num", "number", "key", "ref", "mrn"}
_ROW_NUMBER_NAMES = re.compile(r"(unnamed|row) ?(\d*|num|number|no|names?)|index|idx|no|nr|")
_PERSON_NAMES = re.compile(r"(first|last|full|sur|given|family|user)? ?name|e ?mail|phone")
_NAME_PARTS = re.compile(r"first|last|(.* )?(first|last|middle|given|family|sur|fore) ?name")
_EMAIL_ADDRESS = r"^[^@\s]+@[^@\s]+\.\w+$"

_UNIQUE_RATIO = 0.95  # Distinct values for each distinct row.
_NEARLY_UNIQUE_RATIO = 1 / 3  # Distinct values for each cell that is not missing.
_MAX_ROWS_PER_ID = 20  # On average, in a column that is named as an identifier.
_MAX_DENSE_SPAN_RATIO = 1.1  # The range of consecutive ids, divided by their count.
_MIN_TEXT_COUNT = 50
_MIN_KEY_MEDIAN = 1000
# For `find_shared_attributes`: usual and strict limits.
_MIN_EXPECTED_MISMATCHES = 10
_STRICT_MIN_EXPECTED_MISMATCHES = 60
_MAX_MISMATCH_RATIO = 0.1
_STRICT_MAX_MISMATCH_RATIO = 0.04


def has_id_name(name: str) -> bool:
    """Return whether the column `name` starts or ends with a word such as id."""
    words = split_name_words(name)
    return bool(words) and (words[-1] in _ID_WORDS or words[0] in _ID_WORDS)


def get_identifier_reason(name: str, column: Column, distinct_row_count: int) -> str | None:
    """Return why the `column` called `name` only identifies rows, or None if it may be a feature.

    `distinct_row_count` counts the duplicates of a row as one.
    """
    value_count = len(column.counts)
    normalized_name = " ".join(split_name_words(name))
    is_unique = value_count >= _UNIQUE_RATIO * distinct_row_count
    has_few_repeats = value_count >= distinct_row_count / _MAX_ROWS_PER_ID
    has_many_values = has_few_repeats and value_count >= MIN_ROWS
    name_suggests_id = has_id_name(name) or _PERSON_NAMES.fullmatch(normalized_name) or _is_key(name, column)
    is_named_id = name_suggests_id and (is_unique or has_many_values)
    if not column.value_format:
        if is_named_id or (is_unique and value_count >= MIN_ROWS):
            return _PERSONAL_TEXT if _NAME_PARTS.fullmatch(normalized_name) else IDENTIFIER
        return _PERSONAL_TEXT if _is_personal_text(normalized_name, column) else None
    has_row_number_name = bool(_ROW_NUMBER_NAMES.fullmatch(normalized_name)) and has_few_repeats
    if not (is_named_id or is_unique or has_row_number_name):
        return None
    integers = _get_integers(column)
    if not len(integers):
        return None
    if is_named_id:
        return IDENTIFIER
    return _ROW_NUMBER if _is_row_number(integers, value_count, is_unique, has_row_number_name) else None


def is_id_like(name: str, column: Column) -> bool:
    """Return whether the `column` called `name` can only identify subjects, unlike a birth weight, a feature too."""
    if not column.value_format or has_id_name(name) or _is_key(name, column):
        return True
    integers = np.unique(_get_integers(column))
    if not len(integers):
        return False
    # Unlike amounts, ids are not rounded to tens.
    is_serial = integers[0] >= 1e5 and integers[-1] < 10 * integers[0] and np.any(integers % 10)
    is_long = np.median(integers) >= 1e7 and np.mean(integers % 10 > 0) > 0.5
    is_dense = np.ptp(integers) < _MAX_DENSE_SPAN_RATIO * len(integers)
    return bool(is_serial or is_long or is_dense or integers[-1] > MAX_EXACT_INTEGER)


def find_subject_column(table: Table, names: Sequence[str], sensitive_names: Sequence[str]) -> str | None:
    """Return the column among `names` that marks one subject's rows, or None. `table` must have no duplicate rows.

    The evidence is the column's name, or that rows of one value agree in `sensitive_names` or in other columns.
    """

    def get_preference(name: str) -> tuple[bool, bool, int, str]:
        return has_id_name(name), is_id_like(name, table[name]), len(table[name].counts), name

    candidates = [name for name in names if _is_subject_column(table, name, names, sensitive_names)]
    return max(candidates, key=get_preference, default=None)


def has_subject_sized_values(column: Column) -> bool:
    """Return whether `column` repeats values, and has enough of them for each to be one subject's."""
    counts = column.counts
    row_count = len(column.codes)
    return len(counts) >= max(MIN_ROWS, row_count / 200) and 2 <= counts.max() <= max(50, row_count / 20)


def find_shared_attributes(
    column: Column,
    attributes: Sequence[Ints],
    min_expected: int = _MIN_EXPECTED_MISMATCHES,
    max_ratio: float = _MAX_MISMATCH_RATIO,
) -> list[bool]:
    """Return, for each of `attributes`, whether rows with one value of `column` agree in it far beyond chance.

    Two rows of each value are compared. Rows of adjacent values give the mismatches that chance would yield:
    those must number `min_expected` or more, and the actual mismatches at most `max_ratio` of them.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(column.get_ranks() >= 0))
    value_indices = column.get_value_indices()[rows]
    first_rows, second_rows = np.empty((2, len(column.counts)), np.intp)
    first_rows[value_indices] = rows
    second_rows[value_indices[::-1]] = rows[::-1]
    pair_count = np.sum(first_rows != second_rows)
    is_shared = []
    for attribute in attributes:
        expected_count = np.mean(attribute[first_rows[1:]] != attribute[first_rows[:-1]]) * pair_count
        mismatch_count = np.sum(attribute[first_rows] != attribute[second_rows])
        is_shared.append(
            bool(expected_count >= min_expected and mismatch_count <= expected_count * max_ratio)
        )
    return is_shared


def _is_row_number(integers: Floats, value_count: int, is_unique: bool, has_row_number_name: bool) -> bool:
    """Return whether `integers`, which have `value_count` distinct values, only number the rows."""
    span = np.ptp(integers) + 1
    if has_row_number_name and (is_unique or span == value_count >= MIN_ROWS):
        return True
    if not is_unique or value_count < MIN_ROWS:
        return False
    # A filtered table skips row numbers, but they still increase.
    is_increasing = span <= 10 * value_count and (np.diff(integers) > 0).all()
    return bool(span <= _MAX_DENSE_SPAN_RATIO * value_count or is_increasing)


def _is_subject_column(table: Table, name: str, names: Sequence[str], sensitive_names: Sequence[str]) -> bool:
    column = table[name]
    counts = column.counts
    if len(counts) < MIN_ROWS or counts.max() < 2 or _NAME_PARTS.fullmatch(" ".join(split_name_words(name))):
        return False
    if (has_id_name(name) or _is_key(name, column)) and len(counts) >= len(table) / _MAX_ROWS_PER_ID:
        return True
    if not has_subject_sized_values(column):
        return False

    def count_shared(
        other_names: Sequence[str],
        min_expected: int = _MIN_EXPECTED_MISMATCHES,
        max_ratio: float = _MAX_MISMATCH_RATIO,
    ) -> int:
        attributes = [table[other_name].get_ranks() for other_name in other_names if other_name != name]
        return sum(find_shared_attributes(column, attributes, min_expected, max_ratio))

    if is_id_like(name, column):
        # A coarser column, such as a state, determines other columns too, but is an ordinary feature.
        return bool(
            count_shared(sensitive_names)
            or (counts.mean() <= MIN_CATEGORY_COUNT and count_shared(names) >= 2)
        )
    if not count_shared(sensitive_names):
        return False
    # Rows with one survey weight are mostly of one sex too, but they have exceptions and share nothing else.
    is_mostly_repeated = counts[counts > 1].sum() >= len(table) / 2
    min_expected = _MIN_EXPECTED_MISMATCHES if is_mostly_repeated else _STRICT_MIN_EXPECTED_MISMATCHES
    return bool(
        count_shared(sensitive_names, min_expected, _STRICT_MAX_MISMATCH_RATIO)
        or count_shared(names, max_ratio=_STRICT_MAX_MISMATCH_RATIO)
    )


def _is_key(name: str, column: Column) -> bool:
    """Return whether `name` is like patient_nbr and `column`, unlike a count, holds long numbers or text."""
    words = split_name_words(name)
    if len(words) < 2 or words[-1] not in _KEY_WORDS:
        return False
    if not column.value_format:
        return True
    integers = _get_integers(column)
    return bool(len(integers) and np.median(integers) >= _MIN_KEY_MEDIAN)


def _is_personal_text(normalized_name: str, column: Column) -> bool:
    """Return whether the text `column` called `normalized_name` is nearly unique, or holds names or addresses."""
    value_count = len(column.counts)
    if value_count < MIN_ROWS:
        return False
    if (
        _NAME_PARTS.fullmatch(normalized_name)
        or match_pattern(column.values.text, _EMAIL_ADDRESS).mean() > 0.5
    ):
        return True
    return value_count >= max(_MIN_TEXT_COUNT, _NEARLY_UNIQUE_RATIO * column.counts.sum())


def _get_integers(column: Column) -> Floats:
    """Return the numbers of `column` if all are integers and not dates, and otherwise an empty array."""
    numbers = column.get_numbers()[column.get_ranks() >= 0]
    is_date = column.value_format and column.value_format.is_date
    return numbers[:0] if is_date or np.any(numbers % 1) else numbers
