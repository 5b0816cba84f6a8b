"""Detects cells of a numeric or date column whose meaning is ambiguous. They raise an error and are never guessed."""

import numpy as np

from mogecash.data import notation
from mogecash.data.schema import MIN_CATEGORY_COUNT, read_numbers
from mogecash.data.table import Table
from mogecash.utils.errors import InputError


def find_non_numeric_cell(table: Table, name: str) -> str:
    """Describe the first suspicious text cell in the numeric column `name` of `table`; return "" if there is none.

    Frequent text without digits, such as "Exempt", marks a missing number. Rare text is probably a typing error,
    and text with digits, such as "10+", is not a missing number either.
    """
    column = table[name]
    values = column.values
    if not column.value_format or values.declared_dtype:
        return ""
    is_text = (values.ranks < 0) & ~values.missing_mask
    if not is_text.any():
        return ""
    is_rare = np.bincount(column.codes, minlength=len(is_text)) < MIN_CATEGORY_COUNT
    is_suspicious = is_text & (is_rare | notation.match_pattern(values.text, notation.DIGIT_PATTERN))
    row_indices = np.flatnonzero(is_suspicious[column.codes])
    if not len(row_indices):
        return ""
    return f"data row {row_indices[0] + 1} has {column.get_cell(row_indices[0])!r}"


def check_unambiguous(table: Table, name: str) -> None:
    """Raise an InputError if the column `name` of `table` has ambiguous dates, or suspicious text among numbers."""
    value_format = table[name].value_format
    if value_format and value_format.is_date:
        read_numbers(table[name], name, value_format)  # Raises if the order of day and month is ambiguous.
    if description := find_non_numeric_cell(table, name):
        raise InputError(
            f"Column {name!r} holds numbers, but {description}. Correct such cells, or pass --numeric {name!r} to "
            f"read them as missing, or --categorical {name!r}."
        )
