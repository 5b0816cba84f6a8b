"""Reads the user's own wording of reasons: a text for each column, from a table, from lines or from JSON."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mogecash.data.delimited import SEPARATORS, split_lines
from mogecash.data.layout import Row
from mogecash.data.reading import BINARY_SIGNATURES, read_table
from mogecash.data.table import normalize_column_name
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.text import decode_text, format_list

_ASSIGNMENT_SEPARATORS = ":="  # As in YAML and TOML, where a line may end in a comment.
_NAME_SEPARATOR = re.compile(r"[,;|+\n]")
_IGNORED_ROW = re.compile(r"#.*|[-:\s]*|```\w*", re.DOTALL)  # A comment, or a rule or fence of Markdown.
_JSON_COMMENT_LINE = re.compile(r"^[ \t]*(//|#|```).*", re.MULTILINE)
_INLINE_COMMENT = re.compile(r' +# [^"\r\n]*(?=\r|$)', re.MULTILINE)
_NAME_HEADER = re.compile(r"(col|column|feature|variable|field|attribute|input)s?(name)?|name")
_TEXT_HEADER = re.compile(r".*(text|wording|reason|description|explanation|message)s?")
_MIN_TYPO_SIMILARITY = 0.8
_FORMAT_HINT = "Write a column and its wording on each line, as in: income,Income is too low"


class WordingReader:
    """Reads wordings for the columns `feature_names`. A wording for one of `other_names` is allowed, and ignored."""

    def __init__(self, feature_names: Iterable[str], other_names: Iterable[str] = ()) -> None:
        self._feature_names = list(feature_names)
        self._names_by_key = {
            normalize_column_name(name): name for name in [*other_names, *self._feature_names]
        }

    def read_wording(self, source: str | Path | Mapping[Any, Any]) -> dict[str, str]:
        """Return the wording of each feature that has one in `source`, which is a file or a mapping."""
        if isinstance(source, Mapping):
            return self._resolve_pairs(_list_mapping_pairs(source))
        if not isinstance(source, str | Path):
            raise InputError(f"--reason-text is a file or a dictionary, not a {type(source).__name__}.")
        path = Path(source)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
        rows = _read_table_rows(path) if content.startswith(BINARY_SIGNATURES) else None
        try:
            pairs = (
                self._parse_text(decode_text(content)) if rows is None else self._list_row_pairs(rows, ", ")
            )
            return self._resolve_pairs(pairs)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def _parse_text(self, text: str) -> list[tuple[str, str]]:
        """Return the column cells and wordings in `text`, which is JSON or has a separator on each line."""
        json_text = _JSON_COMMENT_LINE.sub("", text)
        if re.match(r"\s*(\[\s*)?\{", json_text):
            return self._parse_json(json_text)
        # Wordings hold separators too, so unlike in a table, the column names decide and the widths do not.
        rows_by_separator = {}
        errors = []
        for separator in (*SEPARATORS, *_ASSIGNMENT_SEPARATORS):
            try:
                rows_by_separator[separator] = _split_rows(text, separator)
            except InputError as error:
                errors.append(error)
        match_counts = {
            separator: sum(len(self._find_names(cell)) for row in rows if len(row) > 1 for cell in row)
            for separator, rows in rows_by_separator.items()
        }
        if errors and not any(match_counts.values()):
            raise errors[0]
        separator = max(match_counts, key=match_counts.__getitem__)
        return self._list_row_pairs(rows_by_separator[separator], separator)

    def _parse_json(self, text: str) -> list[tuple[str, str]]:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"This is not valid JSON ({error}). Mend it, or save it as CSV.") from error
        if isinstance(document, dict):
            return _list_mapping_pairs(document)
        header = list(document[0])
        if not all(isinstance(record, dict) for record in document):
            raise InputError('Write the JSON as one object, as in {"income": "Income is too low"}.')
        rows = [[_format_json_cell(record.get(key)) for key in header] for record in document]
        return self._list_row_pairs([header, *rows], ", ")

    def _list_row_pairs(self, rows: list[Row], separator: str) -> list[tuple[str, str]]:
        """Return the column cell and the wording of each of `rows`, which were split at `separator`."""
        rows = [row for row in rows if not _IGNORED_ROW.fullmatch("".join(row).strip())]
        width = max(map(len, rows), default=0)
        padded_rows = [row + [""] * (width - len(row)) for row in rows]
        match_counts = [
            sum(bool(self._find_names(row[index])) for row in padded_rows) for index in range(width)
        ]
        if width < 2 or not any(match_counts):
            raise self._make_no_wording_error()
        name_index = match_counts.index(max(match_counts))
        first_index = self._find_first_entry([row[name_index] for row in padded_rows])
        header = rows[first_index - 1] if first_index else []
        if sum(bool(cell.strip()) for cell in header) < 2:  # A title names no columns.
            header = []
        text_index = _find_text_index(header, name_index)
        entries = padded_rows[first_index:]
        if text_index > name_index and text_index >= len(header) - 1:
            return [self._join_cells(row[name_index], row[text_index:], separator) for row in entries]
        for row in entries:
            if header and any(row[len(header) :]):
                raise InputError(
                    f"The line for {row[name_index]!r} has too many cells. Put its text in quotes."
                )
        return [(row[name_index], row[text_index]) for row in entries]

    def _join_cells(self, name_cell: str, last_cells: Row, separator: str) -> tuple[str, str]:
        """Return the column cell and the wording of a row in which either may hold `separator` without quotes."""
        name_cells = [name_cell]
        while "".join(last_cells[1:]).strip() and self._find_names(last_cells[0]):
            name_cells.append(last_cells[0])
            last_cells = last_cells[1:]
        return ",".join(name_cells), separator.join(last_cells).rstrip(f"{separator} ")

    def _find_first_entry(self, cells: list[str]) -> int:
        """Return the index of the first of `cells` that is neither a title nor a header, and so names a column."""
        for index, cell in enumerate(cells):
            if cell.strip() not in self._feature_names and _NAME_HEADER.fullmatch(
                normalize_column_name(cell)
            ):
                return index + 1
            # A misspelled name must be reported, not skipped.
            if self._find_names(cell) or format_suggestion(cell, self._feature_names, _MIN_TYPO_SIMILARITY):
                return index
        return len(cells)

    def _find_names(self, cell: str) -> list[str]:
        """Return the known columns that `cell` names or lists; none unless all are known."""
        if cell.strip() in self._feature_names:
            return [cell.strip()]
        for parts in [cell], _NAME_SEPARATOR.split(cell):
            keys = [normalize_column_name(_strip_quotes(part)) for part in parts]
            if all(key in self._names_by_key for key in keys):
                return [self._names_by_key[key] for key in keys]
        return []

    def _resolve_pairs(self, pairs: list[tuple[str, str]]) -> dict[str, str]:
        """Return the wordings in `pairs` by feature. A blank wording is left out."""
        wording: dict[str, str] = {}
        for cell, raw_text in pairs:
            text = " ".join(_strip_quotes(raw_text).split())
            names = self._find_names(cell)
            if not names:
                raise InputError(
                    f"There is no column {format_list([cell.strip()])}."
                    f"{format_suggestion(cell, map(repr, self._feature_names))} "
                    f"The model's columns are {format_list(sorted(self._feature_names), 30)}."
                )
            for name in names:
                if text and wording.setdefault(name, text) != text:
                    raise InputError(
                        f"{name!r} has two wordings: {format_list([wording[name], text])}. Keep one."
                    )
        feature_wording = {name: wording[name] for name in self._feature_names if name in wording}
        if not feature_wording:
            raise self._make_no_wording_error()
        return feature_wording

    def _make_no_wording_error(self) -> InputError:
        return InputError(
            f"None of the model's columns ({format_list(sorted(self._feature_names))}) has a wording. {_FORMAT_HINT}"
        )


def _read_table_rows(path: Path) -> list[Row]:
    """Return the header and the rows of the workbook, archive or Parquet file `path`, as text."""
    table = read_table(path, header=False)
    columns = table.columns.values()
    rows = [[column.get_cell(index) for column in columns] for index in range(len(table))]
    has_names = any(_TEXT_HEADER.fullmatch(normalize_column_name(name)) for name in table.names)
    return [list(table.names), *rows] if has_names else rows


def _split_rows(text: str, separator: str) -> list[Row]:
    """Return the cells of `text`. They keep their spaces, so that a wording that was split can be joined again."""
    if separator in _ASSIGNMENT_SEPARATORS:
        text = _INLINE_COMMENT.sub("", text)
    # The csv module does not recognize a quoted cell that has spaces around it.
    boundary = re.escape(separator)
    padded_cell = re.compile(rf'(^|{boundary}) *("(?:[^"]|"")*") *(?={boundary}|\r|$)', re.MULTILINE)
    text = padded_cell.sub(r"\1\2", text)
    return [row for _, row in split_lines(io.StringIO(text, newline=""), separator, strict=True)]


def _find_text_index(header: Row, name_index: int) -> int:
    """Return the index of the wordings, in a table with that `header` whose column names are at `name_index`."""
    if not header:
        return 0 if name_index == 1 else name_index + 1
    keys = {index: normalize_column_name(cell) for index, cell in enumerate(header) if index != name_index}
    for pattern in "text", _TEXT_HEADER, ".+":
        indices = [index for index, key in keys.items() if re.fullmatch(pattern, key)]
        if len(indices) == 1:
            return indices[0]
    raise InputError(
        f"It is not clear which of {format_list(header)} holds the wording. Name that column 'text'."
    )


def _list_mapping_pairs(mapping: Mapping[Any, Any]) -> list[tuple[str, str]]:
    """Return the columns and wordings of `mapping`, which has a wording by column, or a list of columns by wording."""
    pairs = []
    for key, value in mapping.items():
        if isinstance(value, list | tuple):
            pairs += [(str(name), str(key)) for name in value]
        elif isinstance(value, str) or value is None:
            pairs.append((str(key), value or ""))
        else:
            raise InputError(f"The wording of {key!r} must be text, not a {type(value).__name__}.")
    return pairs


def _format_json_cell(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def _strip_quotes(cell: str) -> str:
    """Return `cell` without the spaces and the single or typographic quotes that enclose it."""
    return re.sub(r"^['\u2018\u201c]([^'\u2019\u201d]*)['\u2019\u201d]$", r"\1", cell.strip())
