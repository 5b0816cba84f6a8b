"""Reads a file into a table: delimited text, a workbook, Parquet or ARFF; plain, gzipped or zipped."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from mogecash.data import notation
from mogecash.data.column import Column
from mogecash.data.delimited import read_delimited
from mogecash.data.layout import SAMPLE_ROW_COUNT, find_layout, infer_number_convention
from mogecash.data.merged_cells import fill_merged_columns, fill_merged_rows, is_ods, read_merged_ranges
from mogecash.data.table import UNNAMED_PREFIX, Table
from mogecash.utils.errors import InputError, format_exception
from mogecash.utils.text import decode_text, format_list
from mogecash.utils.typing import Bools

_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_SIGNATURE = b"PK\x03\x04"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARQUET_SIGNATURE = b"PAR1"
BINARY_SIGNATURES = (_GZIP_SIGNATURE, _ZIP_SIGNATURE, _XLS_SIGNATURE, _PARQUET_SIGNATURE)
_MARKUP_START = re.compile(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html|table)', re.IGNORECASE)
_ARFF_START = re.compile(r"(\s*%.*\n)*\s*@relation\s", re.IGNORECASE)
_TOTALS_LABEL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_SAMPLE_CHARACTER_COUNT = 1000
_CORRUPT_FILE_ERRORS = (
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    RuntimeError,
    csv.Error,
    pa.ArrowException,
    CalamineError,
    ParseError,
)


def read_table(
    path: Path, header: bool | None = None, sheet: str | None = None, keep_empty_rows: bool = False
) -> Table:
    """Return the table in the file `path`, whose format is detected from its content.

    `header` says whether a row names the columns; None detects that. `sheet` names a worksheet. With
    `keep_empty_rows`, empty rows before the last data row are retained.
    """
    try:
        return _parse_content(path.read_bytes(), header, sheet, keep_empty_rows)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except _CORRUPT_FILE_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as CSV, xlsx or Parquet.") from error


def _parse_content(
    content: bytes, has_header: bool | None, sheet_name: str | None, keep_empty_rows: bool
) -> Table:
    if content.startswith(_GZIP_SIGNATURE):
        content = gzip.decompress(content)
    if content.startswith(_ZIP_SIGNATURE):
        content = _extract_single_file(content)
    if content.startswith((_ZIP_SIGNATURE, _XLS_SIGNATURE)):
        return _trim_table(_read_workbook(content, has_header, sheet_name), keep_empty_rows)
    if sheet_name is not None:
        raise InputError("This is not a workbook. Leave out --sheet.")
    if content.startswith(_PARQUET_SIGNATURE) and content.endswith(_PARQUET_SIGNATURE):
        return _read_parquet(content)
    text = decode_text(content)
    if _is_binary(text[:_SAMPLE_CHARACTER_COUNT]):
        raise InputError("This is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    if _MARKUP_START.match(text):
        raise InputError("This is JSON, XML or HTML. Save the table as CSV, xlsx or Parquet.")
    if _ARFF_START.match(text):
        return _read_arff(text)
    return _trim_table(read_delimited(text.encode(), has_header), keep_empty_rows)


def _is_binary(text: str) -> bool:
    """Return whether the decoded `text` has control characters, or too many nulls, to be text."""
    return bool(re.search("[\x01-\x08]", text)) or text.count("\0") > len(text) / 3


def _extract_single_file(content: bytes) -> bytes:
    """Return the only file in the zip archive `content`, or `content` itself if the archive is a workbook."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # Directories, hidden files and macOS metadata do not count.
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if {"[Content_Types].xml", "mimetype"}.intersection(names):
            return content
        if len(names) != 1:
            raise InputError(
                f"The archive holds {format_list(names) or 'no file'}. Unpack it, and give one table."
            )
        return archive.read(names[0])


def _read_parquet(content: bytes) -> Table:
    import pyarrow.parquet

    schema = pyarrow.parquet.read_schema(io.BytesIO(content))
    pandas_metadata = schema.pandas_metadata or {}
    columns = pandas_metadata.get("columns", ())
    # pandas records names of nested Arrow types that it cannot parse again. The schema itself has the types.
    for column in columns:
        if str(column.get("numpy_type")).endswith("[pyarrow]"):
            column["numpy_type"] = "object"
    if pandas_metadata:
        schema = schema.with_metadata({"pandas": json.dumps(pandas_metadata)})
    try:
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable", schema=schema)
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise InputError(
            f"Cannot read this Parquet file ({format_exception(error)}). Save it again, or as CSV."
        ) from error
    # Parquet itself preserves the categorical type only for strings.
    categorical_names = {column["name"] for column in columns if column["pandas_type"] == "categorical"}
    frame = frame.astype({name: "category" for name in frame if name in categorical_names})
    return Table.from_frame(_move_index_to_columns(frame) if any(frame.index.names) else frame)


def _move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with its index levels as leading columns, except those that repeat a column."""
    index = frame[[]].reset_index(allow_duplicates=True)
    frame = frame.reset_index(drop=True)
    levels = []
    for position, name in enumerate(index.columns):
        level = index.iloc[:, position]
        if name in frame.columns:
            if level.astype("str").equals(frame[name].astype("str")):
                continue
            level = level.rename(f"{name} (index)")
        levels.append(level)
    return pd.concat([*levels, frame], axis=1)


def _read_arff(text: str) -> Table:
    from scipy.io import arff

    field_size_limit = csv.field_size_limit()
    try:
        rows, attributes = arff.loadarff(io.StringIO(text))
    except (arff.ArffError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        raise InputError(f"This ARFF cannot be read ({error}). Save the table as CSV.") from error
    finally:
        csv.field_size_limit(field_size_limit)  # SciPy raises it for the whole process.
    frame = pd.DataFrame(rows)
    for name, attribute_type in zip(attributes.names(), attributes.types(), strict=True):
        if attribute_type == "nominal":
            frame[name] = frame[name].str.decode("ascii").astype("category")
    return Table.from_frame(frame.convert_dtypes())


def _read_workbook(content: bytes, has_header: bool | None, sheet_name: str | None) -> Table:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet = _select_sheet(workbook, sheet_name, load_merged_cells=not is_ods(content))
    cells = [list(map(_convert_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    merged_ranges = read_merged_ranges(content, sheet)
    fill_merged_rows(cells, merged_ranges)
    line_numbers = [number for number, row in enumerate(cells, 1) if any(cell != "" for cell in row)]
    line_numbers = line_numbers[:SAMPLE_ROW_COUNT]
    rows = [[str(cell).strip() for cell in cells[number - 1]] for number in line_numbers]
    layout = find_layout(rows, has_header)
    # After the layout is known, since a title that spans the columns would look like a header.
    fill_merged_columns(cells, merged_ranges, layout.names)

    # The data starts directly under the preceding row, since an empty row there is a row too.
    start_index = (
        line_numbers[layout.first_data_index - 1] if layout.first_data_index else line_numbers[0] - 1
    )
    body = cells[start_index:]
    table = Table.from_frame(pd.DataFrame(body, columns=layout.names, dtype=object).infer_objects())
    if len(workbook.sheet_names) > 1 and not sheet_name:
        table = table.add_notes([f"Read the sheet {sheet.name!r}."])
    table = table.add_notes(layout.describe_skipped_rows(line_numbers, rows))
    text_cells = [[cell for cell in row if isinstance(cell, str)] for row in body[:SAMPLE_ROW_COUNT]]
    return table.declare_convention(infer_number_convention(text_cells))


def _select_sheet(
    workbook: CalamineWorkbook, sheet_name: str | None, load_merged_cells: bool
) -> CalamineSheet:
    """Return the sheet `sheet_name` of `workbook`, or else its only visible sheet that holds a table."""
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        raise InputError(
            f"There is no sheet {sheet_name!r}. Choose from {format_list(workbook.sheet_names)}."
        )
    visible_names = [
        metadata.name for metadata in workbook.sheets_metadata if metadata.visible == SheetVisibleEnum.Visible
    ]
    names = [sheet_name] if sheet_name else visible_names or workbook.sheet_names
    sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=load_merged_cells) for name in names}
    cell_counts = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
    max_cell_count = max(cell_counts.values())
    # A much smaller sheet is a cover page or a list of notes.
    table_names = [name for name, count in cell_counts.items() if count >= max_cell_count / 10]
    if len(table_names) > 1 and max_cell_count:
        raise InputError(f"The sheets {format_list(table_names)} each hold a table. Choose one with --sheet.")
    return sheets[table_names[0]]


def _convert_cell(cell: Any) -> Any:
    """Return `cell` as days if it is a duration, whatever else its column holds, and as an int if it is whole."""
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _trim_table(table: Table, keep_empty_rows: bool) -> Table:
    """Return `table` without empty unnamed columns, a final row of totals and, unless `keep_empty_rows`, empty rows."""
    if len(table.names) == 1:  # In a single column, an empty line is a missing value.
        return table
    columns = {
        name: column
        for name, column in table.columns.items()
        if not (name.startswith(UNNAMED_PREFIX) and _find_empty_cells(column).all())
    }
    is_retained = np.zeros(len(table), bool)
    for column in columns.values():
        is_retained |= ~_find_empty_cells(column)[column.codes]
        if is_retained.all():
            break

    notes = table.notes
    last_index = int(np.flatnonzero(is_retained)[-1])
    totals_label = _find_totals_label(columns, last_index)
    if totals_label and is_retained.sum() > 2:
        is_retained[last_index] = False
        notes += (f"Skipped the last row, which holds totals: {totals_label!r}.",)
    if keep_empty_rows:
        is_retained[: np.flatnonzero(is_retained)[-1]] = True
    if not is_retained.all():
        columns = {name: _filter_rows(column, is_retained) for name, column in columns.items()}
    return Table(columns, notes)


def _find_empty_cells(column: Column) -> Bools:
    """Return whether each distinct cell of `column` is empty."""
    return notation.match_words(column.values.text, [""])


def _find_totals_label(columns: dict[str, Column], row_index: int) -> str | None:
    """Return the first non-empty cell of row `row_index`, if it is a word like "Total" that is unique in its column."""
    column = next(column for column in columns.values() if column.get_cell(row_index))
    label = column.get_cell(row_index)
    if _TOTALS_LABEL.fullmatch(label) and np.sum(column.codes == column.codes[row_index]) == 1:
        return label
    return None


def _filter_rows(column: Column, is_retained: Bools) -> Column:
    """Return the rows of `column` marked in `is_retained`, and discard the distinct values that they do not use.

    `Column.take` would retain those values, and the word "Total" would make a numeric column categorical.
    """
    used_codes, codes = np.unique(column.codes[is_retained], return_inverse=True)
    values = column.values
    typed_numbers = None if values.typed_numbers is None else values.typed_numbers[used_codes]
    return Column(replace(values, cells=values.cells.take(used_codes), typed_numbers=typed_numbers), codes)
