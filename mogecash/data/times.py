"""Parses dates, numbers and periods into chronological order, for `run --split-by` and `audit --by`."""

import re

import numpy as np
import pandas as pd

from mogecash.data.column import Column
from mogecash.data.schema import read_numbers
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Ints

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = r"(?P<month>0?[1-9]|1[0-2])"
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_PATTERNS = (
    rf"{_YEAR}[-/ ]{_MONTH}",
    rf"{_MONTH}[-/. ]{_YEAR}",
    rf"(?P<month>{'|'.join(_MONTH_NAMES)})[a-z]*\.?[-/ ]?{_YEAR}",
)
_SORTABLE_PERIOD = r"\d{4}[-/. ]?(\d\d|[qh]\d|w\d\d)"
_YEAR_DOT_NUMBER = rf"{_YEAR}[.,](?P<number>[1-9]|[1-4]\d|5[0-3])"
_MAX_PERIOD_COUNT = 5000


def read_times(column: Column, name: str) -> Column | None:
    """Return `column` as values that sort by time, or None if it holds no dates, numbers or periods.

    Raises an InputError that gives `name` if the order of the values depends on how they are read.
    """
    if column.value_format and column.value_format.is_date:
        read_numbers(column, name, column.value_format)  # Raises if the order of day and month is ambiguous.
        return column
    cells = column.values.text
    if len(cells) > _MAX_PERIOD_COUNT:
        return column if column.value_format else None
    indices = np.unique(column.codes[column.get_ranks() >= 0])
    texts = pd.Series(cells.take(indices).to_pylist(), index=indices, dtype=object).str.lower()
    if texts.empty:
        return None
    for pattern in _MONTH_PATTERNS:
        if texts.str.fullmatch(pattern).all():
            months = np.full(len(cells), "", object)
            months[indices] = [_format_month(re.fullmatch(pattern, text)) for text in texts]
            return Column.from_text(months.tolist()).take_rows(column.codes)
    if column.value_format:
        _check_year_dot_number(column, name, texts)
        _check_year_last_digits(name, texts)
    return column if column.value_format or texts.str.fullmatch(_SORTABLE_PERIOD).all() else None


def _format_month(match: re.Match[str] | None) -> str:
    assert match is not None
    month = int(match["month"]) if match["month"].isdigit() else _MONTH_NAMES.index(match["month"]) + 1
    return f"{match['year']}-{month:02}"


def _check_year_dot_number(column: Column, name: str, texts: pd.Series) -> None:
    """Reject `texts` such as 2024.9 and 2024.10, which sort in one order as decimals and in another as months."""
    if not texts.str.fullmatch(_YEAR_DOT_NUMBER).all():
        return
    parts = texts.str.extract(f"^{_YEAR_DOT_NUMBER}$").astype(int)
    as_months: Ints = (100 * parts["year"] + parts["number"]).rank(method="dense").to_numpy()
    as_decimals: Ints = pd.Series(column.values.numbers[texts.index]).rank(method="dense").to_numpy()
    # A workbook or a frame stores 2024.10 as 2024.1, so there October may already be lost.
    may_hide_october = column.values.typed_numbers is not None and {1, 9} <= set(parts["number"])
    if may_hide_october or not np.array_equal(as_months, as_decimals):
        example = texts.iloc[int(parts["number"].to_numpy().argmax())]
        raise InputError(
            f"{name!r} holds values such as {example!r}, which could be decimal numbers or a year and a month: "
            "as a number, 2024.10 equals 2024.1. Write them as 2024-10."
        )


def _check_year_last_digits(name: str, texts: pd.Series) -> None:
    """Reject `texts` such as 31122024, which as numbers sort by the day or the month and not by the year."""
    is_year_last = texts.str.fullmatch(rf"[0-3]?\d[0-3]\d{_YEAR}").all()
    if is_year_last and not texts.str.fullmatch(rf"{_YEAR}[01]\d[0-3]\d").all():
        raise InputError(
            f"{name!r} holds values such as {texts.iloc[0]!r}, which could be numbers or dates that end with the "
            "year. Write dates as 2024-12-31."
        )
