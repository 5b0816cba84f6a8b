"""Merged cells of a worksheet. A file stores the value in the first cell only, but it applies to them all."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineSheet

_ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class MergedRange(NamedTuple):
    """The zero-based indices of the rows and columns that one merged cell covers."""

    rows: range
    columns: range


def is_ods(content: bytes) -> bool:
    """Return whether the workbook `content` is an OpenDocument file, whose merges calamine does not read."""
    if not content.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return "content.xml" in archive.namelist()


def read_merged_ranges(content: bytes, sheet: CalamineSheet) -> list[MergedRange]:
    """Return the merged ranges of `sheet`, which belongs to the workbook `content`."""
    if is_ods(content):
        return list(_iter_ods_ranges(content, sheet.name))
    return [
        MergedRange(range(top, bottom + 1), range(left, right + 1))
        for (top, left), (bottom, right) in sheet.merged_cell_ranges
    ]


def fill_merged_rows(cells: list[list[Any]], merged_ranges: Sequence[MergedRange]) -> None:
    """Copy the value of each of `merged_ranges` down its first column of `cells`. An empty row stays empty."""
    for rows, columns in merged_ranges:
        for row in cells[rows.start + 1 : rows.stop]:
            if columns.start < len(row) and any(cell != "" for cell in row):
                row[columns.start] = cells[rows.start][columns.start]


def fill_merged_columns(
    cells: list[list[Any]], merged_ranges: Sequence[MergedRange], column_names: Sequence[str]
) -> None:
    """Copy the value of each of `merged_ranges` across its rows of `cells`.

    A row with no other value is a heading, and a column that is unnamed in `column_names` only widens its
    neighbor, so neither is filled.
    """
    for rows, columns in merged_ranges:
        for row in cells[rows.start : rows.stop]:
            if all(cell == "" for cell in row[: columns.start] + row[columns.stop :]):
                continue
            for index in range(columns.start + 1, min(columns.stop, len(row))):
                if not column_names[index].startswith("unnamed"):
                    row[index] = row[columns.start]


def _iter_ods_ranges(content: bytes, sheet_name: str) -> Iterator[MergedRange]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        document = archive.read("content.xml")
    if b"-spanned" not in document:
        return
    for table in ElementTree.fromstring(document).iter(f"{_ODS_NAMESPACE}table"):
        if table.get(f"{_ODS_NAMESPACE}name") != sheet_name:
            continue
        top = 0
        for row in table.iter(f"{_ODS_NAMESPACE}table-row"):
            left = 0
            for cell in row:
                rows = range(top, top + _get_ods_count(cell, "rows-spanned"))
                columns = range(left, left + _get_ods_count(cell, "columns-spanned"))
                if len(rows) > 1 or len(columns) > 1:
                    yield MergedRange(rows, columns)
                left += _get_ods_count(cell, "columns-repeated")
            top += _get_ods_count(row, "rows-repeated")


def _get_ods_count(element: ElementTree.Element, attribute: str) -> int:
    text = element.get(f"{_ODS_NAMESPACE}number-{attribute}", "")
    return int(text) if text.isdecimal() else 1
