"""A table of named columns, independent of the file format or DataFrame that it came from."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mogecash.data import notation
from mogecash.data.column import CATEGORY, NUMBER, Column
from mogecash.utils.errors import InputError, format_suggestion
from mogecash.utils.text import format_list
from mogecash.utils.typing import Bools, Ints

MAX_COLUMNS = 10_000
UNNAMED_PREFIX = "unnamed"  # With its number, the name of a column whose header cell is empty.
_MIN_ROWS_PER_CODE = 5
_INT64_LIMIT = 2**63


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Columns of equal length, by name."""

    columns: dict[str, Column]
    notes: tuple[str, ...] = ()  # Messages for the user, such as which lines the reader skipped.

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Table":
        """Return the table of `frame`'s columns. Its index is ignored."""
        if frame.empty:
            raise InputError("The table has no rows or no columns.")
        names = make_column_names([str(name) for name in frame.columns])
        all_series = [series for _, series in frame.items()]
        columns = [Column.from_series(series) for series in all_series]
        # In a source that has typed numbers, digits that are stored as text are category codes.
        if any(column.values.declared_dtype == NUMBER for column in columns):
            for index, series in enumerate(all_series):
                if _has_digit_codes(series, columns[index]):
                    columns[index] = columns[index].declare_dtype(CATEGORY)
        return cls(dict(zip(names, columns, strict=True)))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).codes)

    def __getitem__(self, name: str) -> Column:
        return self.select_columns([name])[0]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The column names, in order."""
        return tuple(self.columns)

    def take_rows(self, rows: Ints | Bools | slice) -> "Table":
        """Return the table of the selected `rows`."""
        return Table({name: column.take_rows(rows) for name, column in self.columns.items()}, self.notes)

    def replace_columns(self, columns: dict[str, Column]) -> "Table":
        """Return the table with `columns` in place of those of the same names."""
        return Table(self.columns | columns, self.notes)

    def add_notes(self, notes: Sequence[str]) -> "Table":
        """Return the table with `notes` appended to its notes."""
        return Table(self.columns, (*self.notes, *notes))

    def declare_convention(self, convention: str) -> "Table":
        """Return the table with the `convention` for the text 1.234 in each column that requires no other."""
        return self.replace_columns(
            {name: column.declare_convention(convention) for name, column in self.columns.items()}
        )

    def declare_dtypes(self, categorical: Sequence[str], numeric: Sequence[str]) -> "Table":
        """Return the table with the columns in `categorical` and in `numeric` fixed as those types."""
        dtypes = dict.fromkeys(map(self.find_column_name, categorical), CATEGORY)
        for name in map(self.find_column_name, numeric):
            if dtypes.setdefault(name, NUMBER) != NUMBER:
                raise InputError(f"{name!r} is given to both --categorical and --numeric. Choose one.")
            if not self[name].declare_dtype(NUMBER).value_format:
                raise InputError(f"Column {name!r} holds no numbers. Leave it out of --numeric.")
        return self.replace_columns({name: self[name].declare_dtype(dtype) for name, dtype in dtypes.items()})

    def find_column_name(self, name_or_number: str) -> str:
        """Return the exact name for `name_or_number`: an exact name, a normalized name or a column number from 1."""
        if name := self._resolve_name(name_or_number):
            return name
        number = name_or_number.strip()
        if re.fullmatch("[0-9]{1,9}", number) and 1 <= int(number) <= len(self.names):
            return self.names[int(number) - 1]
        raise self._make_missing_columns_error([name_or_number])

    def has_column(self, name: str) -> bool:
        """Return whether a column has `name`, exactly or after normalization."""
        return bool(self._resolve_name(name))

    def select_columns(self, names: Sequence[str]) -> list[Column]:
        """Return the columns that have `names`. A numeric name is never read as a column number."""
        resolved_names = [self._resolve_name(name) for name in names]
        if not all(resolved_names):
            raise self._make_missing_columns_error([name for name in names if not self.has_column(name)])
        return [self.columns[name] for name in resolved_names]

    def compute_row_ids(self, names: Sequence[str]) -> Ints:
        """Return an id for each row, from 0 in order of appearance. Rows equal in the columns `names` share one."""
        # The ranks are the digits of a mixed-radix number, which is renumbered whenever it would overflow.
        ids = np.zeros(len(self), np.int64)
        id_count = 1
        for column in self.select_columns(names):
            radix = len(column.values.cells) + 1
            if id_count * radix >= _INT64_LIMIT:
                ids, unique_ids = pd.factorize(ids)
                id_count = len(unique_ids)
                if id_count == len(self):
                    break
            ids = ids * radix + column.get_ranks() + 1
            id_count *= radix
        return pd.factorize(ids)[0]

    def compute_digest(self) -> str:
        """Return a hash of the names and values that does not depend on the file format or on spelling."""
        parts = (
            normalize_column_name(name).encode() + column.compute_digest()
            for name, column in self.columns.items()
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name in self.names:
            names_by_key.setdefault(normalize_column_name(name), []).append(name)
        return names_by_key

    def _resolve_name(self, name: str) -> str:
        """Return the exact name of the column that matches `name`, or "" if none does."""
        if name in self.columns:
            return name
        matches = self._names_by_key.get(normalize_column_name(name), [""])
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the columns {format_list(matches)}. Type it exactly.")
        return matches[0]

    def _make_missing_columns_error(self, names: list[str]) -> InputError:
        noun = "columns" if len(names) > 1 else "column"
        hint = format_suggestion(names[0], map(repr, self.names))
        return InputError(
            f"The table has no {noun} {format_list(names)}.{hint} "
            f"Its {len(self.names)} columns are {format_list(self.names, 30)}."
        )


def normalize_column_name(name: str) -> str:
    """Return the column `name` case-folded, and without the separators between its words."""
    return re.sub(r"[\s_]|(?<=\w)[.-](?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


def make_column_names(header: Sequence[str]) -> list[str]:
    """Return unique, non-empty column names, with single spaces, for the cells of `header`."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS:,}. Remove some.")
    names: dict[str, None] = {}  # An ordered set.
    for number, cell in enumerate(header, 1):
        words = cell.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").split()
        base_name = " ".join(words) or f"{UNNAMED_PREFIX}{number}"
        name = base_name
        suffix = 0
        while name in names:  # Duplicates are numbered as in pandas.
            suffix += 1
            name = f"{base_name}.{suffix}"
        names[name] = None
    return list(names)


def _has_digit_codes(series: pd.Series, column: Column) -> bool:
    """Return whether `series`, which `column` encodes, holds repeated strings of digits only."""
    if not pd.api.types.is_string_dtype(series):
        return False
    has_repeated_values = _MIN_ROWS_PER_CODE * len(column.values.cells) <= len(series)
    return has_repeated_values and bool(notation.match_pattern(column.values.text, r"^\d*$").all())
