"""Detects, from the first rows of a file, where its table starts, its header and its number convention."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import median

import numpy as np

from mogecash.data import notation
from mogecash.data.table import make_column_names
from mogecash.utils.errors import InputError
from mogecash.utils.text import format_list

Row = list[str]
SAMPLE_ROW_COUNT = 100
_HEADER_SEARCH_ROW_COUNT = 10
# A number whose captured mark can only be a decimal mark, such as 0.125, 1234.567 or 1,25.
_UNAMBIGUOUS_DECIMAL = re.compile(r"-?(?:0|\d{4,})([.,])\d+|-?\d+(?:[.,]\d{3})*([.,])(?:\d\d?|\d{4,})")
_SMALL_INTEGER = re.compile(r"-?\d{1,3}")
_GROUPED_INTEGER = re.compile(r"-?\d{1,3}([.,]\d{3})+")


@dataclass(frozen=True)
class Layout:
    """The column `names` of a table, and its position among the non-empty rows of a file."""

    names: list[str]
    first_data_index: int
    skipped_indices: list[int]  # The rows above the data other than the header, such as titles and units.

    def describe_skipped_rows(self, line_numbers: list[int], rows: list[Row]) -> tuple[str, ...]:
        """Return a note for each of `rows` that is skipped, with its entry in `line_numbers`."""
        return tuple(
            f"Skipped line {line_numbers[index]}, which is not data: {format_list(filter(None, rows[index]), 3)}."
            for index in self.skipped_indices
        )


def find_modal_width(rows: list[Row]) -> int:
    """Return the most frequent number of cells in `rows`."""
    return Counter(map(len, rows)).most_common(1)[0][0]


def find_layout(rows: list[Row], has_header: bool | None) -> Layout:
    """Return the layout of a file whose first non-empty rows are `rows`. A `has_header` of None is detected."""
    if not rows:
        raise InputError("The file is empty.")
    width = find_modal_width(rows)
    top_index, detector = _find_top_row(rows, width)
    body = rows[top_index + 1 :]
    if has_header is None:
        has_header = detector.is_header(rows[top_index], [row for row in body if len(row) == width])
    if not has_header:
        # With no header to mark the start, a short row may be damaged data, so only one-cell titles are skipped.
        first_data_index = next(index for index, row in enumerate(rows) if index == top_index or any(row[1:]))
        names = [f"column{index + 1}" for index in range(width)]
        return Layout(names, first_data_index, list(range(first_data_index)))
    if not body:
        raise InputError("The file has a header but no rows. If its one line is data, pass --no-header.")
    names = make_column_names(_align_header(rows[top_index], body, width))
    title_indices = list(range(top_index))
    if _has_units_row(body, width, detector):
        return Layout(names, top_index + 2, [*title_indices, top_index + 1])
    return Layout(names, top_index + 1, title_indices)


def infer_number_convention(rows: list[Row], separator: str = "") -> str:
    """Return the convention for 1.234 that the cells of `rows`, or else the file's `separator`, imply."""
    cells = {cell for row in rows for cell in row}
    decimal_marks = {match[1] or match[2] for match in map(_UNAMBIGUOUS_DECIMAL.fullmatch, cells) if match}
    if decimal_marks:
        return notation.POINT if "." in decimal_marks else notation.COMMA
    if separator != ";":
        return notation.POINT
    # Beside 950 or 0, 1.234 is in the thousands: a writer that always gave three decimals would pad those too.
    for column in zip(*rows, strict=False):
        if any(map(_SMALL_INTEGER.fullmatch, column)) and any(map(_GROUPED_INTEGER.fullmatch, column)):
            return notation.THOUSANDS
    return notation.DECIMALS


class _HeaderDetector:
    """Distinguishes header rows from data rows, by which cells and columns of a sample of rows are numeric."""

    def __init__(self, rows: list[Row], width: int) -> None:
        cells = list({cell for row in rows for cell in row})
        # A trailing word is not read as a unit here: "2024 sales" is a column name.
        unitless_cells = [cell for cell in cells if not cell.rpartition(" ")[2].isalpha()]
        numbers = notation.ValueFormat().parse_text(notation.to_string_array(unitless_cells)).minimum
        self._numeric_cells = {
            cell for cell, number in zip(unitless_cells, numbers, strict=True) if not np.isnan(number)
        }
        self._missing_cells = {cell for cell in cells if cell.lower() in notation.MISSING_NUMBER_MARKERS}
        complete_rows = [row for row in rows if len(row) == width]
        lower_half = complete_rows[len(complete_rows) // 2 :]
        column_cells = [set(column) - self._missing_cells for column in zip(*lower_half, strict=True)]
        self._numeric_indices = [
            index for index, column in enumerate(column_cells) if column and column <= self._numeric_cells
        ]

    def has_number(self, row: Row) -> bool:
        """Return whether any cell of `row` is a number."""
        return not self._numeric_cells.isdisjoint(row)

    def is_descriptive(self, row: Row, body: list[Row]) -> bool:
        """Return whether `row` has text in a numeric column, no number, and no value that recurs in `body` below it."""
        if not self._has_text_in_numeric_column(row) or self.has_number(row):
            return False
        return not any(
            cell and cell == body_cell
            for body_row in body
            for cell, body_cell in zip(row, body_row, strict=False)
        )

    def is_header(self, row: Row, body: list[Row]) -> bool:
        """Return whether `row` names the columns of `body`, by a weighted vote of its cells."""
        default_names = [str(index) for index in range(len(row))]  # As pandas writes them.
        if len(row) > 2 and row in (default_names, ["", *default_names[:-1]]):
            return True
        votes = 0
        for index, cell in enumerate(row[: len(body[0])] if body else row):
            if cell in self._missing_cells:
                continue
            body_cells = [body_row[index] for body_row in body]
            if cell in self._numeric_cells or cell in body_cells:
                votes -= 1
            elif index in self._numeric_indices:
                votes += 3
            elif len(set(body_cells)) <= len(body_cells) / 10:  # A new value above a few repeated categories.
                votes += 1
        has_unique_cells = len(set(row)) == len(row)
        return votes >= 0 or (has_unique_cells and self._has_text_in_numeric_column(row))

    def _has_text_in_numeric_column(self, row: Row) -> bool:
        cells = [row[index] for index in self._numeric_indices if index < len(row)]
        return any(cell not in self._numeric_cells and cell not in self._missing_cells for cell in cells)


def _find_top_row(rows: list[Row], width: int) -> tuple[int, _HeaderDetector]:
    """Return the index in `rows` of the header, or else of the first data row, and the detector that found it."""
    filled_counts = [sum(map(bool, row)) for row in rows]
    median_count = median(filled_counts)
    top_index = next(
        index
        for index, count in enumerate(filled_counts)
        if count > median_count / 2 and count >= min(2, median_count)
    )
    detector = _HeaderDetector(rows[top_index:], width)
    # Export metadata or names of column groups can be as wide as the header under them.
    for index in range(top_index + 1, min(top_index + _HEADER_SEARCH_ROW_COUNT, len(rows) - 1)):
        row = rows[index]
        if filled_counts[index] >= median_count and detector.has_number(row):
            break
        has_more_names = len(set(row) - {""}) > len(set(rows[top_index]) - {""})
        if has_more_names and detector.is_descriptive(row, rows[index + 1 :]):
            top_index = index
    return top_index, detector


def _has_units_row(body: list[Row], width: int, detector: _HeaderDetector) -> bool:
    """Return whether the first row of `body`, in a table of `width` columns, gives the columns' units."""
    if len(body) <= 2 or width <= 1 or len(body[0]) != width:
        return False
    return set(body[0]) == {"", "-"} or detector.is_descriptive(body[0], body[1:])


def _align_header(header: Row, body: list[Row], width: int) -> Row:
    """Return `header` padded or trimmed to `width`, if trailing separators or R's row names explain the difference."""
    if len(header) >= width:
        return header if any(header[width:]) else header[:width]
    if not any(any(row[len(header) :]) for row in body):
        return header + [""] * (width - len(header))
    if len(header) == width - 1 and len(body) > 2:
        first_cells = [row[0] for row in body]
        if all(cell.isdigit() for cell in first_cells) and len(set(first_cells)) == len(body):
            return ["", *header]
    return header
