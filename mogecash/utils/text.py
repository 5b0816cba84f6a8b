"""Decodes users' text, and escapes it for messages, terminals and spreadsheets."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")  # A spreadsheet may run a cell that starts with one.
_MAX_ITEM_LENGTH = 60


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with each character that a terminal would interpret escaped."""
    return "".join(
        character if character.isprintable() else _escape_character(character) for character in text
    )


def escape_csv_cell(text: str) -> str:
    """Return `text` for a CSV cell, after an apostrophe if a spreadsheet would run it as a formula."""
    if text.startswith(_FORMULA_PREFIXES) and not _is_number(text):
        return f"'{text}"
    return text


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `rows` as CSV text, with the first row's keys as the header and None as an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_escape_cells(rows[0].keys()))
    writer.writerows(_escape_cells(row.values()) for row in rows)
    return buffer.getvalue()


def decode_text(content: bytes) -> str:
    """Return the text of a file's `content`, decoded by its byte-order mark, else as UTF-8, else as Windows-1252."""
    from bs4 import UnicodeDammit  # Slow to import, and most commands read no text of the user's.

    if not content:
        return ""
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def format_list(items: Iterable[str], max_count: int = 10) -> str:
    """Return the first `max_count` of `items`, quoted, escaped and truncated for a message, and a count of the rest."""
    items = list(items)
    text = ", ".join(repr(item[:_MAX_ITEM_LENGTH]) for item in items[:max_count])
    omitted_count = len(items) - max_count
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def _escape_character(character: str) -> str:
    return " " if character.isspace() else ascii(character)[1:-1]


def _escape_cells(cells: Iterable[Any]) -> list[Any]:
    return [escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in cells]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
