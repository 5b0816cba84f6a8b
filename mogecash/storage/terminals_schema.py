"""The schema of terminals.json, which holds what the table supplied to the grammar."""

from collections.abc import Iterable

from msgspec import Struct, field

from mogecash.grammar.terminals import TableColumn
from mogecash.storage.files import FORMAT_VERSION, Number


class StoredTableColumn(Struct, frozen=True, array_like=True):
    """The stored form of a TableColumn."""

    name: str
    thresholds: tuple[Number, ...]
    categories: tuple[str, ...] | None
    has_missing_values: bool


class StoredTerminals(Struct, frozen=True, kw_only=True):
    """The content of terminals.json. `column_count` counts all the table's columns but the target."""

    format_version: int = field(name="format")
    column_count: int = field(name="count")
    columns: tuple[StoredTableColumn, ...]


def encode_terminals(column_count: int, columns: Iterable[TableColumn]) -> StoredTerminals:
    """Return the content of terminals.json for a table of `column_count` inputs, whose features are `columns`."""
    stored_columns = tuple(
        StoredTableColumn(column.name, column.cuts, column.categories, column.has_missing_values)
        for column in columns
    )
    return StoredTerminals(format_version=FORMAT_VERSION, column_count=column_count, columns=stored_columns)


def decode_table_column(stored: StoredTableColumn) -> TableColumn:
    """Return the TableColumn that `stored` holds."""
    return TableColumn(
        name=stored.name,
        cuts=stored.thresholds,
        categories=stored.categories,
        has_missing_values=stored.has_missing_values,
    )
