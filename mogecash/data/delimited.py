"""Reads delimited text, such as CSV, into a table."""

import csv
import importlib.util
import io
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv

from mogecash.data import notation
from mogecash.data.column import Column
from mogecash.data.layout import SAMPLE_ROW_COUNT, Row, find_layout, find_modal_width, infer_number_convention
from mogecash.data.table import Table
from mogecash.utils.errors import InputError

# In order of preference. The comma comes late because it also occurs in numbers.
SEPARATORS = ("\t", ";", ",", "|")
_SINGLE_COLUMN_SEPARATOR = ";"
_MIN_SPACE_SEPARATED_WIDTH = 3
_BLOCK_SIZE_BYTES = 1 << 26


def read_delimited(content: bytes, has_header: bool | None) -> Table:
    """Return the table in the UTF-8 text `content`. A `has_header` of None is detected."""
    separator = _detect_separator(content)
    records = list(islice(_iter_records(content, separator), SAMPLE_ROW_COUNT))
    line_numbers = [line_number for line_number, _ in records]
    rows = [row for _, row in records]
    layout = find_layout(rows, has_header)
    start_line = line_numbers[0]
    if layout.first_data_index:
        # The data starts directly under the preceding row, since an empty line there is a row too.
        previous_index = layout.first_data_index - 1
        start_line = line_numbers[previous_index] + 1 + "".join(rows[previous_index]).count("\n")
    cells = _read_cells(content, separator, len(layout.names), start_line)
    columns = {
        name: Column.from_text(text.combine_chunks())
        for name, text in zip(layout.names, cells.columns, strict=True)
    }
    if any(notation.match_pattern(column.values.text, "[\r\n]").any() for column in columns.values()):
        # A line break in a cell may come from an unclosed quote, which absorbs the following rows.
        _check_rows(content, separator, len(columns), start_line, strict=True)
    table = Table(columns, layout.describe_skipped_rows(line_numbers, rows))
    return table.declare_convention(infer_number_convention(rows[layout.first_data_index :], separator))


def split_lines(lines: Iterable[str], separator: str, **dialect: bool) -> Iterator[tuple[int, Row]]:
    """Yield the first line number and the cells of each row of `lines`. `dialect` has options of `csv.reader`."""
    reader = _load_csv_parser().reader(lines, delimiter=separator, **dialect)
    line_number = 1
    try:
        for row in reader:
            yield line_number, row
            line_number = reader.line_num + 1
    except _load_csv_parser().Error as error:
        raise _make_quote_error(line_number) from error


def _iter_records(
    content: bytes, separator: str, strict: bool = False, retained_width: int | None = None
) -> Iterator[tuple[int, Row]]:
    """Yield the first line number and the cells of each row of `content` that has data or `retained_width` cells."""
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    if separator == " ":
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    for line_number, row in split_lines(lines, separator, skipinitialspace=True, strict=strict):
        if len(row) == retained_width or not _is_ignorable("".join(row), separator):
            yield line_number, [cell.strip() for cell in row]


@cache
def _load_csv_parser() -> Any:
    """Return a private instance of the `csv` module's parser, whose cell size limit is not the host program's."""
    spec: Any = importlib.util.find_spec("_csv")
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2**31 - 1)
    return parser


def _make_quote_error(line_number: int) -> InputError:
    return InputError(f"Line {line_number} opens a quote that is not closed properly. Mend that line.")


def _is_ignorable(text: str, separator: str) -> bool:
    """Return whether the row `text` is empty but for `separator`, a Markdown code fence or Excel's sep= line."""
    return re.fullmatch(rf'[\s"\x1a{separator}]*|```\w*|sep=.?', text) is not None


def _detect_separator(content: bytes) -> str:
    """Return the separator that gives the most rows of `content` the same width."""
    match_counts: dict[str, int] = {}
    for separator in (*SEPARATORS, " "):
        try:
            rows = [row for _, row in islice(_iter_records(content, separator), SAMPLE_ROW_COUNT)]
        except InputError:
            continue
        width = find_modal_width(rows[len(rows) // 2 :]) if rows else 1
        match_count = sum(len(row) == width for row in rows)
        # Spaces also occur in text, so they count only if no other separator fits and every row agrees.
        if separator == " " and (
            match_counts or width < _MIN_SPACE_SEPARATED_WIDTH or match_count < len(rows)
        ):
            continue
        # A single column of decimal commas looks like two columns, but its header does not.
        if width == 2 and len(rows[0]) == 1 and separator == "," and "".join(rows[1]).lstrip("-").isdigit():
            continue
        if width > 1 and (match_count > 1 or len(rows[0]) > 1):
            match_counts[separator] = match_count
    return max(match_counts, key=lambda separator: match_counts[separator], default=_SINGLE_COLUMN_SEPARATOR)


def _read_cells(content: bytes, separator: str, width: int, start_line: int) -> pa.Table:
    """Return the text of the `width` cells of each row of `content`, from the line number `start_line` on."""
    line_ends = [match.end() for match in islice(re.finditer(rb"\r\n?|\n", content), start_line - 1)]
    start_offset = line_ends[-1] if line_ends else 0
    body = content[start_offset:].rstrip(b"\r\n") + b"\n"
    if (
        separator == " " or f'{separator} "'.encode() in body
    ):  # Arrow does not recognize a quote after a space.
        _check_rows(content, separator, width, start_line)
        body = _remove_padding(body, separator, width)
    placeholder_names = [str(index) for index in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(
                column_names=placeholder_names, use_threads=False, block_size=_BLOCK_SIZE_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,
                invalid_row_handler=lambda row: "skip" if _is_ignorable(row.text, separator) else "error",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(placeholder_names, pa.string())),
        )
    except pa.ArrowInvalid:
        # Arrow's error does not give the line number.
        _check_rows(content, separator, width, start_line)
        _check_rows(content, separator, width, start_line, strict=True)
        raise


def _remove_padding(body: bytes, separator: str, width: int) -> bytes:
    """Return the rows of `body`, which have `width` cells, without spaces around each `separator`."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator)
    for _, row in _iter_records(body, separator, retained_width=width):
        writer.writerow(row if any(row) else [""] * width)
    return output.getvalue().encode()


def _check_rows(content: bytes, separator: str, width: int, start_line: int, strict: bool = False) -> None:
    """Raise an InputError if a row from `start_line` on does not have `width` cells. `strict` checks quotes too."""
    for line_number, row in _iter_records(content, separator, strict):
        if line_number < start_line or len(row) == width:
            continue
        if len(row) < width and "\n" in row[-1]:
            raise _make_quote_error(line_number)
        noun = "values" if len(row) > 1 else "value"
        raise InputError(
            f"Line {line_number} has {len(row)} {noun} where the table has {width}. "
            f"Mend or remove that line; a value that holds {separator!r} needs quotes around it."
        )
