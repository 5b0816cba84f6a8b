"""The groups into which a sensitive column divides the rows: by value, by quartile or by a comparison."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mogecash.data.ambiguity import check_unambiguous
from mogecash.data.column import Column
from mogecash.data.missing import find_special_codes
from mogecash.data.names import split_name_words
from mogecash.data.notation import DATE, EPOCH, POINT, ValueFormat
from mogecash.data.schema import read_numbers
from mogecash.data.table import Table
from mogecash.data.times import read_times
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints

MAX_GROUPS = 250
_BIN_COUNT = 4
# A numeric column with no more distinct values, or distinct integers, than these has one group for each.
_MAX_UNBINNED_VALUE_COUNT = 10
_MAX_UNBINNED_INTEGER_COUNT = 20
_SECONDS_PER_DAY = 86_400
_NAME_AND_COMPARISON = re.compile(r"(.+?)\s*([<>]=?.+)")


@dataclass(frozen=True)
class Grouping:
    """The groups of the sensitive column `name`. `levels` holds their labels."""

    name: str
    levels: tuple[str, ...]
    edges: tuple[
        float, ...
    ] = ()  # The lower edge of each bin but the first; empty if the groups are not bins.
    value_format: ValueFormat = ValueFormat()  # noqa: RUF009
    is_comparison: bool = False  # Whether the two groups come from the user's comparison, such as ">=62".
    missing_codes: tuple[float, ...] = ()  # Numbers that mean an unknown group.
    missing_labels: tuple[str, ...] = ()  # Texts that mean an unknown group.

    @classmethod
    def fit(cls, table: Table, name: str, is_binned: bool, comparison: str = "") -> "Grouping":
        """Group the column `name` of `table` by value, by quartile if `is_binned`, or by a `comparison` like ">=62"."""
        column = table[name]
        if comparison:
            grouping = cls._fit_comparison(name, column, comparison)
        else:
            grouping = cls._fit_levels(name, column, is_binned)
        values = column.values
        return replace(grouping, missing_codes=values.missing_codes, missing_labels=values.missing_labels)

    @classmethod
    def _fit_levels(cls, name: str, column: Column, is_binned: bool) -> "Grouping":
        if not is_binned and len(column.counts) > MAX_GROUPS:
            raise InputError(
                f"Column {name!r} has {len(column.counts):,} groups; the limit is {MAX_GROUPS}. "
                "Merge them into fewer, or choose another column."
            )
        value_format = column.value_format
        if not value_format or (not is_binned and (value_format.is_date or value_format.unit)):
            return cls(name, tuple(column.get_labels()))
        format_value = _format_date if value_format.is_date else _format_number
        numbers = column.get_numbers()[column.get_ranks() >= 0]
        if not is_binned or len(column.counts) < 2:
            return cls(name, tuple(map(format_value, np.unique(numbers))))
        quantiles = np.quantile(numbers, np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="higher")
        # An edge at the minimum would leave the first bin empty.
        second_smallest = numbers[numbers > numbers.min()].min()
        edges = np.unique(np.maximum(quantiles, second_smallest)).tolist()
        edge_labels = list(map(format_value, edges))
        inner_levels = [f"{low} to under {high}" for low, high in pairwise(edge_labels)]
        levels = (f"under {edge_labels[0]}", *inner_levels, f"{edge_labels[-1]} or more")
        return cls(name, levels, tuple(edges), value_format)

    @classmethod
    def _fit_comparison(cls, name: str, column: Column, comparison: str) -> "Grouping":
        symbol = comparison[:2] if comparison[1] == "=" else comparison[0]
        bound = comparison.lstrip("<>=").strip()
        value_format = column.value_format
        edge = _parse_bound(bound, name, value_format) if value_format else np.nan
        if not value_format or np.isnan(edge):
            raise InputError(
                f"--protected '{name}{comparison}' must compare a column of numbers or dates with one of its kind."
            )
        if symbol in (">=", "<"):  # The bound belongs to the upper group.
            levels = (f"under {bound}", f"{bound} or more")
        else:
            levels = (f"{bound} or under", f"over {bound}")
            edge = float(np.nextafter(edge, np.inf))
        return cls(name, levels, (edge,), value_format, is_comparison=True)

    def encode_groups(self, table: Table) -> Ints:
        """Return the index in `levels` of each row of `table`; -1 for a missing value or an unseen group."""
        numbers = self.get_numbers(table)
        if numbers is None:
            column = table[self.name].mask_missing(self.missing_codes, self.missing_labels)
            return column.match_labels(self.levels, match_booleans=True).astype(np.intp)
        return np.where(np.isnan(numbers), -1, np.searchsorted(self.edges, numbers, side="right"))

    def get_numbers(self, table: Table) -> Floats | None:
        """Return the unbinned number of each row of `table`, NaN if missing; None if the groups are not bins."""
        if not self.edges:
            return None
        column = table[self.name].mask_missing(labels=self.missing_labels)
        numbers, _ = read_numbers(column, self.name, self.value_format)
        return np.where(np.isin(numbers, self.missing_codes), np.nan, numbers)[column.codes]


def parse_protected_columns(table: Table, protected: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the columns of `table` that `protected` names, and by column any comparison, such as ">=62"."""
    comparisons: dict[str, str] = {}
    for text in protected:
        match = None if table.has_column(text) else _NAME_AND_COMPARISON.fullmatch(text)
        requested_name, comparison = match.groups() if match else (text, "")
        name = table.find_column_name(requested_name)
        if comparisons.setdefault(name, comparison) != comparison:
            raise InputError(f"--protected divides {name!r} in two ways. Give one.")
    return tuple(comparisons), {name: comparison for name, comparison in comparisons.items() if comparison}


def group_columns(
    table: Table, names: Sequence[str], numeric: Sequence[str], comparisons: Mapping[str, str] | None = None
) -> list[Grouping]:
    """Return a grouping for each of the sensitive columns `names` of `table`.

    A column is binned if it holds a quantity, is listed in `numeric`, or has an entry in `comparisons`.
    """
    numeric_names = list(map(table.find_column_name, numeric))
    groupings = []
    for name in names:
        check_unambiguous(table, name)
        comparison = (comparisons or {}).get(name, "")
        # In a quantity, a special code is an unknown group. Among codes of groups, it is one more group.
        masked_column = table[name].mask_missing(find_special_codes(table[name]))
        if comparison or name in numeric_names or _is_quantity(name, masked_column):
            grouping = Grouping.fit(Table({name: masked_column}), name, is_binned=True, comparison=comparison)
        else:
            grouping = Grouping.fit(table, name, is_binned=False)
        if comparison and not {0, 1} <= set(np.unique(grouping.encode_groups(table))):
            raise InputError(
                f"--protected '{name}{comparison}' puts every row on one side. Choose another bound."
            )
        groupings.append(grouping)
    return groupings


def encode_periods(column: Column, name: str) -> tuple[list[str], Ints]:
    """Return the sorted periods of the `column` called `name`, and each row's index in them.

    A period is a distinct value, or the month of a date. Missing values form the last period.
    """
    column = read_times(column, name) or column
    if column.value_format and column.value_format.is_date:
        column = _convert_dates_to_months(column)
    if len(column.counts) > MAX_GROUPS:
        raise InputError(
            f"--by {name!r} has {len(column.counts):,} values; the limit is {MAX_GROUPS}. Choose another column."
        )
    period_labels = column.get_labels()
    period_indices = column.get_value_indices()
    is_missing = period_indices < 0
    if is_missing.any():
        period_labels.append("(blank)")
    return period_labels, np.where(is_missing, len(column.counts), period_indices)


def _convert_dates_to_months(column: Column) -> Column:
    is_missing = column.get_ranks() < 0
    days = np.where(is_missing, 0, column.get_numbers()).astype("m8[D]")
    months = (EPOCH + days).astype("M8[M]").astype(str)
    return Column.from_text(np.where(is_missing, "", months).tolist())


def _is_quantity(name: str, column: Column) -> bool:
    """Return whether the sensitive `column` called `name` holds a quantity to bin, and not codes of groups.

    Raises an InputError if it holds probabilities, or integers that could be either.
    """
    value_format = column.value_format
    if not value_format:
        return False
    numbers = np.unique(column.get_numbers()[column.get_ranks() >= 0])
    counts = column.counts
    has_only_integers = not np.any(numbers % 1)
    if not has_only_integers and len(counts) > 2 and numbers[0] >= 0 and numbers[-1] <= 1:
        raise InputError(
            f"{name!r} holds shares or probabilities, not groups, and gaps between its bands would not be gaps "
            f"between groups. Give a column of groups, or name each group's column in --group-probabilities, "
            f"or pass --numeric {name!r} to compare its quartiles."
        )
    if len(counts) <= _MAX_UNBINNED_VALUE_COUNT:
        return False
    if not has_only_integers or value_format.is_date or value_format.unit or "age" in split_name_words(name):
        return True
    if len(counts) <= _MAX_UNBINNED_INTEGER_COUNT:
        return False
    # Codes have a fixed number of digits or start at 1, and the counts of adjacent codes are uncorrelated.
    has_varying_length = len(f"{numbers[0]:.0f}") != len(f"{numbers[-1]:.0f}")
    has_smooth_counts = np.diff(counts).var() < counts.var() / 2
    if (len(counts) > MAX_GROUPS and has_varying_length) or (numbers[0] > 1 and has_smooth_counts):
        return True
    raise InputError(
        f"{name!r} holds {len(counts):,} whole numbers from {numbers[0]:g} to {numbers[-1]:g}. If they are codes "
        f"of groups, pass --categorical {name!r}. If they are a quantity to cut into bands, pass --numeric {name!r}."
    )


def _parse_bound(bound: str, name: str, value_format: ValueFormat) -> float:
    """Return the number or date `bound` of a comparison on the column `name`; NaN if it is not in `value_format`."""
    # The bound comes from an option, so the file's convention does not apply to it.
    option_format = replace(value_format, convention=DATE if value_format.is_date else POINT)
    numbers, _ = read_numbers(Column.from_text([bound]), name, option_format)
    return float(numbers[0])


def _format_number(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _format_date(days: float) -> str:
    timestamp = EPOCH.astype("M8[s]") + np.timedelta64(round(days * _SECONDS_PER_DAY), "s")
    return str(timestamp).removesuffix("T00:00:00")
