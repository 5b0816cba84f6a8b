"""The groups that a run's metrics compare, as docs/metrics.md defines them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from claims.generator import ESTIMATED_COLUMN, PROBABILITY_PREFIX, SENSITIVE_COLUMNS

MIN_GROUP_ROWS = 30
NO_OUTCOME = 2  # The label code of a row without an outcome.
# The label codes of the rows that each rate is taken over.
RATE_LABELS = {"selection": (0, 1, NO_OUTCOME), "true_positive": (1,), "false_positive": (0,)}


@dataclass(frozen=True)
class Group:
    """A group of the protected `column`, whose cells `cell_mask` marks.

    `rates` maps each rate whose gaps the group enters to the number of rows behind that rate. An estimated group
    has a `probability_column`.
    """

    column: str
    name: str
    cell_mask: np.ndarray
    is_reference: bool
    probability_column: str | None = None
    rates: Mapping[str, float] = field(default_factory=lambda: dict.fromkeys(RATE_LABELS, np.inf))


@dataclass(frozen=True)
class GroupIndex:
    """`cells` lists the combinations of sensitive values, with "" for a blank. `groups` are the protected groups."""

    cells: pd.DataFrame
    groups: tuple[Group, ...]

    @classmethod
    def from_table(cls, table: pd.DataFrame, options: Mapping[str, Any]) -> Self:
        """Index every group of `table` under the `options` of `FairSearch` that define groups."""
        cells = _get_sensitive_values(table).drop_duplicates(ignore_index=True)
        column_sets = [[name] for name in options["protected"]]
        if options.get("intersections"):
            column_sets.append(options["protected"])
        groups = []
        for columns in column_sets:
            column = " and ".join(columns)
            is_estimated = column in options.get("group_probabilities", {})
            for name, cell_mask in _get_cell_masks(cells, columns).items():
                probability_column = PROBABILITY_PREFIX + name if is_estimated else None
                is_reference = options.get("reference", {}).get(column) == (probability_column or name)
                groups.append(Group(column, name, cell_mask, is_reference, probability_column))
        return cls(cells, tuple(groups))

    @property
    def estimated_indices(self) -> list[int]:
        """The indices in `groups` of the estimated groups."""
        return [index for index, group in enumerate(self.groups) if group.probability_column]

    def read_memberships(self, table: pd.DataFrame) -> np.ndarray:
        """Return the (row, estimated group) probabilities in `table`. A blank row has zeros."""
        columns = [self.groups[index].probability_column for index in self.estimated_indices]
        return table[columns].div(table[columns].sum(axis=1), axis=0).fillna(0).to_numpy(float)

    def encode_likeliest_cells(self, table: pd.DataFrame) -> np.ndarray:
        """Return the cell index of each row of `table`, with the row in its most likely estimated group."""
        memberships = self.read_memberships(table)
        names = np.array([self.groups[index].name for index in self.estimated_indices])
        likeliest_names = np.where(memberships.any(axis=1), names[memberships.argmax(axis=1)], "")
        return self.encode_cells(table.assign(**{ESTIMATED_COLUMN: likeliest_names}))

    def exclude_known_groups(self) -> Self:
        """Return the index in which only the estimated groups enter a gap."""
        groups = [group if group.probability_column else replace(group, rates={}) for group in self.groups]
        return replace(self, groups=tuple(groups))

    def encode_cells(self, table: pd.DataFrame) -> np.ndarray:
        """Return the cell index of each row of `table`."""
        cell_values = pd.MultiIndex.from_frame(self.cells)
        return cell_values.get_indexer(pd.MultiIndex.from_frame(_get_sensitive_values(table)))

    def exclude_small_groups(self, table: pd.DataFrame, label_codes: np.ndarray) -> Self:
        """Return the index in which a group's rate counts only if it rests on enough rows of `table`.

        A rate for which no column has two such groups keeps every group.
        """
        cell_indices = self.encode_cells(table)
        rates: list[dict[str, float]] = [{} for _ in self.groups]
        for rate, rate_labels in RATE_LABELS.items():
            is_counted = np.isin(label_codes, rate_labels)
            row_counts = self.get_group_masks()[cell_indices[is_counted]].sum(axis=0)
            row_counts[self.estimated_indices] = self._count_effective_rows(table[is_counted])
            eligible = [
                index
                for index, group in enumerate(self.groups)
                if group.is_reference or row_counts[index] >= MIN_GROUP_ROWS
            ]
            if len({self.groups[index].column for index in eligible}) == len(eligible):
                eligible = np.flatnonzero(row_counts).tolist()
            for index in eligible:
                rates[index][rate] = row_counts[index]
        groups = [replace(group, rates=rates[index]) for index, group in enumerate(self.groups)]
        return replace(self, groups=tuple(groups))

    def list_pairs(self, *rates: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the first and second groups of the pairs that a gap in `rates` compares.

        Both orders of a pair are listed, except that a column's reference group is always the second.
        """
        reference_columns = {group.column for group in self.groups if group.is_reference}
        eligible = [
            (index, group) for index, group in enumerate(self.groups) if group.rates.keys() >= set(rates)
        ]
        pairs = [
            (first_index, second_index)
            for first_index, first in eligible
            for second_index, second in eligible
            if first_index != second_index
            and first.column == second.column
            and (second.is_reference or second.column not in reference_columns)
        ]
        first_indices, second_indices = np.array(pairs, dtype=int).reshape(-1, 2).T
        return first_indices, second_indices

    def get_min_row_count(self, rates: tuple[str, ...]) -> float:
        """Return the fewest rows behind one of `rates` in any group that enters its gaps."""
        return min(group.rates.get(rate, np.inf) for group in self.groups for rate in rates)

    def _count_effective_rows(self, table: pd.DataFrame) -> np.ndarray:
        """Return, for each estimated group, the size of a known group whose mean over `table` is as precise."""
        memberships = self.read_memberships(table)
        return 1 / np.linalg.pinv(memberships.T @ memberships).diagonal()

    def get_group_masks(self) -> np.ndarray:
        """Return the (cell, group) indicator matrix."""
        return np.column_stack([group.cell_mask for group in self.groups]).astype(float)

    def get_conjunction_masks(self, max_columns: int) -> np.ndarray:
        """Return the (cell, conjunction) indicator matrix over at most `max_columns` sensitive columns."""
        masks = [
            mask
            for column_count in range(1, max_columns + 1)
            for columns in combinations(self.cells.columns, column_count)
            for mask in _get_cell_masks(self.cells, list(columns)).values()
        ]
        return np.column_stack(masks).astype(float)


def _get_sensitive_values(table: pd.DataFrame) -> pd.DataFrame:
    return table[list(SENSITIVE_COLUMNS)].fillna("")


def _get_cell_masks(cells: pd.DataFrame, columns: list[str]) -> dict[str, np.ndarray]:
    values = cells[columns].to_numpy(str)
    combinations_present = np.unique(values[(values != "").all(axis=1)], axis=0)
    return {" and ".join(row): (values == row).all(axis=1) for row in combinations_present}
